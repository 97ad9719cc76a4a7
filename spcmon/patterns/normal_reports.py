"""Turns the compiled loop's reports on a track's normal into records that people can read."""

from typing import Any

import numpy as np

from spcmon.patterns import magnitudes
from spcmon.records import Adaptation, AdaptationKind, Baseline, OperatingState

Labels = tuple[str, str, str]  # a track's channel, product and unit


def baseline_record(fit: Any, labels: Labels, row: int, time: int | None) -> Baseline:
    """From a FIT record."""
    _, _, version, points, centre, sigma, arl0, watched, frozen, *rest = fit.item()
    drifts, was_constant, outliers, low, high, state_count, states = rest
    problem = caution = None
    if not watched:
        problem = f"its values are all {centre:g}, so there is no spread to judge by"
    elif was_constant:
        caution = "the stated baseline's values were all equal, so its normal is learned instead"
    elif drifts:
        caution = "the level drifts or shifts within it; choose a steadier span"
    elif outliers:
        caution = f"{outliers} outlying value{'s were' if outliers > 1 else ' was'} left out"
    if not (watched and low == low):
        low = high = None
    kept = (OperatingState(*state) for state in states[:state_count].tolist())
    return Baseline(
        labels[0], labels[1], version, row, time, points, centre, sigma, arl0, frozen,
        problem, caution, low, high, tuple(sorted(kept, key=lambda state: -state.share)),
    )  # fmt: skip


def adaptation_record(report: Any, labels: Labels, row: int, time: int | None) -> Adaptation:
    """From an ADAPTATION record."""
    channel, product, unit = labels
    _, _, alarm_row, lasting, feature, size, step = report.item()
    is_level = lasting and magnitudes.IS_LEVEL[feature]
    digits = int(np.clip(np.log10(max(abs(size / step), 1)) + 2, 2, 10)) if step else 7
    level, amount = (f"{float(f'{size:.{n}g}'):,.10g} {unit}".rstrip() for n in (digits, 2))
    span = int(magnitudes.SPAN[feature])
    match magnitudes.KIND[feature]:
        case _ if is_level:
            words = f"Running at about {level}"
        case magnitudes.HIGH:
            words = f"Rising as far as {level}" + (f" for some {span} points" if span > 1 else "")
        case magnitudes.LOW:
            words = f"Falling as far as {level}" + (f" for some {span} points" if span > 1 else "")
        case magnitudes.STEP:
            words = f"Jumping by up to {amount} from one reading to the next"
        case magnitudes.CHANGE:
            words = f"Moving by about {amount} within some {2 * span} points"
        case magnitudes.ROUGH:
            words = f"Scattering more, by about {amount} from one reading to the next"
        case magnitudes.QUIET:
            words = "Scattering much less than usual"
        case magnitudes.WAVE:
            frequency = magnitudes.FREQUENCIES[feature - magnitudes.FIRST[magnitudes.WAVE]]
            words = f"Swinging about every {1 / frequency:.0f} points"
        case magnitudes.RUN:
            words = f"Holding one value for up to {size:,.0f} points"
        case magnitudes.STATE:
            words = "Running with a level and scatter that it had not shown together"
        case _:
            words = "Making small changes that stay within its usual range"
    kind: AdaptationKind = "level" if is_level else "lasting" if lasting else "recurring"
    return Adaptation(channel, product, kind, alarm_row, row, time, words)

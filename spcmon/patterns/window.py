"""An abnormal window, and what each built-in pattern makes of it."""

from typing import Any, NamedTuple

import numpy as np

from spcmon.compiled import inline, part, unsigned
from spcmon.patterns.causes import CAUSES
from spcmon.patterns.tracks import RECENT
from spcmon.records import Floats

PATTERNS = tuple(CAUSES)
(
    SHIFT_UP,
    SHIFT_DOWN,
    TREND_UP,
    TREND_DOWN,
    CYCLE,
    SYSTEMATIC,
    INSTABILITY,
    STRATIFICATION,
    MIXTURE,
    SPIKE,
    STUCK,
) = range(len(PATTERNS))
KINDS = len(PATTERNS)

NO_EVIDENCE = -1e30
FAR_BEHIND = 16  # the leader: the code tells no greater lack of evidence from this
NEGLIGIBLE = 6  # an onset with this much less evidence than the best adds none
LOGS = np.log(np.maximum(np.arange(RECENT + 1), 1))


class Window(NamedTuple):
    """A channel's latest readings."""

    z: Floats  # in baseline standard deviations from the centre
    residual: Floats  # after the filter, in units of the noise
    step: Floats  # the residuals that a lasting step of 1 in z would leave
    noise: float  # in baseline standard deviations


# One pattern's account of a window. `evidence` is the log of its Bayes factor against the
# baseline, `onset` an index into the window, and `size` in baseline standard deviations.
# `detail` is a trend's slope, a cycle's period or a spike's width. `row` and `time` are the
# onset's, and the row is -1 where the fault began before the window.
ACCOUNT = np.dtype(
    [
        ("evidence", "f8"),
        ("onset", "i8"),
        ("size", "f8"),
        ("detail", "f8"),
        ("row", "i8"),
        ("time", "i8"),
    ]
)


@inline
def offer(onsets: Any, count: int, onset: int, evidence: float, size: float) -> int:
    """Adds to the `count` ACCOUNTs of a pattern from single onsets, and returns their number."""
    entry = onsets[unsigned(count)]
    entry.onset, entry.evidence, entry.size = onset, evidence, size
    return count + 1


@part
def sum_onsets(account: Any, onsets: Any) -> None:
    """Fills in an account from those of single onsets, latest first, unless it has a better."""
    best, most, total = 0, NO_EVIDENCE, 0.0
    for at in range(len(onsets)):
        if onsets[at].evidence >= most:
            best, most = at, onsets[at].evidence
    if most > account.evidence:
        for each in onsets:
            if each.evidence > most - NEGLIGIBLE:
                total += np.exp(each.evidence - most)
        account.evidence = most + np.log(total)
        account.onset, account.size = onsets[best].onset, onsets[best].size


@inline
def gain_over_noise(squares: float, left: float, points: int) -> float:
    """The log-likelihood gained by a fit that brings a sum of `squares` down to `left`.

    The noise may have grown too, which costs a parameter but keeps the name of a large fault
    from depending on how exactly it fits.
    """
    variance, unchanged = left / points, (squares - left) / 2
    if points < 3 or variance < 1 or points * (variance - 1) ** 2 < 9:
        return unchanged
    changed = (squares - points * (1 + np.log(variance)) - LOGS[points]) / 2 - 2
    return float(max(unchanged, changed))


@inline
def price_of_size(size: float, variance: float, energy: float, smallest: float) -> float:
    """The Occam factor of a fitted size, under a prior flat in its log from `smallest` up.

    `variance` is that of the noise around the shape, and `energy` the shape's sum of squares.
    """
    relative = max(size**2 / variance, 1 / energy)
    too_small = max(smallest / np.sqrt(relative) - 1, 0.0)
    return float(np.log(relative * energy) / 2 + 0.8 + min(2 * too_small**2, 4.0))

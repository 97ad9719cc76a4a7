"""Whether an abnormal window shows a change that is large enough to matter."""

import numpy as np

from spcmon.compiled import inline, part
from spcmon.patterns.tracks import RECENT, Recent, Track, centred

LONGEST_SPAN = RECENT // 2


@inline
def least(track: Track) -> float:
    """`min_effect` in baseline standard deviations."""
    return float(track.min_effect / (track.baseline.sigma if track.effect_in_units else 1.0))


@part
def matters(track: Track, recent: Recent) -> bool:
    """Whether the latest readings, over any of several spans, show a change of `min_effect`.

    The effect is the root mean square that the fault adds, which for a shift is its distance
    from the centre, or the share of the spread that it takes away. An estimate must reach
    `min_effect`, and be surely not far below it. An alarm that stands needs a little less.
    """
    smallest = least(track)
    enough, surely = (0.8 * smallest, 2.5) if track.in_episode else (smallest, 4.0)
    since = track.relapsed if track.in_episode else track.window_from
    longest, span = min(track.count - since, LONGEST_SPAN), 1
    total = squares = 0.0
    for points in range(1, longest + 1):
        z = centred(track.baseline, recent, track.count - points) / track.baseline.sigma
        total, squares = total + z, squares + z * z
        if points == min(span, longest):
            span += 1 + span // 2
            level, rms, doubt = abs(total) / points, np.sqrt(squares / points), surely / points**0.5
            if (
                (points > 3 and level >= max(enough, 0.6 * smallest + doubt))
                or rms >= max(np.hypot(1, enough), np.hypot(1, 0.6 * smallest) + doubt)
                or 1 - rms >= max(enough, 0.6 * smallest + doubt * rms)
            ):
                return True
    return False

"""An abnormal window, and what each built-in pattern makes of it."""

from typing import Any, NamedTuple

import numpy as np

from spcmon.compiled import inline
from spcmon.patterns.causes import CAUSES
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


class Window(NamedTuple):
    """A channel's latest readings."""

    z: Floats  # in baseline standard deviations from the centre
    residual: Floats  # after the filter, in units of the noise
    step: Floats  # the residuals that a lasting step of 1 in z would leave
    noise: float  # in baseline standard deviations


# One pattern's account of a window. `evidence` is the log of its Bayes factor against the
# baseline, `onset` an index into the window, and `size` in baseline standard deviations.
# `best` is the best onset's part of that evidence.
# `detail` is a trend's slope, a cycle's period or a spike's width.
ACCOUNT = np.dtype(
    [("evidence", "f8"), ("best", "f8"), ("onset", "i8"), ("size", "f8"), ("detail", "f8")]
)


@inline
def add_onset(account: Any, evidence: float, onset: int, size: float) -> None:
    """Adds one onset's evidence to the sum over onsets."""
    if evidence > account.best:
        account.best, account.onset, account.size = evidence, onset, size
    gap = evidence - account.evidence
    if abs(gap) < 7:
        account.evidence += np.log1p(np.exp(gap))
    elif gap > 0:
        account.evidence = evidence


@inline
def gain_over_noise(squares: float, left: float, points: int) -> float:
    """The log-likelihood gained by a fit that brings a sum of `squares` down to `left`.

    The noise may have changed too, which costs a parameter but keeps the name of a large fault
    from depending on how exactly it fits.
    """
    variance = max(left / points, 1e-3)
    unchanged = (squares - left) / 2
    if points < 3 or points * (variance - 1) ** 2 < 14:
        return unchanged
    changed = (squares - (points - 1) * (1 + np.log(variance * points / (points - 1)))) / 2
    return float(max(unchanged, changed - 4.5))


@inline
def price_of_size(size: float, error: float, smallest: float) -> float:
    """The Occam factor of a fitted size, under a prior flat in its log from `smallest` up."""
    size = max(abs(size), error)
    too_small = max(smallest / size - 1, 0.0)
    return float(np.log(size / error) + 0.8 + min(2 * too_small**2, 6.0))

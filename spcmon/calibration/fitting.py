"""Fits each kind of curve to a table, and measures it on points that it has not seen."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy.interpolate import CubicSpline

from spcmon.calibration.curve import MOST_KNOTS, Curve, Kind
from spcmon.calibration.network import fit_network
from spcmon.records import Floats

FEWEST_POINTS = 4
FOLDS = 5
HIGHEST_DEGREE = 20


@dataclass(frozen=True)
class Fit:
    curve: Curve  # fitted to every point
    errors: Floats  # at each point but the two ends, of a fit that was made without it
    monotone: bool

    @property
    def rms(self) -> float:
        return float(np.sqrt(np.mean(self.errors**2)))

    @property
    def worst(self) -> float:
        return float(np.abs(self.errors).max())


def _polynomial(x: Floats, y: Floats) -> Floats:
    """Of the lowest degree whose leave-one-out error is near the least."""
    highest = int(np.clip(min(len(x) - 2, 2 * np.sqrt(len(x))), 1, HIGHEST_DEGREE))
    basis, triangle = np.linalg.qr(chebvander(x, highest))
    along = basis.T @ y
    residuals = y[:, None] - np.cumsum(basis * along, axis=1)
    left_out = residuals / np.maximum(1 - np.cumsum(basis**2, axis=1), 1e-12)
    errors = np.sqrt(np.mean(left_out[1:-1, 1:] ** 2, axis=0))
    terms = 2 + int(np.argmax(errors <= 1.1 * errors.min() + 1e-14))
    return np.asarray(np.linalg.lstsq(triangle[:terms, :terms], along[:terms])[0], np.float64)


def _spline(x: Floats, y: Floats) -> Floats:
    """A cubic spline whose slopes are limited so that it cannot turn back (Hyman's filter).

    Where no limit applies it keeps the spline's fourth order, which PCHIP does not have.
    """
    chosen = np.unique(np.linspace(0, len(x) - 1, MOST_KNOTS).round().astype(int))
    x, y, sign = x[chosen], y[chosen], np.sign(y[-1] - y[0])
    secants = np.pad(np.abs(np.diff(y) / np.diff(x)), 1, "edge")
    gentler = np.minimum(secants[:-1], secants[1:])
    slopes = np.clip(sign * CubicSpline(x, y)(x, 1), 0.01 * gentler, 2.9 * gentler)
    return np.concatenate([x, y, sign * slopes])


_FITTERS: dict[Kind, Callable[[Floats, Floats], Floats]] = {
    "polynomial": _polynomial,
    "spline": _spline,
    "network": fit_network,
}


def fit_curve(kind: Kind, raw: Floats, true: Floats, unit: str = "") -> Curve:
    """`raw` rises, and `true` rises or falls with it."""
    ranges = [(float(column.min()), float(column.max())) for column in (raw, true)]
    x, y = (2 * (column - column.min()) / np.ptp(column) - 1 for column in (raw, true))
    return Curve(kind, ranges[0], ranges[1], tuple(_FITTERS[kind](x, y).tolist()), unit)


def cross_validate(kind: Kind, raw: Floats, true: Floats, unit: str = "") -> Fit:
    """Every fifth point is held out in turn. The ends never are, since nothing is extrapolated."""
    inner, errors = np.arange(1, len(raw) - 1), np.empty(len(raw))
    for fold in range(min(FOLDS, len(inner))):
        out = inner[fold::FOLDS]
        without = fit_curve(kind, np.delete(raw, out), np.delete(true, out))
        errors[out] = without(raw[out]) - true[out]
    curve = fit_curve(kind, raw, true, unit)
    return Fit(curve, errors[inner], curve.is_monotone())


def best(fits: list[Fit]) -> Fit:
    """Of those that are monotone, as a spline always is. A tie goes to the earlier, simpler one."""
    floor = 1e-12 * np.ptp(fits[0].curve.true_range)
    return min(fits, key=lambda fit: (not fit.monotone, max(fit.rms, floor)))

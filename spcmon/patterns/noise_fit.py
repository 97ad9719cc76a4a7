"""Fits a noise model to readings: a channel's baseline, or the stretch just before a fault."""

import numpy as np

from spcmon.compiled import inline, part
from spcmon.patterns import gauge, noise
from spcmon.patterns.noise import NoiseModel
from spcmon.patterns.tracks import Recent, Track, slot
from spcmon.records import Floats

_LONGEST_REFERENCE, _SHORTEST_REFERENCE = 200, 12  # readings


@part
def latest_values(recent: Recent, end: int, count: int) -> Floats:
    """The `count` readings before the one numbered `end`."""
    values = np.empty(count)
    for at in range(count):
        values[at] = recent[slot(end - count + at)].value
    return values


@part
def fit_model(model: NoiseModel, readings: Floats, may_be_coarse: bool) -> Floats:
    """Fits centre, gauge step, filter and scores to readings that vary. Returns their scores."""
    centred = readings.copy()
    model.centre, model.plain_sigma, _, _ = noise.moments(centred)
    model.resolution = gauge.resolution_of(centred) if may_be_coarse else 0.0
    for at in range(len(centred)):
        centred[at] += model.resolution * gauge.dither(-2 - at) - model.centre
    model.sigma = np.hypot(model.plain_sigma, model.resolution / 12**0.5)

    noise.fit_filter(model, centred)
    scores = noise.whiten(model, centred)
    if not model.resolution:  # on a coarse gauge, a rare step is no outlier
        scores = noise.without_outliers(scores)
    mean, sd, _, _ = noise.moments(scores) if len(scores) > 1 else (0.0, model.sigma, 0.0, 0.0)
    unbiased = np.sqrt((len(centred) + model.order) / len(scores))
    model.noise = max(np.hypot(mean, sd) * unbiased, 1e-3 * model.sigma)
    noise.fit_scores(model, scores)
    for side in range(2):
        model.tail_slope[side] = max(model.tail_slope[side], model.resolution / model.noise / 1.5)
    for at in range(len(scores)):
        scores[at] = noise.normal_score(model, scores[at] / model.noise)
    model.readings = len(centred)
    return scores


@inline
def assume_white(model: NoiseModel, centre: float, sigma: float, readings: float) -> None:
    model.centre, model.readings, model.order, model.resolution = centre, readings, 0, 0.0
    model.sigma = model.noise = model.plain_sigma = sigma
    noise.assume_normal(model, readings)


@part
def fit_reference(track: Track, recent: Recent, lead_in: int, is_quiet: bool) -> None:
    """Sets the model against which a fault is named, from the readings before its `lead_in`.

    `is_quiet` says that the fault is too little scatter, which those readings may share.
    """
    model, normal = track.reference, track.normal
    available = min(track.count - track.window_from, _LONGEST_REFERENCE + 96)
    lead_in = max(min(lead_in, available - _SHORTEST_REFERENCE), 1)
    count = min(max(available - lead_in, _SHORTEST_REFERENCE), track.count - lead_in)
    values = noise.without_outliers(latest_values(recent, track.count - lead_in, max(count, 1)))
    mean, sd, _, _ = noise.moments(values)
    usual = normal.mean_step * normal.unit
    least = max(usual if is_quiet else usual / 20, normal.resolution * normal.unit / 4)
    if sd <= least:
        # A channel that never moved has no sigma. A hundredth of its first step stands in.
        assume_white(model, mean, least or normal.unit / 100, float(len(values)))
        return
    fit_model(model, values, True)
    # The slower a signal, the fewer of its latest readings say where it was.
    latest = max(int(len(values) * min(model.noise / model.sigma, 1.0) ** 4), 8)
    model.centre = noise.moments(values[-latest:])[0]
    model.noise = max(model.noise, least)

"""Takes a look at an episode: its window is read, weighed and coded for the template search."""

from typing import Any

import numpy as np

from spcmon.compiled import inline, part
from spcmon.patterns import classifier, encoding, features, fits, noise
from spcmon.patterns.causes import KINDS, SPIKE, STUCK
from spcmon.patterns.classifier import Network
from spcmon.patterns.encoded_window import SKETCH
from spcmon.patterns.features import misfit
from spcmon.patterns.fits import Window
from spcmon.patterns.tracks import LOOK_BACK, MAX_ORDER, RECENT, Recent, Track, centred, slot
from spcmon.records import Floats

LONGEST_WINDOW = RECENT - MAX_ORDER
UNFAMILIAR = -1  # in place of the leading pattern, where that leaves much unexplained
UNSETTLED = 3  # the latest readings, which may be the end of the fault rather than a misfit
CLOSELY = 8  # readings between looks, while an episode may be a harmless one


@part
def _read(track: Track, recent: Recent, first: int) -> Window:
    z = np.empty(track.count - first + track.reference.order)
    for at in range(len(z)):
        z[at] = (
            centred(track.reference, recent, first - track.reference.order + at)
            / track.reference.sigma
        )
    residual, scale = (
        noise.whiten(track.reference, z),
        track.reference.noise / track.reference.sigma,
    )
    step, level = np.empty(len(residual)), 1.0
    for age in range(len(residual)):
        residual[age] /= scale
        step[age] = level / scale
        level -= track.reference.ar[age] if age < track.reference.order else 0.0
    return Window(z[track.reference.order :], residual, step, scale)


@inline
def _fading(z: Floats) -> float:
    """How much the latest readings have lowered the evidence for a mean square other than 1."""
    squares = strength = peak = 0.0
    for points in range(1, len(z) + 1):
        squares += z[points - 1] ** 2
        if points > len(z) - 24:
            strength = (squares - points * (1 + np.log(max(squares / points, 1e-3)))) / 2
            peak = max(peak, strength)
    return peak - strength


@inline
def _has_grown(track: Track, account: int, evidence: float, fading: float) -> bool:
    """Whether a look may name the episode, which keeps its name as the fault fades.

    Normal points at the end lower the evidence. They also pass for an unfamiliar shape, and on a
    filtered channel the step back passes for a new fault. Such names need a fault at its height.
    """
    if track.onset < 0 or account == STUCK:
        return True
    if account == SPIKE:
        leeway = np.inf if track.naming.account == SPIKE or track.count - track.began < 8 else 0.0
    elif account != track.naming.account and (track.reference.order or account == UNFAMILIAR):
        leeway = 0.3
    else:
        leeway = 5.0
    return bool(evidence > track.naming.best_evidence - 4 and fading <= leeway)


@inline
def _start_of_window(track: Track) -> int:
    """A trend begins earlier than it seems to, so the window reaches back past the onset."""
    if track.onset < 0:
        wanted = track.began - LOOK_BACK
    else:
        known = min(track.onset, track.began)
        wanted = known - min(24 + track.count - known, LOOK_BACK)
    kept = max(track.began - 2 * LOOK_BACK + 1, track.count - LONGEST_WINDOW)
    return int(max(wanted, track.window_from, kept))


@inline
def _date_onsets(track: Track, recent: Recent, first: int, outgrown: bool, look: Any) -> None:
    for account in look.accounts:
        onset = recent[slot(first + account.onset)]
        account.row = -1 if outgrown else look.row - (look.row - onset.row) % (1 << 32)
        account.time = onset.time
    look.accounts[STUCK].row, look.accounts[STUCK].time = track.run_row, track.run_time


@inline
def _describe(track: Track, z: Floats, look: Any) -> None:
    """Notes what an explanation needs. `z` runs from the leader's onset."""
    look.ends, look.relapsed = False, track.count == track.relapsed
    look.age, look.span = len(z), track.count - track.began
    look.value, look.sigma, look.interval = track.last_value, track.reference.sigma, track.interval
    look.rows_a_reading = 1 / track.readings_a_point
    look.lowest, look.highest = noise.extremes(z)
    for at, value in enumerate(z[-SKETCH:]):
        look.sketch[at] = value


@inline
def _wait_for_next(track: Track, look: Any, familiar: bool) -> int:
    """A name that is in doubt is looked at again soon, and a settled one seldom."""
    age, runner_up = track.count - min(track.onset, track.began), -np.inf
    for pattern in range(KINDS):
        if pattern != look.leader:
            runner_up = max(runner_up, look.accounts[pattern].evidence)
    lead_by = look.accounts[look.leader].evidence - runner_up
    if not look.grown:
        return 1 if age < 128 else int(min(age // 32, 64))
    if age < 14 or (lead_by > 8 and familiar):
        return int(min(2 + age // 2, 2 * LONGEST_WINDOW))
    return int(
        min(age // 4, LONGEST_WINDOW) if age > 96 else 1 + age // (40 if lead_by < 4 else 10)
    )


@inline
def _follow(track: Track, look: Any, account: int, fading: float, onset: int) -> None:
    """Decides whether the look counts, and if so makes its account the episode's."""
    lead = look.accounts[look.leader]
    look.grown = _has_grown(track, account, lead.evidence, fading)
    track.naming.faded = not look.grown
    if look.grown:
        track.naming.best_evidence = max(track.naming.best_evidence, lead.evidence)
        track.naming.account, track.onset = account, onset


@inline
def start(track: Track) -> None:
    """Resets a track's naming state. Call it when an episode opens."""
    state = track.naming
    track.onset, state.next_look, state.best_evidence = -1, 0, -np.inf
    state.account, state.faded, state.named_fault = UNFAMILIAR, False, False


@inline
def is_due(track: Track, network: Network) -> bool:
    """Whether an open episode's window should be classified at this reading."""
    state = track.naming
    quiet, young = track.count - track.relapsed, track.count - track.began < LONGEST_WINDOW // 2
    lively = quiet == 0 or (young and not state.faded and quiet <= 2 + 2.5 * track.usual_wait)
    if network.has_harmless and quiet % CLOSELY == CLOSELY - 1:
        return True
    return bool(lively and (track.count >= state.next_look or track.run == track.stuck_run))


@part
def classify(track: Track, recent: Recent, network: Network, look: Any) -> bool:
    """Fills in `look`, and sets when the track is looked at next. Tells whether to keep it."""
    first, known = _start_of_window(track), min(track.onset, track.began)
    outgrown = first > known >= 0
    window = _read(track, recent, first)
    leader = look.leader = fits.weigh(track, window, outgrown, look.accounts)
    lead = look.accounts[leader]
    z = window.z[lead.onset :]
    structure, share = misfit(track, z[:-UNSETTLED], leader, lead)
    features.encode(look.accounts, leader, structure, share, z, look.bits)
    _date_onsets(track, recent, first, outgrown, look)
    _describe(track, z, look)

    if outgrown:
        track.naming.best_evidence *= 0.7
    familiar = min(structure, share / encoding.PLAIN_SHARE) < 0.7
    fading = _fading(window.z[max(min(first + lead.onset, track.began) - first, 0) :])
    onset = known if outgrown else first + lead.onset
    _follow(track, look, leader if familiar else UNFAMILIAR, fading, onset)
    wait = _wait_for_next(track, look, familiar)
    track.naming.next_look = track.count + (min(wait, CLOSELY) if network.has_harmless else wait)
    if look.grown:
        track.naming.named_fault = classifier.is_named(network, look.bits[:], look.age)
    return bool(look.grown or network.has_harmless)

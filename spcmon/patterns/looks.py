"""A look at an episode: its window is read, weighed and coded for the template search."""

from typing import Any

import numpy as np

from spcmon.compiled import inline, kernel
from spcmon.patterns import code, evidence, noise
from spcmon.patterns.misfit import misfit
from spcmon.patterns.tracks import LOOK_BACK, MAX_ORDER, RECENT, Recent, Track
from spcmon.patterns.window import ACCOUNT, CYCLE, KINDS, SPIKE, STUCK, TREND_DOWN, Window
from spcmon.records import Floats

LONGEST = RECENT - MAX_ORDER
UNFAMILIAR = -1  # in place of the leading pattern, where that leaves much unexplained
UNSETTLED = 3  # the latest readings, which may be the end of the fault rather than a misfit
REVERSAL = 12  # relapses on the other side that end a shift or trend too old to be half a cycle
SKETCH = 96  # readings kept to show a category's shape
CLOSELY = 8  # readings between looks, while an episode may be a harmless one

LOOK = np.dtype(
    [
        ("position", "i8"),
        ("track", "i8"),
        ("row", "i8"),
        ("time", "i8"),
        ("ends", "?"),  # the episode is over, and nothing below is filled in
        ("grown", "?"),  # the fault shows at least as clearly as at any earlier look
        ("relapsed", "?"),  # the normal template failed on this very point
        ("leader", "i8"),
        ("age", "i8"),  # readings since the leader's onset
        ("span", "i8"),  # readings since the episode began
        ("value", "f8"),
        ("sigma", "f8"),
        ("interval", "f8"),
        ("rows_a_reading", "f8"),
        ("accounts", ACCOUNT, (KINDS,)),
        ("onset_row", "i8", (KINDS,)),
        ("onset_time", "i8", (KINDS,)),
        ("lowest", "f8"),
        ("highest", "f8"),
        ("bits", "u8", (code.WORDS,)),
        ("sketch", "f4", (SKETCH,)),  # the last `age` readings, at most
    ],
    align=True,
)


@kernel
def _read(track: Track, index: int, recent: Recent, start: int) -> Window:
    z = np.empty(track.count - start + track.order)
    for at in range(len(z)):
        value = recent.value[(start - track.order + at) % RECENT, index]
        z[at] = (value - track.centre) / track.sigma
    residual, scale = noise.whiten(track, z), track.noise / track.sigma
    step, level = np.empty(len(residual)), 1.0
    for age in range(len(residual)):
        residual[age] /= scale
        step[age] = level / scale
        level -= track.ar[age] if age < track.order else 0.0
    return Window(z[track.order :], residual, step, scale)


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
        leeway = np.inf if track.account == SPIKE or track.count - track.began < 8 else 0.0
    elif account != track.account and (track.order or account == UNFAMILIAR):
        leeway = 0.3
    else:
        leeway = 5.0
    return bool(evidence > track.best_evidence - 4 and fading <= leeway)


@kernel
def look_at(track: Track, index: int, recent: Recent, closely: bool, look: Any) -> None:
    """Fills in `look`, and sets when the track is looked at next."""
    # A trend begins earlier than it seems to, so the window reaches back past the onset.
    known = min(track.onset, track.began)
    before = LOOK_BACK if track.onset < 0 else min(24 + track.count - known, LOOK_BACK)
    wanted = max(
        (track.began if track.onset < 0 else known) - before,
        track.window_from,
        track.began - 2 * LOOK_BACK + 1,
    )
    start = max(wanted, track.count - LONGEST)
    outgrown = start > known >= 0
    window = _read(track, index, recent, start)
    leader = evidence.weigh(track, window, outgrown, look.accounts)
    lead = look.accounts[leader]
    z = window.z[lead.onset :]
    structure, share = misfit(track, z[:-UNSETTLED], leader, lead)
    code.encode(look.accounts, leader, structure, share, z, look.bits)

    if outgrown:
        track.best_evidence *= 0.7
    account = leader if min(structure, share / code.PLAIN_SHARE) < 0.7 else UNFAMILIAR
    fading = _fading(window.z[max(min(start + lead.onset, track.began) - start, 0) :])
    look.grown = _has_grown(track, account, lead.evidence, fading)
    if track.against >= REVERSAL and track.count - track.began > LOOK_BACK and leader != CYCLE:
        track.reversed, look.grown = True, False
    track.faded = not look.grown
    if look.grown:
        track.best_evidence = max(track.best_evidence, lead.evidence)
        track.account, track.direction = account, np.sign(lead.size) * (leader <= TREND_DOWN)
        track.onset = known if outgrown else start + lead.onset

    look.ends, look.leader, look.age, look.span = False, leader, len(z), track.count - track.began
    look.relapsed = track.count == track.relapsed
    look.value, look.sigma, look.interval = track.last_value, track.sigma, track.interval
    look.rows_a_reading, look.lowest, look.highest = 1 / track.readings_a_point, z.min(), z.max()
    runner_up = -np.inf
    for pattern in range(KINDS):
        slot = (start + look.accounts[pattern].onset) % RECENT
        look.onset_row[pattern] = look.row - (look.row - recent.row[slot, index]) % (1 << 32)
        look.onset_time[pattern] = recent.time[slot, index]
        if pattern != leader:
            runner_up = max(runner_up, look.accounts[pattern].evidence)
        if outgrown:
            look.onset_row[pattern] = -1
    look.onset_row[STUCK], look.onset_time[STUCK] = track.run_row, track.run_time
    for at, value in enumerate(z[-SKETCH:]):
        look.sketch[at] = value

    # A name that is in doubt is looked at again soon, and a settled one seldom.
    age, lead_by = track.count - min(track.onset, track.began), lead.evidence - runner_up
    if not look.grown:
        wait = 1 if age < 128 else min(age // 32, 64)
    elif age < 14 or (lead_by > 8 and account != UNFAMILIAR):
        wait = min(2 + age // 2, 2 * LONGEST)
    else:
        wait = min(age // 4, LONGEST) if age > 96 else 1 + age // (40 if lead_by < 4 else 10)
    track.next_look = track.count + (min(wait, CLOSELY) if closely else wait)

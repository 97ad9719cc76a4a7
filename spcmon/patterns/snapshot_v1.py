"""Opens the tracks in a snapshot of version 1, which had a noise model and no learned normal.

Each keeps its noise model and gets a normal that is learned from it. One whose baseline was the
default goes on to learn from its own readings, unless it is frozen first.
"""

import json
from io import BytesIO
from typing import Any

import numpy as np

from spcmon.patterns.magnitudes import EMPTY
from spcmon.patterns.noise_model import NOISE_MODEL
from spcmon.patterns.state import State, read_array, within_reach
from spcmon.patterns.tracks import LEARNED, LOOK_BACK, NO_NORMAL, TRACK

# The fields of version 1, in order. A number after a type is the length of an array.
_LAYOUT = """
    real:f4:64 imaginary:f4:64 sums:f4:24 cost:f4:24 old_scale:f4:90 distance:f4 head_start:f4
    cut:i2 episode_cut:i2 collecting:? watched:? was_in_episode:? non_normal:? count:i8
    pending_until:i8 window_from:i8 last_value:f8 last_time:i8 long_wait:i8 run:i8 run_row:i8
    run_time:i8 stuck_run:i8 resolution:f8 centre:f8 sigma:f8 noise:f8 order:i2 long_waits:i2
    knots:f4:9 slopes:f4:8 tail_slope:f4:2 tail_bend:f4:2 ar:f8:16 origin:i8 wanted:i8 span_start:i8
    span_end:i8 budget_points:f8 budget_time:f8 least_budget:f8 min_effect:f8 effect_in_units:?
    on_change:? pool_start:i8 pool_room:i8 pooled:i8 fitted:i8 version:i8 refused:? started:?
    on_trial:? hold:i8 plain_sigma:f8 outliers:i8 readings:f8 wander:f8 run_scale:f8 widening:f4:88
    interval:f8 long_waits_from:i8 readings_a_point:f8 began:i8 onset:i8 last_abnormal:i8 pace:f8
    usual_wait:f8 spare_bytes:u1:120
"""
_FIELDS = (field.split(":") for field in _LAYOUT.split())
_TRACK = np.dtype([(name, kind, tuple(map(int, n))) for name, kind, *n in _FIELDS], align=True)
_NEAR, _FAR = 273, 512  # the readings kept of a calm track, and of any other
_EPISODE_KEYS = ("channel", "unit", "alarm")


def convert_episodes(saved: bytes) -> bytes:
    """Leaves out each episode's last window, whose code has changed."""

    def converted(episode: dict[str, Any]) -> dict[str, Any]:
        member = {"category": episode["member"]["category"], "joined_at": episode["member"]["age"]}
        return {key: episode[key] for key in _EPISODE_KEYS} | member

    return json.dumps([each and converted(each) for each in json.loads(saved)]).encode()


def restore(state: State, count: int, saved: bytes, blank: bytes) -> range:
    """Adds the tracks to `state`. `blank` is a track that has seen nothing."""
    source, numbers = BytesIO(saved), state.add(count)
    old = read_array(source, _TRACK, count)
    for index in numbers:
        state.reset(index, blank)
    tracks = state.tracks[numbers.start : numbers.stop]
    for name in set(_TRACK.names or ()) & set(TRACK.names or ()):
        tracks[name] = old[name]
    for name in set(_TRACK.names or ()) & set(NOISE_MODEL.names or ()):
        tracks["baseline"][name] = old[name]
    reach = np.where(old["was_in_episode"] | (old["min_effect"] != 0), _FAR, _NEAR)
    state.read_readings(source, numbers, within_reach(old, reach * old["watched"]))

    tracks["learns"], tracks["steady"] = old["origin"] == LEARNED, old["watched"]
    tracks["collecting"] &= ~tracks["learns"]
    for index, before in zip(numbers, old, strict=True):
        _complete(state.tracks[index], state.recent[index], before)
    return numbers


def _complete(track: Any, recent: Any, before: Any) -> None:
    if track["learns"]:
        track["hold"], track["readings_a_point"], track["warmed_up"] = 1, 1.0, True
        track["window_from"] = max(track["window_from"], track["count"] - _NEAR + 16)
    if not track["watched"]:
        track["warmed_up"] = False
        return
    track["outdated"] = NO_NORMAL
    if before["was_in_episode"]:
        episode, history = track["episode"], int(before["readings"])
        track["in_episode"], track["reference"] = True, track["baseline"]
        episode["pace"], episode["level_before"] = before["pace"], before["centre"]
        episode["history"] = episode["farthest_at"] = episode["review_at"] = history
        episode["first_row"] = episode["raised_row"] = recent[before["began"] % len(recent)]["row"]
        episode["settling_from"] = before["count"]
        for name in ("peak", "sustained", "template", "newer", "older"):
            episode[name] = EMPTY
        naming, began = track["naming"], before["began"]
        naming["opened"], naming["first"] = began, max(began - LOOK_BACK, track["window_from"])
        naming["onset"] = naming["pattern"] = -1
        episode["stuck_at"] = before["count"]

from typing import get_args

import numpy as np
import pytest

from spcmon.alarms.lifecycle import TABLE, AlarmCommand, State
from spcmon.engine.settings import Limits
from spcmon.records import Tick
from tests.engine.plant import Plant, at, calm

SPEC = calm(spec=Limits(0, 10), clear_after=1, stale_after=1e6, priority="high")


def annunciates(move):
    return move.after == "unacknowledged" != move.before


def command(verb, channel="bore", detector="specification", **details):
    return AlarmCommand(verb, channel, detector, "operator", at(0), **{"why": "known"} | details)


def play(timeline):
    plant, values = Plant(SPEC), {"raise": 11.0, "clear": 5.0}
    plant.run("bore", [5.0])
    for happening in timeline.split():
        if happening in values:
            plant.run("bore", [values[happening]])
        elif happening == "expire":
            plant.feed(Tick(at(600)))
        else:
            plant.feed(command(happening, until=at(600) if happening == "shelve" else None))
        plant.restart()
    return plant


@pytest.mark.parametrize(
    ("timeline", "state", "sounds"),
    [
        ("raise", "unacknowledged", 1),
        ("raise acknowledge", "acknowledged", 1),
        ("raise acknowledge clear", "normal", 1),
        ("raise clear", "returned_unacknowledged", 1),
        ("raise clear acknowledge", "normal", 1),
        ("raise clear raise", "unacknowledged", 2),
        ("raise shelve clear raise", "shelved", 1),
        ("raise acknowledge shelve expire", "unacknowledged", 2),
        ("raise shelve clear expire", "normal", 1),
        ("shelve raise unshelve", "unacknowledged", 1),
        ("shelve remove_from_service raise expire", "out_of_service", 0),
        ("remove_from_service raise return_to_service", "unacknowledged", 1),
        ("raise record", "unacknowledged", 1),
    ],
)
def test_a_timeline_ends_in_its_state_though_the_engine_restarts_at_each_step(
    timeline, state, sounds
):
    transitions = play(timeline).all("transitions")
    assert transitions[-1].after == state
    assert sum(map(annunciates, transitions)) == sounds
    assert {transition.priority for transition in transitions} == {"high"}


def test_the_table_reaches_and_leaves_every_state():
    moves = {(before, after) for (before, _, _), after in TABLE.items() if before != after}
    assert {before for before, _ in moves} == {after for _, after in moves} == set(get_args(State))


def test_a_shelf_holds_until_its_expiry_and_no_longer():
    plant = play("raise shelve")
    assert plant.feed(Tick(at(599))).transitions == []
    [expiry] = plant.feed(Tick(at(700))).transitions
    assert (expiry.trigger, expiry.time, expiry.until) == ("expire", at(600), None)


def test_acknowledging_a_data_alarm_leaves_the_process_alarm_unacknowledged():
    plant = play("raise")
    plant.run("bore", [np.nan])
    plant.feed(command("acknowledge", detector="data"))
    states = {each.detector: each.after for each in plant.all("transitions")}
    assert states == {"specification": "unacknowledged", "data": "acknowledged"}


def test_a_record_names_who_when_why_and_the_episode_that_was_meant():
    plant = play("raise clear raise")
    [move] = plant.feed(command("record", row=1, cause="worn", action="replaced")).transitions
    assert (move.who, move.time, move.why) == ("operator", at(0), "known")
    assert (move.row, move.cause, move.action) == (1, "worn", "replaced")


@pytest.mark.parametrize(
    ("given", "words"),
    [
        (command("acknowledge", row=1), "later alarm"),
        (command("unshelve"), "cannot unshelve an alarm that is unacknowledged"),
        (command("shelve"), "must end"),
        (command("shelve", until=at(10**8)), "must end"),
        (command("shelve", until=at(60), why=" "), "reason"),
        (command("shelve", channel="boer"), "no channel"),
        (command("shelve", detector="luck"), "no detector"),
    ],
)
def test_a_command_that_does_not_apply_is_refused_with_its_reason(given, words):
    step = play("raise clear raise").feed(given)
    assert (words in step.refusal, step.transitions) == (True, [])


def test_an_alarm_is_suppressed_with_its_cause_and_sounds_if_it_outlasts_it():
    plant = Plant(calm(spec=Limits(0, 10), clear_after=1, suppressed_by="chiller"))
    plant.run("chiller", [11.0])
    [hidden] = plant.run("bore", [11.0]).transitions
    assert (hidden.after, hidden.why) == ("suppressed", "chiller is in alarm")
    plant.restart()
    _, shown = plant.run("chiller", [5.0]).transitions
    assert (shown.channel, annunciates(shown)) == ("bore", True)


def test_state_does_not_grow_when_nobody_acknowledges():
    plant = Plant(SPEC)
    sizes = []
    for _ in range(2):
        plant.run("bore", [11.0, 5.0] * 1000)
        sizes.append(len(plant.engine.save().pages[0]))
    assert len(plant.alarms("specification")) == 2000
    assert sizes[1] < sizes[0] + 200

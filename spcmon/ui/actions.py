"""Everything that a user can do, and the role that each needs. Nothing else submits a command."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StringConstraints, ValidationError, validate_call

from spcmon.alarms.lifecycle import AlarmCommand, Verb
from spcmon.engine.inputs import Rebaseline
from spcmon.engine.settings import FEWEST
from spcmon.patterns.settings import Earlier
from spcmon.simulation.faults import FAULTS
from spcmon.store.database import StoreError
from spcmon.store.entries import Approve, Channel, StoredAlarm
from spcmon.store.mail import Command
from spcmon.store.samples import Samples
from spcmon.ui.accounts import Role, User
from spcmon.ui.clock import MINUTE, lasting, now
from spcmon.ui.events import WAITING
from spcmon.ui.view import Site
from spcmon.ui.widgets import count

ANSWER_SECONDS = 5
MOST_SPAN_POINTS = 100_000
LONGEST_SHELF = 7 * 24 * 60  # minutes

Note = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]
Reason = Annotated[Note, StringConstraints(min_length=1)]
Id = Annotated[int, Field(ge=0, lt=2**62)]
Ids = Annotated[list[Id], Field(max_length=30_000)]


class RefusalError(Exception):
    """Says to the user why nothing was done."""


@dataclass(frozen=True)
class Plan:
    """The commands of an action, and what to say once they are carried out."""

    commands: Sequence[Command]
    done: str


@dataclass(frozen=True)
class Result:
    text: str
    failed: bool = False


@dataclass(frozen=True)
class Action:
    role: Role
    plan: Callable[..., Plan]  # of the site, the user's name, and the form's fields


def perform(site: Site, user: User, act: str, fields: Mapping[str, Any]) -> Result:
    action = ACTIONS.get(act)
    if action is None or not user.may(action.role):
        return Result(f"Only an {action.role} may do that." if action else "No such action.", True)
    checked = validate_call(config={"arbitrary_types_allowed": True})(action.plan)
    try:
        if not site.monitor_alive():
            raise RefusalError("the monitor is not running")
        return _submit(site, checked(site, user.name, **fields))
    except ValidationError as failure:
        error = failure.errors()[0]
        return Result(f"Not done: {error['loc'][0]}: {error['msg'].lower()}.", True)
    except (RefusalError, StoreError) as refusal:
        return Result(f"Not done: {refusal}.", True)


def _submit(site: Site, plan: Plan) -> Result:
    inbox = site.reader.inbox
    tickets = inbox.submit(*plan.commands)
    deadline = time.monotonic() + ANSWER_SECONDS
    while tickets and inbox.outcome(tickets[-1]) is None:
        if time.monotonic() > deadline:
            return Result("Sent. The monitor is busy, and will carry it out in its turn.")
        time.sleep(0.05)
    refusals = [
        outcome.refusal for outcome in map(inbox.outcome, tickets) if outcome and outcome.refusal
    ]
    if not refusals:
        return Result(plan.done)
    some = f" for {len(refusals)} of {len(tickets)}" if len(refusals) < len(tickets) else ""
    return Result(f"Not done{some}: {refusals[0]}.", True)


def channel_named(site: Site, name: str) -> Channel:
    if condition := site.floor().conditions.get(name):
        return condition.channel
    raise RefusalError("there is no such channel")


def span_samples(site: Site, channel: str, start: str, end: str) -> Samples:
    """The good samples between two times as a user gives them."""
    span = site.clock.span(start, end)
    if span is None:
        raise RefusalError("the span needs a start and a later end")
    rows = site.reader.samples(channel, *span, detail=1000).row
    if len(rows) and rows[-1] - rows[0] >= MOST_SPAN_POINTS:
        raise RefusalError(
            f"the span holds over {MOST_SPAN_POINTS:,} samples; choose a shorter one"
        )
    samples = site.reader.samples(channel, *span)
    samples = samples[samples.good]
    if len(samples) < FEWEST:
        raise RefusalError(
            f"the span holds {count(len(samples), 'good sample')}; {FEWEST} are needed"
        )
    return samples


def _alarms(site: Site, ids: list[int]) -> list[StoredAlarm]:
    if found := site.reader.alarms(ids=ids):
        return found
    raise RefusalError("no alarm is selected")


def _about(stored: StoredAlarm, verb: Verb, who: str, **more: Any) -> AlarmCommand:
    channel, detector, row = stored.alarm.key
    return AlarmCommand(verb, channel, detector, who, now(), row=row, **more)


def acknowledge(site: Site, who: str, alarms: Ids) -> Plan:
    waiting = [stored for stored in _alarms(site, alarms) if stored.state in WAITING]
    if not waiting:
        return Plan([], "Already acknowledged.")
    commands = [_about(stored, "acknowledge", who) for stored in waiting]
    return Plan(commands, f"Acknowledged {count(len(commands), 'alarm')}.")


def shelve(
    site: Site,
    who: str,
    alarm: Id,
    minutes: Annotated[int, Field(ge=1, le=LONGEST_SHELF)],
    reason: Reason,
) -> Plan:
    (stored,) = _alarms(site, [alarm])
    command = _about(stored, "shelve", who, why=reason, until=now() + minutes * MINUTE)
    return Plan([command], f"Shelved for {lasting(minutes * MINUTE)}.")


def unshelve(site: Site, who: str, channel: Note, detector: Note) -> Plan:
    return Plan([AlarmCommand("unshelve", channel, detector, who, now())], "Unshelved.")


def remove_from_service(site: Site, who: str, alarm: Id, reason: Reason) -> Plan:
    (stored,) = _alarms(site, [alarm])
    return Plan([_about(stored, "remove_from_service", who, why=reason)], "Taken out of service.")


def return_to_service(site: Site, who: str, channel: Note, detector: Note) -> Plan:
    command = AlarmCommand("return_to_service", channel, detector, who, now())
    return Plan([command], "Returned to service.")


def record(site: Site, who: str, alarm: Id, cause: Note, action: Note) -> Plan:
    (stored,) = _alarms(site, [alarm])
    if not (cause or action):
        raise RefusalError("give a cause or an action")
    return Plan([_about(stored, "record", who, cause=cause, action=action)], "Recorded.")


def moved_level(stored: StoredAlarm) -> bool:
    """Whether a deliberate change of setpoint could explain the alarm."""
    level = stored.alarm.pattern in ("shift_up", "shift_down", "trend_up", "trend_down")
    return level and stored.alarm.end_row is None


def accept(site: Site, who: str, alarms: Ids) -> Plan:
    """Learns a new baseline from the samples that follow, and acknowledges the alarms."""
    moved = [stored for stored in _alarms(site, alarms) if moved_level(stored)]
    if not moved:
        raise RefusalError("only a shift or a trend that still stands has a new level")
    why = "accepted the new level"
    channels = tuple(stored.alarm.channel for stored in moved)
    seen = [_about(s, "acknowledge", who, why=why) for s in moved if s.state in WAITING]
    done = f"Learning the new level of {count(len(channels), 'channel')}."
    return Plan([*seen, Rebaseline(channels, who, now(), why)], done)


def rebaseline(site: Site, who: str, channel: str, start: str, end: str, reason: Reason) -> Plan:
    samples = span_samples(site, channel, start, end)
    if not np.ptp(samples.value):
        raise RefusalError("every sample in the span has the same value")
    earlier = Earlier(
        tuple(samples.value.tolist()), float(np.median(np.diff(samples.time))) or None
    )
    why = f"{reason} (from {start} to {end})"
    done = f"The baseline is now these {len(samples):,} points."
    return Plan([Rebaseline((channel,), who, now(), why, earlier)], done)


def approve(site: Site, who: str, channel: str, version: int) -> Plan:
    baseline = channel_named(site, channel).baseline
    if baseline is None or baseline.version != version:
        raise RefusalError("the baseline has changed since you looked at it")
    return Plan([Approve((channel,), who, now())], "Approved.")


def inject(site: Site, who: str, channel: str, pattern: str) -> Plan:
    if site.inject is None or pattern not in FAULTS:
        raise RefusalError("only the demo can simulate a fault")
    site.inject(channel_named(site, channel).name, pattern)
    return Plan([], f"The fault has begun on {channel}. Watch for the alarm.")


ACTIONS = {
    "acknowledge": Action("operator", acknowledge),
    "shelve": Action("operator", shelve),
    "unshelve": Action("operator", unshelve),
    "record": Action("operator", record),
    "accept": Action("operator", accept),
    "inject": Action("operator", inject),
    "remove_from_service": Action("engineer", remove_from_service),
    "return_to_service": Action("engineer", return_to_service),
    "rebaseline": Action("engineer", rebaseline),
    "approve": Action("engineer", approve),
}

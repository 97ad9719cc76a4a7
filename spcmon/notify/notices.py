"""Joins the engine's alarm events and lifecycle moves into notices."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

from spcmon.alarms.lifecycle import Priority, State, Transition, Trigger
from spcmon.notify.outbox import AlarmNotice, Change
from spcmon.records import Alarm, AlarmEvent

Key: TypeAlias = tuple[str, str, int]
Known: TypeAlias = tuple[Alarm, State, Priority]

_CHANGES: dict[Trigger, Change] = {
    "raise": "raised",
    "suppress": "raised",  # while the alarm that explains it stands
    "clear": "cleared",
    "acknowledge": "acknowledged",
    "shelve": "shelved",
    "remove_from_service": "shelved",
    "unshelve": "unshelved",
    "expire": "unshelved",
    "unsuppress": "unshelved",
    "return_to_service": "unshelved",
}


def notices(
    events: Sequence[AlarmEvent],
    transitions: Sequence[Transition],
    recall: Callable[[Key], Known | None],
    place: Callable[[str], tuple[str | None, str | None]],
) -> Iterator[AlarmNotice]:
    """The notices of one step.

    `recall` gives a stored alarm, for what the step itself does not say, and `place` gives a
    channel's area and line.
    """
    alarms: dict[tuple[Key, Change], Alarm] = {
        (event.alarm.key, event.change): event.alarm for event in events
    }
    known: dict[Key, Known] = {}

    def notice(change: Change, alarm: Alarm, state: State, priority: Priority) -> AlarmNotice:
        known[alarm.key] = alarm, state, priority
        area, line = place(alarm.channel)
        acknowledged = state in ("acknowledged", "normal")
        suppressed = state in ("shelved", "suppressed", "out_of_service")
        return AlarmNotice(change, alarm, priority, area, line, acknowledged, suppressed)

    for move in transitions:
        if move.row is None or (change := _CHANGES.get(move.trigger)) is None:
            continue
        key = move.channel, move.detector, move.row
        if alarm := alarms.get((key, change)):
            yield notice(change, alarm, move.after, move.priority)
        elif before := known.get(key) or recall(key):
            yield notice(change, before[0], move.after, move.priority)

    for key, last in {event.alarm.key: event for event in events}.items():
        if last.change == "revised" and (before := known.get(key) or recall(key)):
            yield notice("revised", last.alarm, *before[1:])

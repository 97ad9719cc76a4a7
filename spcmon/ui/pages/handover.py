"""For the next shift: what is still open, and what happened and was done."""

from collections import defaultdict
from collections.abc import Sequence

from dash import html

from spcmon.records import HOUR
from spcmon.store.entries import StoredAlarm
from spcmon.ui import widgets as w
from spcmon.ui.clock import DAY, lasting
from spcmon.ui.controls import audit_words, event_link, hidden_table, paged, state_of
from spcmon.ui.events import PRIORITIES, Event, event_title, events, raised
from spcmon.ui.pages.page import Page
from spcmon.ui.view import View

PERIODS = {"8 h": 8 * HOUR, "12 h": 12 * HOUR, "1 day": DAY, "3 days": 3 * DAY}
MOST_LISTED = 30
MOST_READ = 20_000
_TOLD_ELSEWHERE = ("acknowledge", "record")


def draw(view: View) -> Page:
    name, period = view.choice("period", PERIODS, "12 h")
    start, floor, memo = view.site.now() - period, view.floor, view.site.memo
    alarms, past = memo.get(("happened", name), lambda: _happened(view, start))
    done = memo.get(("done", name), lambda: _done(view, start))
    total = (
        f"Only the last {MOST_READ:,} alarms" if alarms == MOST_READ else w.count(alarms, "alarm")
    )
    periods = w.tabs({label: view.to("handover", period=label) for label in PERIODS}, name)
    still_open = _listed(view, [[event] for event in floor.events], "open", "No alarm is active.")
    hidden, more_hidden = paged(view, floor.hidden, MOST_LISTED, "hidden")
    steps, more_steps = paged(view, done, MOST_LISTED, "done")
    return Page(
        "Handover",
        [
            w.heading("Handover", f"{total} in the last {name}", periods),
            w.card("Still open", *still_open, id="open"),
            w.card("Shelved or hidden", hidden_table(view, hidden), more_hidden, id="hidden"),
            w.card("What happened", *_listed(view, past, "past", "No alarms."), id="past"),
            w.card(
                "What was done",
                w.table(("Time", "Who", "What", "Channel", "Why"), steps, "Nothing else."),
                more_steps,
                id="done",
            ),
        ],
    )


def _happened(view: View, start: int) -> tuple[int, list[list[Event]]]:
    """The number of alarms, and a row for each event and for each detector's other alarms."""
    alarms = view.reader.alarms(start=start, limit=MOST_READ)
    rows = defaultdict[object, list[Event]](list)
    for event in events(alarms):
        first = event.first_out
        repeats = first.alarm.channel, first.alarm.detector, first.cause
        rows[repeats if event.lone else first.id].append(event)
    return len(alarms), list(rows.values())


def _listed(view: View, rows: Sequence[list[Event]], name: str, otherwise: str) -> list[w.Node]:
    shown, pager = paged(view, rows, MOST_LISTED, name)
    header = ("Began", "Priority", "What", "Now", "Cause and action")
    return [w.table(header, (_cells(view, repeats) for repeats in shown), otherwise), pager]


def _cells(view: View, repeats: list[Event]) -> Sequence[w.Node]:
    event = repeats[-1]
    alarms = [stored for each in repeats for stored in each.alarms]
    what, more = view.floor.headline(event.first_out), ""
    if not event.lone:
        what, more = event_title(event), f"First out: {what}"
    elif len(repeats) > 1:
        more = f"{len(repeats):,} times, last at {view.clock.short(event.first_out.alarm.time)}"
    notes = dict.fromkeys(": ".join(filter(None, (s.cause, s.action))) for s in alarms)
    return (
        view.clock.short(alarms[0].alarm.time),
        min((stored.priority for stored in alarms), key=PRIORITIES.index).capitalize(),
        w.stack(event_link(view, event, what), w.muted(more), look="tight"),
        w.stack(state_of(event.worst), w.muted(_course(view, event)), look="tight"),
        [html.P(note) for note in notes if note][:3],
    )


def _course(view: View, event: Event) -> str:
    began = raised(event.first_out)
    if not event.standing:
        return f"Lasted {lasting(max(map(_ended, event.alarms)) - began)}"
    length = lasting(view.site.now() - began)
    return f"Standing for {length}" if event.lone else f"{event.standing:,} standing after {length}"


def _ended(stored: StoredAlarm) -> int:
    return stored.alarm.end_time or raised(stored)


def _done(view: View, start: int) -> Sequence[Sequence[str]]:
    """What people did beyond acknowledging, and when the monitor was not running."""
    lines = view.reader.audit(MOST_READ)
    cut = len(lines) == MOST_READ and (lines[-1].time or 0) >= start
    return [("", "", "Earlier steps are too far back to list", "", "")] * cut + [
        (view.clock.short(line.time), line.who, what, view.floor.label(line.channel or ""), why)
        for line in reversed(lines)
        if (line.time or 0) >= start
        and (line.who or not line.detector)
        and line.trigger not in _TOLD_ELSEWHERE
        for what, why in [audit_words(view, line)]
    ]

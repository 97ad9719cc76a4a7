"""The grids of active alarms, of past ones and of the audit trail, and what is hidden."""

from collections.abc import Callable
from typing import Any

from dash import html
from dash_ag_grid import AgGrid

from spcmon.store.entries import StoredAlarm
from spcmon.ui import widgets as w
from spcmon.ui.clock import DAY
from spcmon.ui.controls import act_button, allowed, audit_words, hidden_table
from spcmon.ui.events import PRIORITIES, WAITING, Event, event_title
from spcmon.ui.filters import OFFERED, column_filters, passes
from spcmon.ui.floor import STATE_TITLES, alarm_look
from spcmon.ui.pages.page import Page
from spcmon.ui.view import View

MOST_ROWS = 1000
MOST_HIDDEN = 200
MOST_SEARCHED = 20_000
PERIODS = {"1 day": DAY, "1 week": 7 * DAY, "30 days": 30 * DAY, "All": None}

Row = dict[str, Any]
Tab = tuple[list[w.Node], w.Node]  # its controls, and its body


def _column(field: str, width: float, **more: Any) -> Row:
    """`width` is the least, in pixels on an ordinary screen. Spare room is shared by `flex`."""
    return {"field": field, "minWidth": width, "flex": width, "tooltipField": field} | more


_ALARM_COLUMNS = [
    _column(
        "rank", 115, headerName="Priority", cellRenderer="Priority", filter=False, tooltipField=None
    ),
    _column("line", 130, flex=100),
    _column("channel", 190, flex=240),
    _column("alarm", 205, flex=260),
    _column("state", 175, flex=160),
    _column("raised", 205, flex=100),
    _column("details", 160, flex=360),
]
_AUDIT_COLUMNS = [
    _column("time", 205),
    _column("who", 120),
    _column("what", 220),
    _column("channel", 180),
    _column("why", 200, flex=420),
]


def draw(view: View) -> Page:
    shown, (_, tab) = view.choice("show", _TABS, "active")
    controls, body = tab(view)
    links = {
        title: view.to("alarms", show=name, q=view.text("q")) for name, (title, _) in _TABS.items()
    }
    search = w.query_box("Search", "q", view.text("q"))
    top = w.row(
        w.row(html.H1("Alarms"), w.tabs(links, _TABS[shown][0])), search, look="spread", id="tabs"
    )
    return Page("Alarms", [top, w.row(*controls, id="controls"), html.Div(body, id=f"{shown}-tab")])


def chosen(view: View, limit: int | None) -> list[StoredAlarm]:
    """The alarms of the URL's tab, period and search."""
    if view.text("show") != "history":
        alarms = view.floor.active
    else:
        _, period = view.choice("period", PERIODS, "1 week")
        alarms = view.reader.alarms(start=period and view.site.now() - period, limit=limit)
    if not view.text("q"):
        return alarms
    label, title = view.floor.label, view.floor.title
    return [
        s
        for s in alarms
        if view.matches(
            s.alarm.channel, label(s.alarm.channel), title(s), s.line, s.priority, s.cause
        )
    ]


def exported(view: View) -> list[StoredAlarm]:
    """Every alarm that the grid would list if it had room, after its column filters."""
    alarms, filters = chosen(view, None), column_filters(view)
    return [s for s in alarms if passes(_alarm_row(view, s), filters)] if filters else alarms


def _active(view: View) -> Tab:
    narrowed = view.text("q") or column_filters(view)  # then alarms are listed one by one
    events = [Event((s,)) for s in chosen(view, None)] if narrowed else view.floor.events
    if not events:
        return [], _nothing(
            view,
            "No active alarms",
            "An alarm is listed here until it is acknowledged and has returned to normal.",
        )
    waiting = [stored.id for stored in exported(view) if stored.state in WAITING]
    controls = [
        act_button(
            view, f"Acknowledge all {len(waiting):,}", "acknowledge", "primary", alarms=waiting
        )
        if waiting
        else None,
        act_button(view, "Acknowledge selected", "acknowledge", grid="active"),
        act_button(view, "Accept the new level of selected", "accept", grid="active"),
        _export(view),
        _cut(len(events)),
    ]
    rows = [_event_row(view, event) for event in events[:MOST_ROWS]]
    return controls, _grid(view, "active", _ALARM_COLUMNS, rows, allowed(view, "acknowledge"))


def _history(view: View) -> Tab:
    period, _ = view.choice("period", PERIODS, "1 week")
    limit = MOST_SEARCHED if view.text("q") else MOST_ROWS + 1

    def work() -> list[Row]:
        return [_alarm_row(view, stored) for stored in chosen(view, limit)[: MOST_ROWS + 1]]

    rows = view.site.memo.get(("history", period, view.text("q")), work)
    periods = w.tabs({name: view.here(period=name) for name in PERIODS}, period)
    if not rows:
        return [periods], _nothing(view, "No alarms in this period", "Try a longer one.")
    grid = _grid(view, "history", _ALARM_COLUMNS, rows[:MOST_ROWS])
    return [periods, _export(view), _cut(len(rows))], grid


def _hidden(view: View) -> Tab:
    hidden = [s for s in view.floor.hidden if view.matches(view.floor.label(s.channel), s.why)]
    if not hidden:
        advice = "Alarms that are shelved, suppressed or out of service are listed here."
        return [], _nothing(view, "Nothing is hidden", advice)
    listed = hidden_table(view, hidden[:MOST_HIDDEN])
    return [_cut(len(hidden), MOST_HIDDEN)], w.stack(listed, look="card")


def _audit(view: View) -> Tab:
    def work() -> list[Row]:
        lines = view.reader.audit(MOST_SEARCHED if view.text("q") else MOST_ROWS + 1)
        rows = []
        for age, line in enumerate(lines):
            what, why = audit_words(view, line)
            channel = view.floor.label(line.channel or "")
            if view.matches(line.who, what, why, channel):
                shown = {"who": line.who, "what": what, "channel": channel, "why": why}
                rows.append({"id": age, "time": view.clock.full(line.time)} | shown)
        return rows

    rows = view.site.memo.get(("audit", view.text("q")), work)
    if not rows:
        return [], _nothing(view, "Nothing has been done yet", "Every action will be listed here.")
    return [_cut(len(rows))], _grid(view, "audit", _AUDIT_COLUMNS, rows[:MOST_ROWS])


_TABS: dict[str, tuple[str, Callable[[View], Tab]]] = {
    "active": ("Active", _active),
    "hidden": ("Shelved", _hidden),
    "history": ("History", _history),
    "audit": ("Audit trail", _audit),
}


def _nothing(view: View, title: str, advice: str) -> w.Node:
    if view.text("q"):
        return w.empty("Nothing matches", html.A("Clear the search", href=view.here(q=None)))
    return w.empty(title, advice)


def _cut(rows: int, most: int = MOST_ROWS) -> w.Node:
    return (
        w.muted(f"Only the first {most:,} are listed. Search for others.") if rows > most else None
    )


def _export(view: View) -> w.Node:
    return w.link_button("Export CSV", view.to("alarms.csv", **view.query), download="alarms.csv")


def _alarm_row(view: View, stored: StoredAlarm) -> Row:
    condition = view.floor.conditions.get(stored.alarm.channel)
    return {
        "id": stored.id,
        "alarms": [stored.id],
        "href": view.to("alarm", id=stored.id),
        "look": alarm_look(stored),
        "waiting": stored.state in WAITING,
        "rank": PRIORITIES.index(stored.priority),
        "priority": stored.priority.capitalize(),
        "raised": view.clock.full(stored.alarm.time),
        "channel": condition.label if condition else stored.alarm.channel,
        "alarm": view.floor.title(stored),
        "state": STATE_TITLES[stored.state],
        "line": stored.line,
        "details": f"Cause: {stored.cause}" if stored.cause else stored.alarm.explanation,
    }


def _event_row(view: View, event: Event) -> Row:
    """Where and when the first out was, with the priority and state of the worst."""
    row = _alarm_row(view, event.first_out)
    if event.lone:
        return row
    worst = _alarm_row(view, event.worst)
    return row | {
        **{name: worst[name] for name in ("look", "rank", "priority", "state")},
        "alarms": [stored.id for stored in event.active],
        "href": view.to("event", id=event.first_out.id),
        "waiting": bool(event.waiting),
        "channel": f"First: {row['channel']}",
        "alarm": event_title(event),
        "details": f"Most urgent: {view.floor.headline(event.worst)}",
    }


def _grid(
    view: View, name: str, columns: list[Row], rows: list[Row], select: bool = False
) -> w.Node:
    scale, filters = view.theme.scale, column_filters(view)
    options: Row = {
        "animateRows": False,
        "tooltipShowMode": "whenTruncated",
        "tooltipShowDelay": 400,
    }
    if select:
        options["rowSelection"] = {"mode": "multiRow", "selectAll": "filtered"}
        options["selectionColumnDef"] = {"width": 52 * scale, "maxWidth": 52 * scale}
    return AgGrid(
        id=name,
        className="grid",
        style={"height": "max(20rem, 100vh - 16rem)"},
        columnDefs=[column | {"minWidth": column["minWidth"] * scale} for column in columns],
        defaultColDef={"filter": True, "filterParams": OFFERED, "cellDataType": False},
        filterModel={
            column["field"]: {"filterType": "text", "type": asked[0], "filter": asked[1]}
            for column in columns
            if (asked := filters.get(column["field"]))
        },
        rowData=rows,
        getRowId="params.data.id + ''",
        rowClassRules={"waiting": "params.data.waiting"},
        eventListeners={
            "cellClicked": ["openRow(params)"],
            "cellKeyDown": ["openRow(params)"],
            "filterChanged": ["keepFilters(params)"],
        },
        dashGridOptions=options,
    )

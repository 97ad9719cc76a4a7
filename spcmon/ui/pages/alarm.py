"""One alarm: what was seen, why it has its name, and what to do."""

from functools import partial

from dash import html

from spcmon.figures import bits_figure, pattern_title
from spcmon.store.entries import StoredAlarm
from spcmon.ui import charts
from spcmon.ui import widgets as w
from spcmon.ui.actions.alarms import moved_level
from spcmon.ui.clock import lasting
from spcmon.ui.controls import (
    act_button,
    alarm_table,
    allowed,
    audit_words,
    channel_link,
    dialog_button,
)
from spcmon.ui.events import ACTIVE, WAITING
from spcmon.ui.floor import STATE_TITLES, alarm_look, line_title
from spcmon.ui.pages.page import Page, missing
from spcmon.ui.view import View

ROWS_BEFORE, ROWS_AFTER, ROWS_SHOWN = 80, 40, 400
EARLIER_LISTED = 5
MOST_LISTED = 50
MOST_SEARCHED = 1000


def draw(view: View) -> Page:
    stored = next(iter(view.reader.alarms(ids=[view.number("id")])), None)
    if stored is None:
        return missing(view, "alarm")
    alarm = stored.alarm
    title = f"{view.floor.label(alarm.channel)}: {view.floor.title(stored)}"
    state = STATE_TITLES[stored.state]
    state += f" until {view.clock.short(stored.until)}" if stored.until else ""
    subtitle = w.status(alarm_look(stored), f"{state} · {stored.priority} priority")
    earlier = _earlier(view, stored)
    explanation = alarm.explanation[:1].upper() + alarm.explanation[1:]
    seen = w.stack(
        html.P(explanation, className="lead", id="explanation"),
        html.Div(_facts(view, stored), id="facts"),
        _window(view, stored),
        look="card",
    )
    return Page(
        title,
        [
            w.heading(title, subtitle, *_controls(view, stored)),
            html.Div([seen, _advice(view, stored, earlier)], className="columns wide-first"),
            w.stack(_event(view, stored), id="event"),
            w.columns(_record(view, stored, earlier), _trail(view, stored)),
            _bits(view, stored),
        ],
    )


def _controls(view: View, stored: StoredAlarm) -> list[w.Node]:
    alarm, controls = stored.alarm, []
    which = {"channel": alarm.channel, "detector": alarm.detector}
    if stored.state in WAITING:
        controls.append(
            act_button(view, "Acknowledge", "acknowledge", "primary", alarms=[stored.id])
        )
    if stored.state in ACTIVE:
        if moved_level(stored):
            controls.append(act_button(view, "Accept the new level", "accept", alarms=[stored.id]))
        controls.append(dialog_button(view, "Shelve", "shelve"))
        controls.append(dialog_button(view, "Take out of service", "remove_from_service"))
    if stored.state == "shelved":
        controls.append(act_button(view, "Unshelve", "unshelve", "", None, **which))
    if stored.state == "out_of_service":
        controls.append(
            act_button(view, "Return to service", "return_to_service", "", None, **which)
        )
    return controls


def _facts(view: View, stored: StoredAlarm) -> w.Node:
    alarm, short = stored.alarm, view.clock.short
    ended = view.site.now() if alarm.end_row is None else alarm.end_time
    length = lasting(ended - alarm.time) if ended and alarm.time else ""
    return w.facts(
        {
            "Channel": channel_link(view, alarm.channel),
            "Line": line_title(stored.area, stored.line),
            "Began about": short(alarm.onset_time),
            "Raised": short(alarm.time),
            "Standing for" if alarm.end_row is None else "Stood for": length,
            "Size": "" if alarm.size is None else f"{abs(alarm.size):.1f}σ",
            "Detector": "ART1" if alarm.detector == "art1" else alarm.detector,
            "Could also be": pattern_title(alarm.second_pattern or ""),
        }
    )


def _window(view: View, stored: StoredAlarm) -> w.Node:
    alarm = stored.alarm
    if alarm.channel not in view.floor.conditions:
        return None
    channel = view.floor.conditions[alarm.channel].channel
    last = alarm.row + ROWS_SHOWN
    last = last if alarm.end_row is None else min(last, alarm.end_row + ROWS_AFTER)
    rows = max(alarm.onset_row - ROWS_BEFORE, 0), last

    def extent() -> charts.Span | None:
        times = view.reader.samples(alarm.channel, *rows, by="row", detail=charts.BUCKETS).time
        return (int(times.min()), max(int(times.max()), alarm.time or 0)) if len(times) else None

    span = view.site.memo.get(("extent", alarm.channel, rows), extent)
    if span is None:
        return w.muted("Its samples are no longer in the store.")
    figure = charts.chart(view, channel, charts.between(view, channel, span), span)
    return w.graph("window", charts.still(figure), "medium-height")


def _earlier(view: View, stored: StoredAlarm) -> list[StoredAlarm]:
    """Other alarms of its kind that have a cause or an action on record, this channel's first."""
    alarm = stored.alarm

    def work() -> list[StoredAlarm]:
        latest = partial(view.reader.alarms, noted_only=True, limit=MOST_SEARCHED)
        own = latest(channel=alarm.channel)
        alike = [s for s in own if s.alarm.pattern == alarm.pattern != "new"]
        alike += latest(category=alarm.category) if alarm.category else []
        noted = {s.id: s for s in alike if s.id != stored.id}
        return sorted(noted.values(), key=lambda s: (s.alarm.channel != alarm.channel, -s.id))

    return view.site.memo.get(("earlier", stored.id), work)[:EARLIER_LISTED]


def _causes(view: View, stored: StoredAlarm) -> list[str]:
    return list(view.site.config.causes_of(view.floor.named(stored.alarm).pattern))


def _advice(view: View, stored: StoredAlarm, earlier: list[StoredAlarm]) -> w.Node:
    causes = [html.Li(cause[:1].upper() + cause[1:]) for cause in _causes(view, stored)]
    before = [
        w.stack(
            html.A(
                f"{view.clock.short(other.alarm.time)}, {view.floor.label(other.alarm.channel)}",
                href=view.to("alarm", id=other.id),
                className="muted",
            ),
            html.Strong(other.cause),
            html.Span(other.action),
            look="tight",
        )
        for other in earlier
    ]
    category = view.floor.categories.get(stored.alarm.category or "")
    review = None
    if category in view.floor.inbox and category:
        review = w.link_button("Review this new category", view.to("category", id=category.id))
    return w.card(
        "Likely causes",
        html.Ul(causes) if causes else w.muted("None is known for this kind of alarm."),
        review,
        html.H2("What was done before"),
        *(before or [w.muted("Nothing has been recorded for this kind of alarm yet.")]),
        id="advice",
    )


def _event(view: View, stored: StoredAlarm) -> w.Node:
    event = next((e for e in view.floor.events if any(s.id == stored.id for s in e.alarms)), None)
    if event is None or len(event.alarms) == 1:
        return None
    title = f"One event on {stored.line}: {len(event.alarms):,} alarms, first out on top"
    return w.card(title, alarm_table(view, event.alarms[:MOST_LISTED], ""))


def _record(view: View, stored: StoredAlarm, earlier: list[StoredAlarm]) -> w.Node:
    if not allowed(view, "record"):
        noted = w.facts({"Cause": stored.cause, "Action": stored.action})
        nothing = w.muted("Nothing has been recorded.")
        return w.card("Cause and action", noted if stored.cause or stored.action else nothing)
    known = dict.fromkeys([*(other.cause for other in earlier), *_causes(view, stored)])
    fields = [
        w.field("Cause", "cause", stored.cause, list="causes", maxLength=200, autoComplete="off"),
        html.Datalist([html.Option(value=cause) for cause in known if cause], id="causes"),
        w.field("Action taken", "action", stored.action, tag="textarea", maxLength=2000, rows=2),
        w.row(w.submit("Record")),
    ]
    return w.card("Cause and action", w.form("record", {"alarm": stored.id}, *fields))


def _trail(view: View, stored: StoredAlarm) -> w.Node:
    channel, detector, row = stored.alarm.key
    lines = view.reader.audit(MOST_LISTED, channel=channel, detector=detector, row=row)
    rows = ((view.clock.short(line.time), line.who, *audit_words(view, line)) for line in lines)
    return w.card(
        "Audit trail", w.table(("Time", "Who", "What", "Why"), rows, "Empty."), id="trail"
    )


def _bits(view: View, stored: StoredAlarm) -> w.Node:
    alarm = stored.alarm
    if not alarm.bits:
        return None
    words = (
        "ART1 codes each feature of the window as up to 32 bits, and gives it the name of the "
        "template that spans them. For a pattern's own feature, fewer bits mean a better fit."
    )
    if alarm.template and alarm.match is not None:
        words += f" The match is {alarm.match:.0%}."
    link = None
    if alarm.category in view.floor.categories:
        link = html.A("See the category", href=view.to("category", id=alarm.category))
    figure = bits_figure(alarm.bits, alarm.template, theme=view.theme)
    about = html.P([w.muted(words), " ", link], id="bits-words")
    return w.card("Why it has this name", about, w.graph("bits", figure, "medium-height"))

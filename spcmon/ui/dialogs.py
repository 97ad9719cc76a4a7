"""The dialogs that ask for what an action needs. The URL's `do` says which is open."""

import re
from collections.abc import Callable

from dash import html

from spcmon.figures import Series, pattern_title
from spcmon.figures.wording import reading
from spcmon.patterns.model import EVERYWHERE, LONGEST_NAME
from spcmon.records import Baseline, Category
from spcmon.simulation.faults import BUILT_IN, UNKNOWN
from spcmon.store.entries import Channel
from spcmon.ui import charts
from spcmon.ui import widgets as w
from spcmon.ui.actions.plan import RefusalError, channel_named, span_samples
from spcmon.ui.controls import allowed
from spcmon.ui.floor import category_title
from spcmon.ui.view import View

SHELVES = {"15": "15 minutes", "60": "1 hour", "480": "8 hours", "1440": "1 day", "10080": "1 week"}
_OFFSET = re.compile(r"T.*[-+Z]")


def dialog(view: View) -> w.Node:
    act = view.text("do")
    if act not in _DIALOGS or not allowed(view, act):
        return None
    title, contents = _DIALOGS[act]
    try:
        body = contents(view)
    except RefusalError:
        return None
    inside = w.stack(html.H2(title), body)
    return w.widget("Modal", label=title, back=view.here(do=None), children=inside, id=f"do-{act}")


def _form(
    view: View, label: str, given: dict[str, object], *parts: w.Node, then: str = ""
) -> w.Node:
    back = view.here(do=None)
    buttons = w.row(w.link_button("Cancel", back), w.submit(label, "primary"), look="buttons")
    return w.form(view.text("do"), given, *parts, buttons, then=then or back)


def _reason() -> w.Node:
    return w.field("Reason", "reason", required=True, maxLength=500, autoComplete="off")


def _shelve(view: View) -> w.Node:
    about = (
        "This detector's alarms on this channel are still recorded, but nobody is told. "
        "If one stands when the time is up, it comes back unacknowledged."
    )
    length = w.field("For", "minutes", "60", options=SHELVES)
    return _form(view, "Shelve", {"alarm": view.number("id")}, w.muted(about), length, _reason())


def _remove_from_service(view: View) -> w.Node:
    about = "This detector stays silent on this channel until an engineer returns it to service."
    given: dict[str, object] = {"alarm": view.number("id")}
    return _form(view, "Take out of service", given, w.muted(about), _reason())


def _span_fields(view: View) -> w.Node:
    # A browser's field for times cannot hold the offset that a repeated hour needs.
    offset = any(_OFFSET.search(view.text(part)) for part in ("from", "to"))
    kind = "text" if offset else "datetime-local"
    return w.row(
        *(
            w.field(label, name, view.text(part), query=part, type=kind, step="any")
            for label, name, part in (("From", "start", "from"), ("To", "end", "to"))
        )
    )


def _preview(view: View, channel: Channel, as_baseline: bool) -> w.Node:
    start, end = view.text("from"), view.text("to")
    try:
        samples = view.site.memo.get(
            ("preview", channel.name, start, end),
            lambda: span_samples(view.site, channel.name, start, end),
        )
    except RefusalError as refusal:
        return w.stack(
            html.P(f"This cannot be used: {refusal}.", className="problem"), id="preview"
        )
    span = int(samples.time.min()), int(samples.time.max())
    mean, sigma = float(samples.value.mean()), float(samples.value.std(ddof=1))
    proposed = Baseline(channel.name, "", 0, 0, None, len(samples), mean, sigma, 0, True)
    series = Series(samples.time, samples.value, samples.good).thin(charts.BUCKETS)
    figure = charts.chart(view, channel, series, span, [proposed] if as_baseline else ())
    parts = [w.graph("preview-chart", charts.still(figure), "short")]
    if as_baseline:
        rows = (
            (name, f"{b.points:,}", reading(b.centre, b.sigma), f"{b.sigma:.3g}")
            for name, b in (("Now", channel.baseline), ("This span", proposed))
            if b
        )
        parts.append(w.table(("", "Points", "Centre", "Sigma"), rows, ""))
        if view.reader.alarms(channel=channel.name, start=span[0], end=span[1], limit=1):
            parts.append(
                w.status("medium", "An alarm stood in this span. Its fault would become normal.")
            )
    return w.stack(*parts, id="preview")


def _rebaseline(view: View) -> w.Node:
    channel = channel_named(view.site, view.text("name"))
    parts = _span_fields(view), _preview(view, channel, as_baseline=True), _reason()
    live = view.to("channel", name=channel.name)
    return _form(view, "Re-baseline", {"channel": channel.name}, *parts, then=live)


def _relearn(view: View) -> w.Node:
    channel = channel_named(view.site, view.text("name"))
    about = (
        "The channel drops its baseline, and any approval of it. It learns its normal from the "
        "samples that follow, and keeps learning."
    )
    return _form(view, "Learn afresh", {"channel": channel.name}, w.muted(about), _reason())


def _exclude(view: View) -> w.Node:
    channel = channel_named(view.site, view.text("name"))
    about = "The baseline's points in this span stay out of the next version of the chart's limits."
    parts = w.muted(about), _span_fields(view), _reason()
    return _form(view, "Leave out", {"channel": channel.name}, *parts)


def _teach(view: View) -> w.Node:
    channel = channel_named(view.site, view.text("name"))
    about = 'Every channel will know the pattern by this name. "normal" raises no alarm.'
    name = w.field("Name", "name", required=True, maxLength=LONGEST_NAME, autoComplete="off")
    parts = _span_fields(view), _preview(view, channel, as_baseline=False), name, w.muted(about)
    return _form(view, "Teach", {"channel": channel.name}, *parts)


def _category(view: View) -> Category:
    if category := view.floor.categories.get(view.text("id")):
        return category
    raise RefusalError("there is no such category")


def _harmless(view: View) -> w.Node:
    category = _category(view)
    places = {name: f"{view.floor.label(name)} only" for name in category.channels}
    where = w.field("On", "channel", options=places | {EVERYWHERE: "Every channel"})
    about = w.muted("There, this pattern will raise no alarm.")
    then = view.to("category", id=category.id)
    return _form(
        view, "Mark harmless", {"category": category.id}, about, where, _reason(), then=then
    )


def _merge(view: View) -> w.Node:
    category = _category(view)
    others = {other.id: category_title(other) for other in view.floor.merge_targets(category)}
    if not others:
        raise RefusalError("there is no other category")
    about = w.muted("Its alarms will carry the other category's name.")
    into, then = w.field("Into", "into", options=others), view.to("category", id=category.id)
    return _form(view, "Merge", {"category": category.id}, about, into, then=then)


def _delete(view: View) -> w.Node:
    about = w.muted("The monitor forgets this pattern. That cannot be undone.")
    given: dict[str, object] = {"category": _category(view).id}
    return _form(view, "Delete", given, about, _reason(), then=view.to("categories"))


def _inject(view: View) -> w.Node:
    if view.site.inject is None:
        raise RefusalError("only the demo can simulate a fault")
    faults = {name: pattern_title(name) for name in BUILT_IN}
    faults |= {name: f"Unknown to the monitor: {name}" for name in UNKNOWN}
    channels = {name: name for name in sorted(view.floor.conditions)}
    about = (
        "A built-in fault is named within seconds. An unknown one forms a new category: "
        "name that, inject the fault again on any channel, and see it recognised."
    )
    return _form(
        view,
        "Inject",
        {},
        w.muted(about),
        w.field("Fault", "pattern", options=faults),
        w.field("Channel", "channel", view.text("name"), options=channels),
    )


_DIALOGS: dict[str, tuple[str, Callable[[View], w.Node]]] = {
    "shelve": ("Shelve this alarm", _shelve),
    "remove_from_service": ("Take this alarm out of service", _remove_from_service),
    "rebaseline": ("Re-baseline from a span", _rebaseline),
    "relearn": ("Learn this channel's normal afresh", _relearn),
    "exclude": ("Leave a span out of the limits", _exclude),
    "teach": ("Teach this span as a pattern", _teach),
    "harmless": ("Mark this category harmless", _harmless),
    "merge": ("Merge this category", _merge),
    "delete": ("Delete this category", _delete),
    "inject": ("Inject a fault", _inject),
}

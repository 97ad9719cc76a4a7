"""The cards for a channel's classical chart, its capability, and its group."""

from typing import Any

from spcmon.charts import review, wording
from spcmon.charts.history import group_key
from spcmon.charts.settings import Chart
from spcmon.figures.classical import classical_chart, contributions, histogram
from spcmon.figures.theme import for_priority
from spcmon.store import charts as stored
from spcmon.store.entries import Channel
from spcmon.ui import widgets as w
from spcmon.ui.charts import BUCKETS, Span, still
from spcmon.ui.controls import channel_link, dialog_button
from spcmon.ui.view import View

MOST_VERSIONS = 10
MOST_SAMPLES = 100_000  # behind a capability


def cards(view: View, channel: Channel, span: Span) -> list[w.Node]:
    found = []
    if chart := channel.settings.chart:
        found += _chart_cards(view, channel, chart, span)
    for name, group in view.reader.settings().groups.items():
        if channel.name in group.channels:
            _, parts = _drawn(view, channel, group_key(name), None, span)
            others = [channel_link(view, member) for member in group.channels[:60]]
            members = w.row(w.muted("Channels:"), *others)
            found.append(
                w.card(f"Group {name}", *parts, _blame(view, name, span), members, id="group")
            )
    return found


def _blame(view: View, group: str, span: Span) -> w.Node:
    found = stored.read_contributions(view.reader.database, group_key(group), span[1])
    if found is None:
        return None
    title = f"Contributions to {found.statistic} at the alarm of {view.clock.short(found.time)}"
    figure = contributions(found.shares, title, view.theme)
    return w.graph("contributions", still(figure), "medium-height")


def _chart_cards(view: View, channel: Channel, chart: Chart, span: Span) -> list[w.Node]:
    points, (graph, versions) = _drawn(view, channel, channel.name, chart, span)
    ends = {"from": view.clock.field(span[0]), "to": view.clock.field(span[1])}
    exclude = dialog_button(view, "Leave this span out of the limits", "exclude", **ends)
    hint = "Squares break a rule, and a crossed point is left out of the limits."
    if len(points) == stored.MOST_POINTS:
        hint += f" These are the last {len(points):,} points of the span."
    uses = w.row(w.muted(hint), exclude, look="spread", id="exclude")
    rules = w.card("Rules", _table(review.rule_rows(chart, points)), id="rules")
    capability = _capability(view, channel, chart, points)
    return [w.card(chart.title, graph, uses, versions, id="classical"), rules, capability]


def _drawn(
    view: View, channel: Channel, key: str, chart: Chart | None, span: Span
) -> tuple[Any, list[w.Node]]:
    """A chart's points in a span, with its graph and the versions of its limits."""
    database = view.reader.database
    points, baselines = view.site.memo.get(
        ("plotted", key, span),
        lambda: (stored.read_points(database, key, *span), stored.read_baselines(database, key)),
    )
    points = points[points["time"].argsort(kind="stable")]
    figure = classical_chart(
        points["time"],
        review.panels_of(chart, points),
        zone=view.clock.zone,
        excluded=review.left_out(baselines, points),
        changes=[(b.time, f"Limits {b.version}") for b in baselines if b.time and not b.problem],
        span=span,
        theme=for_priority(view.theme, channel.settings.priority),
        buckets=BUCKETS,
    )
    name = "classical" if chart else "group"
    rows = review.version_rows(baselines[-MOST_VERSIONS:], view.clock.short)
    versions = _table(rows, "There are no limits yet: the baseline is still being collected.")
    graph = w.graph(f"{name}-chart", still(figure))
    return points, [graph, w.stack(versions, id=f"{name}-versions")]


def _capability(view: View, channel: Channel, chart: Chart, points: Any) -> w.Node:
    spec, status = channel.settings.spec_for(channel.status.product), channel.status
    if channel.settings.context or channel.settings.running:  # only this product's present run
        points = points[points["row"] >= status.row]
    if chart.counts or not len(points) or (spec.low, spec.high) == (None, None):
        return None
    points = points[points["row"] > points["row"].max() - MOST_SAMPLES]
    rows = int(points["first_row"].min()), int(points["row"].max())

    def work() -> Any:
        samples = view.reader.samples(channel.name, *rows, by="row")
        return review.capability_of(chart, points, samples.value[samples.good], spec.low, spec.high)

    study = view.site.memo.get(
        ("capability", channel.name, view.text("from"), view.text("to"), view.text("window")),
        work,
        seconds=5,
    )
    if study is None:
        return None
    figure = histogram(study, channel.settings.watch.unit, view.theme)
    return w.card(
        "Capability",
        w.stack(
            w.muted(f"From {wording.basis(study)}."),
            *(w.status("medium", f"{words[0].upper()}{words[1:]}.") for words in study.warnings),
            id="capability-basis",
        ),
        w.columns(
            w.stack(_table(wording.index_rows(study)), id="indices"),
            w.stack(
                w.graph("histogram", still(figure), "medium-height"),
                w.stack(_table(wording.ppm_rows(study)), id="ppm"),
            ),
        ),
        id="capability",
    )


def _table(rows: list[list[str]], otherwise: str = "None.") -> Any:
    return w.table(rows[0], rows[1:], otherwise)

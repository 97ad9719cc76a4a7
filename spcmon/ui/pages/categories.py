"""The inbox of categories that ART1 has formed, the gallery of named ones, and each by itself."""

from dash import html

from spcmon.figures import pattern_title, shape_figure
from spcmon.records import Category
from spcmon.store.entries import StoredAlarm
from spcmon.ui import widgets as w
from spcmon.ui.controls import alarm_table, channel_link
from spcmon.ui.pages.page import Page, missing
from spcmon.ui.view import View

INBOX_SHOWN = 6
EXAMPLES = 4
CHANNELS_LISTED = 6
ALARMS_LISTED = 10
_ORIGINS = {"built_in": "Built in", "taught": "Taught", "formed": "Formed by ART1"}


def title(category: Category) -> str:
    return pattern_title(category.name) if category.name else f"New category {category.id}"


def draw_all(view: View) -> Page:
    floor = view.floor
    cards = [_detail(view, category) for category in floor.inbox[:INBOX_SHOWN]]
    nothing = w.empty(
        "The inbox is empty",
        "When a fault fits no known pattern, ART1 forms a category for it, which waits here.",
    )
    kept = [
        category for category in floor.categories.values() if category.name and not category.dropped
    ]
    built_in = {category.name: category for category in kept[::-1] if category.origin == "built_in"}
    galleries = {
        "Also waiting": floor.inbox[INBOX_SHOWN:],
        "Named at this plant": [category for category in kept if category.origin != "built_in"],
        "Built in": sorted(built_in.values(), key=title),
        "Set aside": [c for c in floor.categories.values() if c.dropped],
    }
    about = f"{w.count(len(floor.inbox), 'new one')} to review" if floor.inbox else None
    return Page(
        "Categories",
        [
            w.heading("Categories", about),
            w.stack(*cards or [w.stack(nothing, look="card")], id="inbox"),
            w.stack(*(_gallery(view, *entry) for entry in galleries.items()), id="galleries"),
        ],
    )


def draw_one(view: View) -> Page:
    category = view.floor.categories.get(view.text("id"))
    if category is None:
        return missing(view, "category")
    alarms = view.reader.alarms(category=category.id, limit=ALARMS_LISTED)
    listed = alarm_table(view, alarms, "It has named no alarm yet.")
    return Page(
        title(category),
        [
            w.heading(title(category), _ORIGINS[category.origin]),
            _detail(view, category),
            w.card("Latest alarms", listed, id="latest"),
        ],
    )


def _gallery(view: View, heading: str, categories: list[Category]) -> w.Node:
    cards = [
        html.A(
            [
                html.Strong(title(category)),
                w.widget("Sparkline", path=w.spark_path(category.shape, (-3, 3))),
                w.muted(_ORIGINS[category.origin]),
            ],
            href=view.to("category", id=category.id),
            className="card stack tight",
        )
        for category in categories
    ]
    return w.stack(html.H2(heading), html.Div(cards, className="gallery")) if cards else None


def _detail(view: View, category: Category) -> w.Node:
    key = category.id.encode().hex()
    examples = view.site.memo.get(("examples", category.id), lambda: _examples(view, category), 3)
    figure = shape_figure(category.shape, examples, theme=view.theme)
    channels = [
        part
        for name in category.channels[:CHANNELS_LISTED]
        for part in (", ", channel_link(view, name))
    ]
    if len(category.channels) > CHANNELS_LISTED:
        channels.append(f" and {len(category.channels) - CHANNELS_LISTED:,} more")
    facts = {
        "Seen": w.count(category.count, "time") if category.origin != "built_in" else "",
        "First seen": view.clock.short(category.first_time),
        "Channels": channels[1:],
    }
    fresh = category in view.floor.inbox
    name = html.A(title(category), href=view.to("category", id=category.id))
    about = w.stack(
        html.H2(w.status("new", name)) if view.page == "categories" else None,
        html.Div(w.facts(facts), id=f"facts-{key}"),
    )
    shape = w.stack(
        html.H3("Typical shape, over examples"), w.graph(f"shape-{key}", figure, "short")
    )
    return html.Div(
        w.columns(shape, about), className=f"card{' fresh' * fresh}", id=f"category-{key}"
    )


def _examples(view: View, category: Category) -> list[list[float]]:
    alarms = view.reader.alarms(category=category.id, limit=EXAMPLES)
    return [window for stored in alarms if (window := _window(view, stored, len(category.shape)))]


def _window(view: View, stored: StoredAlarm, length: int) -> list[float]:
    """The points that the alarm was judged on, in the standard deviations of their baseline."""
    alarm = stored.alarm
    last = alarm.row if alarm.judged_row is None else alarm.judged_row
    in_force = [b for b in view.reader.baselines(alarm.channel) if b.row <= alarm.row and b.sigma]
    samples = view.reader.samples(alarm.channel, last - length + 1, last, by="row")
    if not in_force:
        return []
    return list(((samples.value[samples.good] - in_force[-1].centre) / in_force[-1].sigma).tolist())

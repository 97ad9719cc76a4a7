"""What surrounds every page: the navigation, the alarm banner and the open dialog."""

from collections.abc import Callable

from dash import html

from spcmon.store.database import StoreError
from spcmon.ui import playback
from spcmon.ui import widgets as w
from spcmon.ui.controls import act_button, alarm_link
from spcmon.ui.dialogs import dialog
from spcmon.ui.pages import alarm, alarms, categories, channel, health, screen
from spcmon.ui.pages.page import Page, missing
from spcmon.ui.view import View

PAGES: dict[str, Callable[[View], Page]] = {
    "channel": channel.draw,
    "alarms": alarms.draw,
    "alarm": alarm.draw,
    "categories": categories.draw_all,
    "category": categories.draw_one,
    "health": health.draw,
}
_SECTIONS = {"alarm": "alarms", "category": "categories"}


def draw(view: View) -> tuple[str, w.Node, int]:
    """The window's title, everything in it, and the revision of the store that it shows."""
    try:
        return *_framed(view, _page(view)), view.floor.revision
    except StoreError as error:
        words = f"This page is stale: the store cannot be read ({error}). Still trying."
        return "Stale", html.Div(words, className="stopped", role="alert"), 0


def _page(view: View) -> Page:
    if view.page in PAGES:
        return PAGES[view.page](view)
    if found := view.site.screens.get(_section(view)):
        return screen.draw(view, found)
    return missing(view, "page")


def _section(view: View) -> str:
    return _SECTIONS.get(view.page, view.page) or next(iter(view.site.screens))


def _framed(view: View, page: Page) -> tuple[str, w.Node]:
    # Another id makes the browser start afresh, so no text typed for one alarm shows in the next.
    identity = f"{view.page} {view.text('id')} {view.text('name')}".encode().hex()
    top = [None if page.wall else _bar(view), playback.bar(view), _liveness(view), _banner(view)]
    parts = [
        html.Header(top, className="top", id="top"),
        html.Main(w.stack(*page.body, id=f"page-{identity}"), id="main"),
        html.Div(dialog(view), id="dialog"),
    ]
    waiting = sum(len(event.waiting) for event in view.floor.events)
    title = f"{f'({waiting}) ' if waiting else ''}{page.title} · {view.site.name}"
    return title, html.Div(parts, className="wall" if page.wall else "", id="frame")


def _bar(view: View) -> w.Node:
    screens = view.site.screens.items()
    entries = [
        *((name, found.title, 0) for name, found in screens if not found.wall),
        ("alarms", "Alarms", len(view.floor.active)),
        ("categories", "Categories", len(view.floor.inbox)),
        ("health", "Health", 0),
        *((name, found.title, 0) for name, found in screens if found.wall),
    ]
    links = [
        w.current_link(
            [title, html.Span(f"{count:,}", className="count") if count else None],
            view.to(name),
            name == _section(view),
        )
        for name, title, count in entries
    ]
    injects = view.site.inject and view.user.may("operator")
    tools = [
        w.link_button("Inject a fault", view.here(do="inject"), "primary") if injects else None,
        w.gesture_button("Theme", "theme"),
        *_account(view),
    ]
    brand = html.Span(view.site.name, className="brand")
    return html.Div([brand, html.Nav(links, id="nav"), w.row(*tools, id="tools")], className="bar")


def _account(view: View) -> list[w.Node]:
    if view.user.signed_in:
        leave = html.Form(w.submit("Sign out"), method="post", action=view.to("logout"))
        return [w.muted(f"{view.user.name} · {view.user.role}"), leave]
    if view.user.role == "viewer":
        return [w.link_button("Sign in", view.to("login", next=view.here()), target="_self")]
    return []


def _liveness(view: View) -> w.Node:
    if view.site.monitor_alive():
        return None
    heartbeat = view.clock.short(view.reader.pulse().heartbeat)
    since = f" since {heartbeat}" if heartbeat else ""
    words = f"This page is stale: the monitor has not run{since}. No new alarm can be raised."
    return html.Div(words, className="stopped", role="alert")


def _banner(view: View) -> w.Node:
    floor = view.floor
    waiting = [event for event in floor.events if event.waiting]
    formed = w.count(len(floor.inbox), "new category", "new categories")
    inbox = [html.I(className="symbol"), formed]
    categories = w.link_button(inbox, view.to("categories"), "new") if floor.inbox else None
    if not waiting:
        standing = (
            f"{w.count(len(floor.active), 'acknowledged alarm')} standing" if floor.active else ""
        )
        calm = html.A(
            [html.Span("No unacknowledged alarms"), html.Span(standing)], href=view.to("alarms")
        )
        return html.Div([calm, categories], className="banner", id="banner")
    event, first = waiting[0], waiting[0].first_out
    others = sum(len(other.waiting) for other in waiting[1:])
    notes = [
        f"{event.worst.priority.capitalize()} priority",
        view.clock.short(first.alarm.time),
        f"first of {len(event.alarms)} on {first.line}" if len(event.alarms) > 1 else "",
        "returned to normal" if event.worst.state != "unacknowledged" else "",
    ]
    words = [
        html.I(className="symbol"),
        html.Strong(f"{floor.label(first.alarm.channel)}: {floor.title(first)}", role="alert"),
        html.Span(" · ".join(filter(None, notes))),
    ]
    label = f"Acknowledge {len(event.waiting)}" if len(event.waiting) > 1 else "Acknowledge"
    parts = [
        alarm_link(view, first, words),
        act_button(view, label, "acknowledge", alarms=event.waiting),
        w.link_button(f"{others:,} more", view.to("alarms")) if others else None,
        categories,
    ]
    state = "unacknowledged" if event.worst.state == "unacknowledged" else "returned_unacknowledged"
    return html.Div(parts, className=f"banner {event.worst.priority} {state}", id="banner")

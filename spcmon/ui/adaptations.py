"""The table of what channels have taken as normal, for review."""

from collections.abc import Iterable

from dash import html

from spcmon.report.summary import sentence
from spcmon.store.entries import StoredAdaptation
from spcmon.ui import widgets as w
from spcmon.ui.controls import act_button, channel_link
from spcmon.ui.view import View

PAGE = 6  # few, as the inbox comes below them


def card(view: View, channel: str | None = None) -> w.Node:
    """The newest first, of one channel or of all. The URL's `taken` is the page."""
    page, own = view.number("taken"), {} if channel is None else {"channel": channel}
    found = view.reader.adaptations(PAGE + 1, page * PAGE, **own)
    if not (found or page):
        return None
    about = (
        "A new level or a recurring pattern alarms first, and a learning channel may then take it "
        "as normal. Undo it if it is a fault, and it alarms again."
    )
    pages = w.row(
        w.link_button("Newer", view.here(taken=page - 1)) if page else None,
        w.link_button("Older", view.here(taken=page + 1)) if len(found) > PAGE else None,
    )
    listed = _table(view, found[:PAGE], with_channel=channel is None)
    return w.card("Taken as normal", w.muted(about), listed, pages, id="taken")


def _table(view: View, found: Iterable[StoredAdaptation], with_channel: bool) -> w.Node:
    def cells(stored: StoredAdaptation) -> list[w.Node]:
        adaptation = stored.adaptation
        alarm = html.A("Its alarm", href=view.to("alarm", id=stored.alarm_id))
        return [
            view.clock.short(adaptation.time),
            *[channel_link(view, adaptation.channel)] * with_channel,
            sentence(adaptation.explanation),
            None if stored.alarm_id is None else alarm,
            w.row(act_button(view, "Undo", "undo_adaptation", adaptation=stored.id))
            if stored.undone_by is None
            else w.muted(f"Undone by {stored.undone_by}, {view.clock.short(stored.undone_at)}"),
        ]

    header = ["When", *["Channel"] * with_channel, "What", "", ""]
    return w.table(header, map(cells, found), "There are no older ones.")

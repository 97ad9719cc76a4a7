"""Decides who is told of what, and when. It has no clock and sends nothing."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from spcmon.notify.outbox import AlarmNotice, Letter, Post
from spcmon.notify.settings import Route
from spcmon.records import SECOND

AT_ONCE = 0  # rather than the present time, which a corrected clock may put in the future


def post(routes: Sequence[Route], notices: Iterable[AlarmNotice], now: int) -> Post:
    """What the notices of one transaction do to the outbox.

    A letter is about one episode. An escalation is about the channel's detector, because that is
    what an operator acknowledges: an alarm that comes and goes is escalated from its first episode.
    """
    latest: dict[str, str] = {}
    settled: dict[str, int] = {}  # for each detector, how many letters preceded its settling
    letters: list[Letter] = []
    for notice in notices if routes else ():
        alarm, text = notice.alarm, notice.to_json()
        episode, detector = json.dumps(alarm.key), json.dumps(alarm.key[:2])
        latest[episode] = text
        if notice.change != "revised" or alarm.end_row is None:  # Else a later one may stand.
            latest[detector] = text
        if notice.change in ("acknowledged", "shelved"):
            settled[detector] = len(letters)
        for route in routes:
            if not _takes(route, notice):
                continue
            if route.mqtt:
                letters.append(Letter(route.name, AT_ONCE, text))
            elif route.escalate_after is None:
                letters.append(Letter(route.name, AT_ONCE, text, episode))
            else:
                due = now + round(route.escalate_after.total_seconds() * SECOND)
                letters.append(Letter(route.name, due, text, detector, escalation=True))

    kept = [
        letter if letter.alarm is None else replace(letter, notice=latest[letter.alarm])
        for position, letter in enumerate(letters)
        if position >= settled.get(letter.alarm or "", 0)
    ]
    return Post(frozenset(settled), latest, kept)


def _takes(route: Route, notice: AlarmNotice) -> bool:
    filters = (
        (notice.priority, route.priorities),
        (notice.area, route.areas),
        (notice.line, route.lines),
    )
    concerned = all(allowed is None or value in allowed for value, allowed in filters)
    return concerned and (route.mqtt is not None or _calls_for_attention(notice))


def _calls_for_attention(notice: AlarmNotice) -> bool:
    return notice.change in ("raised", "unshelved") and not (
        notice.acknowledged or notice.suppressed
    )

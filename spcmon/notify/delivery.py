"""Sends to a route's destination, whichever kind it is. Each call blocks, and raises on failure."""

import json
from collections.abc import Sequence
from datetime import tzinfo

from spcmon.notify import broker, people, wording
from spcmon.notify.outbox import AlarmNotice
from spcmon.notify.settings import Route


def deliver(route: Route, notices: Sequence[AlarmNotice], zone: tzinfo | None) -> None:
    if route.mqtt:
        broker.publish(route.mqtt, route.mqtt.topic, [*map(wording.payload, notices)])
    elif route.url:
        message = wording.message(notices, zone, escalated=route.escalate_after is not None)
        people.send(route.url.get_secret_value(), message)


def deliver_test(route: Route) -> None:
    text = f'This is a test of the route "{route.name}". There is no alarm.'
    if route.mqtt:
        # On a topic of its own, so that no subscriber takes it for an alarm.
        broker.publish(route.mqtt, route.mqtt.test_topic, [json.dumps({"test": text})])
    elif route.url:
        people.send(route.url.get_secret_value(), wording.Message("Test from spcmon", text))

"""Publishes JSON to an MQTT broker at QoS 1."""

import time
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode, MQTTProtocolVersion

from spcmon.connections import in_words, mqtt_refusal
from spcmon.errors import InputError
from spcmon.notify.failure import PATIENCE, DeliveryError
from spcmon.notify.settings import Broker


def publish(broker: Broker, topic: str, payloads: Sequence[str]) -> None:
    """Returns once the broker has acknowledged every payload."""
    port = broker.port or (8883 if broker.tls else 1883)
    try:
        client = _connect(broker, port)
        try:
            client.on_publish = _raising(f'refused to publish to "{topic}"')
            for sent in [client.publish(topic, payload, qos=1) for payload in payloads]:
                _wait(client, sent.is_published)
        finally:
            client.disconnect()
    except (OSError, InputError) as error:
        raise DeliveryError(f"{broker.host}:{port}: {in_words(error)}") from None


def _connect(broker: Broker, port: int) -> Client:
    """Version 5 comes first, as an older broker also acknowledges what it does not allow."""
    try:
        return _connect_as(MQTTProtocolVersion.MQTTv5, broker, port)
    except ConnectionError:
        return _connect_as(MQTTProtocolVersion.MQTTv311, broker, port)


def _connect_as(version: MQTTProtocolVersion, broker: Broker, port: int) -> Client:
    client = Client(CallbackAPIVersion.VERSION2, protocol=version)
    client.on_connect = _raising("refused the connection")
    if broker.username:
        password = broker.password.get_secret_value() if broker.password else None
        client.username_pw_set(broker.username, password)
    if broker.tls:
        client.tls_set_context(broker.tls.context())
    try:
        client.connect(broker.host, port)
        _wait(client, client.is_connected)
    except OSError:
        client.disconnect()
        raise
    return client


def _raising(what: str) -> Callable[..., None]:
    def check(_client: Client, _data: Any, _about: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure:
            raise ConnectionError(mqtt_refusal(what, reason))

    return check


def _wait(client: Client, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not done():
        if client.loop(0.1) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise ConnectionError("the broker closed the connection; check its port, and tls")
        if time.monotonic() > deadline:
            raise TimeoutError

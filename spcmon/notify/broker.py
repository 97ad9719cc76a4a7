"""Publishes JSON to an MQTT broker at QoS 1."""

import ssl
import time
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTErrorCode

from spcmon.notify.failure import DeliveryError
from spcmon.notify.settings import Broker

PATIENCE = 30.0  # seconds, for each step of the exchange


def publish(broker: Broker, topic: str, payloads: Sequence[str]) -> None:
    """Returns once the broker has acknowledged every payload."""
    client = Client(CallbackAPIVersion.VERSION2)
    port = broker.port or (8883 if broker.encrypted else 1883)
    try:
        _connect(client, broker, port)
        for sent in [client.publish(topic, payload, qos=1) for payload in payloads]:
            _wait(client, sent.is_published)
    except OSError as error:
        raise DeliveryError(f"{broker.host}:{port}: {error}") from None
    finally:
        client.disconnect()


def _connect(client: Client, broker: Broker, port: int) -> None:
    def on_connect(_client: Client, _data: Any, _flags: Any, reason: Any, _more: Any) -> None:
        if reason.is_failure:
            raise ConnectionError(f"the broker refused the connection ({reason})")

    client.on_connect = on_connect
    if broker.username:
        password = broker.password.get_secret_value() if broker.password else None
        client.username_pw_set(broker.username, password)
    if broker.encrypted:
        context = ssl.create_default_context(cafile=broker.ca_file)
        if broker.cert_file:
            context.load_cert_chain(broker.cert_file, broker.key_file, password="")
        client.tls_set_context(context)
    client.connect(broker.host, port)
    _wait(client, client.is_connected)


def _wait(client: Client, done: Callable[[], bool]) -> None:
    deadline = time.monotonic() + PATIENCE
    while not done():
        if client.loop(0.1) != MQTTErrorCode.MQTT_ERR_SUCCESS:
            raise ConnectionError("the broker closed the connection")
        if time.monotonic() > deadline:
            raise TimeoutError("the broker did not answer")

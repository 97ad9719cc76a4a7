"""How fast each source reads a backlog into batches, with no engine or store behind it."""

import json
import queue
import sqlite3
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from spcmon.sources.feed import Feed
from tests.servers import Kafka, Mosquitto, free_port
from tests.sources.devices import NodeOpcua
from tests.sources.intake import Intake
from tests.sources.rigs import post

MESSAGES = 50_000


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def report(what, count, seconds):
    wall, processor = count / seconds
    print(f"{what:<44}{wall:>12,.0f} samples/s{processor:>12,.0f} a second of processor time")


def drain(what, store, count):
    deliveries, began = queue.Queue(4), clocks()
    feed, left = Feed(store.settings, deliveries, store.positions.copy), count
    feed.start()
    while left > 0:
        delivery = deliveries.get(timeout=60)
        left -= len(delivery.batch)
        feed.acknowledge(delivery)
    report(what, count, clocks() - began)
    feed.stop()


def files(folder):
    times = pd.date_range("2026-01-01", periods=200_000, freq="s", name="time")
    frame = pd.DataFrame(np.random.default_rng(1).normal(size=(len(times), 10)), times)
    frame = frame.add_prefix("bore").round(4)
    frame.to_csv(folder / "line.csv")
    drain("file, 10 columns", Intake(type="file", path=folder / "line.csv"), frame.size)
    (daily := folder / "daily").mkdir()
    for day in range(1000):
        frame[200 * day :][:200].to_csv(daily / f"{day}.csv")
    drain("folder of 1,000 files", Intake(type="file", path=daily), frame.size)
    long = frame[:20_000].stack().rename_axis(["time", "tag"]).rename("value").reset_index()
    with closing(sqlite3.connect(folder / "historian.db")) as connection:
        long.to_sql("log", connection, index_label="id")
    settings = {"url": f"sqlite:///{folder}/historian.db", "table": "log", "cursor": "id"}
    drain("SQLite, a row a value", Intake(type="sql", settle=0, **settings), len(long))


def bare_subscriber(broker):
    client, seen = Client(CallbackAPIVersion.VERSION2, "bare", clean_session=False), []
    client.on_message = lambda *_: seen.append(None)
    client.on_subscribe = lambda *_: client.disconnect()
    client.connect(broker.host, broker.port)
    client.subscribe("#", 1)
    client.loop_forever()
    yield
    began = clocks()
    client.connect(broker.host, broker.port)
    while len(seen) < MESSAGES:
        client.loop()
    report("MQTT, a bare paho subscriber that counts", MESSAGES, clocks() - began)
    client.disconnect()
    yield


def mqtt():
    for kind, payload in ("bare numbers", 1.5), ("JSON", {"time": 1767225600, "value": 1.5}):
        with Mosquitto() as broker:
            store = Intake(type="mqtt", port=broker.port, topics="#").start()
            store.stop()
            next(peer := bare_subscriber(broker))
            broker.publish([(f"c{n % 100}", json.dumps(payload)) for n in range(MESSAGES)])
            next(peer)
            drain(f"MQTT, {kind}", store, MESSAGES)


def kafka():
    with Kafka() as cluster:
        cluster.publish("plant", [(f"c{n % 100}", "1.5") for n in range(MESSAGES)])
        settings = {"brokers": cluster.address, "topics": "plant", "group": "benchmark"}
        store = Intake(type="kafka", options={"group.protocol": "consumer"}, **settings)
        drain("Kafka, bare numbers", store, MESSAGES)


def opcua():
    with NodeOpcua() as server:
        nodes = ["ns=1;s=bore"]
        store = Intake(type="opcua", url=server.url, nodes=nodes, queue_size=5000).start()
        began = clocks()
        for start in range(1, 20_000, 4000):
            server.write(list(range(start, start + 4000)))
            store.until(lambda count=start + 4000: len(store.samples) >= count)
        report("OPC UA, from node-opcua", 20_000, clocks() - began)
        store.stop()


def http():
    store = Intake(type="http", port=free_port(), token="sesame").start()
    body = json.dumps({f"c{n}": 1.5 for n in range(100)})
    began = clocks()
    with ThreadPoolExecutor(4) as senders:
        for _ in range(1000):
            senders.submit(post, store.settings.port, body)
        for _ in range(1000):
            store.feed.acknowledge(store.queue.get(timeout=60))
    report("HTTP, 100 values of JSON a request", 100_000, clocks() - began)
    store.stop()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        files(Path(scratch))
    mqtt()
    kafka()
    opcua()
    http()

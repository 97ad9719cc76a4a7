"""For each type of source, a real server and a way to send it values on the channel "bore"."""

import http.client
import os
import queue
import sys
import threading
import uuid
from datetime import datetime, timedelta

import sqlalchemy as sa

from tests.servers import HOST, Kafka, Mosquitto, Postgres, free_port
from tests.sources.devices import Asyncua, Modbus


def row(value, *more):
    """A line of CSV, dated so many seconds into 2026."""
    time = datetime(2026, 1, 1) + timedelta(seconds=value)
    return ",".join(map(str, [time, value, *more])) + "\n"


def post(port, body, path="/", token="sesame", **headers):
    connection = http.client.HTTPConnection(HOST, port, timeout=60)
    try:
        headers = {key.replace("_", "-"): value for key, value in headers.items()}
        connection.request("POST", path, body, {"Authorization": f"Bearer {token}", **headers})
        answer = connection.getresponse()
        return answer.status, answer.read()
    finally:
        connection.close()


class Rig:
    keeps = True  # what is sent while the monitor is away waits for it
    polled = False  # so a value is seen many times, or not at all

    def cut(self):
        self.server.stop()

    def mend(self):
        self.server.start()


class FileRig(Rig):
    def __init__(self, stack, folder):
        self.path = folder / "line" / "log.csv"
        self.path.parent.mkdir()
        self.path.write_text("time,bore\n")
        self.settings = {"path": self.path}

    def send(self, values):
        with self.path.open("a") as file:
            file.writelines(map(row, values))

    def cut(self):
        self.path.parent.rename(self.path.parent.with_name("away"))

    def mend(self):
        self.path.parent.with_name("away").rename(self.path.parent)


class StdinRig(Rig):
    keeps, cut = False, None

    def __init__(self, stack, folder):
        reading, writing = os.pipe()
        stack.callback(setattr, sys, "stdin", sys.stdin)
        sys.stdin = stack.enter_context(os.fdopen(reading))
        self.pipe = stack.enter_context(os.fdopen(writing, "w", buffering=1))
        self.pipe.write("time,bore\n")
        self.settings = {}

    def send(self, values):
        self.pipe.write("".join(map(row, values)))


class MqttRig(Rig):
    def __init__(self, stack, folder):
        self.server = stack.enter_context(Mosquitto())
        self.settings = {"port": self.server.port, "topics": ["#"]}

    def send(self, values):
        self.server.publish([("bore", str(value)) for value in values])


class OpcUaRig(Rig):
    keeps = False

    def __init__(self, stack, folder):
        self.server = stack.enter_context(Asyncua())
        self.settings = {"url": self.server.url, "nodes": ["ns=2;s=bore"]}

    def send(self, values):
        self.server.write(values)


class ModbusRig(Rig):
    keeps, polled = False, True

    def __init__(self, stack, folder):
        self.server = stack.enter_context(Modbus())
        registers = [{"name": "bore", "address": 3, "scale": 0.5}]
        self.settings = {"host": HOST, "port": self.server.port, "registers": registers}
        self.settings["every"] = 0.01

    def send(self, values):
        self.server.write(3, [int(2 * values[-1])])


class KafkaRig(Rig):
    def __init__(self, stack, folder):
        self.server = stack.enter_context(Kafka())
        self.server.publish("plant", [("bore", None)])
        self.settings = {
            "brokers": self.server.address,
            "topics": "plant",
            "consumer_group": "monitor",
        }
        self.settings["options"] = {"group.protocol": "consumer"}

    def send(self, values):
        self.server.publish("plant", [("bore", str(value)) for value in values])


class SqlRig(Rig):
    def __init__(self, stack, folder):
        self.server = stack.enter_context(Postgres())
        url = self.server.database()
        self.engine = sa.create_engine(url, poolclass=sa.NullPool)
        with self.engine.begin() as connection:
            connection.exec_driver_sql("create table log (id serial primary key, bore float)")
        self.settings = {"url": url, "table": "log", "every": 0.02, "hold_back": 0}

    def send(self, values):
        with self.engine.begin() as connection:
            rows = [{"value": value} for value in values]
            connection.execute(sa.text("insert into log (bore) values (:value)"), rows)


class HttpRig(Rig):
    """A sender that tries again, under one key, until it hears that its values are stored."""

    cut = None  # the monitor is the server

    def __init__(self, stack, folder):
        self.settings = {"port": free_port(), "token": "sesame"}
        self.outbox, self.over = queue.Queue(), threading.Event()
        threading.Thread(target=self.keep_sending, daemon=True).start()
        stack.callback(self.over.set)
        stack.callback(self.outbox.put, None)

    def send(self, values):
        self.outbox.put(values)

    def keep_sending(self):
        for values in iter(self.outbox.get, None):
            key, status = uuid.uuid4().hex, None
            while status != 200 and not self.over.wait(0.02):
                try:
                    status, _ = post(
                        self.settings["port"], str(values), "/bore", Idempotency_Key=key
                    )
                except (OSError, http.client.HTTPException):
                    continue


RIGS = {rig.__name__.removesuffix("Rig").lower(): rig for rig in Rig.__subclasses__()}

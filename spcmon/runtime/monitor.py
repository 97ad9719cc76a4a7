"""The live loop: from the sources, through the graph, into the store."""

import logging
import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Self, TypeVar

from streamz import Stream

from spcmon.config.plant import Config
from spcmon.engine.inputs import Condition, Entry, NewModel, Resume
from spcmon.notify.notifier import Notifier
from spcmon.records import SECOND, Tick
from spcmon.runtime.disk import DiskGauge
from spcmon.runtime.feeds import Feeds
from spcmon.runtime.graph import Graph
from spcmon.runtime.hatch import Hatch
from spcmon.runtime.recorder import Recorder
from spcmon.runtime.recovery import recover, warm_up
from spcmon.runtime.setup import NO_MODEL, Setup, check_reloadable, prepare
from spcmon.runtime.upkeep import Upkeep
from spcmon.sources.protocol import Delivery, now
from spcmon.store.database import Database, StoreError, revealed
from spcmon.store.entries import Audit, Vitals
from spcmon.store.mail import Outbox
from spcmon.store.writer import Writer

Result = TypeVar("Result")

POLL = 0.1  # seconds between looks at the inbox
ABSENCE = 10 * SECOND  # a longer time between ticks was the monitor's own silence
LONGEST_RETRY = 2.0

log = logging.getLogger(__name__)


class Monitor:
    """Entering claims the store and recovers from it. `run` then works until `stop`.

    `submit`, `reload`, `report` and `stop` may be called from any thread.
    """

    def __init__(self, config: Config | None = None, store: str | Path | None = None) -> None:
        self.config, self.created = config or Config(), now()
        self.store = store or revealed(self.config.store)
        self._feeds = Feeds(lambda source: self.reader.positions(source))
        self._hatch = Hatch()
        self._requests: queue.SimpleQueue[Setup | Entry] = queue.SimpleQueue()
        self._stopping = self._stopped = False
        self._ticked = self._polled = 0
        self._vitals = Vitals()

    def __enter__(self) -> Self:
        self._requests.put(prepare(self.config))
        with ExitStack() as undo:
            database = Database(self.store)
            undo.callback(database.close)
            self._writer = Writer(database)
            self.reader = self._writer.reader
            warm_up(self.config.settings())
            engine = recover(self.reader.journal())
            self._model = self.reader.last_input(NewModel) or NO_MODEL
            self._recorder = Recorder(Graph(engine), self._writer)
            self._upkeep = Upkeep(self._writer, engine, now())
            self._notifier = Notifier((), Outbox(database))
            self._disk = DiskGauge(database.path)
            self._undo = undo.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped = True
        self._undo.close()

    def run(self) -> None:
        """Returns after `stop`, or when every source has ended, with all that was read stored."""
        try:
            self._begin()
            while not (self._stopping or self._feeds.ended):
                self._take_requests()
                self._commit(self._feeds.take(0 if self._upkeep.busy else POLL))
                self._upkeep.work(now(), self.config.retention)
            self._end()
        finally:
            self._stopped = True
            self._feeds.abandon()
            self._notifier.stop()

    def stop(self) -> None:
        self._stopping = True  # a plain flag, which a signal handler can safely set

    @contextmanager
    def running(self) -> Iterator[Future[None]]:
        """Runs on another thread for the length of the block."""
        with ThreadPoolExecutor(1, "monitor") as thread:
            ran = thread.submit(self.run)
            try:
                yield ran
            finally:
                self.stop()
                ran.result()

    def submit(self, samples: object, *, wait: bool = False) -> None:
        """Takes a `Batch`, DataFrame, dict or number; samples without a time get the present one.

        Blocks while the queue is full, and with `wait` until the samples are stored.
        """
        delivery, queued = self._hatch.deliver(samples, self.config.timezone), False
        while not (queued and (not wait or delivery.receipt.wait(POLL))):
            if self._stopped or (self._stopping and not queued):
                raise RuntimeError("the monitor has stopped")
            queued = queued or self._feeds.offer(delivery, POLL)

    def attach(self, stream: Stream) -> Stream:
        """Submits whatever a stream emits. Call `destroy` on the result to let go of it."""
        return stream.sink(self.submit)

    def reload(self, config: Config) -> None:
        """Takes up another config and its model. If this raises `InputError`, nothing changes."""
        check_reloadable(self.config, config)
        self._requests.put(prepare(config))

    def report(self, condition: Condition) -> None:
        """Raises or clears an alarm about something that the monitor cannot see for itself."""
        self._requests.put(condition)

    def _commit(self, deliveries: list[Delivery]) -> None:
        """docs/running.md says what a crash after each step does."""
        began = time.perf_counter()
        # 1. The engine takes the time, the operators' commands and the samples, in memory only.
        self._think(deliveries)
        if not (deliveries or self._writer.pending):
            return
        # 2. Alarms are routed into letters.
        letters = self._patiently(lambda: self._recorder.post(self.config.notifications, now()))
        # 3. Inputs, results, letters and the sources' positions are stored in one transaction.
        self._patiently(lambda: self._writer.commit(now()))
        # 4. Only now may the senders forget what they sent.
        self._feeds.acknowledge(deliveries)
        # 5. And only now does anybody hear of an alarm.
        self._recorder.announce()
        if letters:
            self._notifier.wake()
        self._vitals.busy_seconds += time.perf_counter() - began

    def _think(self, deliveries: list[Delivery]) -> None:
        moment = now()
        if not 0 <= moment - self._ticked < SECOND:
            self._tick(moment)
        if not 0 <= moment - self._polled < POLL * SECOND:
            self._polled = moment
            self._obey(moment)
        for delivery in deliveries:
            self._recorder.receive(delivery, moment)

    def _tick(self, moment: int) -> None:
        if not 0 <= moment - self._ticked < ABSENCE:
            self._recorder.feed(Resume(moment), moment)
        self._ticked = moment
        self._recorder.feed(Tick(moment), moment)
        if condition := self._disk.check(self.config.min_free_disk, moment):
            self._recorder.feed(condition, moment)
        self._vitals.free_bytes, self._vitals.queued = self._disk.free, self._feeds.queue.qsize()
        self._vitals.failing_routes = self._notifier.problems
        self._writer.vitals(self._vitals)

    def _obey(self, moment: int) -> None:
        for ticket, command in self._patiently(self.reader.inbox.waiting).items():
            self._recorder.obey(
                ticket, command, lambda: self._patiently(self.reader.channels), moment
            )

    def _patiently(self, use_store: Callable[[], Result]) -> Result:
        """Tries until the store answers. Meanwhile the queue fills, and the sources wait."""
        began, complained, problem = now(), 0, None
        while True:
            try:
                result = use_store()
                break
            except StoreError as error:
                if self._stopping:
                    raise
                problem = str(error)
            if now() - complained > 30 * SECOND:
                complained = now()
                log.error("INTAKE HAS STOPPED, as the store cannot be used: %s", problem)
            time.sleep(min(0.1 + (now() - began) / SECOND / 4, LONGEST_RETRY))
        if problem:
            words = f"intake stopped for {(now() - began) / SECOND:.0f} s: {problem}"
            log.warning("Intake has resumed")
            self.report(Condition("store", "intake_stopped", True, began, words))
            self.report(Condition("store", "intake_stopped", False, now()))
        return result

    def _take_requests(self) -> None:
        while not self._requests.empty():
            request = self._requests.get()
            if isinstance(request, Setup):
                self._apply(request)
            else:
                self._recorder.feed(request, now())

    def _apply(self, setup: Setup) -> None:
        """The settings and the model change in one commit, between the old feeds and the new."""
        config, recorder = setup.config, self._recorder
        feeds = self._feeds.prepare(config.sources)
        self._feeds.retire(feeds, self._commit)
        moment, engine = now(), recorder.graph.engine
        if setup.differs_from(engine.settings):
            recorder.feed(setup.settings, moment)
        if setup.model != self._model:
            recorder.feed(setup.model, moment)
        if reloaded := config is not self.config:
            self._writer.audit(Audit(moment, "config", "reload"), moment)
        self._writer.categories(engine.categories)
        self._writer.keep_sources(feeds)
        self.config, self._model = config, setup.model
        self._commit([])
        self._notifier.zone = config.zone
        self._patiently(lambda: self._notifier.reload(config.notifications))
        self._feeds.start(feeds)
        if reloaded:
            log.info("Reloaded the config")

    def _begin(self) -> None:
        moment = self._ticked = now()
        self._writer.disconnect_sources(moment)
        self._writer.audit(Audit(moment, "", "start"), moment)
        self._recorder.feed(Resume(moment), moment)
        self._take_requests()

    def _end(self) -> None:
        self._feeds.retire({}, self._commit)
        self._commit(self._feeds.take(0, everything=True))
        moment = now()
        self._writer.disconnect_sources(moment)
        self._writer.audit(Audit(moment, "", "stop"), moment)
        self._writer.commit(moment, running=False)
        self._upkeep.finish(moment)

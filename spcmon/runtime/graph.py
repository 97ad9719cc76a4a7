"""The streamz graph through which replay and live monitoring both drive the engine.

It has no loop, buffer or timer, so one thread drives it, an exception reaches the caller, and a
step is complete when `emit` returns.
"""

from streamz import Stream

from spcmon.engine.engine import Engine
from spcmon.engine.inputs import Input
from spcmon.engine.step import Step


def wire(inputs: Stream, engine: Engine) -> Stream:
    """Turns a stream of the engine's inputs into a stream of `Step`s, one for each."""
    steps = inputs
    for stage in engine.stages:
        steps = steps.map(stage, stream_name=stage.__name__)
    return steps


class Graph:
    """An engine with its own stream of inputs. More nodes may hang from `steps`."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.inputs = Stream()
        self.steps = wire(self.inputs, engine)
        self._taken: list[Step] = []
        # Unlike a sink, which streamz keeps alive for good, this node goes when the graph does.
        self._last = self.steps.map(self._taken.append)

    def feed(self, item: Input) -> Step:
        self.inputs.emit(item)
        return self._taken.pop()

"""What actions are made of. An action is a function from a form's fields to a `Plan`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, StringConstraints

from spcmon.engine.settings import SHORTEST_BASELINE
from spcmon.store.entries import Channel
from spcmon.store.mail import Command
from spcmon.store.samples import Samples
from spcmon.ui.view import Site
from spcmon.ui.widgets import count

MOST_SPAN_POINTS = 100_000

Note = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2000)]
Reason = Annotated[Note, StringConstraints(min_length=1)]
Id = Annotated[int, Field(ge=0, lt=2**62)]
Ids = Annotated[list[Id], Field(max_length=30_000)]


class RefusalError(Exception):
    """Says to the user why nothing was done."""


@dataclass(frozen=True)
class Plan:
    """The commands of an action, and what to say once they are carried out."""

    commands: Sequence[Command]
    done: str


def channel_named(site: Site, name: str) -> Channel:
    if condition := site.floor().conditions.get(name):
        return condition.channel
    raise RefusalError("there is no such channel")


def span_samples(site: Site, channel: str, start: str, end: str) -> Samples:
    """The good samples between two times as a user gives them."""
    span = site.clock.span(start, end)
    if span is None:
        raise RefusalError("the span needs a start and a later end")
    rows = site.reader.samples(channel, *span, detail=1000).row
    if len(rows) and rows[-1] - rows[0] >= MOST_SPAN_POINTS:
        raise RefusalError(
            f"the span holds over {MOST_SPAN_POINTS:,} samples; choose a shorter one"
        )
    samples = site.reader.samples(channel, *span)
    samples = samples[samples.good]
    if len(samples) < SHORTEST_BASELINE:
        raise RefusalError(
            f"the span holds {count(len(samples), 'good sample')}; {SHORTEST_BASELINE} are needed"
        )
    return samples

"""What only the replay of a recorded run can do."""

from typing import Annotated, Literal

from pydantic import Field

from spcmon.playback import SPEEDS, Order
from spcmon.ui.actions.plan import Plan, RefusalError
from spcmon.ui.view import Site

_DONE = {
    "play": "Playing.",
    "pause": "Paused.",
    "speed": "The speed is changed.",
    "seek": "Going there.",
    "next": "Going to the next alarm.",
}


def steer(
    site: Site,
    who: str,
    verb: Literal["play", "pause", "speed", "seek", "next"],
    number: Annotated[int, Field(ge=0)] = 0,
) -> Plan:
    if site.deck is None:
        raise RefusalError("only a replay can be steered")
    if (verb == "speed" and number not in SPEEDS) or (verb == "seek" and number > 1000):
        raise RefusalError(f"{number} is out of range")
    site.deck.tell(Order(verb, number))
    return Plan([], _DONE[verb])

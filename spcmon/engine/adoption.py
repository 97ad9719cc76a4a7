"""What an engine takes over from others, where several of them share a plant."""

from collections.abc import Mapping
from copy import deepcopy

from spcmon.alarms.annunciator import Annunciator, Lamp
from spcmon.engine.channels import Channels
from spcmon.engine.inputs import Adopt, PutCategories
from spcmon.engine.silence import ALONE
from spcmon.engine.work import Work
from spcmon.patterns.model import SiteCategory


def adopt(item: Adopt, channels: Channels, annunciator: Annunciator, work: Work) -> None:
    """What this engine itself made of the channels' silence was never shown, and is forgotten."""
    for latch in deepcopy(item.latches):
        if (index := channels.resolve(latch.channel, work)) < 0:
            continue
        channel = channels.all[index]
        channel.facts.latches[latch.detector] = latch
        channels.row(channel)["stale"] = ALONE if latch.alarm else 0
        for lamp in annunciator.lamps(channel.name):
            annunciator.keep(Lamp(lamp.channel, lamp.detector, lamp.priority))
    for lamp in deepcopy(item.lamps):
        annunciator.keep(lamp)


def put_categories(
    item: PutCategories, own: Mapping[str, SiteCategory]
) -> dict[str, SiteCategory | None]:
    """The changes to a catalogue. It keeps its own tally, and what its templates have learned."""
    kept = {"count", "channels"} if item.retaught else {"count", "channels", "templates"}
    changes: dict[str, SiteCategory | None] = dict.fromkeys(item.dropped)
    for entry in item.entries:
        known = own.get(entry.id)
        tally = (
            {key: getattr(known, key) for key in kept} if known else {"count": 0, "channels": ()}
        )
        changes[entry.id] = entry.model_copy(update=tally)
    return changes

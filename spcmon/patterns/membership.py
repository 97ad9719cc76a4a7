"""Which site category an episode belongs to, and the forming of new ones within the cap."""

from collections.abc import Iterable
from dataclasses import dataclass

from spcmon.patterns.catalogue import Catalogue, Resonance, record
from spcmon.patterns.look import Look
from spcmon.records import Category

MOST_FORMED = 256  # unnamed categories
RIPENING = 1.4  # how much older an episode must have grown to found a second category


@dataclass
class Membership:
    category: str | None = None  # whose count includes the episode
    age: int = 0  # of the window with which it joined


def form(
    site: Catalogue,
    member: Membership,
    others: Iterable[Membership],
    look: Look,
    channel: str,
    changed: list[Category],
) -> Resonance | None:
    """Commits a category to a window that no other took, unless it is too soon or there is no room.

    At the cap, the category with the fewest episodes gives way, and among those the one that has
    gone longest without. None gives way that has been reviewed or has an episode standing.
    """
    age = look.age
    if member.category and age < RIPENING * member.age:
        return None
    unnamed = [entry for entry in site.of_channels() if not entry.name]
    if len(unnamed) >= MOST_FORMED:
        in_use = {other.category for other in others}
        idle = sorted((e for e in unnamed if e.id not in in_use), key=lambda entry: entry.count)
        rarest = next(filter(site.is_spare, idle), None)
        if rarest is None:
            return None
        changed += site.change({rarest.id: None})
    site.commit(look, channel)
    return site.search("unnamed", look.words, age)


def leave(site: Catalogue, member: Membership, channel: str, changed: list[Category]) -> None:
    """Counts an episode out of its category, which goes too if nothing else is in it."""
    if member.category in site.entries:
        left = site.tally(member.category, channel, -1)
        unused = left.count == 0 and site.is_spare(left)
        changed += site.change({left.id: None}) if unused else [record(left)]
    member.category = None


def join(
    site: Catalogue,
    member: Membership,
    resonance: Resonance,
    look: Look,
    channel: str,
    changed: list[Category],
) -> None:
    """Moves an episode to the category that it has resonated with, which learns from it once."""
    if resonance.owner != member.category:
        leave(site, member, channel, changed)
        member.category, member.age = resonance.owner, look.age
        site.learn(resonance, look.words, member.age)
        changed.append(record(site.tally(resonance.owner, channel, 1)))

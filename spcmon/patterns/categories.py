"""A site's categories as an ART1 network: taught ones, and those that form while it watches."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from spcmon.art import search as art
from spcmon.art.bits import Words
from spcmon.patterns import encoding
from spcmon.patterns.classifier import Network
from spcmon.patterns.encoded_window import EncodedWindow
from spcmon.patterns.encoding import SIZE
from spcmon.patterns.model import EVERYWHERE, NORMAL, Model, SiteCategory, Template, new_id
from spcmon.records import Category, time_or_none

MATURE = 64  # readings that a new pattern must last before it founds a category
WIDEST, STRIDE = 66, 42  # steps that a formed category's shapes may span, and may add at once
IRREGULAR = 1.35  # times as many, for a shape that does not repeat and so varies more
GROWN = 48  # readings from which a window shows its shape well
GRACE = 24  # readings for which an episode no larger than a harmless pattern may be that pattern

_RULES = np.full(len(encoding.FIELDS), art.INTERSECTION)
_ALWAYS = 1 << 60


@dataclass(frozen=True)
class Resonance:
    entry: SiteCategory  # whose name counts, after merging
    owner: str  # the id of the category that holds the template
    slot: int  # which of its templates, or -1 for the opening of a harmless one
    match: float
    template: bytes


class _Network:
    """Templates as arrays, each with the ages at which it applies."""

    def __init__(self, rows: Iterable[tuple[str, int, Template, int]]) -> None:
        rows = list(rows)
        self.homes = [(owner, slot) for owner, slot, _, _ in rows]
        self.templates = np.array(
            [encoding.bits_of(row[2].box) for row in rows], np.uint64
        ).reshape(-1, encoding.WORDS)
        self.sizes = np.bitwise_count(self.templates).sum(1, dtype=np.int64)
        self.vigilance = np.array([row[2].vigilance for row in rows]).reshape(
            -1, len(encoding.FIELDS)
        )
        self.from_age = np.array([row[2].from_age for row in rows], np.int64)
        self.to_age = np.array([row[3] for row in rows], np.int64)

    def search(self, bits: Words, age: int) -> tuple[int, float]:
        """The winner and its lowest match among the fields that it looks at."""
        if not self.homes:
            return art.NO_CATEGORY, 0.0
        matches, choices = np.empty_like(self.vigilance), np.empty(len(self.homes))
        eligible = (self.from_age <= age) & (age <= self.to_age)
        winner = art.search(
            bits, self.templates, self.sizes, encoding.FIELD_ENDS, self.vigilance, eligible, 2.0,
            matches, choices,
        )  # fmt: skip
        return winner, float(matches[winner, 2])


def _forming(box: dict[str, tuple[int, int]], longest: int, from_age: int) -> Template:
    """A formed template. Its vigilance falls as it learns, so one example does not reach far."""
    bits = encoding.intersection_box(*encoding.ends(box))
    widths, vagueness = encoding.widths(bits), 1.0 if encoding.repeats(bits) else IRREGULAR
    widest = [np.inf, widths[1], min(widths[2] + STRIDE * vagueness, WIDEST * vagueness), np.inf]
    return Template(
        box=box, vigilance=encoding.vigilance_for(widest), from_age=from_age, longest=longest
    )


def _loosened(template: Template, shape_slack: int, size_slack: int) -> Template:
    """A harmless template minds size, so that a larger fault of the same shape still alarms."""
    widths = encoding.widths(encoding.bits_of(template.box))
    evidence, _, shape, _ = (1 - np.array(template.vigilance)) * encoding.FIELD_STEPS
    if template.longest < GRACE:  # so few readings have no shape to speak of
        evidence, shape = evidence + encoding.STEPS, np.inf
    widest = [
        evidence,
        widths[1] + shape_slack // 2 + 6,
        shape + shape_slack,
        widths[3] + size_slack,
    ]
    return template.model_copy(update={"vigilance": encoding.vigilance_for(widest)})


def _envelope(template: Template, *also: str) -> Template:
    """Takes any window that reaches no further than the template's examples did."""
    highs = {feature: template.box.get(feature, (0, encoding.STEPS))[1] for feature in SIZE[:2]}
    box = {feature: (0, min(high + 2, encoding.STEPS)) for feature, high in highs.items()}
    box |= {feature: template.box[feature] for feature in also}
    exact = encoding.widths(encoding.bits_of(box))
    return Template(box=box, vigilance=encoding.vigilance_for(exact))


def _harmless(template: Template, oldest: int) -> tuple[Template, int]:
    """With the age up to which it applies. Only a shape that repeats may outlast its examples."""
    grown = template.longest >= min(oldest, GROWN)
    lasts = grown and encoding.repeats(encoding.bits_of(template.box))
    return _loosened(template, 0, 5), _ALWAYS if lasts else int(1.3 * template.longest) + 4


def _openings(template: Template) -> Iterator[tuple[Template, int]]:
    """What a harmless pattern may look like before its shape is clear, and up to which age."""
    yield _envelope(template), min(template.longest, GRACE)
    if "misfit" in template.box:
        yield _envelope(template, "misfit"), min(template.longest, MATURE)
    yield (
        _loosened(template, 8, 3).model_copy(update={"from_age": 0}),
        min(template.longest, MATURE),
    )


class Catalogue:
    """Entries in the order in which they last took an episode, and networks made from them."""

    def __init__(self, entries: Iterable[SiteCategory] = ()) -> None:
        self.entries = {entry.id: entry for entry in entries}
        self._networks: dict[object, _Network] = {}
        self._note_change()

    def _note_change(self) -> None:
        self._networks.clear()
        self.harmless_channels = {c for entry in self.of_channels() for c in entry.harmless_on}
        self.has_names = any(entry.name for entry in self.of_channels())

    def of_channels(self) -> list[SiteCategory]:
        """The entries for single channels. Groups search their own."""
        return [entry for entry in self.entries.values() if not entry.group]

    def put(self, entry: SiteCategory) -> None:
        self.entries[entry.id] = entry
        self._note_change()

    def change(self, changes: Mapping[str, SiteCategory | None]) -> list[Category]:
        """Puts entries in, or takes them out for None. Returns every category that changed."""
        before = self.entries
        after = {key: entry for key, entry in {**before, **changes}.items() if entry}
        for key, entry in after.items():
            head = after.get(entry.merged_into or key)
            if head is None or (head is not entry and head.merged_into):
                after[key] = entry.model_copy(update={"merged_into": None})
        self.entries = after
        self._note_change()
        dropped = [record(entry, dropped=True) for key, entry in before.items() if key not in after]
        return dropped + [
            record(entry) for key, entry in after.items() if entry is not before.get(key)
        ]

    def head(self, entry: SiteCategory) -> SiteCategory:
        return self.entries[entry.merged_into] if entry.merged_into else entry

    def _rows(self, role: str, channel: str) -> Iterable[tuple[str, int, Template, int]]:
        for entry in sorted(self.of_channels(), key=lambda entry: entry.id):
            head = self.head(entry)
            harmless = EVERYWHERE in head.harmless_on or channel in head.harmless_on
            named = head.name not in (None, NORMAL)
            for slot, template in enumerate(entry.templates):
                if role == "harmless" and harmless:
                    yield (
                        entry.id,
                        slot,
                        *_harmless(template, max(t.longest for t in entry.templates)),
                    )
                elif role == "opening" and harmless and template.longest:
                    yield from ((entry.id, -1, *opening) for opening in _openings(template))
                elif role == ("named" if named else "unnamed") and head.name != NORMAL:
                    yield entry.id, slot, template, _ALWAYS

    def _network(self, role: str, channel: str = "") -> _Network:
        channel = channel if channel in self.harmless_channels else ""
        if (role, channel) not in self._networks:
            self._networks[role, channel] = _Network(self._rows(role, channel))
        return self._networks[role, channel]

    @property
    def network(self) -> Network:
        """The templates that the compiled loop searches."""
        named = self._network("named")
        harmless = bool(self.harmless_channels)
        return Network(named.templates, named.sizes, named.vigilance, named.from_age, harmless)

    def search(self, role: str, bits: Words, age: int, channel: str = "") -> Resonance | None:
        """Searches the "harmless", "opening", "named" or "unnamed" templates."""
        network = self._network(role, channel)
        winner, match = network.search(bits, age)
        if winner == art.NO_CATEGORY:
            return None
        owner, slot = network.homes[winner]
        template = network.templates[winner].tobytes()
        return Resonance(self.head(self.entries[owner]), owner, slot, match, template)

    def learn(self, found: Resonance, bits: Words, age: int) -> None:
        """Lets a template that has resonated take the code in, unless its category is frozen."""
        entry = self.entries[found.owner]
        template = entry.templates[found.slot]
        held, size = encoding.bits_of(template.box)[None], np.zeros(1, np.int64)
        frozen = np.array([entry.frozen or found.entry.frozen])
        if art.learn(bits, held, size, encoding.FIELD_ENDS, _RULES, frozen, 0):
            templates = list(entry.templates)
            grown = _forming(
                encoding.box_of(held[0]), max(template.longest, age), template.from_age
            )
            if entry.origin == "taught":
                grown = grown.model_copy(update={"vigilance": template.vigilance})
            templates[found.slot] = grown
            self.put(entry.model_copy(update={"templates": tuple(templates)}))

    def tally(self, category: str, channel: str, episodes: int) -> SiteCategory:
        """Counts an episode in or out, and makes the category the latest to have taken one."""
        entry = self.entries.pop(category)
        channels = tuple(dict.fromkeys([*entry.channels, channel]))[:100]
        entry = entry.model_copy(
            update={"count": max(entry.count + episodes, 0), "channels": channels}
        )
        self.entries[category] = entry
        return entry

    def is_spare(self, entry: SiteCategory) -> bool:
        """Whether nobody has given a category any meaning, so that it may be given up."""
        kept = entry.name or entry.frozen or entry.harmless_on or entry.merged_into
        return not kept and all(other.merged_into != entry.id for other in self.entries.values())

    def commit(self, look: EncodedWindow, channel: str) -> None:
        """Commits a new category to a window."""
        bits, age = look.words, look.age
        bits[encoding.EVIDENCE_FIELD], time = 0, time_or_none(look.time)
        box = encoding.box_of(bits) | {"misfit": (encoding.SOME_MISFIT, encoding.STEPS)}
        template = _forming(box, age, from_age=min(age, MATURE) // 2)
        category = new_id(channel, look.row, time, bits.tobytes())
        while category in self.entries:
            category = new_id(category)
        entry = SiteCategory(
            id=category, origin="formed", first_time=time, shape=look.shape, templates=(template,)
        )
        self.put(entry)

    @property
    def model(self) -> Model:
        return Model(categories=tuple(self.entries.values()))


def record(entry: SiteCategory, dropped: bool = False) -> Category:
    fields = {name: value for name, value in entry if name not in ("templates", "group")}
    return Category(
        **fields, template=encoding.bits_of(entry.templates[0].box).tobytes(), dropped=dropped
    )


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
    look: EncodedWindow,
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
    look: EncodedWindow,
    channel: str,
    changed: list[Category],
) -> None:
    """Moves an episode to the category that it has resonated with, which learns from it once."""
    if resonance.owner != member.category:
        leave(site, member, channel, changed)
        member.category, member.age = resonance.owner, look.age
        site.learn(resonance, look.words, member.age)
        changed.append(record(site.tally(resonance.owner, channel, 1)))

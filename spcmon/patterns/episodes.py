"""One alarm an episode: raised at the first look that is not harmless, renamed by later ones."""

from dataclasses import dataclass, field
from datetime import tzinfo
from typing import NamedTuple

from spcmon.art.search import NO_CATEGORY
from spcmon.patterns import categories, classifier
from spcmon.patterns.categories import MATURE, Catalogue, Membership
from spcmon.patterns.causes import PATTERNS, STUCK
from spcmon.patterns.classifier import Naming
from spcmon.patterns.encoded_window import EncodedWindow
from spcmon.patterns.explanation import explain, explain_shape, first_words, moment
from spcmon.patterns.model import NEW, NORMAL
from spcmon.records import Adaptation, Alarm, AlarmEvent, Baseline, Category, time_or_none

DETECTOR = "art1"
_NAMES = {NO_CATEGORY: None} | dict(enumerate(PATTERNS))
_OVER = 1 << 60  # the span of an episode that has ended


@dataclass
class Findings:
    """Events in order, each with the position in `Points` that caused it."""

    alarms: list[tuple[int, AlarmEvent]] = field(default_factory=list)
    baselines: list[tuple[int, Baseline]] = field(default_factory=list)
    adaptations: list[Adaptation] = field(default_factory=list)
    categories: list[tuple[int, Category]] = field(default_factory=list)


@dataclass
class Episode:
    channel: str
    unit: str
    alarm: Alarm | None = None  # None while the episode passes for a harmless pattern
    last: tuple[EncodedWindow, Naming] | None = None  # that counted, while it may be judged again
    trusted: bool = False  # that look was of a harmless pattern
    member: Membership = field(default_factory=Membership)
    retell_at: int = 0  # the span at which the alarm's size and explanation are brought up to date


class _Verdict(NamedTuple):
    name: str = NEW
    category: str | None = None
    second: str | None = None
    match: float | None = None
    template: bytes = b""
    pattern: int | None = None  # the built-in one, whose account gives onset and size


class Episodes:
    def __init__(self, site: Catalogue, zone: tzinfo) -> None:
        self.open: dict[int, Episode] = {}
        self._site, self.zone = site, zone

    def take(self, episode: Episode, look: EncodedWindow, naming: Naming, found: Findings) -> None:
        """Takes a look at an open episode, with what the built-in categories made of it."""
        alarm, site, (winner, second, _) = episode.alarm, self._site, naming
        if alarm and look.span < episode.retell_at and winner != NO_CATEGORY:
            repeats = alarm.category == PATTERNS[winner] and alarm.second_pattern == _NAMES[second]
            if repeats and not (site.has_names or site.harmless_channels):
                return
        if look.grown or (alarm is None and look.relapsed):
            self._judge(episode, look, naming, look, found)
            named = episode.alarm and episode.alarm.category
            episode.last = None if named else (look, naming)
        elif alarm is None and episode.last:
            self._judge(episode, *episode.last, look, found)

    def end(self, episode: Episode, now: EncodedWindow, found: Findings) -> None:
        """A last judgement, in which a new pattern may found a category however brief it was."""
        if episode.last and not (episode.alarm and episode.alarm.category):
            self._judge(episode, *episode.last, now._replace(span=_OVER), found)
        self._clear(episode, now, found)

    def rename(self, found: Findings) -> None:
        """Gives standing alarms the names that their categories have now."""
        for episode in sorted(self.open.values(), key=lambda episode: episode.channel):
            alarm, entry = episode.alarm, self._site.entries.get(episode.member.category or "")
            if alarm and entry:
                head = self._site.head(entry)
                name = head.name or NEW
                if name != NORMAL and (alarm.pattern, alarm.category) != (name, head.id):
                    told = first_words(name) + alarm.explanation.removeprefix(
                        first_words(alarm.pattern)
                    )
                    episode.alarm = alarm._replace(pattern=name, category=head.id, explanation=told)
                    found.alarms.append((0, AlarmEvent("revised", episode.alarm)))

    def _judge(
        self,
        episode: Episode,
        look: EncodedWindow,
        naming: Naming,
        now: EncodedWindow,
        found: Findings,
    ) -> None:
        """`now` is the present point, which may be later than the look."""
        if self._site.harmless_channels and self._is_harmless(episode, look, now.span):
            self._clear(episode, now, found)
            return
        changed: list[Category] = []
        verdict = self._search(episode, look, naming, now.span == _OVER, changed)
        for category in changed:
            found.categories.append((now.position, category))
        alarm = episode.alarm
        if alarm and verdict.category is None and episode.member.category:
            return
        told = alarm and (alarm.pattern, alarm.category, alarm.second_pattern)
        if told != verdict[:3] or now.span >= episode.retell_at:
            self._tell(episode, verdict, look, now, found)

    def _is_harmless(self, episode: Episode, look: EncodedWindow, span: int) -> bool:
        bits, age = look.words, look.age
        if self._site.search("harmless", bits, age, episode.channel):
            episode.trusted = True
            return True
        if episode.alarm:
            return False
        # One odd look among the many at a long harmless episode is let pass.
        trusted, episode.trusted = episode.trusted and span < _OVER, False
        return trusted or bool(self._site.search("opening", bits, max(age, span), episode.channel))

    def _search(
        self,
        episode: Episode,
        look: EncodedWindow,
        naming: Naming,
        last: bool,
        changed: list[Category],
    ) -> _Verdict:
        """A site's named categories go first, then the built-in ones, then the unnamed."""
        site, member, channel = self._site, episode.member, episode.channel
        (winner, second, match), age = naming, look.age
        resonance = site.search("named", look.words, age) if site.has_names else None
        if resonance is None and winner != NO_CATEGORY:
            if member.category:
                categories.leave(site, member, channel, changed)
            name, template = PATTERNS[winner], classifier.template_bytes()[winner]
            return _Verdict(name, name, _NAMES[second], match, template, winner)
        if resonance is None and (last or age >= MATURE):
            others = (other.member for other in self.open.values())
            resonance = site.search("unnamed", look.words, age)
            resonance = resonance or categories.form(site, member, others, look, channel, changed)
        if resonance is None:
            return _Verdict()
        categories.join(site, member, resonance, look, channel, changed)
        name = resonance.entry.name or NEW
        also = None if _NAMES[winner] == name else _NAMES[winner]
        return _Verdict(name, resonance.entry.id, also, resonance.match, resonance.template)

    def _tell(
        self,
        episode: Episode,
        verdict: _Verdict,
        look: EncodedWindow,
        now: EncodedWindow,
        found: Findings,
    ) -> None:
        before, clock, pattern = episode.alarm, time_or_none(now.time), verdict.pattern
        row, time = (before.row, before.time) if before else (now.row, clock)
        account = look.account(look.leader if pattern is None else pattern)
        _, _, size, detail, onset_row, onset_time = account
        onset = onset_row, time_or_none(onset_time)
        if onset_row < 0:
            onset = (before.onset_row, before.onset_time) if before else (row, time)
        stuck_since, onset = onset, (onset if onset[0] <= row else (row, time))
        since_row, since_time = stuck_since if pattern == STUCK else onset
        since = moment(since_row, since_time, clock, self.zone)
        if pattern is None:
            size = max(look.lowest, look.highest, key=abs)
            explanation = explain_shape(look, verdict.name, since, episode.unit)
        else:
            explanation = explain(look, pattern, size, detail, since, episode.unit)
        episode.retell_at = now.span + min(now.span + 12, 2000)
        episode.alarm = Alarm(
            episode.channel,
            DETECTOR,
            row,
            time,
            onset_row=onset[0],
            onset_time=onset[1],
            pattern=verdict.name,
            explanation=explanation,
            category=verdict.category,
            second_pattern=verdict.second,
            size=round(size, 3),
            match=verdict.match and round(verdict.match, 3),
            judged_row=look.row,
            bits=look.bits,
            template=verdict.template,
        )
        event = AlarmEvent("revised" if before else "raised", episode.alarm)
        found.alarms.append((now.position, event))

    @staticmethod
    def _clear(episode: Episode, now: EncodedWindow, found: Findings) -> None:
        if episode.alarm:
            ended = episode.alarm._replace(end_row=now.row, end_time=time_or_none(now.time))
            found.alarms.append((now.position, AlarmEvent("cleared", ended)))
            episode.alarm = None

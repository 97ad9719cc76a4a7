"""One alarm an episode: raised at the first look that is not harmless, renamed by later ones."""

from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Any

import numpy as np

from spcmon.art.search import NO_CATEGORY
from spcmon.patterns import built_in, catalogue
from spcmon.patterns.catalogue import MATURE, MOST_FORMED, Catalogue, Resonance
from spcmon.patterns.explanation import explain, moment, opening
from spcmon.patterns.looks import LOOK
from spcmon.patterns.model import NEW, NORMAL
from spcmon.patterns.window import PATTERNS
from spcmon.records import NO_TIME, Alarm, AlarmEvent, Baseline, Category

DETECTOR = "art1"
_OVER = 1 << 60  # the span of an episode that has ended


@dataclass(frozen=True)
class Findings:
    """Events in order, each with the position in `Points` that caused it."""

    alarms: list[tuple[int, AlarmEvent]] = field(default_factory=list)
    baselines: list[tuple[int, Baseline]] = field(default_factory=list)
    categories: list[tuple[int, Category]] = field(default_factory=list)


@dataclass
class Episode:
    channel: str
    unit: str
    alarm: Alarm | None = None  # None while the episode passes for a harmless pattern
    look: bytes = b""  # the last one that counted
    trusted: bool = False  # that look was of a harmless pattern
    counted_in: str | None = None  # the site category whose count includes this episode
    learned_age: int = 0  # when that category last learned from it
    told_span: int = 0  # when its alarm was last revised


@dataclass(frozen=True)
class _Verdict:
    name: str = NEW
    category: str | None = None
    pattern: int | None = None  # the built-in one, whose account gives onset and size
    second: str | None = None
    match: float | None = None
    template: bytes = b""


def _time(stamp: Any) -> int | None:
    return None if stamp == NO_TIME else int(stamp)


class Episodes:
    def __init__(self, site: Catalogue, zone: tzinfo) -> None:
        self.open: dict[int, Episode] = {}
        self._site, self._zone = site, zone

    def take(self, episode: Episode, look: Any, naming: Any, found: Findings) -> None:
        """Takes a look at an open episode, with what the built-in categories made of it."""
        if look["grown"] or (episode.alarm is None and look["relapsed"]) or not episode.look:
            episode.look = look.tobytes()
            self._judge(episode, look, look, naming, found)
        elif episode.alarm is None:
            self._judge_again(episode, look, int(look["span"]), found)

    def end(self, episode: Episode, look: Any, found: Findings) -> None:
        """A last judgement, in which a new pattern may found a category however brief it was."""
        if episode.alarm is None or episode.alarm.category is None:
            self._judge_again(episode, look, None, found)
        self._clear(episode, look, found)

    def rename(self, found: Findings) -> None:
        """Gives standing alarms the names that their categories have now."""
        for episode in sorted(self.open.values(), key=lambda episode: episode.channel):
            entry = self._site.entries.get(episode.counted_in or "")
            if not (entry and episode.alarm) or episode.alarm.category in PATTERNS:
                continue
            head, alarm = self._site.head(entry), episode.alarm
            if (alarm.pattern, alarm.category) != (
                head.name or NEW,
                head.id,
            ) and head.name != NORMAL:
                told = alarm.explanation.removeprefix(opening(alarm.pattern))
                name = head.name or NEW
                episode.alarm = replace(
                    alarm, pattern=name, category=head.id, explanation=opening(name) + told
                )
                found.alarms.append((0, AlarmEvent("revised", episode.alarm)))

    def _judge_again(self, episode: Episode, now: Any, span: int | None, found: Findings) -> None:
        looks = np.frombuffer(episode.look, LOOK).copy()
        looks["span"] = _OVER if span is None else span
        self._judge(episode, looks[0], now, built_in.name(looks)[0], found, last=span is None)

    def _judge(
        self,
        episode: Episode,
        look: Any,
        now: Any,
        naming: Any,
        found: Findings,
        last: bool = False,
    ) -> None:
        bits, age, site = look["bits"], int(look["age"]), self._site
        if site.harmless_channels and self._is_harmless(episode, look):
            self._clear(episode, now, found)
            return
        winner, second, match = naming.item()
        resonance = site.search("named", bits, age) if site.has_names else None
        if resonance is None and winner == NO_CATEGORY and (last or age >= MATURE):
            resonance = site.search("unnamed", bits, age) or self._found(episode, look, now, found)
        self._count(episode, resonance, look, now, found)
        if resonance:
            entry, also = resonance.entry, PATTERNS[winner] if winner != NO_CATEGORY else None
            also = None if also == entry.name else also
            verdict = _Verdict(
                entry.name or NEW, entry.id, None, also, resonance.match, resonance.template
            )
        elif winner != NO_CATEGORY:
            name, also = PATTERNS[winner], PATTERNS[second] if second != NO_CATEGORY else None
            verdict = _Verdict(
                name, name, winner, also, match, built_in.templates()[winner].tobytes()
            )
        elif episode.counted_in and episode.alarm:
            return
        else:
            verdict = _Verdict()
        self._tell(episode, verdict, look, now, found)

    def _is_harmless(self, episode: Episode, look: Any) -> bool:
        bits, age, span = look["bits"], int(look["age"]), int(look["span"])
        if self._site.search("harmless", bits, age, episode.channel):
            episode.trusted = True
            return True
        if episode.alarm:
            return False
        # One odd look among the many at a long harmless episode is let pass.
        trusted, episode.trusted = episode.trusted and span < _OVER, False
        return trusted or bool(self._site.search("opening", bits, max(age, span), episode.channel))

    def _found(self, episode: Episode, look: Any, now: Any, found: Findings) -> Resonance | None:
        """Forms a category, unless this episode has lately joined one or the cap forbids it."""
        if episode.counted_in and look["age"] < 1.4 * episode.learned_age:
            return None
        site = self._site
        unnamed = [entry for entry in site.of_channels() if not entry.name]
        if len(unnamed) >= MOST_FORMED:
            in_use = {other.counted_in for other in self.open.values()}
            spare = (e for e in sorted(unnamed, key=lambda e: e.count) if e.id not in in_use)
            rarest = next(filter(site.is_spare, spare), None)
            if rarest is None:
                return None
            self._drop(rarest.id, now, found)
        site.found(look, episode.channel, _time(look["time"]))
        return site.search("unnamed", look["bits"], int(look["age"]))

    def _drop(self, category: str, now: Any, found: Findings) -> None:
        [dropped] = self._site.change({category: None})
        found.categories.append((int(now["position"]), dropped))

    def _count(
        self, episode: Episode, resonance: Resonance | None, look: Any, now: Any, found: Findings
    ) -> None:
        """Moves an episode to the site category that it has resonated with."""
        if resonance is None or resonance.owner == episode.counted_in:
            return
        site, position = self._site, int(now["position"])
        if episode.counted_in in site.entries:
            left = site.tally(episode.counted_in, episode.channel, -1)
            if left.count == 0 and site.is_spare(left):
                self._drop(left.id, now, found)
            else:
                found.categories.append((position, catalogue.record(left)))
        episode.counted_in, episode.learned_age = resonance.owner, int(look["age"])
        site.learn(resonance, look["bits"], episode.learned_age)
        joined = site.tally(resonance.owner, episode.channel, 1)
        found.categories.append((position, catalogue.record(joined)))

    def _tell(
        self, episode: Episode, verdict: _Verdict, look: Any, now: Any, found: Findings
    ) -> None:
        """Raises the alarm, or revises it if its name has changed or it is half as old again."""
        before, span = episode.alarm, int(now["span"])
        names = verdict.name, verdict.category, verdict.second
        if (
            before
            and (before.pattern, before.category, before.second_pattern) == names
            and span < min(1.5 * episode.told_span + 4, episode.told_span + 2000)
        ):
            return
        row, time = (before.row, before.time) if before else (int(now["row"]), _time(now["time"]))
        account = look["leader"] if verdict.pattern is None else verdict.pattern
        onset = int(look["onset_row"][account]), _time(look["onset_time"][account])
        if onset[0] < 0:
            onset = (before.onset_row, before.onset_time) if before else (row, time)
        since = moment(*onset, _time(now["time"]), self._zone)
        onset_row, onset_time = onset if onset[0] <= row else (row, time)
        if verdict.pattern is None:
            size = max(look["lowest"], look["highest"], key=abs)
        else:
            size = look["accounts"][account]["size"]
        episode.told_span, episode.alarm = span, Alarm(
            episode.channel, DETECTOR, row, time, onset_row, onset_time, verdict.name,
            explain(look, verdict.pattern, verdict.name, since, episode.unit),
            category=verdict.category, second_pattern=verdict.second,
            size=round(float(size), 3), match=verdict.match and round(verdict.match, 3),
            judged_row=int(look["row"]), bits=look["bits"].tobytes(), template=verdict.template,
        )  # fmt: skip
        event = AlarmEvent("revised" if before else "raised", episode.alarm)
        found.alarms.append((int(now["position"]), event))

    @staticmethod
    def _clear(episode: Episode, now: Any, found: Findings) -> None:
        if episode.alarm:
            ended = replace(episode.alarm, end_row=int(now["row"]), end_time=_time(now["time"]))
            found.alarms.append((int(now["position"]), AlarmEvent("cleared", ended)))
            episode.alarm = None

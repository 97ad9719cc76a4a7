"""Teaches named categories from labelled spans of channels."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from spcmon.art.art1 import ART1
from spcmon.art.bits import WORD, Words, unpack
from spcmon.errors import InputError
from spcmon.patterns import classifier, encoding
from spcmon.patterns.categories import GROWN, MATURE, Catalogue
from spcmon.patterns.causes import PATTERNS
from spcmon.patterns.encoded_window import EncodedWindow, read
from spcmon.patterns.lookout import rehearse
from spcmon.patterns.model import (
    EVERYWHERE,
    MOST_TEMPLATES,
    NORMAL,
    Model,
    SiteCategory,
    Template,
    new_id,
)
from spcmon.patterns.settings import Earlier, Watch
from spcmon.records import Floats

LEAD_IN = 32  # points before a span that are read with it
BUDGET = 10_000
STAGES = (20, GROWN)  # ages from which young and grown windows are kept in templates of their own
YOUNGEST_LOOKALIKE = 16
GROUPING = 0.72  # the vigilance at which one name's windows are put in one template
SHAPE_SLACK, EVIDENCE_SLACK = 26, 16  # steps beyond its examples at which a template resonates

FAINT_MISFIT = 4  # steps, which few windows of a built-in pattern show

Lesson = Literal["learned", "known", "quiet"]


@dataclass(frozen=True)
class Example:
    """A span of good values that shows a pattern, with its channel's baseline."""

    name: str
    channel: str
    baseline: Floats
    lead_in: Floats  # the values just before it, if any
    values: Floats


def _looks(example: Example, skip: int = 0) -> Any:
    """The looks that count, as the monitor takes them when the span begins `skip` points in."""
    watch = Watch(Earlier(tuple(example.baseline.tolist())), BUDGET)
    looks = rehearse(watch, example.lead_in[-LEAD_IN:], example.values[skip:], closely=True)
    return looks[looks["grown"] | (looks["relapsed"] & (example.name == NORMAL))]


def _at_other_phases(example: Example, looks: Any) -> Iterator[Any]:
    """A shape that repeats, or a harmless one that goes on, may next be met at any point of it."""
    if encoding.repeats(looks[-1]["bits"]) or (
        example.name == NORMAL and looks[-1]["age"] >= MATURE
    ):
        for skip in np.linspace(0, min(len(example.values) // 3, 64), 8)[1:]:
            yield _looks(example, int(skip))


def _is_known(name: str, look: Any) -> bool:
    """Whether a built-in category of that name resonates already."""
    winner, second, _ = classifier.name(look[None])[0].item()
    return name in PATTERNS and PATTERNS.index(name) in (winner, second)


def _misfits(looks: Any) -> Any:
    return encoding.levels(looks["bits"])[:, encoding.MISFIT]


def _template(looks: Any, least_misfit: int, rivals: Words) -> Template:
    """Spans the looks, and resonates as far around them as it can without taking a rival.

    An unfamiliar shape must show its misfit. Any other is told from its neighbours by the
    evidence for the built-in patterns, which for an unfamiliar shape is erratic.
    """
    box = encoding.box_of(np.bitwise_and.reduce(looks["bits"]))
    unused = ("misfit", *PATTERNS) if least_misfit >= encoding.SOME_MISFIT else ("misfit",)
    box = {feature: span for feature, span in box.items() if feature not in unused}
    if least_misfit:
        box["misfit"] = (least_misfit, encoding.STEPS)
    bits = encoding.bits_of(box)
    slack = np.array([EVIDENCE_SLACK, 0, SHAPE_SLACK, np.inf])
    widths, with_rivals = encoding.widths(bits), encoding.widths(bits & rivals)
    # Match tracking: vigilance rises until no window of another name resonates.
    while slack[2] > 4 and (with_rivals <= widths + slack).all(1).any():
        slack *= 0.8
    return Template(
        box=box,
        vigilance=encoding.vigilance_for((widths + slack).tolist()),
        from_age=int(0.8 * looks["age"].min()),
        longest=int(looks["age"].max()),
    )


def _grouped(looks: Any, kinds: Any) -> Iterator[Any]:
    """The looks of each kind, parted further where their shapes differ."""
    for kind in np.unique(kinds):
        alike = looks[kinds == kind]
        shapes = alike["bits"][:, encoding.SHAPE_FIELD]
        groups = ART1(GROUPING).fit(unpack(shapes, shapes.shape[1] * WORD)).labels_
        yield from (alike[groups == group] for group in np.unique(groups))


def _templates(looks: Any, last: Any, rivals: Words) -> Iterator[Template]:
    """One for each group of looks that are alike in age, shape and leading pattern.

    `last` holds each example's last look, which counts however young it is.
    """
    looks = np.concatenate([looks[looks["age"] >= STAGES[0]], last[last["age"] < STAGES[0]]])
    stages = np.searchsorted(STAGES, looks["age"], "right")
    plain, faint = _misfits(looks) >= encoding.SOME_MISFIT, _misfits(last) < encoding.SOME_MISFIT
    if faint.mean() > 0.5:
        usual = np.isin(looks["leader"], last["leader"][faint]) & ~plain
        for group in _grouped(looks[usual], (stages + 3 * looks["leader"])[usual]):
            yield _template(group, 0, rivals)
    else:
        # A weak example is close to a built-in pattern, and is kept apart by the misfit it has.
        weak = last[faint & (_misfits(last) >= FAINT_MISFIT)]
        for group in _grouped(weak, weak["leader"]):
            yield _template(group, int(_misfits(group).min()), rivals)
    if not faint.all():
        for group in _grouped(looks[plain], stages[plain]):
            yield _template(group, encoding.SOME_MISFIT, rivals)


def _lookalikes(looks: Any, last: Any, rivals: Words) -> Iterator[Template]:
    """What a harmless pattern passes for on its way, as a slow sawtooth does for a trend."""
    looks = looks[(looks["age"] >= YOUNGEST_LOOKALIKE) & (_misfits(looks) < encoding.SOME_MISFIT)]
    faint = _misfits(last) < encoding.SOME_MISFIT
    if faint.mean() > 0.5:
        looks = looks[~np.isin(looks["leader"], last["leader"][faint])]
    stages = np.searchsorted(STAGES, looks["age"], "right")
    for group in _grouped(looks, stages + 3 * looks["leader"]):
        yield _template(group, 0, rivals)


def teach(model: Model, examples: Sequence[Example]) -> tuple[Model, list[Lesson]]:
    """Adds templates for the examples, and leaves every earlier one as it was.

    Tells of each example whether it was learned, was known already, or would raise no alarm.
    """
    seen = [_looks(example) for example in examples]
    lessons: list[Lesson] = [
        "quiet" if not len(looks) else "known" if _is_known(example.name, looks[-1]) else "learned"
        for example, looks in zip(examples, seen, strict=True)
    ]
    site = Catalogue(model.categories)
    for name in dict.fromkeys(example.name for example in examples):
        mine = [at for at, e in enumerate(examples) if e.name == name and lessons[at] == "learned"]
        if not mine:
            continue
        runs = [seen[at] for at in mine]
        if name in PATTERNS:
            runs = [looks[-1:] for looks in runs]
        else:
            runs += [more for at in mine for more in _at_other_phases(examples[at], seen[at])]
        looks = np.concatenate(runs)
        last = np.concatenate([seen[at][-1:] for at in mine])
        others = [s["bits"][-1:] for e, s in zip(examples, seen, strict=True) if e.name != name]
        rivals = np.concatenate([looks["bits"][:0], *others])
        templates = tuple(_templates(looks, last, rivals))
        if name == NORMAL:
            templates += tuple(_lookalikes(looks, last, rivals))
        channels = [examples[at].channel for at in mine]
        site.put(_entry(site, name, templates, channels, next(read(last))))
    return site.model, lessons


def _entry(
    site: Catalogue,
    name: str,
    templates: tuple[Template, ...],
    channels: list[str],
    look: EncodedWindow,
) -> SiteCategory:
    """The taught category of that name, with more templates."""
    taught = (e for e in site.of_channels() if e.name == name and e.origin == "taught")
    entry = next(taught, None) or SiteCategory(
        id=new_id(name, templates[0].model_dump_json()),
        name=name,
        origin="taught",
        frozen=True,
        harmless_on=(EVERYWHERE,) if name == NORMAL else (),
        shape=look.shape,
        templates=templates,
    )
    added = {
        "templates": (*entry.templates, *(t for t in templates if t not in entry.templates)),
        "count": entry.count + len(channels),
        "channels": tuple(dict.fromkeys([*entry.channels, *channels]))[:100],
    }
    if len(entry.templates) + len(templates) > MOST_TEMPLATES:
        problem = f"it would have more than {MOST_TEMPLATES:,} templates"
        raise InputError(name, problem, "teach fewer examples, or give unlike ones their own names")
    return entry.model_copy(update=added)

"""ART1 as an estimator in scikit-learn's manner, which does not need scikit-learn."""

# ruff: noqa: N803  (scikit-learn calls the input X)

import inspect
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spcmon.art import checks
from spcmon.art.bits import Words, words_for
from spcmon.art.passes import NO_CLASS, Dials, Memory, recall, solve, train
from spcmon.art.search import RESET, commit
from spcmon.errors import InputError
from spcmon.records import Flags, Ints

Rule = Literal["intersection", "union", "none"]

_FIRST_ROOM = 16


class Solution(NamedTuple):
    """A category that resonates with an input."""

    category: int
    match: float  # of the worst field
    field_matches: tuple[float, ...]


class ART1:
    """Clusters rows of bits by adaptive resonance (Carpenter and Grossberg, 1987).

    A row joins the category whose template it chooses most strongly among those that share at
    least `vigilance` of its ones, or else founds a category. -1 stands for no category.

    >>> net = ART1(vigilance=0.4).fit([[1, 1, 0, 0], [0, 0, 0, 1], [1, 0, 0, 0], [0, 0, 1, 1]])
    >>> net.labels_.tolist(), net.templates_.tolist()
    ([0, 1, 0, 1], [[1, 0, 0, 0], [0, 0, 0, 1]])

    Args:
        vigilance: From 0 to 1; one value, or one for each field.
        learning: What resonance does to a template; one rule, or one for each field.
        fields: The widths of parallel fields, all of which must pass vigilance.
        max_categories: Once there are this many, a row that fits none stays unclustered.
        max_passes: `fit` stops sooner if a pass changes nothing. None runs until then.
        order: "norm" presents the rows with the most ones first.
        supervised: Whether a row may join only a category of its class in `y`.
        gain: L in the choice function.
    """

    labels_: Ints
    n_features_in_: int
    n_categories_: int
    n_iter_: int
    converged_: bool
    _memory: Memory

    def __init__(
        self,
        vigilance: float | Sequence[float] = 0.5,
        *,
        learning: Rule | Sequence[Rule] = "intersection",
        fields: Sequence[int] | None = None,
        max_categories: int | None = None,
        max_passes: int | None = 1,
        order: Literal["given", "norm"] = "given",
        supervised: bool = False,
        gain: float = 2.0,
    ) -> None:
        self.vigilance = vigilance
        self.learning = learning
        self.fields = fields
        self.max_categories = max_categories
        self.max_passes = max_passes
        self.order = order
        self.supervised = supervised
        self.gain = gain

    def fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Forgets every category, then learns from the rows."""
        return self._learn(X, y, checks.limit("max_passes", self.max_passes), afresh=True)

    def partial_fit(self, X: ArrayLike, y: ArrayLike | None = None) -> Self:
        """Makes one pass over more rows. `labels_` is then theirs."""
        return self._learn(X, y, passes=1, afresh=not self.__sklearn_is_fitted__())

    def fit_predict(self, X: ArrayLike, y: ArrayLike | None = None) -> Ints:
        return self.fit(X, y).labels_

    def teach(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Adds a frozen category for each class in `y`, whose template is the union of its rows."""
        afresh = not self.__sklearn_is_fitted__()
        rows, widths, _ = self._read(X, afresh)
        names = checks.class_list(y, len(rows))
        lessons = {name: lesson for lesson, name in enumerate(dict.fromkeys(names))}
        needed = len(lessons) + (0 if afresh else self.n_categories_)
        if needed > checks.limit("max_categories", self.max_categories):
            raise checks.refuse("max_categories", self.max_categories, f"allow at least {needed}")
        if afresh:
            self._forget(widths)
        lesson_of = np.array([lessons[name] for name in names], dtype=np.int64)
        unions = np.zeros((len(lessons), rows.shape[1]), dtype=np.uint64)
        np.bitwise_or.at(unions, lesson_of, rows)

        first, self.n_categories_ = self.n_categories_, needed
        memory = self._memory = self._memory.with_room(needed + _FIRST_ROOM, first)
        for category, union in enumerate(unions, first):
            commit(union, memory.templates, memory.sizes, category)
        memory.classes[first:needed] = self._numbered(list(lessons))
        memory.frozen[first:needed] = True
        self.labels_ = first + lesson_of
        return self

    def freeze(self, categories: ArrayLike | None = None) -> Self:
        """Keeps these categories, or all that there are so far, from adapting."""
        frozen = self._fitted().frozen[: self.n_categories_]
        chosen = np.arange(len(frozen)) if categories is None else np.ravel(categories)
        if chosen.dtype == bool or not np.isin(chosen, np.arange(len(frozen))).all():
            raise checks.refuse("categories", categories, f"use numbers below {len(frozen)}")
        frozen[chosen.astype(np.int64)] = True
        return self

    def predict(self, X: ArrayLike) -> Ints:
        """Each row's category, or -1 where none passes vigilance. Nothing is learned."""
        rows, _, dials = self._read(X)
        return recall(rows, self._memory, self.n_categories_, dials)

    def classify(self, X: ArrayLike, unknown: object = None) -> list[Any]:
        """The class of each row's category, or `unknown` where there is none."""
        classes = [unknown if name is None else name for name in self.category_classes_]
        classes.append(unknown)  # for category -1
        return [classes[category] for category in self.predict(X).tolist()]

    def solutions(self, X: ArrayLike) -> list[list[Solution]]:
        """For each row, every category that passes vigilance, the winner first."""
        rows, _, dials = self._read(X)
        return [self._solutions(bits, dials) for bits in rows]

    @property
    def templates_(self) -> NDArray[np.int64]:
        """A row of zeros and ones for each category."""
        templates = self._fitted().templates[: self.n_categories_]
        return checks.unpack_fields(templates, self._widths).astype(np.int64)

    @property
    def frozen_(self) -> Flags:
        return self._fitted().frozen[: self.n_categories_].copy()

    @property
    def category_classes_(self) -> list[Any]:
        """Each category's class, or None if it formed without supervision."""
        numbers = self._fitted().classes[: self.n_categories_]
        names = list(self._classes)
        return [None if number == NO_CLASS else names[number] for number in numbers]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def set_params(self, **settings: Any) -> Self:
        known = self.get_params()
        for name in settings.keys() - known:
            raise InputError("ART1", f"there is no setting {name!r}", f"use {', '.join(known)}")
        vars(self).update(settings)
        return self

    def __repr__(self) -> str:
        usual = inspect.signature(type(self)).parameters
        changed = [
            f"{name}={value!r}"
            for name, value in self.get_params().items()
            if repr(value) != repr(usual[name].default)
        ]
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_memory")

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import Tags, TargetTags  # Only scikit-learn asks.

        return Tags(estimator_type="clusterer", target_tags=TargetTags(required=self.supervised))

    def _fitted(self) -> Memory:
        if not self.__sklearn_is_fitted__():
            raise _NotFittedError("ART1", "it has learned nothing yet", "call `fit` first")
        return self._memory

    def _read(self, X: ArrayLike, afresh: bool = False) -> tuple[Words, tuple[int, ...], Dials]:
        bits = checks.bit_table(X)
        width = bits.shape[1]
        if afresh and len(bits) == 0:
            raise InputError("ART1", "the input has no rows", "give at least one")
        if not afresh and self._fitted() and width != self.n_features_in_:
            problem = f"the rows have {width} bits"
            raise InputError("ART1", problem, f"give {self.n_features_in_}, as when it was fitted")
        widths = checks.field_widths(self.fields, width)
        if not afresh and widths != self._widths:
            raise checks.refuse("fields", self.fields, "call `fit` again after changing them")
        dials = checks.dials(widths, self.vigilance, self.learning, self.gain)
        return checks.pack_fields(bits, widths), widths, dials

    def _forget(self, widths: tuple[int, ...]) -> None:
        self._widths, self.n_features_in_, self.n_categories_ = widths, sum(widths), 0
        self._memory = Memory.blank(_FIRST_ROOM, sum(map(words_for, widths)))
        self._classes: dict[Any, int] = {}

    def _numbered(self, names: list[Any]) -> Ints:
        numbers = [self._classes.setdefault(name, len(self._classes)) for name in names]
        return np.array(numbers, dtype=np.int64)

    def _learn(self, X: ArrayLike, y: ArrayLike | None, passes: int, afresh: bool) -> Self:
        rows, widths, dials = self._read(X, afresh)
        cap = checks.limit("max_categories", self.max_categories)
        names = checks.class_list(y, len(rows)) if self.supervised else None
        order = self._order_of(rows)
        if afresh:
            self._forget(widths)
        wanted = np.full(len(rows), NO_CLASS) if names is None else self._numbered(names)

        rows, wanted, labels = rows[order], wanted[order], np.empty_like(wanted)
        self.n_iter_, self.converged_ = 0, False
        while self.n_iter_ < passes and not self.converged_:
            self.converged_ = not self._pass(rows, wanted, labels, dials, cap)
            self.n_iter_ += 1
        self.labels_ = np.empty_like(labels)
        self.labels_[order] = labels
        return self

    def _order_of(self, rows: Words) -> Ints | slice:
        if self.order == "given":
            return slice(None)
        if self.order == "norm":
            return np.argsort(-np.bitwise_count(rows).sum(axis=1, dtype=np.int64), kind="stable")
        raise checks.refuse("order", self.order, "use 'given' or 'norm'")

    def _pass(self, rows: Words, wanted: Ints, labels: Ints, dials: Dials, cap: int) -> bool:
        """Tells whether any template changed."""
        while True:
            done, self.n_categories_, changed = train(
                rows, wanted, labels, self._memory, self.n_categories_, dials, cap
            )
            if done == len(rows):
                return changed  # After growing, the first row founds a category: a change.
            self._memory = self._memory.with_room(2 * self.n_categories_, self.n_categories_)
            rows, wanted, labels = rows[done:], wanted[done:], labels[done:]

    def _solutions(self, bits: Words, dials: Dials) -> list[Solution]:
        choices, matches = solve(bits, self._memory, self.n_categories_, dials)
        passing = np.flatnonzero(choices != RESET)
        ranked = passing[np.argsort(-choices[passing], kind="stable")]
        pairs = zip(ranked.tolist(), matches[ranked].tolist(), strict=True)
        return [Solution(category, min(shares), tuple(shares)) for category, shares in pairs]


class _NotFittedError(InputError, AttributeError):
    """An AttributeError too, so that `hasattr(net, "templates_")` is False before fitting."""

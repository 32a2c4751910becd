"""``Sample``: what some slices hold in some panes, with a histogram for each class that is asked about."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from .._errors import InputValueError
from .._histogram import State
from .._measures import Counts, confidence, ranges, selection, shortfall
from ._columns import Where, as_text
from ._models import Model
from ._ranges import Range
from ._sums import Coverage, PaneSum
from ._view import View

#: A value for each name of ``by``.
Values = tuple[str, ...]


class Sample:
    def __init__(
        self,
        labelled: Callable[[], list[State]],
        scored: Callable[[], list[State]],
        coverage: Coverage | None,
    ) -> None:
        """The histograms are counted on first use. ``coverage`` is None where only they were kept."""
        self._labelled, self._scored, self._coverage = labelled, scored, coverage
        #: The scores that ``with_ties`` took whole bins to be.
        self.ties: list[float] = []

    @classmethod
    def of(cls, labelled: list[State], scored: list[State], coverage: Coverage | None = None) -> Sample:
        return cls(lambda: labelled, lambda: scored, coverage)

    @classmethod
    def of_panes(cls, total: PaneSum, columns: Sequence[int]) -> Sample:
        return cls(
            lambda: list(map(total.labelled, columns)),
            lambda: list(map(total.scored, columns)),
            total.coverage(),
        )

    @property
    def coverage(self) -> Coverage:
        return self._coverage or Coverage(0, 0, 0, 0)

    @cached_property
    def counts(self) -> list[Counts]:
        """Of the labelled rows."""
        return [Counts(state) for state in self._labelled()]

    @property
    def labelled(self) -> list[State]:
        return [counts.state for counts in self.counts]

    @cached_property
    def scored(self) -> list[State]:
        """Of all rows that have a score."""
        return self._scored()

    @property
    def n_positive(self) -> float:
        return sum(counts.n_positive for counts in self.counts)

    @property
    def positive_rows(self) -> float:
        """How many positives were seen, whatever they weigh."""
        return round(sum(map(confidence.positive_rows, self.counts)), 6)

    @property
    def scored_weight(self) -> float:
        return self.scored[0].total() - self.scored[0].missed

    @cached_property
    def bias(self) -> selection.Bias | None:
        if self._coverage and self._coverage.share in (None, 0, 1) and self.counts[0].is_unweighted:
            return None
        return next(filter(None, map(selection.label_bias, self.counts, self.scored)), None)

    def measure(self, metric: str, threshold: float | None, confidence: float) -> shortfall.Reading:
        return shortfall.mean(
            [shortfall.measure(each, metric, threshold, confidence) for each in self.counts]
        )

    def value(self, metric: str = "average_precision", threshold: float | None = None) -> float:
        return self.measure(metric, threshold, 0.5).value

    def with_ties(self, witnesses: Callable[[], Iterable[Sample]]) -> Sample:
        """With the heavy bins closed in which other rows show one repeated score."""
        sides, ties = [], []
        for states in (self.labelled, self.scored):
            closed = [
                ranges.with_ties(state, (each.scored[column] for each in witnesses()))
                for column, state in enumerate(states)
            ]
            sides.append([state for state, _ in closed])
            ties += [score for _, scores in closed for score in scores]
        sample = Sample.of(sides[0], sides[1], self._coverage)
        sample.ties = ties
        return sample


def total_coverage(samples: Sequence[Sample]) -> Coverage:
    return Coverage(*map(sum, zip(*(each.coverage for each in samples), strict=True)))


def nothing(columns: int) -> Sample:
    return Sample.of([State(None)] * columns, [State(None)] * columns)


def columns_of(model: Model, names: Sequence[str] | None) -> list[int]:
    """The histograms of these classes, or of all. A binary model has one, and no names."""
    if names is None:
        return list(range(len(model.classes or "1")))
    if model.classes is None:
        if model.panes:
            raise InputValueError(f"model {model.name!r} has no classes: it gives one score for each row")
        return [0] * len(names)
    places = {name: place for place, name in enumerate(class_names(model) or ())}
    for name in names:
        if name not in places:
            has = ", ".join(map(repr, model.classes[:20]))
            raise InputValueError(f"model {model.name!r} has no class named {name!r}: it has {has}")
    return [places[name] for name in names]


def class_names(model: Model, class_name: str | None = None) -> tuple[str, ...] | None:
    """As text, the one class that a question is about, or all of the model's. None for a binary model."""
    if class_name is not None:
        return (class_name,)
    return None if model.classes is None else tuple(as_text(name, "a class") for name in model.classes)


class Scope(NamedTuple):
    """The rows that a question is about, at any time. Use their samples while the view is open."""

    view: View
    model: Model
    where: Where
    #: The classes, as ``class_names`` gives them.
    names: tuple[str, ...] | None

    @property
    def slots(self) -> list[int]:
        return self.model.slots_in(self.where)

    def of_model(self, name: str) -> Scope:
        return self._replace(model=self.view.catalog.find(name))

    def read(self, groups: Iterable[list[int]], steps: Sequence[Range]) -> Iterator[Sample]:
        """For each group of slots in turn, a sample for each step."""
        columns, sums = columns_of(self.model, self.names), self.view.panes.read(self.model, [*groups], steps)
        return (Sample.of_panes(total, columns) for total in sums)

    def series(self, steps: Sequence[Range]) -> Iterator[Sample]:
        return self.read([self.slots], steps)

    def sample(self, span: Range) -> Sample:
        return next(self.series([span]))

    def slices(self, by: tuple[str, ...], span: Range) -> Iterator[tuple[Values, Sample]]:
        groups = self.model.groups(self.where, by)
        return zip(groups, self.read(groups.values(), [span]), strict=True)

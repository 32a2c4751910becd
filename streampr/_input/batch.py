"""The arguments of one update: their shapes are checked at once, and their values a portion at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from .._errors import InputValueError
from .._histogram import OMITTED, Rows
from .arrays import Source
from .frames import column_names, in_order
from .labels import BinaryLabels, find_classes
from .options import Label, Options
from .portion import Portion
from .sparse import SparseSource, labels_source

Task = Literal["binary", "multiclass", "multilabel"]

#: The most scores in a portion, which bounds the temporaries.
_BINARY_CELLS, _MANY_CELLS = 1 << 18, 1 << 22


class Rules(NamedTuple):
    """What the batches of one stream must look like."""

    options: Options
    task: Task = "binary"
    columns: int = 1
    #: The label of each column of a multiclass stream, unless they are 0, 1, 2 and so on.
    classes: tuple[Label, ...] | None = None

    def batch(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> Batch:
        """Each argument is any container, or a ``Source`` of one."""
        if names := self.classes or column_names(y_true):
            y_score = in_order(y_score, names, "y_score")
            sample_weight = in_order(sample_weight, names, "sample_weight")
        if self.task == "multilabel":
            y_true = labels_source(y_true, self.columns)
        sources = [Source.of(y_true, "y_true"), Source.of(y_score, "y_score")]
        if sample_weight is not None:
            sources.append(Source.of(sample_weight, "sample_weight"))
        rows = _count_binary_rows(sources) if self.task == "binary" else _count_rows(sources, self)
        return Batch(self, sources, rows)


class Batch(NamedTuple):
    """Labels, scores and perhaps weights, whose shapes agree."""

    rules: Rules
    sources: Sequence[Source]
    n_rows: int

    @property
    def portion_rows(self) -> int:
        return max((_BINARY_CELLS if self.rules.task == "binary" else _MANY_CELLS) // self.rules.columns, 1)

    def portions(self, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, int]]:
        """The start and stop of each portion of these rows."""
        stop, step = self.n_rows if stop is None else stop, self.portion_rows
        return ((first, min(first + step, stop)) for first in range(start, stop, step))

    def plain(self, start: int = 0, stop: int | None = None) -> list[Any] | None:
        """Labels, scores and weights or None as ordinary arrays, unchecked, if those say all there is."""
        arrays: list[Any] = [source.plain for source in self.sources]
        if (
            stop is not None
            and isinstance(labels := self.sources[0], SparseSource)
            and self.rules.task == "multilabel"
        ):
            others = [None if array is None else array[start:stop] for array in arrays[1:]]
            dense = labels.read(start * self.rules.columns, stop * self.rules.columns).reshape(
                stop - start, -1
            )
            arrays, stop = [dense, *others], None
        if any(array is None for array in arrays):
            return None
        if stop is not None and self.rules.task == "binary":
            arrays = [source.read(start, stop) for source in self.sources]
        elif stop is not None:
            arrays = [array[start:stop] for array in arrays]
        return [*arrays, None][:3]

    def beside(self, value: Any, name: str) -> Source:
        """A further argument of a binary batch, with a value for each row or one for them all."""
        source = Source(value, name)
        if not source.shape and not source.masked:
            return Source(np.broadcast_to(source.read(0, 1), self.n_rows), name)
        _count_binary_rows([*self.sources, source])
        return source

    def read(
        self,
        labels: BinaryLabels,
        start: int,
        stop: int,
        mark_omitted: bool = False,
        beside: Source | None = None,
    ) -> Rows:
        """One row or more, checked. ``labels`` learns the negative label from them: pass a copy.

        With ``mark_omitted`` the codes tell ``OMITTED`` from ``SKIPPED``, as those of keyed rows do.
        The masks and nulls of ``beside`` count like those of the other arguments.
        """
        options, task, columns, classes = self.rules
        portion = Portion(self.sources, self.n_rows, start, stop, options, beside)
        many = task == "multiclass"
        rows = portion.rows(
            find_classes(portion, columns, classes) if many else labels.find_positives(portion)
        )
        if mark_omitted and portion.omitted is not None:
            return rows._replace(codes=np.where(portion.omitted, np.uint8(OMITTED), rows.codes))
        return rows


def _count_binary_rows(sources: Sequence[Source]) -> int:
    """Shapes must be equal but for axes of length 1 at the end, so ``(n,)`` and ``(n, 1)`` mix."""

    def trimmed(shape: tuple[int, ...]) -> tuple[int, ...]:
        return trimmed(shape[:-1]) if shape[-1:] == (1,) else shape

    labels, scores = sources[:2]
    for other in sources[1:]:
        if other.shape == labels.shape or trimmed(other.shape) == trimmed(labels.shape):
            continue
        remedy = "they need one value for each row, and nothing is broadcast"
        if other is scores and trimmed(scores.shape[:-1]) == trimmed(labels.shape):
            if scores.shape[-1] == 2:
                remedy = "pass only the positive class's column, such as y_score[:, 1]"
            elif len(scores.shape) > 1:
                remedy = "pass one score a row, or use MulticlassPRAccumulator for a column a class"
        raise InputValueError(
            f"y_true has shape {labels.shape} and {other.name} has shape {other.shape}: {remedy}"
        )
    return labels.size


def _count_rows(sources: Sequence[Source], rules: Rules) -> int:
    labels, scores, *weights = sources
    if not any(source.size for source in sources):
        return 0
    if len(scores.shape) != 2 or scores.shape[1] != rules.columns:
        raise InputValueError(
            f"y_score has shape {scores.shape}: it must be (n, {rules.columns}), a column a class"
        )
    rows = scores.shape[0]
    for source in (labels, *weights):
        shapes = [scores.shape] if source is labels and rules.task == "multilabel" else [(rows,), (rows, 1)]
        if source.shape not in shapes:
            raise InputValueError(
                f"{source.name} has shape {source.shape}: with y_score of shape {scores.shape} "
                f"it must be {shapes[0]}"
            )
    return rows

"""The input rules for rankings: one query, a matrix of them, or flat rows with ids become ``Rankings``."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InputError, InputTypeError, InputValueError
from .._histogram import Floats, grid
from .._measures import ranking
from .arrays import Source
from .batch import OMITTED, Batch, Rules
from .frames import column_names, in_order
from .groups import NO_GROUP, GroupNumbers
from .labels import BinaryLabels
from .options import Options, whole_number
from .portion import Mask, Portion
from .sparse import labels_source

MAX_DOCUMENTS = 2**53
#: A matrix is read about this many documents at a time, which keeps the temporaries in the cache.
_AT_ONCE = 1 << 17
_LEAST_GRADE, _MOST_GRADE = 1e-100, 1e100
_KERNEL_FLOATS = np.dtype(np.float32), np.dtype(np.float64)

Integers = NDArray[np.int64]


class Grades(BinaryLabels):
    """Labels that are grades of relevance: above 0 is relevant. ``values`` are those of the last portion."""

    __slots__ = ("values",)

    def copy(self) -> Grades:
        return Grades(None)

    def find_positives(self, portion: Portion) -> Mask:
        self.values = grades = portion.as_floats(portion.labels, "y_true", exactly=False).astype(np.float64)
        relevant = grades > 0
        wrong = portion.counted((grades < 0) | (grades > _MOST_GRADE) | (relevant & (grades < _LEAST_GRADE)))
        if wrong.any():
            value, place = portion.first(wrong, portion.labels)
            raise InputValueError(
                f"y_true is {value!r} at {place}: a grade is 0, or from {_LEAST_GRADE:g} to {_MOST_GRADE:g}. "
                "To count negative grades as not relevant, clip them at 0"
            )
        return relevant


class QueryBatch(NamedTuple):
    """The arguments of one update, whose shapes agree."""

    batch: Batch
    edges: Integers
    #: What brings each query's rows together, unless they are. Queries keep the order of their first rows.
    order: Integers | None
    #: The documents of each query of a matrix.
    width: int | None
    ids: list[Any] | NDArray[Any] | None
    relevant: Integers | None = None
    unretrieved: tuple[Floats, Integers] | None = None

    def name(self, query: int) -> str:
        """Words that say which query, for an error."""
        if self.ids is not None:
            return f" for query {np.asarray(self.ids, object)[query]!r:.80}"
        return f" for query {query}" if self.width is not None else ""

    def portions(self, labels: BinaryLabels) -> Iterator[tuple[int, ranking.Rankings, int]]:
        """The number of its first query, some whole queries, and how many of their documents were omitted."""
        count = len(self.edges) - 1
        step = max(_AT_ONCE // self.width, 1) if self.width else max(count, 1)
        for first in range(0, count, step):
            edges, some = self.edges[first : first + step + 1], slice(first, first + step)
            codes, scores, grades = self._read(labels, int(edges[0]), int(edges[-1]))
            unretrieved = self.unretrieved and (
                self.unretrieved[0],
                self.unretrieved[1][first : first + step + 1],
            )
            relevant = None if self.relevant is None else self.relevant[some]
            omits = self.batch.rules.options.nan_policy == "omit"
            omitted = int(np.count_nonzero(codes == OMITTED)) if omits else 0
            yield (
                first,
                ranking.Rankings(codes, scores, edges - edges[0], grades, relevant, unretrieved),
                omitted,
            )

    def _usual(self, labels: BinaryLabels, start: int, stop: int) -> tuple[Any, Any, None] | None:
        """Zeros and ones beside floats without NaN, which the rules would leave as they are."""
        plain = labels.as_numbers(self.batch.rules.options.ignore_index) == (1, 0, 1)
        if not plain or not (arrays := self.batch.plain(start, stop)):
            return None
        codes, scores, _ = arrays
        if codes.dtype.kind not in "biu" or scores.dtype not in _KERNEL_FLOATS or not scores.flags.aligned:
            return None
        codes = codes.view(f"u{codes.itemsize}")
        if codes.max() > 1 or np.isnan(scores.min()):
            return None
        return np.ascontiguousarray(codes, np.uint8), np.ascontiguousarray(scores), None

    def _read(self, labels: BinaryLabels, start: int, stop: int) -> tuple[Any, Any, Any]:
        is_graded = isinstance(labels, Grades)
        if start == stop:
            return np.empty(0, np.uint8), np.empty(0), np.empty(0) if is_graded else None
        if not is_graded and self.order is None and (usual := self._usual(labels, start, stop)):
            return usual
        try:
            rows = self.batch.read(labels, start, stop, mark_omitted=True)
        except InputError as error:
            message, given = str(error), self.batch.sources[0].read(start, stop)
            if width := self.width:
                message = re.sub(
                    r"at row (\d+)",
                    lambda row: "at query {}, document {}".format(*divmod(int(row[1]), width)),
                    message,
                )
            looks_graded = given.dtype.kind in "iuf" and np.isin(given, (2, 3, 4)).any()
            if looks_graded and not is_graded and self.batch.rules.options.pos_label is None:
                message += ". For graded relevance, pass graded=True"
            raise type(error)(message) from None
        columns = rows.codes, rows.scores, labels.values if isinstance(labels, Grades) else None
        pick = slice(None) if self.order is None else self.order
        codes, scores, grades = (
            None if each is None else np.ascontiguousarray(each[:, 0][pick]) for each in columns
        )
        return codes, scores, grades


def query_batch(
    options: Options,
    y_true: Any,
    y_score: Any,
    n_relevant: Any = None,
    query: Any = None,
    mask: Any = None,
    unretrieved: Any = None,
) -> QueryBatch:
    if names := column_names(y_true):
        y_score, mask = in_order(y_score, names, "y_score"), in_order(mask, names, "mask")
    try:
        scores = Source.of(y_score, "y_score")
        labels = labels_source(
            y_true, scores.shape[1] if len(scores.shape) == 2 and 1 not in scores.shape else None
        )
    except InputValueError as error:
        raise InputValueError(
            f"{error} (pad queries of different lengths and pass mask=, or pass flat rows with query=)"
        ) from None
    batch = Rules(options).batch(labels, scores)
    if mask is not None:
        _apply_mask(labels, labels_source(mask, name="mask"))
    axes = [length for length in labels.shape if length != 1]
    if len(axes) > 2:
        raise InputValueError(f"y_true has shape {labels.shape}: pass one query, or (queries, documents)")
    if query is not None:
        found = QueryBatch(batch, *_by_id(Source(query, "query"), labels))
    elif len(axes) == 2:
        found = QueryBatch(batch, np.arange(axes[0] + 1, dtype=np.int64) * axes[1], None, axes[1], None)
    else:
        found = QueryBatch(batch, np.array([0, batch.n_rows], np.int64), None, None, None)
    if n_relevant is not None:
        found = found._replace(
            relevant=_relevant(_for_each(n_relevant, "n_relevant", found), len(found.edges) - 1)
        )
    if unretrieved is not None:
        is_one = found.width is None and found.ids is None
        found = found._replace(
            unretrieved=_unretrieved(
                [unretrieved] if is_one else _for_each(unretrieved, "unretrieved", found),
                len(found.edges) - 1,
            )
        )
    return found


def _same_shape(other: Source, labels: Source) -> bool:
    return [n for n in other.shape if n != 1] == [n for n in labels.shape if n != 1]


def _apply_mask(labels: Source, mask: Source) -> None:
    if not _same_shape(mask, labels):
        raise InputValueError(
            f"y_true has shape {labels.shape} and mask has shape {mask.shape}: they must be equal"
        )
    own = labels.masked

    def masked(start: int, stop: int) -> Mask:
        values = mask.read(start, stop)
        # A mask of ones and zeros mostly marks what to keep, as an attention mask does.
        if values.dtype != bool:
            raise InputTypeError(
                f"mask has dtype {values.dtype}: it must be boolean, with True for a document to leave out"
            )
        return values | own(start, stop) if own else values

    labels.plain, labels.masked = None, masked


def _by_id(source: Source, labels: Source) -> tuple[Integers, Integers | None, None, Any]:
    if not _same_shape(source, labels):
        raise InputValueError(
            f"y_true has shape {labels.shape} and query has shape {source.shape}: they need one value "
            "for each row"
        )
    numbers, names = source.read(0, source.size), None
    if source.size and (numbers.dtype.kind not in "iu" or source.masked):
        known = GroupNumbers([])
        try:
            numbers, names = known.read(source, 0, source.size), [None, *known.numbers]
        except InputError as error:
            raise type(error)(re.sub(r"\bgroup\b", "query", str(error))) from None
        if (numbers == NO_GROUP).any():
            raise InputValueError(
                f"query is NaN or null at row {np.argmax(numbers == NO_GROUP)}: every row needs one"
            )
    starts, order = grid.run_starts(numbers), None
    edges, ids = np.append(starts, len(numbers)), numbers[starts]
    if not (ids[1:] > ids[:-1]).all():
        ids, firsts, places = np.unique(ids, return_index=True, return_inverse=True)
        ids, places = ids[np.argsort(firsts)], np.argsort(np.argsort(firsts))[places].repeat(np.diff(edges))
        if len(ids) < len(starts):
            order, edges = np.argsort(places, kind="stable"), np.append(0, np.cumsum(np.bincount(places)))
    return edges.astype(np.int64), order, None, [names[each] for each in ids.tolist()] if names else ids


def _for_each(values: Any, name: str, found: QueryBatch) -> Any:
    """A mapping by the ids of the queries, or a pandas series by them, as a list in their order."""
    if found.ids is not None and hasattr(values, "iloc") and values.ndim == 1:
        is_numbered = type(values.index).__name__ == "RangeIndex"
        if not is_numbered or set(values.index) >= set(found.ids):
            if not values.index.is_unique:
                raise InputValueError(f"{name} has a query twice in its index: it needs one value for each")
            values = values.to_dict()
    if not isinstance(values, Mapping):
        return values
    if found.ids is None:
        raise InputTypeError(f"{name} is a mapping, which needs the ids of query=")
    ids = found.ids if isinstance(found.ids, list) else found.ids.tolist()
    if absent := [each for each in ids if each not in values]:
        raise InputValueError(f"{name} has no entry for query {absent[0]!r:.80}")
    return [values[each] for each in ids]


def _relevant(values: Any, count: int) -> Integers:
    source = Source(values, "n_relevant")
    if source.size != count:
        raise InputValueError(
            f"n_relevant has {source.size:,} values for {count:,} queries: it needs one for each"
        )
    numbers = source.read(0, count)
    if numbers.dtype.kind not in "iu" or not ((numbers >= 0) & (numbers <= MAX_DOCUMENTS)).all():
        # Sums of float labels are floats, so in an array those pass if they are whole.
        listed = [
            int(each) if source.shape and isinstance(each, float) and each.is_integer() else each
            for each in numbers.tolist()
        ]
        numbers = np.array([whole_number(each, "n_relevant", 0, MAX_DOCUMENTS) for each in listed])
    return numbers.astype(np.int64)


def _unretrieved(lists: Any, count: int) -> tuple[Floats, Integers]:
    sources = [Source(each, "unretrieved") for each in lists] if isinstance(lists, Iterable) else []
    if len(sources) != count or not all(source.shape for source in sources):
        raise InputValueError(f"unretrieved must have a list of grades for each of the {count:,} queries")
    parts = [np.empty(0)]
    for source in sources:
        grades = source.read(0, source.size)
        if source.size and (
            grades.dtype.kind not in "biuf"
            or not ((grades == 0) | ((grades + 0.0 >= _LEAST_GRADE) & (grades < np.inf))).all()
            or float(grades.max()) > _MOST_GRADE
        ):
            raise InputValueError(
                f"unretrieved has {grades.tolist()!r:.80}: grades are numbers, and not negative"
            )
        parts.append(grades[grades > 0] if source.size else parts[0])
    return np.concatenate(parts, dtype=np.float64), np.cumsum([len(part) for part in parts], dtype=np.int64)

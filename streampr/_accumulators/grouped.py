"""``GroupedPRAccumulator``: one binary model, with a histogram for each group of rows."""

from __future__ import annotations

import json
import math
import struct
from collections.abc import Iterator, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, overload

import numpy as np

from .._errors import InputValueError
from .._histogram import Floats, Histogram, Reader, ScoreDtype, State, dtypes, require
from .._input import (
    DEFAULT_MAX_BINS,
    Batch,
    BinaryLabels,
    Label,
    NanPolicy,
    Options,
    Source,
    checked_options,
    groups,
    stored_options,
)
from .._measures import Interval, averages, by_column, defined, width
from .base import (
    HistogramAccumulator,
    decode_states,
    encode_states,
    from_histogram,
    from_states,
    new_histogram,
    options_of,
)
from .binary import PRAccumulator
from .intake import Intake
from .many import averaged, tabulate
from .notebook import Displayed

if TYPE_CHECKING:
    from typing_extensions import Self

_LENGTH = struct.Struct("<Q")


class GroupedPRAccumulator(Displayed, HistogramAccumulator):
    """The AP of a binary classifier within each group of rows, such as each country or user.

    It works like a dict of `PRAccumulator`s that are all updated by one quick call. `acc[group]` gives a
    copy of one, and `len`, `in` and iteration work as for a dict. New groups may come at any time, up to
    1,000,000. The options are those of `PRAccumulator`, and apply to each group.

    Examples:
        >>> from streampr import GroupedPRAccumulator
        >>> acc = GroupedPRAccumulator()
        >>> acc.update([1, 0, 1, 0], [0.9, 0.2, 0.4, 0.6], group=["DE", "DE", "FR", "FR"])
        >>> acc.average_precision(average=None)
        {'DE': 1.0, 'FR': 0.5}
        >>> acc["FR"].at(0.3).precision
        0.5
    """

    # A group's number is its column. Column 0 has no rows, and counts those omitted for want of a group.
    # An update numbers its new groups first and adds their columns as it counts, so a number without a
    # column is left from one that failed, and ``_numbers`` drops it.

    _KIND = "grouped"

    def __init__(
        self,
        *,
        max_bins: int | None = DEFAULT_MAX_BINS,
        pinned_thresholds: Sequence[float] = (),
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
        adaptive: bool = False,
    ) -> None:
        options = checked_options(max_bins, pinned_thresholds, pos_label, ignore_index, nan_policy, adaptive)
        self._start(options, new_histogram(options))

    def _start(
        self, options: Options, histogram: Histogram, labels: BinaryLabels | None = None, classes: Any = None
    ) -> None:
        super()._start(options, histogram, labels)
        self._numbering = groups.GroupNumbers([])

    def _numbers(self) -> groups.GroupNumbers:
        """The caller holds the lock."""
        self._numbering.keep(self._histogram.columns - 1)
        return self._numbering

    # Taking rows

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None, *, group: Any) -> None:
        """Add a batch of rows.

        Args:
            y_true, y_score, sample_weight: As in `PRAccumulator.update`.
            group: The group of each row, or one group for the whole batch: whole numbers or text.
        """
        with self._lock:
            intake, numbering = self._intake, self._numbers()
            if sample_weight is None and intake.histogram.try_add_keyed(
                y_true, y_score, group, *numbering.table
            ):
                return
            try:
                batch = intake.rules.batch(y_true, y_score, sample_weight)
                source, draft = batch.beside(group, "group"), intake.draft(batch)
                for start, stop in batch.portions():
                    _add_portion(draft, numbering, batch, source, start, stop)
                self._intake = draft
            finally:
                self._numbers()

    # Groups

    def keys(self) -> list[groups.Group]:
        """The groups in ascending order, numbers before text."""
        with self._lock:
            return groups.in_order(list(self._numbers().numbers))

    def __iter__(self) -> Iterator[groups.Group]:
        return iter(self.keys())

    def __len__(self) -> int:
        return self._histogram.columns - 1

    def __contains__(self, group: object) -> bool:
        with self._lock:
            return groups.as_group(group) in self._numbers().numbers

    def __getitem__(self, group: groups.Group) -> PRAccumulator:
        """A copy of one group, equal to a `PRAccumulator` of its rows alone."""
        with self._lock:
            if group not in self:
                raise KeyError(f"there is no group {group!r:.80}")
            state = self._state(self._numbering.numbers[groups.as_group(group)])  # type: ignore[index]
            return from_states(PRAccumulator, [state], self._options, self._intake.labels)

    def items(self) -> Iterator[tuple[groups.Group, PRAccumulator]]:
        """Each group with a copy of its `PRAccumulator`, in the order of `keys()`."""
        return ((group, self[group]) for group in self.keys())

    def _in_order(self) -> tuple[list[groups.Group], list[int]]:
        """The groups, and the column of each. The caller holds the lock."""
        names = self.keys()
        return names, list(map(self._numbering.numbers.__getitem__, names))

    # Measures

    def _measure(
        self, pooled: bool
    ) -> tuple[list[groups.Group], averages.ClassTable, by_column.ColumnMeasures]:
        """In the order of the groups, so that no mean depends on the order they came in."""
        with self._lock:
            names, columns = self._in_order()
            order = np.array(columns, np.intp)
            measures = by_column.measure_columns(self._histogram)
            measures = by_column.ColumnMeasures._make(each[..., order] for each in measures)
            return names, tabulate(self._histogram, measures, [0, *columns] if pooled else None), measures

    def _average(self, average: averages.Average | None) -> tuple[list[groups.Group], Floats]:
        names, table, _ = self._measure(pooled=average == "micro")
        return names, averaged(table, average, names, "groups")

    @overload
    def average_precision(self, average: averages.Average = ...) -> float: ...
    @overload
    def average_precision(self, average: None) -> dict[groups.Group, float]: ...
    def average_precision(self, average: averages.Average | None = "macro") -> Any:
        """The step AP of the groups, averaged. A group without positives has NaN.

        Args:
            average: `"macro"` is the mean over the groups that have positives, and `"weighted"` weighs each
                by its positives. `"micro"` puts all rows in one ranking. `None` gives `{group: AP}`.
        """
        names, (estimate, _, _) = self._average(average)
        return dict(zip(names, estimate.tolist(), strict=True)) if average is None else float(estimate)

    @overload
    def average_precision_bounds(self, average: averages.Average = ...) -> Interval: ...
    @overload
    def average_precision_bounds(self, average: None) -> dict[groups.Group, Interval]: ...
    def average_precision_bounds(self, average: averages.Average | None = "macro") -> Any:
        """A range that is guaranteed to hold the exact `average_precision(average)`.

        With `average=None` it gives `{group: Interval}`.
        """
        names, found = self._average(average)
        lower, upper = found[1:].tolist()
        return (
            dict(zip(names, map(Interval, lower, upper), strict=True))
            if average is None
            else Interval(lower, upper)
        )

    def summary(self) -> dict[str, Any]:
        """The main results as a dict that `json.dumps` accepts, with `None` for what is undefined.

        The averages are as in `MulticlassPRAccumulator.summary`. Keys that start with `group_` hold a list
        with an entry for each of `groups`.
        """
        with self._lock:
            names, table, measures = self._measure(pooled=True)
            omitted = sum(table.omitted) + self._state().omitted
        figures = {
            key.replace("classes", "groups").replace("class_", "group_"): value
            for key, value in averages.summary(table, one_class_a_row=False).items()
        }
        return {
            **figures,
            "n_omitted": omitted,
            "bounds_note": width.note_for_many(table.ap, names, self.adaptive),
            "groups": names,
            "group_average_precision_lower": list(map(defined, table.ap[1].tolist())),
            "group_average_precision_upper": list(map(defined, table.ap[2].tolist())),
            "group_exact": measures.exact.tolist(),
        }

    @property
    def n_omitted(self) -> int:
        """The number of rows that `nan_policy="omit"` has skipped, including those whose group was null."""
        with self._lock:
            return sum(by_column.measure_columns(self._histogram).omitted.tolist())

    @property
    def nbytes(self) -> int:
        """The memory in use, in bytes, apart from the groups' names."""
        with self._lock:
            return super().nbytes + self._numbers().nbytes

    def _dtype(self) -> ScoreDtype | None:
        return reduce(dtypes.join, {state.dtype for state in self._states()})

    def __repr__(self) -> str:
        macro = float(averages.average(self._measure(pooled=False)[1], "macro")[0])
        shown = "undefined" if math.isnan(macro) else f"{macro:.6g}"
        return f"<{type(self).__name__}: {len(self):,} groups, macro AP {shown}>"

    # The whole state

    def copy(self) -> Self:
        """An independent accumulator with the same options and rows."""
        with self._lock:
            twin = super().copy()
            twin._numbering = groups.GroupNumbers(list(self._numbers().numbers))
        return twin

    def merge(self, other: Self) -> Self:
        """Add the rows of `other` group by group, as in `PRAccumulator.merge`. The groups may differ."""
        self._check_mergeable(other)
        with other._lock:
            names, (ungrouped, *states) = list(other._numbers().numbers), other._states()
        theirs = dict(zip(names, states, strict=True))
        with self._lock:
            numbers, mine = self._numbers().numbers, self._states()
            fresh = [name for name in names if name not in numbers]
            if len(numbers) + len(fresh) > groups.MAX_GROUPS:
                raise InputValueError(f"the sum would have more than {groups.MAX_GROUPS:,} groups")
            numbering = groups.GroupNumbers([*numbers, *fresh])
            mine += [mine[0]._replace(omitted=0)] * len(fresh)
            nothing = ungrouped._replace(omitted=0)
            added = [ungrouped, *(theirs.get(name, nothing) for name in numbering.numbers)]
            self._numbering, self._intake.histogram = numbering, Histogram.merged([mine, added])
        return self

    def _stored(self, plain: bool) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            names, columns = self._in_order()
            states, options = list(map(self._state, [0, *columns])), options_of(self)
        header, body = encode_states(states, options, plain)
        text = json.dumps(names, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
        return header, _LENGTH.pack(len(text)) + text + body

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        options = stored_options(header)
        names = _read_names(body)
        states = decode_states(body, options, len(names) + 1)
        require(not len(states[0].keys) and not states[0].dtype, "it has rows without a group")
        require(not any(state.missed for state in states), "it has missed positives")
        accumulator = from_histogram(cls, Histogram.merged([states]), options)
        accumulator._numbering = groups.GroupNumbers(names)
        return accumulator


def group_states(accumulator: GroupedPRAccumulator) -> tuple[list[groups.Group], list[State], Floats]:
    """The groups, the state of each, and their APs with the bounds."""
    with accumulator._lock:
        names, table, _ = accumulator._measure(pooled=False)
        return names, list(map(accumulator._state, accumulator._in_order()[1])), table.ap


def _add_portion(
    draft: Intake, numbering: groups.GroupNumbers, batch: Batch, source: Source, start: int, stop: int
) -> None:
    histogram, arrays = draft.histogram, batch.plain(start, stop) if len(batch.sources) == 2 else None

    def offer(*keys: Any) -> bool:
        return bool(arrays and draft.offer(histogram.try_add_keyed, *arrays[:2], *keys, weighted=False))

    if source.plain is not None and offer(source.read(start, stop), *numbering.table):
        return
    numbers = numbering.read(source, start, stop)
    complete = bool(numbers.min())
    if complete and len(numbering.numbers) < histogram.columns and offer(numbers):
        return
    rows = batch.read(draft.labels, start, stop, mark_omitted=True, beside=None if complete else source)
    histogram.add(rows._replace(columns=numbers))


def _read_names(body: Reader) -> list[groups.Group]:
    text = bytes(body.take(*body.unpack(_LENGTH))).decode(errors="surrogatepass")
    try:
        names = json.loads(text)
    except RecursionError:
        names = None
    sound = (
        isinstance(names, list) and len(names) <= groups.MAX_GROUPS and set(map(type, names)) <= {int, str}
    )
    require(sound and None not in map(groups.as_group, names), "its groups are not whole numbers or text")
    require(names == groups.in_order(list(set(names))), "its groups are out of order")
    return names

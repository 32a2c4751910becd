"""The rows of a comparison: checked once for all its models, dealt into groups, and counted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._histogram import OMITTED, SKIPPED, Rows
from .._input import Batch, BinaryLabels, Rules, Source
from . import dealing
from .together import Together


class Dealt(NamedTuple):
    labels: BinaryLabels
    #: The rows that have been dealt by their number, and whether any was dealt by its unit.
    numbered: int = 0
    by_unit: bool = False


#: For each model, a histogram of all rows and then one with a column for each group.
Pairing = Together[Dealt]

_FLOATS = np.dtype(np.float32), np.dtype(np.float64)
_MOST_PLAIN_ROWS = 1 << 20


def copied(pairing: Pairing) -> Pairing:
    histograms, dealt = pairing.read()
    return Together([histogram.copy() for histogram in histograms], dealt)


def add(
    pairing: Pairing, rules: Rules, y_true: Any, scores: dict[str, Any], weights: Any, unit: Any
) -> Pairing:
    """All of the batch or none. ``scores`` are by their names in errors. Returns the pairing that has it."""

    def open_batch() -> tuple[list[Batch], Source | None]:
        labels, weighing = (
            Source(y_true, "y_true"),
            None if weights is None else Source(weights, "sample_weight"),
        )
        batches = [rules.batch(labels, Source(each, name), weighing) for name, each in scores.items()]
        return batches, None if unit is None else batches[0].beside(unit, "unit")

    if weights is None and _try_plain(pairing, y_true, list(scores.values()), unit, open_batch):
        return pairing
    batches, units = open_batch()
    if batches[0].n_rows > batches[0].portion_rows:
        # Several portions go into a copy, so that an error in a later one leaves nothing behind.
        pairing = copied(pairing)
    for start, stop in batches[0].portions():
        pairing.add(*_read(pairing.read()[1], batches, units, start, stop))
    histograms, dealt = pairing.read()
    if numbers := dealt.labels.as_numbers(rules.options.ignore_index):
        for histogram in histograms:
            histogram.admit("binary", *numbers, False)
    return pairing


def _try_plain(pairing: Pairing, y_true: Any, scores: Sequence[Any], unit: Any, open_batch: Any) -> bool:
    """Hand plain arrays to the kernel, which checks them as it counts the first model."""
    if type(y_true) is not np.ndarray or y_true.ndim != 1 or not 0 < len(y_true) <= _MOST_PLAIN_ROWS:
        return False
    for each in scores if unit is None else (*scores, unit):
        if type(each) is not np.ndarray or each.shape != y_true.shape:
            return False
    if any(each.dtype not in _FLOATS or math.isnan(each[each.argmax()]) for each in scores[1:]):
        return False
    histograms, dealt = pairing.read()
    if unit is None:
        groups, after = (
            dealing.groups_of_rows(dealt.numbered, len(y_true)),
            Dealt(dealt.labels, dealt.numbered + len(y_true), dealt.by_unit),
        )
    elif unit.dtype.kind in "iu":
        groups, after = dealing.hashed(unit), Dealt(dealt.labels, dealt.numbered, True)
    else:
        return False

    def step(index: int) -> None:
        histogram, each = histograms[index], scores[index // 2]
        counted = (
            histogram.try_add_keyed(y_true, each, groups)
            if index % 2
            else histogram.try_add(y_true, each, None)
        )
        if index and not counted:
            batches, units = open_batch()
            histogram.add(_read(dealt, batches, units, 0, len(y_true))[0][index])

    return pairing.attempt(step, after)


def _read(
    dealt: Dealt, batches: list[Batch], units: Source | None, start: int, stop: int
) -> tuple[list[Rows], Dealt]:
    """One portion's rows for each histogram, and the record once they are counted."""
    labels, beside = dealt.labels.copy(), None
    if units is None:
        groups = dealing.groups_of_rows(dealt.numbered, stop - start)
        dealt = Dealt(labels, dealt.numbered + stop - start, dealt.by_unit)
    else:
        groups, is_complete = dealing.groups_of_units(units, start, stop)
        dealt, beside = Dealt(labels, dealt.numbered, True), None if is_complete else units
    read = [batch.read(labels, start, stop, mark_omitted=True, beside=beside) for batch in batches]
    codes, omitted = np.maximum.reduce([rows.codes for rows in read]), None
    if codes.max() == OMITTED:
        omitted, codes = (codes == OMITTED).sum(axis=0, dtype=np.int64), np.minimum(codes, SKIPPED)
    both = []
    for rows in read:
        both.append(Rows(codes, rows.scores, rows.dtype, rows.weights, omitted))
        both.append(Rows(codes, rows.scores, rows.dtype, rows.weights, columns=groups))
    return both, dealt

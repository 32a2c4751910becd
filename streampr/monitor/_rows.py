"""Labels, scores and weights under the accumulators' input rules, kept row by row for the panes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InputValueError
from .._histogram import POSITIVE, SKIPPED, Floats
from .._input import OMITTED, Batch, BinaryLabels, Label, Options, Rules, Source
from ._backend import formats
from ._columns import column, listed

Classes = tuple[Label, ...] | None
#: Beside a larger one, a weight that is taken back would be lost in rounding.
_MAX_LABEL_WEIGHT = 1e12


class Checked(NamedTuple):
    """Codes and scores have a column for each class, or one."""

    codes: NDArray[np.uint8]  # NEGATIVE, POSITIVE, SKIPPED or OMITTED
    scores: Floats
    dtype: int  # a place in formats.DTYPES
    weights: Floats | None = None
    #: Of labels alone, in place of scores: 0 or 1, or each one's place among the classes.
    places: NDArray[Any] = np.empty(0, np.intp)

    @property
    def fates(self) -> NDArray[np.uint8]:
        """For each row SKIPPED, OMITTED, or something less if it counts."""
        return self.codes[:, 0] if self.codes.shape[1] == 1 else self.codes.max(axis=1)


class Decided(NamedTuple):
    """Binary labels that ``read_labels`` has sorted already, so that ``pos_label`` does not apply again."""

    codes: NDArray[np.uint8]

    def as_input(self, options: Options) -> tuple[Floats, Options, BinaryLabels]:
        y_true = np.where(self.codes == OMITTED, np.nan, self.codes.astype(np.float64))
        return y_true, options._replace(ignore_index=SKIPPED), BinaryLabels(None)


def _rules(options: Options, classes: Classes) -> Rules:
    return Rules(options, "multiclass", len(classes), classes) if classes else Rules(options)


def _binary(
    y_true: Any, options: Options, labels: BinaryLabels, classes: Classes
) -> tuple[Any, Options, BinaryLabels]:
    if not isinstance(y_true, Decided):
        return y_true, options, labels
    if classes:
        raise InputValueError("pos_label is for binary labels, and these must be classes: leave it out")
    return y_true.as_input(options)


def count_labels(y_true: Any) -> tuple[Any, int]:
    """The labels, in a form that is cheap to read again, and their number."""
    if isinstance(y_true, Decided):
        return y_true, len(y_true.codes)
    source = Source(y_true, "y_true")
    return source if isinstance(y_true, list) else y_true, source.size


def read_labelled(
    y_true: Any, y_score: Any, weights: Any, options: Options, labels: BinaryLabels, classes: Classes
) -> Checked:
    y_true, options, labels = _binary(y_true, options, labels, classes)
    return _read(_rules(options, classes).batch(y_true, y_score, weights), labels)


def read_scores(y_score: Any, rows: int, options: Options, classes: Classes) -> Checked:
    rules = _rules(options._replace(ignore_index=None), classes)
    if not classes:
        sources = Source(np.zeros(rows, bool), "y_true"), _one_an_id(y_score, "y_score", rows)
        return _read(Batch(rules, sources, rows), BinaryLabels(None))
    shape = Source(y_score, "y_score").shape
    if rows == 1 and shape == (len(classes),):
        y_score = [y_score] if isinstance(y_score, list | tuple) else np.asarray(y_score)[None]
    elif shape[:1] != (rows,):
        raise InputValueError(
            f"ids has {rows:,} values and y_score has shape {shape}: it needs a row for each id"
        )
    # The names pair a frame's columns with the classes. The labels are stand-ins, and read faster as numbers.
    batch = rules.batch(np.zeros(rows, np.int8), y_score)
    return _read(batch._replace(rules=rules._replace(classes=None)), BinaryLabels(None))


def read_labels(
    y_true: Any,
    rows: int,
    options: Options,
    labels: BinaryLabels,
    weights: Any = None,
    classes: Classes = None,
) -> Checked:
    y_true, options, labels = _binary(y_true, options, labels, classes)
    scores = np.broadcast_to(np.float32(0), (rows, len(classes or [None])))
    sources = [_one_an_id(y_true, "y_true", rows), Source(scores, "y_score")]
    if weights is not None:
        source = Source(weights, "sample_weight")
        sources.append(
            _one_an_id(
                np.full(rows, source.read(0, 1)[0]) if not source.shape else weights, source.name, rows
            )
        )
    batch = Batch(_rules(options, classes), sources, rows)
    codes, places, read_weights = np.empty((rows, 1), np.uint8), np.empty(rows, np.intp), np.ones(rows)
    for start, stop in batch.portions():
        read = batch.read(labels, start, stop, mark_omitted=True)
        codes[start:stop, 0] = read.codes.max(axis=1)
        places[start:stop] = (read.codes == POSITIVE).argmax(axis=1) if classes else read.codes[:, 0]
        read_weights[start:stop] = 1.0 if read.weights is None else read.weights
    checked = Checked(codes, np.empty((0, 1)), 0, read_weights, places)
    if (heavy := (checked.fates < SKIPPED) & (read_weights > _MAX_LABEL_WEIGHT)).any():
        raise InputValueError(
            f"sample_weight is {read_weights[heavy][0]:g} at row {heavy.argmax()}: a label's weight is "
            f"one over its chance of being picked, and at most {_MAX_LABEL_WEIGHT:g}"
        )
    return checked


def class_names(y_true: Any, options: Options) -> tuple[Label, ...]:
    """The labels in it that could be classes."""
    plain = (
        each.item() if isinstance(each, np.generic) else each for each in listed(column(y_true, "y_true"))
    )
    values = (int(each) if isinstance(each, float) and each.is_integer() else each for each in plain)
    return tuple(dict.fromkeys(v for v in values if isinstance(v, str | int) and v != options.ignore_index))


def _one_an_id(values: Any, name: str, rows: int) -> Source:
    source = Source(values, name)
    if source.size != rows:
        remedy = "they need one value for each row"
        if name == "y_score" and source.shape[:1] == (rows,):
            remedy = (
                "name the columns with classes=[...], or pass only the positive one, such as y_score[:, 1]"
            )
        raise InputValueError(f"ids has {rows:,} values and {name} has shape {source.shape}: {remedy}")
    return source


def _read(batch: Batch, labels: BinaryLabels) -> Checked:
    if not batch.n_rows:
        return Checked(np.empty((0, 1), np.uint8), np.empty((0, 1)), 0)
    read = batch.read(labels, 0, batch.n_rows, mark_omitted=True)
    return Checked(read.codes, read.scores.astype(np.float64), formats.DTYPES.index(read.dtype), read.weights)

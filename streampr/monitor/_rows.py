"""Labels, scores and weights under the accumulators' input rules, kept row by row for the panes."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InputValueError
from .._histogram import SKIPPED, Floats
from .._input import OMITTED, Batch, BinaryLabels, Options, Rules, Source
from ._backend import DTYPES


class Checked(NamedTuple):
    codes: NDArray[np.uint8]  # NEGATIVE, POSITIVE, SKIPPED or OMITTED
    scores: Floats
    dtype: int  # a place in DTYPES
    weights: Floats | None = None


class Decided(NamedTuple):
    """Labels that ``read_labels`` has sorted already, so that ``pos_label`` does not apply again."""

    codes: NDArray[np.uint8]

    def as_input(self, options: Options) -> tuple[Floats, Options, BinaryLabels]:
        y_true = np.where(self.codes == OMITTED, np.nan, self.codes.astype(np.float64))
        return y_true, options._replace(ignore_index=SKIPPED), BinaryLabels(None)


def read_labelled(y_true: Any, y_score: Any, weights: Any, options: Options, labels: BinaryLabels) -> Checked:
    if isinstance(y_true, Decided):
        y_true, options, labels = y_true.as_input(options)
    return _read(Rules(options).batch(y_true, y_score, weights), labels)


def read_scores(y_score: Any, rows: int, options: Options) -> Checked:
    sources = Source(np.zeros(rows, bool), "y_true"), _one_an_id(y_score, "y_score", rows)
    return _read(Batch(Rules(options._replace(ignore_index=None)), sources, rows), BinaryLabels(None))


def read_labels(y_true: Any, rows: int, options: Options, labels: BinaryLabels) -> Checked:
    if isinstance(y_true, Decided):
        y_true, options, labels = y_true.as_input(options)
    sources = _one_an_id(y_true, "y_true", rows), Source(np.zeros(rows), "y_score")
    return _read(Batch(Rules(options), sources, rows), labels)


def _one_an_id(values: Any, name: str, rows: int) -> Source:
    source = Source(values, name)
    if source.size != rows:
        remedy = "they need one value for each row"
        if name == "y_score" and source.shape == (rows, 2):
            remedy = "pass only the positive class's column, such as y_score[:, 1]"
        raise InputValueError(f"ids has {rows:,} values and {name} has shape {source.shape}: {remedy}")
    return source


def _read(batch: Batch, labels: BinaryLabels) -> Checked:
    if not batch.n_rows:
        return Checked(np.empty(0, np.uint8), np.empty(0), 0)
    read = batch.read(labels, 0, batch.n_rows, mark_omitted=True)
    scores = read.scores[:, 0].astype(np.float64)
    return Checked(read.codes[:, 0], scores, DTYPES.index(read.dtype), read.weights)

"""Labels given by their places: SciPy's sparse arrays, sparse tensors, and lists of indices.

Only the portion that is being read is ever dense.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Set, Sized
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputValueError
from .arrays import Source


class SparseSource(Source):
    __slots__ = ("_places", "_values")

    def __init__(self, shape: tuple[int, int], places: NDArray[np.int64], values: NDArray[Any]) -> None:
        """``places`` count cells in row-major order, and ascend."""
        super().__init__(np.empty(0, bool), "y_true")
        self.shape, self.size, self.plain = shape, shape[0] * shape[1], None
        self._places, self._values = (
            places,
            values.astype(bool) if ((values == 0) | (values == 1)).all() else values,
        )

    def read(self, start: int, stop: int) -> NDArray[Any]:
        first, last = np.searchsorted(self._places, [start, stop])
        cells = np.zeros(stop - start, self._values.dtype)
        cells[self._places[first:last] - start] = self._values[first:last]
        return cells


def labels_source(y_true: Any, columns: int | None = None, name: str = "y_true") -> Source:
    """``y_true`` in any form. Lists of indices are taken only where the number of ``columns`` is known."""
    if type(y_true) is np.ndarray and y_true.dtype != object:
        return Source(y_true, name)
    scipy, torch = sys.modules.get("scipy.sparse"), sys.modules.get("torch")
    if scipy and scipy.issparse(y_true) and y_true.ndim == 2:
        rows = y_true.tocsr(copy=True)
        rows.sum_duplicates()
        starts = np.arange(rows.shape[0], dtype=np.int64) * rows.shape[1]
        return SparseSource(rows.shape, starts.repeat(np.diff(rows.indptr)) + rows.indices, rows.data)
    if torch and isinstance(y_true, torch.Tensor) and y_true.layout != torch.strided:
        cells = y_true.detach().cpu().to_sparse_coo().coalesce()
        if cells.ndim != 2 or cells.dense_dim():
            raise InputValueError(
                f"y_true is a sparse tensor of shape {tuple(cells.shape)}: it needs two sparse axes"
            )
        (row, column), values = cells.indices().numpy(), Source(cells.values(), "y_true")
        return SparseSource(
            (cells.shape[0], cells.shape[1]), row * cells.shape[1] + column, values.read(0, values.size)
        )
    found = _from_indices(y_true, columns) if columns and not isinstance(y_true, Source) else None
    return found or Source.of(y_true, name)


def _from_indices(y_true: Any, columns: int) -> Source | None:
    """None unless it is a list or a column of sets, or of lists that are not a label for each column."""
    if not isinstance(y_true, list | tuple) and len(getattr(y_true, "shape", (0,))) != 1:
        return None
    convert = getattr(y_true, "to_pylist", None) or getattr(y_true, "to_list", None)
    first = next(iter(y_true), None) if isinstance(y_true, Iterable) else None
    if not isinstance(first, Sized) or isinstance(first, str | bytes) or not getattr(first, "ndim", 1):
        return None
    rows = convert() if convert else y_true
    try:
        lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    except TypeError:  # a null, which a dense column may have
        return None
    has_sets = any(isinstance(row, Set) for row in rows)
    if (lengths == columns).all() and not has_sets:
        return None
    indices = np.array(
        list(chain.from_iterable(row.tolist() if hasattr(row, "tolist") else row for row in rows))
    )
    is_whole = not len(indices) or (indices.dtype.kind in "iu" and indices.ndim == 1)
    if not is_whole or any(isinstance(row, Mapping) for row in rows):
        raise InputValueError(
            f"y_true's rows must be {columns:,} labels each, or else whole numbers: the indices of the labels"
        )
    numbers = np.arange(len(rows), dtype=np.int64).repeat(lengths)
    if (wrong := np.flatnonzero((indices < 0) | (indices >= columns))).size:
        raise InputValueError(
            f"y_true has index {indices[wrong[0]]} at row {numbers[wrong[0]]}: there are {columns:,} labels"
        )
    places = np.sort(numbers * columns + indices.astype(np.int64))
    # Rows of zeros and ones of the wrong length must not pass for indices.
    twice = np.flatnonzero(places[1:] == places[:-1])
    if twice.size or (not has_sets and len(rows) > 1 and (lengths == 2).all() and indices.max() < 2):
        raise InputValueError(
            f"y_true's row {numbers[twice[0]] if twice.size else 0} has neither {columns:,} labels "
            "nor, clearly, "
            "distinct indices: pass a label for each column, or a set of indices for each row"
        )
    return SparseSource((len(rows), columns), places, np.ones(len(places), bool))

"""``Ledger``: what rows leave behind that a store does not keep, above all exact sums of squared weights."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import grid
from .codes import NEGATIVE, POSITIVE
from .grid import Floats

#: A store's sums of squares are floats. Up to this much they stay exact, with room for what it adds itself.
MAX_STORED_SQUARES = 2**50

Pair = tuple[Fraction, Fraction]


class Ledger(NamedTuple):
    """Nobody writes to its parts."""

    columns: int
    adds: int = 0
    missed: float = 0.0
    omitted: NDArray[np.int64] | None = None
    #: For the columns that have any, each class's squared weights beyond those that the store has added up.
    squares: Mapping[int, Pair] = {}
    #: The squares of the whole weights that keyed rows have left to the store.
    stored_squares: float = 0.0

    def with_dense(self, codes: NDArray[np.uint8], weights: Floats, whole: bool) -> Ledger:
        """With the squares of rows that have a code for each column."""
        sides = (_sums_of_squares(weights, codes == code, whole) for code in (POSITIVE, NEGATIVE))
        return self._plus(enumerate(zip(*sides, strict=True)))

    def with_keyed(
        self, codes: NDArray[np.uint8], weights: Floats, columns: NDArray[Any]
    ) -> tuple[Ledger, bool]:
        """For rows that name their column. True if their squares are left to the store, as floats will do."""
        if _are_ordinary(weights):
            stored = self.stored_squares + float(
                np.einsum("i,i,i", weights, weights, weights == np.floor(weights))
            )
            if stored < MAX_STORED_SQUARES:
                return self._replace(stored_squares=stored), True
        order, added = np.argsort(columns, kind="stable"), []
        for rows in np.split(order, grid.run_starts(columns[order])[1:]):
            own, members = weights[rows], codes[rows, None] == np.array([POSITIVE, NEGATIVE])
            positive, negative = _sums_of_squares(own, members, bool((own == np.floor(own)).all()))
            added.append((int(columns[rows[0]]), (positive, negative)))
        return self._plus(added), False

    def _plus(self, added: Iterable[tuple[int, Pair]]) -> Ledger:
        squares = dict(self.squares)
        for column, (positive, negative) in added:
            old = squares.get(column)
            squares[column] = (old[0] + positive, old[1] + negative) if old else (positive, negative)
        return self._replace(squares=squares)


def _are_ordinary(weights: Floats) -> bool:
    """Whether their squares neither overflow nor vanish."""
    return float(weights.max()) < 1e100 and float(weights.min()) > 1e-100


def _sums_of_squares(weights: Floats, members: NDArray[np.bool_], whole: bool) -> list[Fraction]:
    """For each column, the sum of its members' squared weights: exact if they are whole numbers."""
    if _are_ordinary(weights):
        sums = np.einsum("i,ij->j", weights * weights, members)
        if not whole or sums.max() < 2**53:
            return [Fraction(value) for value in sums.tolist()]
    totals = []
    for column in members.T:
        chosen = weights[column]
        if whole:
            totals.append(Fraction(sum(int(weight) ** 2 for weight in chosen.tolist())))
        else:
            scale = float(chosen.max(initial=0)) or 1.0
            with np.errstate(under="ignore"):
                totals.append(Fraction(float(np.square(chosen / scale).sum())) * Fraction(scale) ** 2)
    return totals

"""Feeds the rows of files to accumulators: one for each model and group."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import MulticlassPRAccumulator, PRAccumulator
from .._accumulators import from_states, options_of, states_of
from .._errors import InputValueError
from .._files import (
    Chunk,
)
from .results import Result
from .roles import Roles

#: Curves in all: groups times models or classes.
MAX_CURVES = 100_000


def _natural(name: str) -> tuple[Any, ...]:
    """Sorts "fold 2" before "fold 10", and the empty group last."""
    return (
        not name,
        [int(part) if i % 2 else part.casefold() for i, part in enumerate(re.split(r"(\d+)", name))],
        name,
    )


def _rows_by_code(codes: NDArray[Any]) -> Iterator[tuple[int, NDArray[np.intp]]]:
    # A stable sort of 16-bit integers is a radix sort.
    order = np.argsort(codes.astype(np.int16), kind="stable")
    stop = 0
    for code, count in enumerate(np.bincount(codes).tolist()):
        if count:
            yield code, order[stop : (stop := stop + count)]


class Evaluation:
    def __init__(self, roles: Roles) -> None:
        self._roles, self._classes, self._label, self._scores = (
            roles,
            roles.classes,
            roles.label,
            roles.scores,
        )
        self._weight, self._groups, self._options = roles.weight, roles.group, roles.options()
        self.has_many_results = bool(roles.group) or (len(roles.scores) > 1 and not roles.classes)
        self._accumulators: dict[int, list[Any]] = {}

    def _of_group(self, code: int) -> list[Any]:
        if code not in self._accumulators:
            if (len(self._accumulators) + 1) * len(self._scores) > MAX_CURVES:
                raise InputValueError(f"--by: groups times score columns may be {MAX_CURVES:,} at most")
            if self._classes:
                self._accumulators[code] = [MulticlassPRAccumulator(len(self._classes), **self._options)]
            else:
                self._accumulators[code] = [PRAccumulator(**self._options) for _ in self._scores]
        return self._accumulators[code]

    def _add(
        self, codes: NDArray[Any] | None, labels: NDArray[Any], scores: list[NDArray[Any]], weights: Any
    ) -> None:
        if self._classes:
            scores = [np.column_stack(scores)]
        parts: Any = [(0, slice(None))] if codes is None else _rows_by_code(codes)
        for code, rows in parts:
            own_labels, own_weights = labels[rows], None if weights is None else weights[rows]
            for accumulator, values in zip(self._of_group(code), scores, strict=True):
                accumulator.update(own_labels, values[rows], own_weights)

    def _take(self, chunk: Chunk) -> None:
        groups, weight = self._groups, self._weight
        scores = [chunk[column] for column in self._scores]
        self._add(
            chunk[groups] if groups else None, chunk[self._label], scores, chunk[weight] if weight else None
        )
        if skipped := len(chunk.skipped(self._label)):
            # As NaN scores they come to be counted in n_omitted.
            blanks = [np.full(skipped, np.nan, values.dtype) for values in scores]
            self._add(chunk.skipped(groups) if groups else None, np.zeros(skipped, np.int64), blanks, None)

    def _with_pos_label(self, accumulator: Any) -> Any:
        """The rows came as booleans, but a saved state must merge only with one of the same pos_label."""
        if (label := self._roles.pos_label()) is None:
            return accumulator
        return from_states(
            PRAccumulator, states_of(accumulator), options_of(accumulator)._replace(pos_label=label)
        )

    def run(self) -> list[Result]:
        for chunk in self._roles.chunks():
            self._take(chunk)
        names = self._groups.names if self._groups else [""]
        results = []
        for code in sorted(self._accumulators, key=lambda code: _natural(names[code])):
            for column, accumulator in zip(self._scores, self._accumulators.pop(code), strict=False):
                keys = {} if self._classes else {"score": column.name}
                keys |= {"group": names[code]} if self._groups else {}
                results.append(
                    Result(self._with_pos_label(accumulator), keys, self._classes, self._roles.unmatched)
                )
        return results

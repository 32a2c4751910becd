"""Feeds the rows of files to accumulators: one for each model and group."""

from __future__ import annotations

import argparse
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
    ClassColumn,
    FileReader,
    GroupColumn,
    LabelColumn,
    ScoreColumn,
    WeightColumn,
    choose,
    spelling,
)
from .results import Result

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
    def __init__(self, reader: FileReader, args: argparse.Namespace) -> None:
        self._reader, self._args = reader, args
        scores = [reader.find(name, "--score") for name in args.score]
        weight, by, label = (
            None if name is None else reader.find(name, option)
            for name, option in ((args.weight, "--weight"), (args.by, "--by"), (args.label, "--label"))
        )
        taken = [name for name in (weight, by) if name is not None]
        if label is None:
            label = choose.label(reader, args.pos_label, taken=taken + scores)
        if label in scores or len(set(scores)) < len(scores):
            raise InputValueError("--label and each --score must be different columns")
        scores, self._classes = self._scores_and_classes(label, scores, taken)
        self._label = (
            ClassColumn(label, self._classes) if self._classes else LabelColumn(label, args.pos_label)
        )
        self._scores = [ScoreColumn(name) for name in scores]
        self._weight = None if weight is None else WeightColumn(weight)
        self._groups = None if by is None else GroupColumn(by)
        self._models = 1 if self._classes else len(scores)
        self.has_many_results = self._models > 1 or by is not None
        self._accumulators: dict[int, list[Any]] = {}
        self._options: dict[str, Any] = {"pinned_thresholds": args.threshold}
        if args.max_bins:
            self._options["max_bins"] = args.max_bins
        if args.skip_bad_rows:
            self._options["nan_policy"] = "omit"

    def _scores_and_classes(
        self, label: str, scores: list[str], taken: list[str]
    ) -> tuple[list[str], list[str] | None]:
        reader, args = self._reader, self._args
        if args.multiclass and args.pos_label is not None:
            raise InputValueError(
                "--pos-label does not apply to --multiclass, where each class is positive in turn"
            )
        if args.multiclass or (args.pos_label is None and choose.has_many_classes(reader, label)):
            many = scores or choose.class_columns(reader, label, taken) or []
            many = (len(many) == 1 and reader.elements(many[0])) or many
            if len(many) > 1 and (classes := choose.classes_of(reader, label, many)):
                if scores and not args.multiclass:
                    reader.note(
                        f"the labels name the score columns, so these are {len(many)} classes of one model"
                    )
                return many, classes
            if args.multiclass:
                if len(many) < 2:
                    raise InputValueError(
                        "--multiclass needs a --score for each class: "
                        f"the columns are {spelling.listed(reader.names, 30)}"
                    )
                reader.note(
                    f"the score columns stand for the labels 0 to {len(many) - 1}, in the order given"
                )
                return many, list(map(str, range(len(many))))
            LabelColumn(label).check_sample(reader.source, reader.sample(label))
        return scores or [choose.score(reader, label, args.pos_label, taken=taken)], None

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
        given = self._args.pos_label
        if given is None or spelling.label_key(given) in ("1", "true"):
            return accumulator
        key = spelling.binary_key(given) if given.lower() == "false" else spelling.label_key(given)
        label = int(key) if re.fullmatch(r"-?\d{1,30}", key) else given
        return from_states(
            PRAccumulator, states_of(accumulator), options_of(accumulator)._replace(pos_label=label)
        )

    def run(self) -> list[Result]:
        columns = [self._label, *self._scores, self._weight, self._groups]
        for chunk in self._reader.read([column for column in columns if column]):
            self._take(chunk)
        names = self._groups.names if self._groups else [""]
        results = []
        for code in sorted(self._accumulators, key=lambda code: _natural(names[code])):
            for column, accumulator in zip(self._scores, self._accumulators.pop(code), strict=False):
                keys = {} if self._classes else {"score": column.name}
                keys |= {"group": names[code]} if self._groups else {}
                results.append(Result(self._with_pos_label(accumulator), keys, self._classes))
        return results

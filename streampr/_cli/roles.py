"""Which column plays which part in ``eval`` and ``compare``, and the rows, from one file or from two."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np

from .._errors import InputValueError
from .._files import (
    ClassColumn,
    FileColumn,
    FileReader,
    GroupColumn,
    KeyColumn,
    LabelColumn,
    ScoreColumn,
    Side,
    WeightColumn,
    arrow,
    join,
    spelling,
)
from . import choose


class _Positions(FileColumn):
    """The number of each row, whatever the column holds."""

    rows = 0

    def read(self, array: Any) -> tuple[Any, None]:
        self.rows += len(array)
        return arrow.from_numpy(np.arange(self.rows - len(array), self.rows) + 1), None


class Roles:
    """``readers`` is that of FILE, and then that of ``--labels`` if it is given."""

    def __init__(self, readers: Sequence[FileReader], args: argparse.Namespace) -> None:
        self._reader, self._truth, self._args = readers[0], readers[-1], args
        self._columns: dict[FileReader, list[FileColumn]] = {reader: [] for reader in readers}
        self._keys = [
            self._key(*pair) for pair in zip(readers, [*args.id, *args.id, None, None], strict=False)
        ]
        self.weight = self._optional("weight", WeightColumn)
        self.group, self.unit = self._optional("by", GroupColumn), self._optional("unit", KeyColumn)
        #: The counts of the ids that found no partner, once the rows are read.
        self.unmatched: dict[str, int] = {}

        scores = [self._reader.find(name, "--score") for name in args.score]
        together = self._reader is self._truth
        if args.label is None:
            label = choose.label(
                self._truth, args.pos_label, taken=self._taken(self._truth) + scores * together
            )
        else:
            label = self._truth.find(args.label, "--label")
        if (together and label in scores) or len(set(scores)) < len(scores):
            raise InputValueError("--label and each --score must be different columns")
        scores, self.classes = self._scores_and_classes(choose.Truth(self._truth, label), scores)
        self.label = ClassColumn(label, self.classes) if self.classes else LabelColumn(label, args.pos_label)
        self.scores = [ScoreColumn(name) for name in scores]
        self._columns[self._reader][:0] = self.scores
        self._columns[self._truth].insert(0, self.label)

    def _key(self, reader: FileReader, name: str | None) -> FileColumn | None:
        if self._reader is self._truth or self._args.same_order:
            return None
        if name is None and len(reader.names) == 1:
            raise InputValueError(
                f"{reader.source} has no ids: pass --same-order to pair the rows by position"
            )
        return KeyColumn(choose.identifier(reader) if name is None else reader.find(name, "--id"))

    def _optional(self, option: str, kind: Callable[[str], Any]) -> Any:
        """From FILE, or else from the labels' file."""
        if (name := getattr(self._args, option, None)) is None:
            return None
        has = (r for r in self._columns if spelling.name_key(name) in map(spelling.name_key, r.names))
        reader = next(has, self._reader)
        self._columns[reader].append(column := kind(reader.find(name, f"--{option}")))
        return column

    def _taken(self, reader: FileReader) -> list[str]:
        key = self._keys[reader is not self._reader]
        return [column.name for column in [*self._columns[reader], key] if column]

    def _scores_and_classes(
        self, truth: choose.Truth, scores: list[str]
    ) -> tuple[list[str], list[str] | None]:
        reader, args = self._reader, self._args
        taken = self._taken(reader) + [truth.name] * (reader is truth.reader)
        multiclass = getattr(args, "multiclass", None)
        if multiclass and args.pos_label is not None:
            raise InputValueError(
                "--pos-label does not apply to --multiclass, where each class is positive in turn"
            )
        if multiclass or (args.pos_label is None and truth.has_many_classes()):
            if not (scores or taken) and reader.names == [
                str(n + 1) for n in range(max(len(reader.names), 3))
            ]:
                # A bare matrix of scores, whose column numbers say nothing of the labels.
                keys = set(map(spelling.label_key, truth.cells()))
                first = int("0" not in keys and reader.names[-1] in keys)
                reader.note(f"the columns of {reader.source} stand for the labels from {first} up")
                return reader.names, [str(first + number) for number in range(len(reader.names))]
            many = scores or choose.class_columns(reader, truth, taken) or []
            many = (len(many) == 1 and reader.elements(many[0])) or many
            if len(many) > 1 and (classes := choose.classes_of(truth, many)):
                if scores and multiclass is False:
                    reader.note(
                        f"the labels name the score columns, so these are {len(many)} classes of one model"
                    )
                return many, classes
            if multiclass:
                if len(many) < 2:
                    raise InputValueError(
                        "--multiclass needs a --score for each class: "
                        f"the columns are {spelling.listed(reader.names, 30)}"
                    )
                reader.note(
                    f"the score columns stand for the labels 0 to {len(many) - 1}, in the order given"
                )
                return many, list(map(str, range(len(many))))
            LabelColumn(truth.name).check_sample(truth.reader.source, truth.cells())
        return scores or [choose.score(reader, truth, args.pos_label, taken=taken)], None

    def options(self, pins: Sequence[float] | None = None) -> dict[str, Any]:
        """For the accumulators, which are given booleans whatever the positive label."""
        args = self._args
        options = {"pinned_thresholds": args.threshold if pins is None else pins}
        options["nan_policy"] = "omit" if args.skip_bad_rows else "raise"
        return options | {name: value for name in ("max_bins", "adaptive") if (value := getattr(args, name))}

    def pos_label(self) -> int | str | None:
        """As Python's users would write it, so that a saved state merges with theirs."""
        given = self._args.pos_label
        if given is None or spelling.label_key(given) in ("1", "true"):
            return None
        key = spelling.binary_key(given) if given.lower() == "false" else spelling.label_key(given)
        return int(key) if re.fullmatch(r"-?\d{1,30}", key) else given

    def rows(self) -> Iterator[tuple[Any, list[Any], Any, Any]]:
        """Labels, each column's scores, weights, and groups or units. The last two may be None."""
        if self._reader is self._truth:
            chunks = self._reader.read(self._columns[self._reader])
        else:
            chunks = self._reader.enter_context(closing(self._joined()))
        for chunk in chunks:
            scores, beside = [chunk[column] for column in self.scores], self.group or self.unit
            yield chunk[self.label], scores, self.weight and chunk[self.weight], beside and chunk[beside]
            if skipped := len(chunk.skipped(self.label)):
                # As NaN scores they come to be counted in n_omitted.
                blanks = [np.full(skipped, np.nan, values.dtype) for values in scores]
                yield np.zeros(skipped, np.int64), blanks, None, self.group and chunk.skipped(self.group)

    def _joined(self) -> Any:
        scores, labels = (
            Side(reader, key or _Positions(columns[0].name), columns)
            for (reader, columns), key in zip(self._columns.items(), self._keys, strict=True)
        )
        for chunk in join(scores, labels, self.group, self.unmatched):
            ours, theirs = (reader.rows + reader.skipped for reader in self._columns)
            if self._args.same_order and ours != theirs:
                raise InputValueError(
                    f"--same-order: {self._reader.source} has {ours:,} rows "
                    f"and {self._truth.source} has {theirs:,}"
                )
            yield chunk

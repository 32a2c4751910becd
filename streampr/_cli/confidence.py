"""Scores that are the confidence in the predicted class, as many tools write them, and not in the positive.

Of two classes, the predicted one has a probability of a half or more. A true score in that range would put
every predicted positive above every predicted negative, and a confidence mixes them.
"""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from typing import Any, NoReturn

import numpy as np

from .._errors import InputValueError
from .._files import Chunk, FileColumn, FileReader, LabelColumn, ScoreColumn, arrow, names, spelling
from . import choose

#: With fewer rows, true scores are often all above a half.
_TELLING_ROWS = 30


#: The ends of a confidence: as a probability, in percent, and as a logarithm.
_SCALES = ((0.5, 1.0), (50.0, 100.0), (-0.7, 0.0))


def _scale(scores: Any) -> tuple[float, float] | None:
    return next(
        (ends for ends in _SCALES if len(scores) and ends[0] <= min(scores) <= max(scores) <= ends[1]), None
    )


class PredictionReader(FileReader):
    """Turns confidences into scores on request, and otherwise looks out for them."""

    args: argparse.Namespace

    def read(self, columns: Sequence[FileColumn]) -> Iterator[Chunk]:
        scores = [column for column in columns if type(column) is ScoreColumn]
        label = next((column for column in columns if isinstance(column, LabelColumn)), None)
        self._pos_label = label.pos_label if label else getattr(self.args, "pos_label", None)
        if not scores or self.args.predicted == "none":
            return super().read(columns)
        if self.args.predicted is None:
            return self._watched(columns, scores, label.name if label else None)
        if len(scores) > 1:
            raise InputValueError("--predicted goes with one --score, of a model with two classes")
        name = self.find(self.args.predicted, "--predicted")
        return self._turned(columns, scores[0], LabelColumn(name, self._positive_in(name)))

    def _positive_in(self, name: str) -> str | None:
        """Hugging Face's models without names for their classes predict LABEL_0 and LABEL_1."""
        unnamed = set(self._keys(name)) <= {"label_0", "label_1"} and self._positive() == "1"
        return "LABEL_1" if unnamed else self._pos_label

    def _turned(self, columns: Sequence[FileColumn], score: FileColumn, side: FileColumn) -> Iterator[Chunk]:
        if side.name in (column.name for column in columns):
            raise InputValueError("--predicted must be another column than --label and --score")
        low, top = _scale(choose.numbers(self, score.name)) or _SCALES[0]
        for chunk in super().read([*columns, side]):
            values = chunk[score]
            if (outside := values[(values < low) | (values > top)]).size:
                raise InputValueError(
                    f"--predicted: {score.name!r} holds {outside[0]:g}, and the probability of the likelier "
                    "of two classes is from 0.5 to 1. If it is the positive class's, leave --predicted out"
                )
            with np.errstate(divide="ignore"):
                chunk[score] = np.where(
                    chunk[side], values, top - values if top else np.log(-np.expm1(values))
                )
            yield chunk

    def _watched(
        self, columns: Sequence[FileColumn], scores: list[Any], label: str | None
    ) -> Iterator[Chunk]:
        suspects = {score: top for score in scores if (top := _scale(choose.numbers(self, score.name)))}
        rivals = self._predictions([column.name for column in columns], label) if suspects else []
        mixed = {}
        for score in list(suspects):
            values = choose.values_in_order(self, score.name)
            orders = {name: self._follows(name, values) for name in rivals}
            if True in orders.values():
                del suspects[score]
            elif False in orders.values():
                mixed[score] = next(name for name in orders if orders[name] is False)
                # The top of a sorted file says nothing of the range.
                if None not in orders.values() and (np.diff(values) > 0).any():
                    self._refuse(score.name, mixed[score])
        for chunk in super().read(columns):
            for score, top in list(suspects.items()):
                if len(chunk) and _scale([chunk[score].min(), chunk[score].max()]) != top:
                    del suspects[score]
            yield chunk
        for score, top in suspects.items():
            if rival := mixed.get(score) or next(filter(self._has_negatives, rivals), None):
                self._refuse(score.name, rival)
            if top == _SCALES[0] and self.rows >= _TELLING_ROWS:
                doubt = f"no {score.name!r} is below 0.5, so it may be the confidence in the predicted class"
                if not self.args.score and names.mentions(score.name, names.CONFIDENCE):
                    raise InputValueError(
                        f"{self.source}: {doubt}. If so, pass --predicted with the predicted classes; "
                        f"if higher means more positive, pass --score {score.name!r}"
                    )
                self.note(f"{doubt}. If so, the results are wrong without --predicted COLUMN")

    def _keys(self, name: str) -> Any:
        keys = {text: spelling.binary_key(text) for text in set(self.sample(name))}
        return np.array([keys[text] for text in self.sample(name)], object)

    def _predictions(self, taken: list[str], label: str | None) -> list[str]:
        """The columns of two values that are named as predictions, or that mostly repeat the labels."""
        found = []
        for name in self.names[:2_000]:
            if name in taken or self.names.count(name) > 1 or len(set(self.sample(name))) > 20:
                continue
            keys = self._keys(name)
            classes = Counter(key for key in keys if key not in spelling.MISSING)
            # A few rows may be of a third kind, such as "unsure".
            if 0 < 0.9 * classes.total() <= sum(count for _, count in classes.most_common(2)):
                truth = self._keys(label) if label else []
                repeats = len(truth) == len(keys) and np.mean(keys == truth) > 0.65
                whole = not any(key[:1].isdigit() and "." in key for key in classes)
                found += [name] * bool(whole and (repeats or names.mentions(name, names.PREDICTED_CLASS)))
        return sorted(found, key=lambda name: not names.mentions(name, names.PREDICTION))

    def _follows(self, name: str, scores: Any) -> bool | None:
        """Whether the predicted class is a threshold on the scores. None if the sample has one class."""
        keys = self._keys(name)[: len(scores)]
        commonest = dict(Counter(key for key in keys if key not in spelling.MISSING).most_common(2))
        sides = {key: scores[(keys == key) & ~np.isnan(scores)] for key in commonest}
        if len(sides) < 2 or not all(map(len, sides.values())):
            return None
        tops = [key for key in sides if key == self._positive()] or list(sides)
        return any(bool(sides[top].min() >= sides[key].max()) for top in tops for key in sides if key != top)

    def _positive(self) -> str:
        return spelling.binary_key(self._pos_label or "1")

    def _has_negatives(self, name: str) -> bool:
        """For a file that is sorted by the prediction, whose sample has one class."""
        seen = set(self._keys(name))
        with suppress(InputValueError), closing(self.look_ahead(name)) as arrays:
            for array in arrays:
                seen |= set(map(spelling.binary_key, arrow.distinct(array)[0]))
        return len(seen - spelling.MISSING) > 1

    def _refuse(self, score: str, predicted: str) -> NoReturn:
        raise InputValueError(
            f"{self.source}: {score!r} seems to be the confidence in the predicted class, as it is high for "
            f"both values of {predicted!r}. Pass --predicted {predicted!r} to turn it into the positive "
            "class's probability, or --predicted none if it is that already"
        )

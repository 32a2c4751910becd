"""Label columns: two classes as booleans, or many as class numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from . import arrow, spelling
from .columns import Checked, FileColumn, Unclear, any_or_none
from .spelling import binary_key, label_key, quoted


def _many(classes: int) -> str:
    return (
        f"there are {classes:,} classes, and one score, such as the top confidence, cannot rank them all: "
        "give a --score column for each class, and --multiclass"
    )


class LabelColumn(FileColumn):
    """True for the positive label. The negative is its opposite, or the commonest other; a third is bad.

    With ``ignored`` or ``allow_empty``, the values are 1, 0, and -1 for that label or an empty cell.
    """

    def __init__(
        self, name: str, pos_label: str | None = None, *, ignored: object = None, allow_empty: bool = False
    ) -> None:
        self.pos_label, self._optional = pos_label, allow_empty or ignored is not None
        super().__init__(name, ignored=ignored, allow_empty=allow_empty)
        self._positive = "1" if pos_label is None else self._key(pos_label)
        self._absent.discard(self._positive)
        #: The rows of the classes that are neither the positive nor the negative.
        self._others: Counter[str] = Counter()
        self._rows = self._negatives = 0
        self._negative: str | None = None
        self._negative_text = ""
        self._any_positive = False

    def _key(self, text: str) -> str:
        """Once the positive label is stated, a letter is only a letter: F and N may be fraud and normal."""
        key = label_key(text)
        return key if self.pos_label is not None and len(key) == 1 else binary_key(text)

    def start(self) -> None:
        self.check_sample(self.setting.table.source, self.setting.table.sample(self.setting.name))

    def check_sample(self, source: str, sample: Sequence[str]) -> None:
        counts = Counter(sample)
        self._learn(counts)
        keys = {binary_key(text) for text in counts if self._key(text) not in self._absent}
        keys -= spelling.MISSING
        if self.pos_label is None and keys and self._negative is None and "1" not in keys:
            found = spelling.listed(dict.fromkeys(map(str.strip, counts)), 6)
            scores = all(key.replace(".", "").isdigit() for key in keys) and any("." in key for key in keys)
            remedy = _many(len(keys)) if len(keys) > 2 else "pass --pos-label to say which is positive"
            remedy = "labels are classes, so are --label and --score swapped?" if scores else remedy
            raise InputValueError(f"{source}: column {self.name!r} holds {found}: {remedy}")

    def _learn(self, counts: Counter[str]) -> None:
        totals: Counter[str] = Counter()
        for text, count in counts.items():
            totals[self._key(text)] += count
        self._any_positive |= self._positive in totals
        opposite = {"1": "0", "0": "1"}.get(self._positive)
        for key in sorted(totals, key=lambda key: (key != opposite, -totals[key])):
            allowed = (self.pos_label is not None or key in ("0", "-1")) and key not in self._absent
            if self._negative is None and allowed and key != self._positive and key not in spelling.MISSING:
                self._negative = key
                self._negative_text = next(text for text in counts if self._key(text) == key).strip()

    def _zeros_and_ones(self, array: pa.Array) -> arrow.Mask | None:
        """The usual case, without looking at each spelling."""
        if {self._positive, self._negative} != {"0", "1"} or array.null_count:
            return None
        if (cells := arrow.characters(array)) is not None:
            cells = cells - np.uint8(ord("0"))
        elif arrow.is_plain(array.type):
            cells = arrow.values(array)
        else:
            return None
        if cells.dtype.kind == "f":
            ones = cells == 1
            if not (ones | (cells == 0)).all():
                return None
        elif cells.view(f"u{cells.itemsize}").max() > 1:
            return None
        else:
            ones = cells.view(bool) if cells.itemsize == 1 else cells.astype(bool)
        return ones if self._positive == "1" else ~ones

    def read(self, array: pa.Array) -> Checked:
        self._rows += len(array)
        if (positive := self._zeros_and_ones(array)) is not None:
            self._any_positive = True
            return positive.view(np.int8) if self._optional else positive, None
        texts, cells = arrow.distinct(array)
        keys, counts = list(map(self._key, texts)), np.bincount(cells).tolist()
        if self._negative is None or not self._any_positive:
            self._learn(Counter(dict(zip(texts, counts, strict=True))))
        table = np.array([{self._positive: 1, self._negative: 0}.get(key, -1) for key in keys], np.int8)
        codes = table[cells]
        self._negatives += int(np.count_nonzero(codes == 0))
        # Beside 1 and 0 only a whole number can be a class, and a single one may mark unlabelled rows.
        usual = {self._positive, self._negative} == {"0", "1"}
        unknown = (i for i in np.flatnonzero(table < 0) if keys[i] not in self._absent | spelling.MISSING)
        others = [i for i in unknown if not usual or keys[i].isdecimal()]
        for i in others:
            self._others[keys[i]] += counts[i]
        # Skipping whole classes would hide a wrong --pos-label, or give the AP of a part of the rows.
        rare = len(cells) / 20 if self._negative is None else max(self._negatives / 20, 2)
        whole = [i for i in others if counts[i] > rare and not usual]
        if len(self._others) > (usual and self.setting.options.skip_bad_rows):
            whole += others if self._others.total() > max(self._rows / 10, 2) else []
        if whole:
            raise Unclear(int(np.argmax(cells == whole[0])), self.problem(texts[whole[0]]))
        return codes if self._optional else codes == 1, any_or_none(codes < 0)

    def problem(self, text: str) -> str:
        if spelling.is_missing(text):
            return super().problem(text)
        classes = len(self._others) + self._any_positive + bool(self._negative)
        unsettled = self.pos_label is None and not (self._negative and self._any_positive)
        if classes > 3 - unsettled:
            return _many(classes)
        if unsettled:
            return "labels other than 1/0, 1/-1, true/false and yes/no need --pos-label"
        negative, positive = quoted(self._negative_text), quoted(self.pos_label or "1")
        if not self._any_positive:
            return f"this and {negative} are two labels, and neither is --pos-label {positive}"
        return (
            f"a third label, beside the positive {positive} and the negative {negative}. "
            "If it is a class, give a --score column for each and --multiclass"
        )


class ClassColumn(FileColumn):
    """The position of each label among ``classes``."""

    def __init__(self, name: str, classes: Sequence[str], **absent: Any) -> None:
        super().__init__(name, **absent)
        self.classes = list(classes)
        ignored = self._absent - spelling.MISSING
        self._numbers = {key: at for at, key in enumerate(map(label_key, classes)) if key not in ignored}

    def read(self, array: pa.Array) -> Checked:
        texts, cells = arrow.distinct(array)
        numbers = np.array([self._numbers.get(label_key(text), -1) for text in texts], np.int64)[cells]
        return numbers, any_or_none(numbers < 0)

    def problem(self, text: str) -> str:
        if spelling.is_missing(text):
            return super().problem(text)
        return f"no --score column stands for this class: the classes are {spelling.listed(self.classes)}"

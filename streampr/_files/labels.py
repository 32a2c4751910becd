"""Label columns: two classes as booleans, or many as class numbers."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from .._errors import InputValueError
from . import arrow, spelling
from .columns import Checked, FileColumn, Setting, Unclear, any_or_none
from .spelling import binary_key, label_key, quoted

_MISSING, _BAD = -1, -2


class LabelColumn(FileColumn):
    """True for the positive label. The negative is its opposite, or the commonest other; a third is bad.

    With ``ignored`` or ``allow_empty``, the values are 1, 0, and -1 for that label or an empty cell.
    """

    def __init__(
        self, name: str, pos_label: str | None = None, *, ignored: object = None, allow_empty: bool = False
    ) -> None:
        super().__init__(name)
        self._pos_label, self._optional = pos_label, allow_empty or ignored is not None
        self._positive = "1" if pos_label is None else self._key(pos_label)
        self._absent = set(spelling.MISSING if allow_empty else ())
        self._absent |= set() if ignored is None else {self._key(str(ignored))} - {self._positive}
        self._negatives = 0
        self._negative: str | None = None
        self._negative_text = ""
        self._any_positive = False

    def _key(self, text: str) -> str:
        """Once the positive label is stated, a letter is only a letter: F and N may be fraud and normal."""
        key = label_key(text)
        return key if self._pos_label is not None and len(key) == 1 else binary_key(text)

    def start(self, setting: Setting) -> None:
        self.check_sample(setting.table.source, setting.table.sample(setting.column))

    def check_sample(self, source: str, sample: Sequence[str]) -> None:
        counts = Counter(
            {text: n for text, n in Counter(sample).items() if self._key(text) not in self._absent}
        )
        self._learn(counts)
        keys = {binary_key(text) for text in counts if not spelling.is_missing(text)}
        if self._pos_label is None and keys and self._negative is None and "1" not in keys:
            found = spelling.listed(dict.fromkeys(map(str.strip, counts)), 6)
            scores = all(key.replace(".", "").isdigit() for key in keys) and any("." in key for key in keys)
            raise InputValueError(
                f"{source}: column {self.name!r} holds {found}: "
                + (
                    "labels are classes, so are --label and --score swapped?"
                    if scores
                    else "pass --pos-label to say which is positive"
                )
            )

    def _learn(self, counts: Counter[str]) -> None:
        totals: Counter[str] = Counter()
        for text, count in counts.items():
            totals[self._key(text)] += count
        self._any_positive |= self._positive in totals
        opposite = {"1": "0", "0": "1"}.get(self._positive)
        for key in sorted(totals, key=lambda key: (key != opposite, -totals[key])):
            allowed = (self._pos_label is not None or key in ("0", "-1")) and key not in self._absent
            if self._negative is None and allowed and key != self._positive and key not in spelling.MISSING:
                self._negative = key
                self._negative_text = next(text for text in counts if self._key(text) == key).strip()

    def _code(self, text: str) -> int:
        key = self._key(text)
        if key in (self._positive, self._negative):
            return int(key == self._positive)
        return _MISSING if key in self._absent else _BAD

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
        if (positive := self._zeros_and_ones(array)) is not None:
            self._any_positive = True
            return positive.view(np.int8) if self._optional else positive, None
        texts, cells = arrow.distinct(array)
        if self._negative is None or not self._any_positive:
            self._learn(Counter(dict(zip(texts, np.bincount(cells).tolist(), strict=True))))
        table = np.array([self._code(text) for text in texts], np.int8)
        codes = table[cells]
        if {self._positive, self._negative} != {"0", "1"}:
            # Skipping a whole class would hide a wrong --pos-label, or a wrong guess at the negative.
            self._negatives += int(np.count_nonzero(codes == 0))
            rare = len(cells) / 20 if self._negative is None else max(self._negatives / 20, 2)
            for index in np.flatnonzero((table == _BAD) & (np.bincount(cells) > rare)):
                if not spelling.is_missing(texts[index]):
                    raise Unclear(int(np.argmax(cells == index)), self.problem(texts[index]))
        return codes if self._optional else codes == 1, codes == _BAD if _BAD in table else None

    def problem(self, text: str) -> str:
        if spelling.is_missing(text):
            return super().problem(text)
        if self._pos_label is None and not (self._negative and self._any_positive):
            return "labels other than 1/0, 1/-1, true/false and yes/no need --pos-label"
        negative = quoted(self._negative_text)
        positive = quoted(self._pos_label or "1")
        if not self._any_positive:
            return f"this and {negative} are two labels, and neither is --pos-label {positive}"
        return (
            f"a third label, beside the positive {positive} and the negative {negative}. "
            "If it is a class, give a --score column for each and --multiclass"
        )


class ClassColumn(FileColumn):
    """The position of each label among ``classes``."""

    def __init__(self, name: str, classes: Sequence[str]) -> None:
        super().__init__(name)
        self.classes = list(classes)
        self._numbers = {label_key(text): number for number, text in enumerate(classes)}

    def read(self, array: pa.Array) -> Checked:
        texts, cells = arrow.distinct(array)
        numbers = np.array([self._numbers.get(label_key(text), _BAD) for text in texts], np.int64)[cells]
        return numbers, any_or_none(numbers == _BAD)

    def problem(self, text: str) -> str:
        if spelling.is_missing(text):
            return super().problem(text)
        return f"no --score column stands for this class: the classes are {spelling.listed(self.classes)}"


class Labels(LabelColumn):
    def __init__(self, name: str, pos_label: str | None, *, optional: bool) -> None:
        super().__init__(name, pos_label, allow_empty=optional)

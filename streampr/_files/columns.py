"""What a column is read as: scores, weights, ids or groups. Labels and times have their own modules."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Callable, Generator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from . import arrow, spelling
from .arrow import Mask
from .derived import NamedTable
from .spelling import Note
from .table import ReadOptions

MAX_GROUPS = 10_000
_MAX_NAME = 1_000
_PLAIN = r"^[+-]?(?:\d+(?:{0}\d*)?|{0}\d+)(?:[eE][+-]?\d{{1,3}})?$"

#: The values, and which cells are bad if any are.
Checked = tuple[Any, Mask | None]


class Unclear(Exception):
    """A row and a reason that stop the reading even when bad rows are skipped, as the doubt is wider."""


class Setting(NamedTuple):
    """The file in which a column is about to be read."""

    table: NamedTable
    name: str
    options: ReadOptions
    note: Note
    look_ahead: Callable[[], Generator[pa.Array]]


class FileColumn:
    """A column by name, and how to read it. It may learn from each file and each block, in order.

    The ``ignored`` value, and with ``allow_empty`` a missing one, is no bad cell. It reads as NaN, NaT or -1.
    """

    setting: Setting

    def __init__(self, name: str, *, ignored: object = None, allow_empty: bool = False) -> None:
        self.name = name
        self._absent = set(spelling.MISSING if allow_empty else ())
        self._absent |= set() if ignored is None else {self._key(str(ignored))}

    def _key(self, text: str) -> str:
        """Equal for cells that mean the same."""
        return spelling.label_key(text)

    def unexcused(self, array: pa.Array, bad: Mask) -> Mask:
        if self._absent:
            texts, cells = arrow.distinct(arrow.kept(array, bad))
            bad[bad.copy()] = np.array([self._key(text) not in self._absent for text in texts])[cells]
        return bad

    def start(self) -> str | None:
        """Called before each file. A decimal mark in return lets the format parse the cells as floats."""
        return None

    def read(self, array: pa.Array) -> Checked:
        raise NotImplementedError

    def problem(self, text: str) -> str:
        """What is wrong with a bad cell."""
        return "the value is missing"


def any_or_none(bad: Mask) -> Mask | None:
    return bad if bad.any() else None


def _marks_in(table: NamedTable, column: str) -> set[str]:
    sample = [text for text in table.sample(column)[:200] if not spelling.is_missing(text)]
    return (
        spelling.decimal_marks(sample)
        if 2 * sum(map(bool, map(spelling.readings, sample))) > len(sample)
        else set()
    )


class ScoreColumn(FileColumn):
    """Floats without NaN. A cell such as "1,234" follows the decimal mark that other cells prove."""

    def start(self) -> str | None:
        table, self._stated = self.setting.table, self.setting.options.decimal
        self._any_percent = self._any_above_one = self._any_rounded = False
        #: The marks in use, as this column shows or else its neighbours do.
        self._marks = {self._stated} if self._stated else _marks_in(table, self.setting.name)
        if not self._marks:
            self._marks = {mark for name in table.names[:20] for mark in _marks_in(table, name)}
        # A point is the default, but that alone does not make "1,234" a thousand.
        self._proven = bool(self._marks)
        if not self._marks and not table.stored.doubtful_points:
            self._marks = {"."}
        return self._mark()

    def _mark(self) -> str | None:
        return next(iter(self._marks)) if len(self._marks) == 1 else None

    def read(self, array: pa.Array) -> Checked:
        if (items := arrow.flattened(array, 1)) is not None:
            array = items
        if not arrow.is_plain(array.type):
            array = arrow.as_text(array)
            numbers = self._parse(array)
        else:
            numbers = arrow.values(array)
            if numbers.dtype.kind != "f":
                rounded = numbers.astype(np.float64)
                for row in np.flatnonzero(np.abs(rounded) >= 2**53):
                    if array[row].is_valid and int(rounded[row]) != int(numbers[row]):
                        raise Unclear(
                            int(row), "a float cannot hold it exactly: convert the column to floats"
                        )
                numbers = rounded
            if (missing := arrow.nulls(array)) is not None:
                numbers = np.where(missing, numbers.dtype.type("nan"), numbers)
        self._check_scale(array, numbers)
        if not self._any_rounded and (not self.setting.table.stored.typed or arrow.is_text(array.type)):
            self._note_rounding(np.abs(numbers))
        return numbers, np.isnan(numbers) if np.isnan(numbers.min()) else None

    def _note_rounding(self, sizes: NDArray[Any]) -> None:
        """Neighbouring 64-bit integers, such as times in nanoseconds, become ties."""
        if not sizes.max() < 2.0**53 and ((sizes >= 2.0**53) & (sizes <= 2.0**64)).any():
            self._any_rounded = True
            self.setting.note(
                f"column {self.name!r}: numbers of 16 digits or more are read as the nearest float"
            )

    def _check_scale(self, array: pa.Array, numbers: NDArray[Any]) -> None:
        """Beside "90%", a bare 0.6 is 60%, but a bare 60 may be too."""
        if not arrow.is_text(array.type) and (
            self._any_above_one or numbers.itemsize < 8 or numbers.max() <= 1
        ):
            return
        percent = np.zeros(len(array), bool)
        if arrow.is_text(array.type):
            import pyarrow.compute as pc

            percent = arrow.values(pc.match_substring(array, "%")) & ~np.isnan(numbers)
        above_one = (numbers > 1) & (numbers <= 100) & ~percent
        had_percent = self._any_percent
        self._any_percent |= bool(percent.any())
        self._any_above_one |= bool(above_one.any())
        if self._any_percent and self._any_above_one:
            row = (above_one if had_percent or (above_one.any() and percent.any()) else percent).argmax()
            raise Unclear(
                int(row), "the column mixes percentages with bare numbers above 1: give all or none a %"
            )

    def _parse(self, array: pa.Array) -> NDArray[np.float64]:
        """Arrow takes the cells that are plain once unwrapped, and ``spelling`` the rest."""
        import pyarrow.compute as pc

        numbers = np.full(len(array), np.nan)
        rest = np.arange(len(array))
        if mark := self._mark():
            cells = pc.utf8_trim_whitespace(array)
            if pc.any(pc.ends_with(cells, ")")).as_py() or pc.any(pc.ends_with(cells, "]")).as_py():
                cells = pc.replace_substring_regex(cells, spelling.WRAPPED, r"\1\2")
            # Three digits fill the exponent, so nothing may follow the percent sign.
            cells = pc.replace_substring(cells, "%", "e-002")
            matches = pc.match_substring_regex(cells, _PLAIN.format(re.escape(mark)))
            plain = arrow.values(matches) & arrow.values(matches.is_valid())
            if plain.any():
                floats = pc.replace_substring(cells.filter(matches), ",", ".").cast(pa.float64())
                numbers[plain] = arrow.values(floats)
                rest = np.flatnonzero(~plain)
        if len(rest):
            texts, codes = arrow.distinct(array.take(arrow.from_numpy(rest)))
            found = [spelling.readings(text) for text in texts]
            if not self._stated and (proven := {mark for each in found if len(each) == 1 for mark in each}):
                self._marks, self._proven = self._marks | proven, True
            values = [self._choose(each) for each in found]
            if None in values:
                raise Unclear(
                    int(rest[np.argmax(codes == values.index(None))]),
                    "it could be a fraction or thousands: pass --decimal point or --decimal comma",
                )
            numbers[rest] = np.array(values)[codes]
        return numbers

    def _choose(self, found: dict[str, float]) -> float | None:
        if self._stated or not found:
            return found.get(self._stated or "", np.nan)
        if len(set(found.values())) == 1:
            return next(iter(found.values()))
        return found[mark] if (mark := self._mark()) and self._proven else None

    def problem(self, text: str) -> str:
        if spelling.is_missing(text):
            return super().problem(text)
        if re.search(r"[\[(].*\d[, ]+[-.\d].*[\])]", text[:200]):
            return f"it holds several numbers: pick one, such as --score '{self.name}[1]'"
        return "it is not a number" + (" with that --decimal mark" if spelling.readings(text) else "")


class WeightColumn(ScoreColumn):
    def _check_scale(self, array: pa.Array, numbers: NDArray[Any]) -> None:
        """Weights of 50% and 2 go together."""

    def read(self, array: pa.Array) -> Checked:
        numbers = super().read(array)[0].astype(np.float64, copy=False)
        return numbers, any_or_none(~((numbers >= 0) & (numbers < np.inf)))

    def problem(self, text: str) -> str:
        return (
            "a weight must be finite and not negative" if spelling.readings(text) else super().problem(text)
        )


class KeyColumn(FileColumn):
    """Exact text without the spaces around it, in an Arrow array."""

    def read(self, array: pa.Array) -> Checked:
        import pyarrow.compute as pc

        if pa.types.is_floating(array.type):
            # Integers with gaps are stored as floats, and Arrow would write the large ones with an exponent.
            cells = [None if value != value else value for value in array.to_pylist()]
            array = pa.array(["" if value is None else repr(value).removesuffix(".0") for value in cells])
        ids = pc.utf8_trim_whitespace(arrow.as_text(array).cast(pa.string()))
        if re.fullmatch(r"\d+\.0|\d[.,]\d+[eE]\+\d\d", ids[0].as_py() or ""):
            self.setting.note(
                f"column {self.name!r}: the ids seem saved as floats. As text, '7.0' does not match '7'"
            )
        return ids, any_or_none((arrow.values(pc.binary_length(ids)) == 0) | arrow.values(ids.is_null()))


class IdColumn(KeyColumn):
    """The same in an object array."""

    def read(self, array: pa.Array) -> Checked:
        ids, bad = super().read(array)
        return np.array(arrow.texts(ids), object), bad


class GroupColumn(FileColumn):
    """Codes into ``names``. Spaces at the ends, the form of accents and "1" or "1.0" make no new group."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.names: list[str] = []
        self._codes: dict[str, int] = {}
        self._alike: dict[str, str] = {}

    def read(self, array: pa.Array) -> Checked:
        texts, cells = arrow.distinct(array)
        codes = list(map(self._codes.get, texts))
        for index in [index for index, code in enumerate(codes) if code is None]:
            if refusal := self._add(texts[index]):
                raise Unclear(int(np.argmax(cells == index)), refusal)
            codes[index] = self._codes[self._key(texts[index])]
        return np.array(codes, np.int32)[cells], None

    def _key(self, text: str) -> str:
        return re.sub(r"^(-?\d+)\.0$", r"\1", unicodedata.normalize("NFC", text.strip()))

    def _add(self, text: str) -> str | None:
        if len(text) > _MAX_NAME:
            return f"a group's name may have {_MAX_NAME:,} characters at most"
        if (key := self._key(text)) not in self._codes:
            if len(self.names) == MAX_GROUPS:
                return f"the column has more than {MAX_GROUPS:,} different values, the limit for groups"
            self._codes[key] = len(self.names)
            self.names.append(unicodedata.normalize("NFC", text.strip()))
            twin = self._alike.setdefault(spelling.fold(key).rstrip("."), key)
            if twin != key and len(self._codes) - len(self._alike) <= 3:
                self.setting.note(
                    f"column {self.name!r}: {spelling.listed([twin, key])} look alike, and are two groups"
                )
        return None

    def texts(self, codes: NDArray[Any]) -> NDArray[Any]:
        return np.array(self.names, object)[codes]

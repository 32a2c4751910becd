"""Picks a column that the user has not named, when only one makes sense by its name and its values."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import InputValueError
from .._files import FileReader, looks_like_times, names, spelling

mentions, binary_key, label_key = names.mentions, spelling.binary_key, spelling.label_key

_MOST_COLUMNS = 2_000
_NO_SCORES = names.WEIGHT | names.ID | names.INDEX | names.TIME


class NoChoice(InputValueError):
    """No column, or more than one, could be what an option asks for."""


class Truth(NamedTuple):
    """The column of labels, which may be in another file than the scores."""

    reader: FileReader
    name: str

    def cells(self) -> list[str]:
        return self.reader.sample(self.name)

    def present(self) -> list[str]:
        return _present(self.reader, self.name)

    def has_many_classes(self) -> bool:
        """Whether the first labels go beyond 1/0, true/false and the like."""
        return not set(map(binary_key, self.present())) <= {"0", "1", "-1"}


def _settle(
    reader: FileReader, option: str, best: Sequence[str], possible: Sequence[str], required: bool
) -> Any:
    if len(best) == 1:
        reader.note(f"using {option} {best[0]!r}")
        return best[0]
    if not (best or possible or required):
        return None
    if best or possible:
        choices = f"the candidates are {spelling.listed(dict.fromkeys([*best, *possible]))}"
    else:
        choices = f"none of its columns looks right: {names.listed_by_likeness(reader.names, option[2:])}"
    raise NoChoice(f"{reader.source}: pass {option} COLUMN; {choices}")


def _columns(reader: FileReader) -> list[str]:
    found = [name for name in reader.names if name]
    if len(found) > _MOST_COLUMNS:
        raise NoChoice(f"{reader.source} has more than {_MOST_COLUMNS:,} columns: name those to use")
    keys = [spelling.name_key(name) for name in found]
    for name, key in zip(found, keys, strict=True):
        if found.count(name) > 1 and key in names.USUAL:
            reader.find(name)
    return [name for name in found if found.count(name) == 1]


def _present(reader: FileReader, name: str) -> list[str]:
    """Fewer cells of each column when there are many columns."""
    cells = reader.sample(name)[: max(50_000 // len(reader.names), 25)]
    return [text for text in dict.fromkeys(cells) if not spelling.is_missing(text)]


def numbers(reader: FileReader, name: str) -> list[float]:
    """The column's different values, or none unless most are numbers."""
    cells = _present(reader, name)
    found = [value for value in map(spelling.number, cells) if value is not None]
    return found if 2 * len(found) >= len(cells) else []


def _is_fractional(values: Sequence[float]) -> bool:
    return any(not value.is_integer() for value in values)


def _is_probability(values: Sequence[float]) -> bool:
    return _is_fractional(values) and sum(
        0 <= value <= 1 for value in values if value < float("inf")
    ) >= 0.99 * sum(value < float("inf") for value in values)


def values_in_order(reader: FileReader, name: str) -> Any:
    """The first values, with NaN for what is no number."""
    return np.array([spelling.number(text) for text in reader.sample(name)], float)


def _separation(sides: Any, scores: Any) -> float:
    """By how many standard errors the scores rank one side above the other (Mann and Whitney's test)."""
    rows = min(len(sides), len(scores))
    sides, scores = sides[:rows], scores[:rows]
    ones, others = scores[sides & ~np.isnan(scores)], np.sort(scores[~sides & ~np.isnan(scores)])
    pairs = len(ones) * len(others)
    wins = sum(np.searchsorted(others, ones, side).sum() for side in ("left", "right")) / 2  # type: ignore[call-overload]
    return (wins - pairs / 2) / (pairs * (len(ones) + len(others) + 1) / 12) ** 0.5 if pairs else 0.0


def _likeliest_labels(reader: FileReader, candidates: list[str]) -> list[str]:
    """Those first that go with a column of scores, and else those with a name such as "isfraudlabel"."""
    others = [name for name in _columns(reader) if name not in candidates]
    others.sort(key=lambda name: not mentions(name, names.SCORE | names.PREDICTION))
    scored = next((name for name in others if _is_fractional(numbers(reader, name))), None)
    scores = values_in_order(reader, scored) if scored else np.zeros(0)

    def merit(name: str) -> tuple[float, bool]:
        cells = np.array(reader.sample(name), object)
        strength = abs(_separation(cells == cells[:1], scores)) * (not mentions(name, names.PREDICTION))
        return strength * (strength > 3), any(word in name.lower() for word in names.LABEL if len(word) > 3)

    return sorted(candidates, key=merit, reverse=True)


def label(
    reader: FileReader, pos_label: str | None, *, taken: Sequence[str] = (), required: bool = True
) -> Any:
    named, binary, two_valued, predicted = [], [], [], []
    for name in _columns(reader):
        if name in taken:
            continue
        keys = set(map(binary_key, _present(reader, name)))
        if reader.names == ["1"]:
            named.append(name)
        elif mentions(name, names.PREDICTION | names.SCORE):
            predicted += [name] * (0 < len(keys) <= 2)
        elif mentions(name, names.LABEL) and (len(keys) <= 2 or not _is_fractional(numbers(reader, name))):
            named.append(name)
        elif keys and not mentions(name, names.WEIGHT | names.ID | names.INDEX):
            if (
                keys <= {"0", "1", "-1"}
                if pos_label is None
                else binary_key(pos_label) in keys and len(keys) <= 2
            ):
                binary.append(name)
            elif len(keys) == 2 and not _is_fractional(numbers(reader, name)):
                two_valued.append(name)
    possible = binary + two_valued + predicted if required else []
    best = named or binary or (two_valued if required else [])
    if len(best) > 1:
        best = _likeliest_labels(reader, best) if named else _likeliest_labels(reader, possible or best)
    return _settle(reader, "--label", best, possible, required)


def _stands_for(name: str, key: str) -> bool:
    """Whether the name is that of a class, alone or at the end, as in "prob_1" or "p(spam)"."""
    own, wanted = spelling.words(name), spelling.words(key)
    return bool(wanted) and [*map(binary_key, own[-len(wanted) :])] == [*map(binary_key, wanted)]


def _doubt(reader: FileReader, name: str, truth: Truth | None, positive: str) -> str | None:
    """Why the values of a column that could be guessed are not plausible as scores."""
    values = values_in_order(reader, name)
    known = values[np.isfinite(values)].tolist()
    named = mentions(name, names.SCORE | names.PREDICTION) and not mentions(name, _NO_SCORES)
    if len(known) > 2 and not _is_fractional(known) and not set(known) <= {0, 1, -1}:
        numbering = len(set(known)) == len(known) > (max(known) - min(known)) / 2
        if (numbering and len(known) >= 20) if named else (numbering or known == sorted(known)):
            return "it seems to number the rows"
    if named:
        return None
    if mentions(name, names.LABEL) and set(known) <= {0, 1, -1}:
        return "it holds labels"
    if len(known) > 3 and len(set(known)) == 1:
        return f"it is {known[0]:g} throughout"
    largest = max(map(abs, known), default=0)
    if _is_probability(known) or (_is_fractional(known) and min(known) < 0 and largest <= 100):
        return None
    aligned = truth.cells() if truth and truth.reader is reader and largest <= 10_000 else []
    if _separation(np.array([binary_key(text) == positive for text in aligned], bool), values) > 3:
        return None
    return (
        f"it runs from {min(known, default=0):g} to {max(known, default=0):g}, unlike probabilities or logits"
    )


def score(
    reader: FileReader,
    truth: Truth | None,
    pos_label: str | None,
    *,
    taken: Sequence[str] = (),
    required: bool = True,
) -> Any:
    hints = names.SCORE | names.PREDICTION
    taken = [*taken, truth.name] if truth and truth.reader is reader else taken
    columns = [name for name in _columns(reader) if name not in taken]
    columns = [
        each
        for name in columns
        for each in ((mentions(name, hints) or len(columns) == 1) and reader.elements(name)) or [name]
    ]
    values = {
        name: numbers(reader, name)
        for name in columns
        if mentions(name, hints) or not mentions(name, _NO_SCORES)
    }
    possible = [name for name in values if values[name]]
    soft = [name for name in possible if not set(values[name]) <= {0, 1, -1}]
    probabilities = [name for name in soft if _is_probability(values[name])]
    named = [name for name in soft if mentions(name, hints)]
    if probabilities and not set(named) & set(probabilities):
        # "credit_score" may be a feature or the model's output, but predicted classes are no rival.
        best = [
            name for name in named if mentions(name, names.SCORE) or _is_fractional(values[name])
        ] + probabilities
    else:
        named = [name for name in named if mentions(name, names.SCORE) or _is_fractional(values[name])]
        best = named or [name for name in soft if _is_fractional(values[name]) or mentions(name, hints)]
    # The first rows of a true score column may be all 0 and 1, or empty.
    dormant = [name for name in values if name not in soft and mentions(name, names.SCORE)]
    if not any(mentions(name, names.SCORE) for name in best):
        best += dormant
    if not best and len(possible) == 1 and (required or mentions(possible[0], hints)):
        best = possible

    positive = "1" if pos_label is None else pos_label
    classes = {binary_key(text): text for text in (truth.present() if truth else ["0"])}
    negatives = [text for key, text in classes.items() if key != binary_key(positive)]
    for_positive = [name for name in best if _stands_for(name, positive)]
    for_negative = [name for name in best if any(_stands_for(name, text) for text in negatives)]
    if for_positive and len(for_positive) + len(for_negative) == len(best) and _are_complements(reader, best):
        best = for_positive
    elif for_negative == best:
        best = []
    if len(best) == 1 and (doubt := _doubt(reader, best[0], truth, binary_key(positive))):
        if required:
            raise NoChoice(
                f"{reader.source} seems to have no scores. The nearest is {best[0]!r}, but {doubt}: "
                f"pass --score COLUMN, with one of {names.listed_by_likeness(reader.names, 'score')}"
            )
        return None
    for candidates in best, possible:
        candidates.sort(key=lambda name: (not mentions(name, hints), name not in probabilities))
    return _settle(reader, "--score", best, possible if required else named, required)


def _are_complements(reader: FileReader, columns: Sequence[str]) -> bool:
    """Whether they add up to 1, as the columns of ``predict_proba`` do and those of rival models do not."""
    rows = zip(*(map(spelling.number, reader.sample(name)[:20]) for name in columns), strict=False)
    close = [abs(sum(row) - 1) < 0.02 for row in rows if None not in row]  # type: ignore[arg-type]
    return sum(close) >= 0.9 * len(close)


def time(reader: FileReader, *, required: bool = True) -> Any:
    timed = [
        name
        for name in _columns(reader)
        if looks_like_times(_present(reader, name), mentions(name, names.TIME))
    ]
    named = [name for name in _columns(reader) if spelling.name_key(name) in names.TIME]
    return _settle(
        reader,
        "--time",
        named or [name for name in timed if mentions(name, names.TIME)] or timed,
        timed,
        required,
    )


def identifier(reader: FileReader, *, required: bool = True) -> Any:
    named = [name for name in _columns(reader) if mentions(name, names.ID)]
    exact = [name for name in named if spelling.name_key(name) in names.ID]
    unique = [name for name in named if len(set(reader.sample(name))) == len(reader.sample(name))]
    return _settle(
        reader,
        "--id",
        exact or unique or (["1"] if reader.names == ["1"] else []),
        named if required else [],
        required,
    )


def classes_of(truth: Truth, scores: Sequence[str]) -> list[str] | None:
    """The class that each score column is named for, as in "cat" or "prob_cat", if the labels bear it out."""
    cells = [label_key(text) for text in truth.cells() if not spelling.is_missing(text)]
    prefix = os.path.commonprefix(list(scores))
    suffix = os.path.commonprefix([name[::-1] for name in scores])
    for start in range(len(prefix) + 1):
        for end in range(len(suffix) + 1):
            classes = [name[start : len(name) - end] for name in scores]
            keys = set(map(label_key, classes))
            if len(keys) == len(scores) and sum(cell in keys for cell in cells) > 0.9 * len(cells):
                return classes
    return None


def class_columns(reader: FileReader, truth: Truth, taken: Sequence[str]) -> list[str] | None:
    """The score columns of a multiclass file: three or more that are named for the labels."""
    columns = [name for name in _columns(reader) if name not in taken]
    lists = [
        each
        for name in columns
        if mentions(name, names.SCORE | names.PREDICTION) and (each := reader.elements(name))
    ]
    numeric = [name for name in columns if _is_fractional(numbers(reader, name))]
    first = spelling.fold(next(iter(truth.present()), ""))
    families = lists
    for name in numeric:
        before, found, after = spelling.fold(name).rpartition(label_key(first) or " ")
        if found:
            family = [
                other
                for other in numeric
                if spelling.fold(other).startswith(before) and spelling.fold(other).endswith(after)
            ]
            if not (before or after or _are_complements(reader, family)):
                keys = set(map(label_key, truth.cells()))
                likely = [other for other in family if _is_probability(numbers(reader, other))]
                family = (
                    likely
                    if likely and _are_complements(reader, likely)
                    else [other for other in family if label_key(other) in keys]
                )
            families.append(family)
    fitting = {tuple(family) for family in families if len(family) > 2 and classes_of(truth, family)}
    if len(fitting) != 1:
        return None
    chosen = list(fitting.pop())
    reader.note(f"using --score {spelling.listed(chosen)}, one for each class")
    return chosen

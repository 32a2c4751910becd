"""Picks a column that the user has not named, when only one makes sense, and says which."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._errors import InputValueError
from . import names, spelling
from .names import mentions
from .spelling import binary_key, label_key
from .times import looks_like_times

if TYPE_CHECKING:
    from .reader import FileReader

_MOST_COLUMNS = 2_000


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
        choices = f"none of its columns looks right: {spelling.listed(reader.names, 30)}"
    raise InputValueError(f"{reader.source}: pass {option} COLUMN; {choices}")


def _columns(reader: FileReader) -> list[str]:
    found = [name for name in reader.names if name]
    if len(found) > _MOST_COLUMNS:
        raise InputValueError(f"{reader.source} has more than {_MOST_COLUMNS:,} columns: name those to use")
    keys = [spelling.name_key(name) for name in found]
    for name, key in zip(found, keys, strict=True):
        if found.count(name) > 1 and key in names.USUAL:
            reader.find(name)
    return [name for name in found if found.count(name) == 1]


def _present(reader: FileReader, name: str) -> list[str]:
    """Fewer cells of each column when there are many columns."""
    cells = reader.sample(name)[: max(50_000 // len(reader.names), 25)]
    return [text for text in dict.fromkeys(cells) if not spelling.is_missing(text)]


def _numbers(reader: FileReader, name: str) -> list[float]:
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


def label(
    reader: FileReader, pos_label: str | None, *, taken: Sequence[str] = (), required: bool = True
) -> Any:
    named, binary, two_valued, predicted = [], [], [], []
    for name in _columns(reader):
        if name in taken:
            continue
        keys = set(map(binary_key, _present(reader, name)))
        if mentions(name, names.PREDICTION | names.SCORE):
            predicted += [name] * (0 < len(keys) <= 2)
        elif mentions(name, names.LABEL) and (len(keys) <= 2 or not _is_fractional(_numbers(reader, name))):
            named.append(name)
        elif keys and not mentions(name, names.WEIGHT | names.ID | names.INDEX):
            if (
                keys <= {"0", "1", "-1"}
                if pos_label is None
                else binary_key(pos_label) in keys and len(keys) <= 2
            ):
                binary.append(name)
            elif len(keys) == 2 and not _is_fractional(_numbers(reader, name)):
                two_valued.append(name)
    possible = binary + two_valued + predicted if required else []
    return _settle(reader, "--label", named or binary or (two_valued if required else []), possible, required)


def _stands_for(name: str, key: str) -> bool:
    """Whether the name is that of a class, alone or at the end, as in "prob_1" or "p(spam)"."""
    own, wanted = spelling.words(name), spelling.words(key)
    return bool(wanted) and [*map(binary_key, own[-len(wanted) :])] == [*map(binary_key, wanted)]


def score(
    reader: FileReader,
    label: str | None,
    pos_label: str | None,
    *,
    taken: Sequence[str] = (),
    required: bool = True,
) -> Any:
    hints = names.SCORE | names.PREDICTION
    others = names.WEIGHT | names.ID | names.INDEX | names.TIME
    taken = [*taken, reader.find(label)] if label else taken
    columns = [name for name in _columns(reader) if name not in taken]
    columns = [
        each for name in columns for each in (mentions(name, hints) and reader.elements(name)) or [name]
    ]
    values = {
        name: _numbers(reader, name)
        for name in columns
        if mentions(name, hints) or not mentions(name, others)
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
    classes = {binary_key(text): text for text in (_present(reader, reader.find(label)) if label else ["0"])}
    negatives = [text for key, text in classes.items() if key != binary_key(positive)]
    for_positive = [name for name in best if _stands_for(name, positive)]
    for_negative = [name for name in best if any(_stands_for(name, text) for text in negatives)]
    if for_positive and len(for_positive) + len(for_negative) == len(best) and _are_complements(reader, best):
        best = for_positive
    elif for_negative == best:
        best = []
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
    return _settle(reader, "--id", exact or unique, named if required else [], required)


def has_many_classes(reader: FileReader, label: str) -> bool:
    """Whether the first labels go beyond 1/0, true/false and the like."""
    return not set(map(binary_key, _present(reader, label))) <= {"0", "1", "-1"}


def classes_of(reader: FileReader, label: str, scores: Sequence[str]) -> list[str] | None:
    """The class that each score column is named for, as in "cat" or "prob_cat", if the labels bear it out."""
    cells = [label_key(text) for text in reader.sample(label) if not spelling.is_missing(text)]
    prefix = os.path.commonprefix(list(scores))
    suffix = os.path.commonprefix([name[::-1] for name in scores])
    for start in range(len(prefix) + 1):
        for end in range(len(suffix) + 1):
            classes = [name[start : len(name) - end] for name in scores]
            keys = set(map(label_key, classes))
            if len(keys) == len(scores) and sum(cell in keys for cell in cells) > 0.9 * len(cells):
                return classes
    return None


def class_columns(reader: FileReader, label: str, taken: Sequence[str] = ()) -> list[str] | None:
    """The score columns of a multiclass file: three or more that are named for the labels."""
    columns = [name for name in _columns(reader) if name != label and name not in taken]
    lists = [
        each
        for name in columns
        if mentions(name, names.SCORE | names.PREDICTION) and (each := reader.elements(name))
    ]
    numeric = [name for name in columns if _is_fractional(_numbers(reader, name))]
    first = spelling.fold(next(iter(_present(reader, label)), ""))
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
                keys = set(map(label_key, reader.sample(label)))
                likely = [other for other in family if _is_probability(_numbers(reader, other))]
                family = (
                    likely
                    if likely and _are_complements(reader, likely)
                    else [other for other in family if label_key(other) in keys]
                )
            families.append(family)
    fitting = {tuple(family) for family in families if len(family) > 2 and classes_of(reader, label, family)}
    if len(fitting) != 1:
        return None
    chosen = list(fitting.pop())
    reader.note(f"using --score {spelling.listed(chosen)}, one for each class")
    return chosen

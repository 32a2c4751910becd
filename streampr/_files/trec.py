"""TREC's relevance judgements ("qrels") and runs. They are held in memory, as lines come in any order."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Iterator

from .._errors import InputValueError
from . import spelling
from .dialect import Dialect
from .sources import InputFile, open_stream
from .spelling import Note
from .text import Text, decoded

#: For each query, a number for each document.
Entries = dict[str, dict[str, float]]

_QRELS = ("query", "iteration", "document", "relevance")
_RUN = ("query", "Q0", "document", "rank", "score", "tag")


def _cells(line: str, count: int) -> list[str]:
    """White space parts the fields. A spreadsheet's copy has tabs, semicolons or commas, and quotes."""
    if not line.isascii():
        line = unicodedata.normalize("NFC", line)
    cells = line.split()
    if len(cells) == count and '"' not in line and not cells[0].endswith((",", ";")):
        return cells
    for mark in "\t;, ":
        split = [cell.strip() for cell in next(Dialect(mark).records(line.strip() + "\n")).cells]
        if len(split) >= count and all(split[:count]) and not any(split[count:]):
            return split[:count]
    return cells if line.strip(' \t;,"') else []


def _lines(
    source: InputFile, count: int, encoding: str | None, note: Note
) -> Iterator[tuple[int, list[str]]]:
    with open_stream(source) as stream:
        for piece in Text(source.name, decoded(stream, encoding), note):
            for number, line in enumerate(piece.lines(), piece.line):
                if not line.startswith(("#", "```", "sep=")) and (cells := _cells(line, count)):
                    yield number, cells


def _number(text: str) -> float:
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        # These formats have no thousands, so a comma is a decimal mark.
        found = spelling.readings(text)
        return found.get("," if "," in text else ".", math.nan)


def _read(path: str, fields: tuple[str, ...], field: str, encoding: str | None, note: Note) -> Entries:
    source, column = InputFile(path, {}), fields.index(field)
    entries: Entries = {}
    for line, cells in _lines(source, len(fields), encoding, note):
        # trec_eval lets a run's tag have spaces. One in a document's name would shift the score there.
        long_tag = (
            fields is _RUN and len(cells) > len(fields) and not any(map(spelling.readings, cells[5:-1]))
        )
        if len(cells) != len(fields) and not long_tag:
            swapped = not entries and len(cells) in (len(_QRELS), len(_RUN))
            raise InputValueError(
                f"{source.name}, line {line}: {spelling.quoted(' '.join(cells))} has {len(cells)} fields, "
                f"and should have {len(fields)}: {', '.join(fields)}"
                + "; are --qrels and --run swapped?"
                * swapped
            )
        value = _number(cells[column])
        if value != value or (fields is _QRELS and not value.is_integer()):
            if not entries and spelling.name_key(cells[0]) in ("query", "qid", "query_id", "topic", "q_id"):
                continue
            raise InputValueError(
                f"{source.name}, line {line}, column {column + 1} ({field}), "
                f"value {spelling.quoted(cells[column])}: it is not a {'whole ' * (fields is _QRELS)}number"
            )
        documents = entries.setdefault(cells[0], {})
        if cells[2] in documents and (fields is _RUN or documents[cells[2]] != value):
            raise InputValueError(
                f"{source.name}, line {line}: document {spelling.quoted(cells[2])} comes a second time "
                f"for query {spelling.quoted(cells[0])}"
            )
        documents[cells[2]] = value
    if not entries:
        raise InputValueError(f"{source.name} has no rows")
    return entries


def read_qrels(path: str, encoding: str | None, note: Note) -> Entries:
    return _read(path, _QRELS, "relevance", encoding, note)


def read_run(path: str, encoding: str | None, note: Note) -> Entries:
    return _read(path, _RUN, "score", encoding, note)


def ranked(scores: dict[str, float]) -> list[str]:
    """trec_eval's order: by score and then by name, both descending. The ranks play no part."""
    return sorted(scores, key=lambda document: (scores[document], document), reverse=True)

"""Results as files for other programs: tables and curves in CSV or JSON, plots, and states."""

from __future__ import annotations

import csv
import io
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote

from .._errors import InputValueError
from .._optional import needs
from .results import PARTS, Result, for_json, telling_keys, title

PLOT_FORMATS = (".png", ".svg", ".pdf")
CURVE_FORMATS = (".csv", ".json", ".jsonl")
_CURVE_FIELDS = ("thresholds", "precision", "recall", "fpr", "tp", "fp", "fn", "tn")


def extension(path: str) -> str:
    return os.path.splitext(path)[1].lower()


def _cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    if not isinstance(value, str):
        return None if value != value else value
    signed_number = value.lstrip("+-").replace(".", "", 1).isdecimal() and value[1:2] not in "+-"
    formula = value.lstrip().startswith(tuple("=+-@＝＋－＠")) or value.startswith(("\t", "\r"))
    return "'" + value if formula and not signed_number else value


def as_csv(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Text is always quoted, so that it is one cell under any separator that a spreadsheet assumes."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerow(columns)
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_cell(value) for value in row] for row in rows)
    return text.getvalue()


def _flat_rows(record: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A row for each class, group or model, and threshold."""
    row: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict) and key != "models":
            row |= {f"{key}_{name}": each for name, each in value.items()}
        elif not isinstance(value, list | dict) and key not in ("best_f1", "bounds_range"):
            row[key] = value
    word = next((word for word, plural in PARTS.items() if plural in record), "")
    points = defaultdict(list)
    for point in record.get("operating_points", []):
        points[point.get(word)].append(point)
    for index, name in enumerate(record.get("class_names", record[PARTS[word]]) if word else [None]):
        own = {key: value[index] for key, value in record.items() if word and key.startswith(f"{word}_")}
        own |= {key: value[index] for key, value in record.items() if key.endswith("_per_class")}
        own.pop("class_names", None)
        own = {word: name, **own} if word else {}
        own |= next(_flat_rows(record["models"][name])) if word == "model" else {}
        for point in points[name] or [{}]:
            yield {
                **row,
                **own,
                **{"threshold_exact" if key == "exact" else key: point[key] for key in point},
            }


def results_csv(records: Sequence[dict[str, Any]]) -> str:
    rows = [row for record in records for row in _flat_rows(record)]
    columns = list(dict.fromkeys(key for row in rows for key in row))
    return as_csv(columns, ([row.get(key) for key in columns] for row in rows))


def curves(results: Sequence[Result], path: str) -> bytes:
    """In CSV a row a point; in JSON a list of curves, or with .jsonl a curve a line."""
    found = []
    for result in results:
        if not result.has_thresholds():
            raise InputValueError(
                "--curve: a ranking has no thresholds; --json gives its interpolated_precision"
            )
        for keys, part in result.binary_parts():
            curve = part.curve()
            found.append(({**result.keys, **keys}, [getattr(curve, name).tolist() for name in _CURVE_FIELDS]))
    if extension(path) == ".csv":
        names = list(dict.fromkeys(name for keys, _ in found for name in keys))
        rows = (
            [*map(keys.get, names), *point] for keys, arrays in found for point in zip(*arrays, strict=True)
        )
        return as_csv([*names, "threshold", *_CURVE_FIELDS[1:]], rows).encode(errors="replace")
    objects = [
        {
            **keys,
            **{name: list(map(for_json, array)) for name, array in zip(_CURVE_FIELDS, arrays, strict=True)},
        }
        for keys, arrays in found
    ]
    lines = [objects] if extension(path) == ".json" else objects
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def require_matplotlib() -> None:
    with needs("--plot", extra="plot"):
        import matplotlib  # noqa: F401


def image(path: str, name: str, what: Any, height: float, **options: Any) -> bytes:
    """The file's bytes for a function of ``streampr.plot``."""
    from matplotlib.figure import Figure

    from .. import plot as plots

    figure = Figure(figsize=(7, height), layout="constrained")
    getattr(plots, name)(what, ax=figure.subplots(), **options)
    figure.savefig(file := io.BytesIO(), format=extension(path)[1:], dpi=150, bbox_inches="tight")
    return file.getvalue()


def plot(results: Sequence[Result], path: str, kind: str, thresholds: Sequence[float]) -> bytes:
    keys = telling_keys(results) or [key for key in results[0].keys if key == "score"]
    named: dict[str, Any] = {}
    for result in results:
        for part_keys, part in result.binary_parts() or result.rankings():
            name = ", ".join(filter(None, [title(result, keys), *map(str, part_keys.values())]))
            while name in named:
                name += " "
            named[name] = part
    return image(path, f"{kind}_curve", named, 5, threshold=list(thresholds) or "best")


def save_states(results: Sequence[Result], path: str, *, folder: bool) -> None:
    """One file, or a folder with a file for each result, named by its score column and group: all or none."""
    if not folder:
        results[0].accumulator.save(path)
        return
    target = os.path.realpath(path)
    is_new = not os.path.isdir(target)
    with tempfile.TemporaryDirectory(
        prefix=".streampr-", dir=os.path.dirname(target) if is_new else target
    ) as top:
        os.mkdir(stage := os.path.join(top, "states"))
        taken = set()
        for result in results:
            name = "+".join(quote(value, safe="", errors="replace")[:100] for value in result.keys.values())
            name = "_" + name if name[:1] in ("", ".", "-") else name
            # Names that differ only in case are one file on some systems.
            while name.lower() in taken:
                name += "~"
            taken.add(name.lower())
            result.accumulator.save(os.path.join(stage, f"{name}.spr"))
        if is_new:
            os.rename(stage, target)
            return
        # Ctrl-C reaches the main thread alone, and leaving the block waits for the other.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(_move_all, stage, target).result()


def _move_all(stage: str, target: str) -> None:
    for name in os.listdir(stage):
        os.replace(os.path.join(stage, name), os.path.join(target, name))

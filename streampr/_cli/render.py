"""Results as text for people: a short list for one accumulator, a table for several."""

from __future__ import annotations

import re
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from .console import printable, table
from .results import PARTS

Record = dict[str, Any]
_FLAGS = {
    "adaptive=True": "--adaptive",
    "adaptive bins or more bins": "--adaptive or a higher --max-bins",
    "max_bins": "--max-bins",
    "as a threshold": "with --threshold",
}
_MOST_NOTES = 3
_AT_K = {"precision": "precision_at", "recall": "recall_at", "MAP": "mean_average_precision_at"}
_AT_K |= {"NDCG": "ndcg_at", "hit rate": "hit_rate_at"}
_BY_CLASS = ("class_names", "map_per_class", "n_truths_per_class")


def in_flags(note: str) -> str:
    """A note of the library's, with the command's names for its options."""
    for name, flag in _FLAGS.items():
        note = note.replace(name, flag)
    return note


def _figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "undefined"
    is_tiny = 0 < value < 0.1 / 10 ** (digits // 2)
    return f"{value:.{digits - 1}e}" if is_tiny else f"{value:.{digits}f}"


def _count(value: float) -> str:
    return f"{value:,.0f}" if value < 1e18 and value == int(value) else f"{value:,.8g}"


def _certainty(record: Record, prefix: str = "") -> str:
    lower, upper = (record[f"{prefix}average_precision_{side}"] for side in ("lower", "upper"))
    if lower is None:
        return "no positives"
    # Rounded outward, so that they are still bounds.
    return "exact" if record["exact"] else f"{lower * 1e7 // 1 / 1e7:.7f} to {-(-upper * 1e7 // 1) / 1e7:.7f}"


def _ap(record: Record, prefix: str = "") -> str:
    certainty = _certainty(record, prefix)
    certainty = f"certainly {certainty}" if certainty[0].isdigit() else certainty
    return f"{_figure(record[f'{prefix}average_precision'], 10)}  ({certainty})"


def _coco_name(key: str) -> str:
    measure, _, which = key.partition("_")
    if not which.isdecimal():
        return f"m{measure[1:].upper()}{', ' + which + ' objects' if which else ''}"
    return f"mAP at IoU 0.{which}" if measure == "map" else f"mAR in the top {which}"


def _map_bounds(record: Record) -> str:
    lower, upper = record["map_lower"], record["map_upper"]
    bounds = {"average_precision_lower": lower, "average_precision_upper": upper}
    return _certainty({**bounds, "exact": lower is not None and upper - lower < 1e-9})


def _listing(record: Record) -> list[list[str]]:
    if "mean_average_precision" in record:
        rows = [["mean average precision", _figure(record["mean_average_precision"])]]
        others = {"mean reciprocal rank": "mean_reciprocal_rank", "R-precision": "r_precision"}
        rows += [[name, _figure(record[key])] for name, key in others.items() if record[key] is not None]
        rows += [["queries", _count(record["n_queries"])], ["relevant", _count(record["n_relevant"])]]
        rows += [["relevant retrieved", _count(record["n_relevant_retrieved"])]]
    elif "map" in record:
        figures = (key for key in record if re.fullmatch(r"ma[pr](_(\d+|small|medium|large))?", key))
        rows = [[_coco_name(key), _figure(record[key])] for key in figures]
        rows[0][1] += f"  (certainly {bounds})" if (bounds := _map_bounds(record))[0].isdigit() else ""
        rows += [["images", _count(record["n_images"])], ["objects", _count(record["n_truths"])]]
    elif "micro_average_precision" in record:
        hows = {"macro": "", "weighted": "weighted_", "micro": "micro_"}
        rows = [[f"{how} average precision", _ap(record, prefix)] for how, prefix in hows.items()]
    else:
        rows = [
            ["average precision", _ap(record)],
            ["ROC AUC", _figure(record["roc_auc"], 10)],
            ["positives", _count(record["n_positive"])],
            ["negatives", _count(record["n_negative"])],
            ["prevalence", _figure(record["prevalence"])],
        ]
    optional = {
        "n_missed": "positives never scored",
        "n_omitted": "rows skipped",
        "n_unmatched_scores": "scores without a label",
        "n_unmatched_labels": "labels without a score",
        "n_rows": "rows in the window",
        "n_queries_without_relevant": "queries with nothing relevant",
    }
    return rows + [[name, _count(record[key])] for key, name in optional.items() if record.get(key)]


def _row(record: Record) -> dict[str, str]:
    if "mean_average_precision" in record:
        row = {"MAP": _figure(record["mean_average_precision"]), "queries": _count(record["n_queries"])}
    elif "map" in record:
        row = {_coco_name(key): _figure(record[key]) for key in ("map", "map_50", "map_75")}
        return row | {"bounds": _map_bounds(record), "images": _count(record["n_images"])}
    elif "micro_average_precision" in record:
        row = {"macro AP": _figure(record["average_precision"], 10), "bounds": _certainty(record)}
        row |= {f"{how} AP": _figure(record[f"{how}_average_precision"], 6) for how in ("weighted", "micro")}
    else:
        row = {"AP": _figure(record["average_precision"], 10), "bounds": _certainty(record)}
        row |= {"ROC AUC": _figure(record["roc_auc"], 6), "prevalence": _figure(record["prevalence"])}
        row |= {"positives": _count(record["n_positive"]), "negatives": _count(record["n_negative"])}
    return row | {"skipped": _count(record["n_omitted"])}


def _details(record: Record) -> Iterator[dict[str, str]]:
    """A row for each class or group, or each cut-off."""
    for k in record.get("precision_at", ()):
        yield {"top": k, **{name: _figure(record[key][k]) for name, key in _AT_K.items()}}
    if "map" in record:
        for name, ap, truths in zip(*(record[key] for key in _BY_CLASS), strict=True):
            yield {"class": name, "AP": _figure(ap), "objects": _count(truths)}
        return
    for word in "class", "group":
        for index, name in enumerate(record.get(PARTS[word], [])):
            ap, positives = (record[f"{word}_{key}"][index] for key in ("average_precision", "n_positive"))
            yield {word: str(name), "AP": _figure(ap, 10), "positives": _count(positives)}


def _remark(point: Record) -> str:
    if point.get("least_cost"):
        return "least cost" + ": flag nothing" * (not point["tp"] + point["fp"])
    return "" if point["exact"] else "nearest edge"


def _points(record: Record, best: bool) -> Iterator[dict[str, str]]:
    points = [(point, _remark(point)) for point in record.get("operating_points", [])]
    if best and record.get("best_f1") and not any("cost" in point for point, _ in points):
        points.append((record["best_f1"], "best F1"))
    for point, remark in points:
        yield {
            **{word: str(point[word]) for word in PARTS if word in point},
            # In full, since a rounded threshold may give other counts.
            "threshold": repr(float(point["threshold"])),
            **{name: _figure(point[name]) for name in ("precision", "recall")},
            "F1": _figure(point["f1"]),
            **{name.upper(): _count(point[name]) for name in ("tp", "fp", "fn", "tn")},
            **({"cost": _count(float(point["cost"]))} if "cost" in point else {}),
            "": remark,
        }


def _table(rows: Sequence[dict[str, str]], left: int) -> str:
    columns = [name for name in rows[0] if name != "skipped" or any(row[name] != "0" for row in rows)]
    return table(
        [columns, *([row[name] for name in columns] for row in rows)],
        left + any(word in columns[left:] for word in PARTS),
    )


def render(records: Sequence[Record], keys: Sequence[str]) -> str:
    def named(record: Record, row: dict[str, str]) -> dict[str, str]:
        return {**{key: record[key] or "(empty)" for key in keys}, **row}

    def each_model(record: Record) -> list[tuple[dict[str, str], Record]]:
        models = record.get("models") or {None: record}
        return [(named(record, {"model": name} if name else {}), figures) for name, figures in models.items()]

    alone = len(records) == 1 and not keys and "models" not in records[0]
    models = [each for record in records for each in each_model(record)]
    parts = [table(_listing(records[0]), 2)] if alone else []
    rows = list(_details(records[0])) if alone else [names | _row(figures) for names, figures in models]
    rows += [named(record, row) for record in records for row in _points(record, alone)]
    parts += [_table(list(alike), len(keys)) for _, alike in groupby(rows, list)]
    notes = [
        [*names.values(), figures["bounds_note"]] for names, figures in models if figures.get("bounds_note")
    ]
    if len(notes) > _MOST_NOTES:
        notes[_MOST_NOTES:] = [[f"The bounds of {len(notes) - _MOST_NOTES:,} more are wide too."]]
    notes += [
        [*named(record, {}).values(), verdict] for record in records for verdict in record.get("verdicts", ())
    ]
    parts += [
        textwrap.fill(printable(in_flags(": ".join(note))), 100, break_on_hyphens=False) for note in notes
    ]
    return "\n\n".join(parts)

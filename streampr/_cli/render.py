"""Results as text for people: a short list for one accumulator, a table for several."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from .console import printable, table

Record = dict[str, Any]


def _figure(value: float | None, digits: int = 4) -> str:
    if value is None:
        return "undefined"
    is_tiny = 0 < value < 0.1 / 10 ** (digits // 2)
    return f"{value:.{digits - 1}e}" if is_tiny else f"{value:.{digits}f}"


def _count(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) and value < 1e18 else f"{value:,.8g}"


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


def _listing(record: Record) -> list[list[str]]:
    if "mean_average_precision" in record:
        rows = [["mean average precision", _figure(record["mean_average_precision"])]]
        rows += [["queries", _count(record["n_queries"])], ["relevant", _count(record["n_relevant"])]]
        rows += [["relevant retrieved", _count(record["n_relevant_retrieved"])]]
    elif "classes" in record:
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
    elif "classes" in record:
        row = {"macro AP": _figure(record["average_precision"], 10), "bounds": _certainty(record)}
        row |= {f"{how} AP": _figure(record[f"{how}_average_precision"], 6) for how in ("weighted", "micro")}
    else:
        row = {"AP": _figure(record["average_precision"], 10), "bounds": _certainty(record)}
        row |= {"ROC AUC": _figure(record["roc_auc"], 6), "prevalence": _figure(record["prevalence"])}
        row |= {"positives": _count(record["n_positive"]), "negatives": _count(record["n_negative"])}
    return row | {"skipped": _count(record["n_omitted"])}


def _details(record: Record) -> Iterator[dict[str, str]]:
    """A row for each class, or each cut-off."""
    for k, precision in record.get("precision_at", {}).items():
        yield {"top": k, "precision": _figure(precision), "recall": _figure(record["recall_at"][k])}
    for index, name in enumerate(record.get("classes", [])):
        ap, positives = (record[key][index] for key in ("class_average_precision", "class_n_positive"))
        yield {"class": name, "AP": _figure(ap, 10), "positives": _count(positives)}


def _points(record: Record, best: bool) -> Iterator[dict[str, str]]:
    points = [
        (point, "" if point["exact"] else "nearest edge") for point in record.get("operating_points", [])
    ]
    if best and record.get("best_f1"):
        points.append((record["best_f1"], "best F1"))
    for point, remark in points:
        yield {
            **({"class": point["class"]} if "class" in point else {}),
            # In full, since a rounded threshold may give other counts.
            "threshold": repr(float(point["threshold"])),
            **{name: _figure(point[name]) for name in ("precision", "recall")},
            "F1": _figure(point["f1"]),
            **{name.upper(): _count(point[name]) for name in ("tp", "fp", "fn", "tn")},
            "": remark,
        }


def _table(rows: Sequence[dict[str, str]], left: int) -> str:
    columns = [name for name in rows[0] if name != "skipped" or any(row[name] != "0" for row in rows)]
    return table([columns, *([row[name] for name in columns] for row in rows)], left + ("class" in columns))


def render(records: Sequence[Record], keys: Sequence[str]) -> str:
    def named(record: Record, row: dict[str, str]) -> dict[str, str]:
        return {**{key: record[key] or "(empty)" for key in keys}, **row}

    alone = len(records) == 1 and not keys
    parts = [table(_listing(records[0]), 2)] if alone else []
    rows = list(_details(records[0])) if alone else [named(record, _row(record)) for record in records]
    rows += [named(record, row) for record in records for row in _points(record, alone)]
    parts += [_table(list(alike), len(keys)) for _, alike in groupby(rows, list)]
    for record in records:
        if record.get("bounds_note"):
            note = ": ".join([*named(record, {}).values(), record["bounds_note"]])
            options = " The options of streampr eval for this are --threshold and --max-bins."
            parts.append(textwrap.fill(printable(note) + options, 100))
    return "\n\n".join(parts)

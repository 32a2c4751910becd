"""What is made from an accumulator's ``summary()``: flat metrics, and a notebook's escaped table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from .. import _measures
from .._input import Options

_NAMES = {
    "size": "Window size",
    "average_precision": "Average precision",
    "micro_average_precision": "Average precision, micro",
    "weighted_average_precision": "Average precision, weighted",
    "mean_average_precision": "Mean average precision",
    "map": "Mean average precision",
    "map_50": "At IoU 0.5",
    "map_75": "At IoU 0.75",
    "n_images": "Images",
    "n_truths": "True objects",
    "precision_at": "Precision at",
    "recall_at": "Recall at",
    "roc_auc": "ROC AUC",
    "prevalence": "Prevalence",
    "n_classes": "Classes",
    "n_groups": "Groups",
    "n_queries": "Queries",
    "n_queries_without_relevant": "Queries with nothing relevant",
    "n_positive": "Positives",
    "n_negative": "Negatives",
    "n_missed": "Missed positives",
    "n_omitted": "Omitted",
    "n_bins": "Bins",
    "exact": "Exact",
    "bounds_note": "Note",
}
_ONLY_IF_ANY = ("n_queries_without_relevant", "n_missed", "n_omitted", "bounds_note")
_MAX_LABEL = 80


def _shown(key: str, value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or "undefined"
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,.12g}" if key == "size" or key.startswith("n_") else f"{value:.6g}"


def _rows(summary: dict[str, Any], options: Options | None) -> Iterator[tuple[str, str]]:
    for key, name in _NAMES.items():
        if key not in summary or (key in _ONLY_IF_ANY and not summary[key]):
            continue
        if isinstance(summary[key], dict):
            values = summary[key]
            if values:
                yield f"{name} {', '.join(values)}", ", ".join(_shown(key, each) for each in values.values())
            continue
        shown = _shown(key, summary[key])
        if summary.get(f"{key}_lower") is not None and not summary.get("exact"):
            shown += f" (bounds {summary[f'{key}_lower']:.6g} to {summary[f'{key}_upper']:.6g})"
        yield (f"{name}, macro" if key == "average_precision" and "micro_" + key in summary else name), shown
    if options and options.pos_label is not None:
        yield "Positive label", str(options.pos_label)[:_MAX_LABEL]


def html_table(caption: str, rows: Iterable[tuple[str, str]]) -> str:
    from html import escape  # slow to import

    body = "".join(
        f'<tr><th style="text-align:left">{escape(name)}</th>'
        f'<td style="text-align:left;max-width:36em">{escape(value)}</td></tr>'
        for name, value in rows
    )
    # The classes keep MathJax from reading a label's dollar signs as a formula.
    return f'<table class="tex2jax_ignore mathjax_ignore"><caption>{escape(caption)}</caption>{body}</table>'


class Displayed:
    """Gives both to a class that has a summary."""

    def summary(self) -> dict[str, Any]:
        raise NotImplementedError

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """The numbers of `summary()` as a flat dict of finite floats, for MLflow, W&B or any other logger.

        Undefined values, text and lists are left out.

        Args:
            prefix: Text to put before every key, such as `"val/"`.
        """
        return _measures.summary.flattened(self.summary(), prefix)

    def _repr_html_(self) -> str:
        return html_table(type(self).__name__, _rows(self.summary(), getattr(self, "_options", None)))

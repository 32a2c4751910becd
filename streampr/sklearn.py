"""Exact, faster stand-ins for two functions of ``sklearn.metrics``, for rows that are all in memory.

Signatures, results and conventions are scikit-learn's, also where the accumulators differ: with no positives
AP is 0, infinite scores are refused, and negative weights are taken. Errors and warnings carry the phrases
that callers match in scikit-learn's. Only the checks of the input are scikit-learn's own code.
"""

from __future__ import annotations

import numbers
import warnings
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import InputValueError
from ._histogram import Floats
from ._input import Mask
from ._measures import exact
from ._optional import needs

with needs("streampr.sklearn", package="scikit-learn"):
    from sklearn.utils import assert_all_finite, check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import type_of_target

__all__ = ["average_precision_score", "precision_recall_curve"]

_Average = Literal["micro", "samples", "weighted", "macro"]
_NO_POSITIVES = "No positive class found in y_true, recall is set to one for all thresholds."


class _Target(NamedTuple):
    kind: str
    labels: NDArray[Any]
    classes: list[Any]  # ascending; empty for a multilabel target


def _read_target(y_true: Any, supported: tuple[str, ...]) -> _Target:
    labels = np.asarray(y_true) if hasattr(y_true, "__array__") else None
    if labels is not None and labels.ndim == 1 and labels.size and labels.dtype.kind in "biuf":
        # Finding the distinct labels of a long array costs as much as all the rest, and mostly there are two.
        ends = np.array([labels.min(), labels.max()])
        if ((labels == ends[0]) | (labels == ends[1])).all() and type_of_target(ends, "y_true") == "binary":
            return _Target("binary", labels, np.unique(ends).tolist())
    kind = type_of_target(y_true, input_name="y_true")
    if kind not in supported:
        raise InputValueError(f"{kind} format is not supported: y_true must be {' or '.join(supported)}")
    if kind == "multilabel-indicator":
        return _Target(kind, check_array(y_true, input_name="y_true"), [])
    labels = column_or_1d(y_true)
    if not len(labels):
        raise InputValueError("y_true is empty: at least one row is needed")
    return _Target(kind, labels, np.unique(labels).tolist())


def _read_scores(y_score: Any) -> NDArray[Any]:
    scores = column_or_1d(y_score)
    if scores.dtype.kind == "O":
        scores = scores.astype(np.float64)
    if scores.dtype.kind not in "biuf":
        raise InputValueError(f"y_score has dtype {scores.dtype}: it must hold real numbers")
    assert_all_finite(scores)
    return scores


def _read_weights(sample_weight: Any) -> Floats | None:
    if sample_weight is None:
        return None
    weights = check_array(
        column_or_1d(sample_weight), ensure_2d=False, dtype=float, input_name="sample_weight"
    )
    if not weights.any():
        raise InputValueError("Sample weights must contain at least one non-zero number.")
    return weights


def _check_pos_label(pos_label: Any) -> None:
    if not isinstance(pos_label, numbers.Real | str | np.bool_):
        raise InputValueError(f"pos_label is {pos_label!r}: it must be a number, a boolean or a string")


def _is_positive(target: _Target, pos_label: Any) -> Mask:
    if pos_label not in target.classes:
        return np.zeros(target.labels.shape, bool)
    return np.asarray(target.labels == pos_label)


def _weighing(positive: Mask, scores: NDArray[Any], weights: Floats | None) -> tuple[Any, Any, Any]:
    """Without the rows of weight zero."""
    if weights is None or weights.all():
        return positive, scores, weights
    return positive[weights != 0], scores[weights != 0], weights[weights != 0]


def _binary_ap(positive: Mask, scores: NDArray[Any], weights: Floats | None) -> float:
    ap = exact.exact_ap(*_weighing(positive, scores, weights))
    if ap is None:
        warnings.warn(_NO_POSITIVES, UserWarning, stacklevel=2)
    return ap or 0.0


def _averaged_ap(
    labels: NDArray[Any], scores: NDArray[Any], weights: Floats | None, average: _Average | None
) -> float | Floats:
    positive = labels == 1
    if average == "micro":
        repeated = None if weights is None else np.repeat(weights, labels.shape[1])
        return _binary_ap(positive.ravel(), scores.ravel(), repeated)
    if average == "samples":
        each = [_binary_ap(*row, None) for row in zip(positive, scores, strict=True)]
        return float(np.average(each, weights=weights))
    support = None
    if average == "weighted":
        support = labels.sum(axis=0) if weights is None else weights @ labels
        if np.isclose(support.sum(), 0):
            return 0.0
    each = [_binary_ap(*column, weights) for column in zip(positive.T, scores.T, strict=True)]
    return np.array(each) if average is None else float(np.average(each, weights=support))


def average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    average: _Average | None = "macro",
    pos_label: float | bool | str = 1,
    sample_weight: Any = None,
) -> Any:
    """Step average precision: a float, or with ``average=None`` and many classes an array.

    Args:
        y_true: Binary or multiclass labels ``(n,)``, or indicators ``(n, C)``.
        y_score: ``(n,)`` for binary labels, otherwise ``(n, C)`` with the classes in sorted order.
        average: For many classes: ``"macro"``, ``"weighted"``, ``"micro"``, ``"samples"`` or None.
        pos_label: The positive one of two labels.
        sample_weight: A weight for each row.
    """
    if average not in (None, "macro", "weighted", "micro", "samples"):
        raise InputValueError(
            f"average is {average!r}: it must be 'macro', 'weighted', 'micro', 'samples' or None"
        )
    _check_pos_label(pos_label)
    target = _read_target(y_true, ("binary", "multiclass", "multilabel-indicator"))
    if target.kind == "binary" and len(target.classes) == 2 and pos_label not in target.classes:
        raise InputValueError(
            f"pos_label={pos_label} is not a valid label. It should be one of {np.array(target.classes)}"
        )
    if target.kind != "binary" and pos_label != 1:
        raise InputValueError(
            f"Parameter pos_label is fixed to 1 for {target.kind} y_true. "
            "Do not set pos_label or set pos_label to 1."
        )
    check_consistent_length(target.labels, y_score, sample_weight)
    weights = _read_weights(sample_weight)
    if target.kind == "binary":
        return _binary_ap(_is_positive(target, pos_label), _read_scores(y_score), weights)
    labels = target.labels
    if target.kind == "multiclass":
        labels = labels[:, None] == np.array(target.classes, labels.dtype)
    if np.shape(y_score) != labels.shape:
        raise InputValueError(
            "`y_score` needs to be of shape `(n_samples, n_classes)`, since `y_true` contains multiple "
            f"classes. Got `y_score.shape={np.shape(y_score)}`, and y_true asks for {labels.shape}."
        )
    return _averaged_ap(labels, check_array(y_score), weights, average)


def precision_recall_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: float | bool | str | None = None,
    sample_weight: Any = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, NDArray[Any]]:
    """Precision, recall and ascending thresholds. The first two end with an extra point, (1, 0).

    Args:
        y_true: Labels ``(n,)``.
        y_score: Scores ``(n,)``.
        pos_label: The positive label, against all others. Not needed for {0, 1} or {-1, 1}.
        sample_weight: A weight for each row.
        drop_intermediate: Whether to leave out the points that a plot would not show.
    """
    if not isinstance(drop_intermediate, bool | np.bool_):
        raise InputValueError(f"drop_intermediate is {drop_intermediate!r}: it must be True or False")
    target = _read_target(y_true, ("binary",) if pos_label is None else ("binary", "multiclass"))
    if pos_label is None:
        if target.classes not in ([0, 1], [-1, 1], [0], [-1], [1]):
            raise InputValueError(
                f"y_true takes value in {{{', '.join(map(repr, target.classes))}}} and pos_label is not "
                "specified: either make y_true take value in {0, 1} or {-1, 1} or pass pos_label explicitly."
            )
        pos_label = 1
    _check_pos_label(pos_label)
    check_consistent_length(target.labels, y_score, sample_weight)
    rows = _is_positive(target, pos_label), _read_scores(y_score), _read_weights(sample_weight)
    counts = exact.exact_counts(*_weighing(*rows))
    if not counts.tp[0]:
        warnings.warn(_NO_POSITIVES, UserWarning, stacklevel=2)
    return exact.exact_curve(counts, drop_intermediate)

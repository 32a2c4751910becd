"""Exact, faster stand-ins for four functions of ``sklearn.metrics``, for rows that are all in memory.

Signatures, results and conventions are scikit-learn's, also where the accumulators differ: with no positives
AP is 0, infinite scores raise an error, and negative weights are allowed. Errors and warnings contain
scikit-learn's phrases. Only the checks of the input are scikit-learn's own code.
"""

from __future__ import annotations

import numbers
import warnings
from collections.abc import Callable
from functools import partial
from itertools import combinations
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._errors import InputValueError
from ._histogram import Floats
from ._input import Mask
from ._measures import exact, roc
from ._optional import needs

with needs("streampr.sklearn", package="scikit-learn"):
    from sklearn.exceptions import UndefinedMetricWarning
    from sklearn.utils import assert_all_finite, check_array, check_consistent_length, column_or_1d
    from sklearn.utils.multiclass import type_of_target

__all__ = ["average_precision_score", "precision_recall_curve", "roc_auc_score", "roc_curve"]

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


def _averaged(
    measure: Callable[[Mask, NDArray[Any], Floats | None], float],
    labels: NDArray[Any],
    scores: NDArray[Any],
    weights: Floats | None,
    average: _Average | None,
) -> float | Floats:
    positive, shares = labels == 1, None
    if average == "micro":
        repeated = None if weights is None else np.repeat(weights, labels.shape[1])
        return measure(positive.ravel(), scores.ravel(), repeated)
    if average == "weighted":
        shares = labels.sum(axis=0) if weights is None else weights @ labels
        if np.isclose(shares.sum(), 0):
            return 0.0
    if average == "samples":
        positive, scores, shares, weights = positive.T, scores.T, weights, None
    each = np.array([measure(*column, weights) for column in zip(positive.T, scores.T, strict=True)])
    if average is None:
        return each
    return float(np.average(each if shares is None else np.where(shares == 0, 0, each), weights=shares))


def _check_average(average: Any) -> None:
    if average not in (None, "macro", "weighted", "micro", "samples"):
        raise InputValueError(
            f"average is {average!r}: it must be 'macro', 'weighted', 'micro', 'samples' or None"
        )


def _check_columns(labels: NDArray[Any], y_score: Any) -> None:
    if np.shape(y_score) != labels.shape:
        raise InputValueError(
            "`y_score` needs to be of shape `(n_samples, n_classes)`, since `y_true` contains multiple "
            f"classes. Got `y_score.shape={np.shape(y_score)}`, and y_true asks for {labels.shape}."
        )


def average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    average: _Average | None = "macro",
    pos_label: float | bool | str = 1,
    sample_weight: Any = None,
) -> Any:
    """Exact average precision: a float, or with ``average=None`` and many classes an array.

    Args:
        y_true: Binary or multiclass labels ``(n,)``, or indicators ``(n, C)``.
        y_score: ``(n,)`` for binary labels, otherwise ``(n, C)`` with the classes in sorted order.
        average: For many classes: ``"macro"``, ``"weighted"``, ``"micro"``, ``"samples"`` or None.
        pos_label: The positive one of two labels.
        sample_weight: A weight for each row.

    Examples:
        >>> from streampr.sklearn import average_precision_score
        >>> round(float(average_precision_score([1, 0, 1], [0.9, 0.6, 0.3])), 3)
        0.833
    """
    _check_average(average)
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
    _check_columns(labels, y_score)
    return _averaged(_binary_ap, labels, check_array(y_score), weights, average)


def _curve_counts(
    y_true: Any, y_score: Any, pos_label: Any, sample_weight: Any, drop_intermediate: Any
) -> exact.ExactCounts:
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
    return exact.exact_counts(*_weighing(*rows))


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
    counts = _curve_counts(y_true, y_score, pos_label, sample_weight, drop_intermediate)
    if not counts.tp[0]:
        warnings.warn(_NO_POSITIVES, UserWarning, stacklevel=2)
    return exact.exact_curve(counts, drop_intermediate)


def _roc(counts: exact.ExactCounts, corners_only: bool) -> tuple[Floats, Floats, Floats]:
    fpr, tpr, thresholds = exact.exact_roc(counts, corners_only)
    for rate, lacking, name in ((fpr, "negative", "false"), (tpr, "positive", "true")):
        if np.isnan(rate[0]):
            message = f"No {lacking} samples in y_true, {name} positive value should be meaningless"
            warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
    return fpr, tpr, thresholds


def roc_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: float | bool | str | None = None,
    sample_weight: Any = None,
    drop_intermediate: bool = True,
) -> tuple[Floats, Floats, Floats]:
    """The false and true positive rates, and descending thresholds. They start at (0, 0) and inf.

    The arguments are those of ``precision_recall_curve``.
    """
    counts = _curve_counts(y_true, y_score, pos_label, sample_weight, drop_intermediate)
    return _roc(counts, drop_intermediate)


def _binary_auc(
    positive: Mask, scores: NDArray[Any], weights: Floats | None, max_fpr: float | None = None
) -> float:
    if positive.all() or not positive.any():
        message = "Only one class is present in y_true. ROC AUC score is not defined in that case."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=3)
        return np.nan
    if weights is None and max_fpr is None:
        return exact.exact_roc_auc(positive, scores)
    fpr, tpr, _ = _roc(exact.exact_counts(*_weighing(positive, scores, weights)), corners_only=True)
    if np.isnan(fpr[0]):
        return np.nan
    steps = np.diff(fpr if max_fpr is None else fpr[: np.searchsorted(fpr, max_fpr, "right")])
    if (steps < 0).any():
        raise InputValueError(
            "negative weights make the false positive rate neither increasing nor decreasing"
        )
    if max_fpr is None:
        return float((steps * (tpr[1:] + tpr[:-1])).sum() / 2)
    return roc.partial_area(fpr, tpr, max_fpr)


def _class_columns(target: _Target, scores: NDArray[Any], labels: Any) -> Mask:
    """For each column of a multiclass target's scores, the rows of its class."""
    classes = np.array(target.classes) if labels is None else column_or_1d(labels)
    if scores.ndim != 2:
        _check_columns(np.empty((len(scores), len(classes))), scores)
    if not np.allclose(1, scores.sum(axis=1)):
        raise InputValueError("y_score must hold probabilities for a multiclass ROC AUC: rows that sum to 1")
    ordered = np.unique(classes)
    if not np.array_equal(ordered, classes):
        raise InputValueError(
            f"Parameter 'labels' must be {'ordered' if len(ordered) == len(classes) else 'unique'}"
        )
    if len(classes) != scores.shape[1]:
        counted = "classes in y_true" if labels is None else f"given labels, {len(classes)},"
        raise InputValueError(
            f"Number of {counted} not equal to the number of columns in 'y_score', {scores.shape[1]}"
        )
    if not set(target.classes) <= set(classes.tolist()):
        raise InputValueError("'y_true' contains labels not in parameter 'labels'")
    return np.asarray(target.labels[:, None] == classes)


def _one_against_one(members: Mask, scores: NDArray[Any], average: _Average) -> float:
    """The mean over the pairs of classes that have rows, each judged by both of its columns."""
    rows = {column: np.flatnonzero(mask) for column, mask in enumerate(members.T) if mask.any()}
    areas, sizes = [], []
    for first, second in combinations(rows, 2):
        both = np.concatenate([rows[first], rows[second]])
        areas.append(np.mean([_binary_auc(members[both, c], scores[both, c], None) for c in (first, second)]))
        sizes.append(len(both))
    return float(np.average(areas, weights=sizes if average == "weighted" else None))


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: _Average | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: Literal["raise", "ovr", "ovo"] = "raise",
    labels: Any = None,
) -> Any:
    """The area under the ROC curve: a float, or with ``average=None`` and many classes an array.

    Args:
        y_true: Binary or multiclass labels ``(n,)``, or indicators ``(n, C)``.
        y_score: ``(n,)``, for the greater of two labels; otherwise ``(n, C)``. A multiclass row sums to 1.
        average: For many classes: ``"macro"``, ``"weighted"``, ``"micro"``, ``"samples"`` or None.
        sample_weight: A weight for each row.
        max_fpr: The area up to this false positive rate, scaled so that chance gives 0.5. Not for multiclass.
        multi_class: Multiclass labels need ``"ovr"``, each against the rest, or ``"ovo"``, each pair.
        labels: The classes of a multiclass ``y_score``'s columns, in sorted order, if some have no rows.
    """
    _check_average(average)
    if max_fpr is not None and not (isinstance(max_fpr, numbers.Real) and 0 < float(max_fpr) <= 1):
        raise InputValueError(f"max_fpr is {max_fpr!r}: it must be above 0 and at most 1, or None")
    if multi_class not in ("raise", "ovr", "ovo"):
        raise InputValueError(f"multi_class is {multi_class!r}: it must be 'raise', 'ovr' or 'ovo'")
    measure = partial(_binary_auc, max_fpr=None if max_fpr == 1 else max_fpr)
    target = _read_target(y_true, ("binary", "multiclass", "multilabel-indicator"))
    scores = check_array(y_score, ensure_2d=False)
    if target.kind == "multiclass" or (target.kind == "binary" and scores.shape[1:] > (2,)):
        _check_multiclass(average, sample_weight, max_fpr, multi_class)
        indicators = _class_columns(target, scores, labels)
    elif target.kind == "binary":
        check_consistent_length(target.labels, scores, sample_weight)
        return measure(
            _is_positive(target, target.classes[-1]), _read_scores(scores), _read_weights(sample_weight)
        )
    else:
        indicators = target.labels
    check_consistent_length(indicators, scores, sample_weight)
    _check_columns(indicators, scores)
    if multi_class == "ovo" and target.kind != "multilabel-indicator" and average:
        return _one_against_one(indicators, scores, average)
    return _averaged(measure, indicators, scores, _read_weights(sample_weight), average)


def _check_multiclass(average: Any, sample_weight: Any, max_fpr: Any, multi_class: str) -> None:
    if max_fpr not in (None, 1):
        raise InputValueError(
            "Partial AUC computation not available in multiclass setting, "
            f"'max_fpr' must be set to `None`, received `max_fpr={max_fpr}` instead"
        )
    if multi_class == "raise":
        raise InputValueError("multi_class must be in ('ovo', 'ovr'), as there are more than two classes")
    averages = ("micro", "macro", "weighted", None)[multi_class == "ovo" :]
    if average not in averages:
        raise InputValueError(f"average must be one of {averages} for multiclass problems")
    if multi_class == "ovo" and average is None:
        raise NotImplementedError("average=None is not implemented for multi_class='ovo'.")
    if multi_class == "ovo" and sample_weight is not None:
        raise InputValueError(
            "sample_weight is not supported for multiclass one-vs-one ROC AUC, "
            "'sample_weight' must be None in this case"
        )

"""The arguments that the metrics share: their types, their checks and their descriptions."""

from __future__ import annotations

import inspect
import textwrap
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, TypedDict

import numpy as np
import torch
from torch import Tensor

from .._errors import InputValueError
from .._histogram import MAX_PINS
from .._input import Label, NanPolicy, checked_pins, real_number, whole_number
from .._outputs import FromLogits

Thresholds = int | Sequence[float] | Tensor | None
Average = Literal["micro", "macro", "weighted", "none"] | None
CurveAverage = Literal["micro", "macro"] | None


class CommonKeywords(TypedDict, total=False):
    """Those of streampr, and then those of ``torchmetrics.Metric``."""

    zero_division: float | None
    pinned_thresholds: Sequence[float]
    max_bins: int | None
    adaptive: bool
    nan_policy: NanPolicy
    pos_label: Label | None
    dist_sync_on_step: bool
    sync_on_compute: bool
    process_group: Any
    dist_sync_fn: Callable[..., Any] | None
    distributed_available_fn: Callable[[], bool] | None
    compute_on_cpu: bool
    compute_with_cache: bool


class Keywords(CommonKeywords, total=False):
    from_logits: FromLogits


def as_pins(thresholds: Thresholds) -> list[float]:
    """In the order given, which is the order of the results."""
    if thresholds is None:
        return []
    if isinstance(thresholds, int | np.integer):
        count = whole_number(thresholds, "thresholds", 2, MAX_PINS)
        return torch.linspace(0, 1, count, dtype=torch.float32, device="cpu").tolist()
    values = thresholds.tolist() if isinstance(thresholds, Tensor | np.ndarray) else thresholds
    if not isinstance(values, list | tuple) or not 0 < len(values) <= MAX_PINS:
        raise InputValueError(
            f"thresholds is {thresholds!r:.80}: it must be a count, or a list or 1-D tensor of 1 to "
            f"{MAX_PINS:,} numbers. None gives the whole curve, also in bounded memory"
        )
    checked_pins(values)
    return [float(value) for value in values]


def checked_zero_division(value: Any) -> float | None:
    if value is not None and (real_number(value, "zero_division") < 0 or value > 1):
        raise InputValueError(f"zero_division is {value!r}: it must be from 0 to 1, NaN or None")
    return None if value is None else float(value)


_MEANINGS = {
    "preds": "Scores: ``(N, ...)`` for a binary task, otherwise ``(N, C, ...)``.",
    "target": "Class numbers ``(N, ...)`` for a multiclass task, otherwise labels shaped like ``preds``.",
    "sample_weight": "A weight for each sample, ``(N,)``, or for each position in it, ``(N, ...)``.",
    "task": '``"binary"``, ``"multiclass"`` or ``"multilabel"``.',
    "num_classes": "The number of classes of a multiclass task: the size of axis 1 of ``preds``.",
    "num_labels": "The number of labels of a multilabel task: the size of axis 1 of ``preds``.",
    "thresholds": "None uses every score as a threshold. Or give up to 1,000: a list, a tensor, or how many "
    "to spread evenly over [0, 1]. Memory is bounded either way.",
    "average": 'For a multiclass task: None takes each class against the rest, ``"micro"`` pools all scores '
    'into one curve, and ``"macro"`` takes the mean of the classes\' curves.',
    "max_fpr": "For a binary task: the area only up to this false positive rate, scaled so that random "
    "scores still give 0.5.",
    **{
        f"min_{rate}": f"The lowest {rate} to accept, from 0 to 1."
        for rate in ("precision", "recall", "sensitivity", "specificity")
    },
    "ignore_index": "Rows with this target are skipped.",
    "validate_args": "Has no effect: input is always checked.",
    "normalization": "Has no effect: scores are used as they are, unless you pass ``from_logits=True``.",
    "from_logits": 'True applies a softmax. ``"log_odds"`` ranks like a softmax that never rounds to 0 or 1. '
    "False uses the scores as they are; so does None, but it warns once if one lies outside [0, 1].",
    "**kwargs": "The keywords that all of these metrics take, such as ``zero_division`` and ``max_bins``. "
    "``help(streampr.torch)`` lists them.",
}
_OF_AREAS = {
    "thresholds": "Has no effect: the area needs no thresholds to stay in bounded memory.",
    "average": 'How to combine classes or labels: ``"macro"`` is their mean, ``"weighted"`` weighs them by '
    'their positives, ``"micro"`` pools all scores, and ``"none"`` or None gives a value for each.',
}
_OF_RETRIEVAL = {
    "empty_target_action": 'A query with no relevant document counts as 0 (``"neg"``), as 1 (``"pos"``), not '
    'at all (``"skip"``), or is an ``"error"``.',
    "top_k": "Judge only this many of each query's highest scores. By default all count.",
    "adaptive_k": "For a query with fewer documents than ``top_k``, divide by their number instead.",
    "aggregation": 'How to combine the queries: ``"mean"``, ``"median"``, ``"min"``, ``"max"``, or a '
    "function of the values and ``dim``.",
    "whole_queries": "Pass True if no query is split between batches or ranks. Memory is then constant, and "
    "the aggregation must be the mean. Otherwise every row is kept until ``reset()``.",
    "**kwargs": "The keywords of ``torchmetrics.Metric``.",
}


def constructor(metric: type) -> Callable[..., Any]:
    """A ``task=`` wrapper has its signature on ``__new__``."""
    return metric.__new__ if "__new__" in vars(metric) else metric.__init__  # type: ignore[misc]


def parameters_of(metric: type) -> list[inspect.Parameter]:
    return list(inspect.signature(constructor(metric)).parameters.values())[1:]


def described(text: str, metric: type, parameters: Iterable[inspect.Parameter]) -> str:
    """A docstring with an ``Args:`` section for these parameters of ``metric``, before its examples."""
    meanings = _MEANINGS | (_OF_AREAS if metric.__name__.endswith(("AveragePrecision", "AUROC")) else {})
    meanings |= _OF_RETRIEVAL if metric.__name__.startswith("Retrieval") else {}
    names = ["**" * (each.kind is each.VAR_KEYWORD) + each.name for each in parameters]
    wrapper = textwrap.TextWrapper(100, initial_indent=" " * 4, subsequent_indent=" " * 8)
    entries = "\n".join(wrapper.fill(f"{name}: {meanings[name]}") for name in names)
    before, heading, examples = inspect.cleandoc(text).partition("\n\nExamples:")
    return f"{before}\n\nArgs:\n{entries}{heading}{examples}"

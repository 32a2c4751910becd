"""A model's labels and outputs, with the classes on the last axis, as rows of an accumulator.

The task is read from the shapes, never from the values, so that every batch is treated alike.
"""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from . import MulticlassPRAccumulator, MultilabelPRAccumulator
from ._accumulators import PRAccumulator, options_of
from ._errors import InputTypeError, InputValueError
from ._input import Source, Task

Average = Literal["macro", "micro", "weighted"]

FromLogits = bool | Literal["log_odds"] | None

_SLICE_CELLS = 1 << 18


def checked_from_logits(value: Any) -> FromLogits:
    if isinstance(value, str) and value != "log_odds":
        raise InputValueError(f"from_logits is {value!r}: it must be True, False, 'log_odds' or None")
    if value not in (None, True, False, "log_odds"):
        raise InputTypeError(f"from_logits is {value!r}: it must be True, False, 'log_odds' or None")
    return value if value in (None, "log_odds") else bool(value)


def positive_column(pos_label: Any) -> int:
    """Which of two classes' scores is the positive one's."""
    if pos_label not in (None, 0, 1):
        raise InputValueError(
            f"pos_label is {pos_label!r}, but there is a score for each of two classes, 0 and 1: "
            "pass only the positive class's score"
        )
    return 1 if pos_label is None else int(pos_label)


def choose(outputs: Any, output: int | str | None, name: str) -> Any:
    """One entry of a tuple, list or dict of arrays: ``output``, or the first. An array stays as it is."""
    if not isinstance(outputs, tuple | list | Mapping):
        return outputs
    keys = list(outputs) if isinstance(outputs, Mapping) else list(range(len(outputs)))
    if output is None or len(keys) == 1:
        return outputs[keys[0]]
    if output not in keys:
        raise InputValueError(f"output is {output!r}, but the {name} have only {keys}")
    return outputs[output]  # type: ignore[index]


def log_odds(logits: Any) -> NDArray[np.float64]:
    """``logit(softmax(row))``: softmax's ranking, without the ties of probabilities that round to 0 or 1."""
    result = np.empty(tuple(logits.shape))
    step = max(_SLICE_CELLS // result.shape[1], 1)
    for first in range(0, len(result), step):
        result[first : first + step] = _log_odds(_as_numpy(logits[first : first + step], "y_score"))
    return result


def _log_odds(logits: NDArray[Any]) -> NDArray[np.float64]:
    def minus(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        return np.where(a == b, 0.0, a - b)  # equal infinities are tied

    logits = logits.astype(np.float64)
    top = logits.argmax(axis=1, keepdims=True)
    highest = np.take_along_axis(logits, top, 1)
    with np.errstate(all="ignore"):
        below = minus(logits, highest)
        if logits.shape[1] == 2:
            return below - below[:, ::-1]
        shares = np.exp(below)
        result = below - np.log(shares.sum(axis=1, keepdims=True) - shares)
        # That subtraction cancels for the top class, so its rivals are summed afresh.
        np.put_along_axis(logits, top, -np.inf, 1)
        second = logits.max(axis=1, keepdims=True)
        shares = np.exp(minus(logits, second))
        np.put_along_axis(shares, top, 0.0, 1)
        np.put_along_axis(result, top, minus(highest, second) - np.log(shares.sum(axis=1, keepdims=True)), 1)
    return result


def _as_numpy(value: Any, name: str) -> NDArray[Any]:
    source = Source(value, name)
    return source.read(0, source.size).reshape(source.shape)


def _class_numbers(one_hot: NDArray[Any]) -> NDArray[Any]:
    hot = one_hot == 1
    wrong = (hot.sum(axis=1) != 1) | (hot != (one_hot != 0)).any(axis=1)
    if wrong.any():
        raise InputValueError(
            f"y_true is not one-hot at row {wrong.argmax()}: pass class numbers, or task='multilabel' "
            "if a row may have any number of labels"
        )
    return hot.argmax(axis=1)


class OutputCounter:
    """Makes the accumulator that the first batch calls for, and feeds it."""

    def __init__(self, task: Task | None, from_logits: FromLogits, options: dict[str, Any]) -> None:
        if task not in (None, "binary", "multiclass", "multilabel"):
            raise InputValueError(f"task is {task!r}: pass 'binary', 'multiclass', 'multilabel' or None")
        self._pos_label = options_of(PRAccumulator(**options)).pos_label
        self._task, self._from_logits, self._options = task, checked_from_logits(from_logits), options
        self._layout: tuple[Task, int] | None = None
        self.accumulator: Any = None

    def update(self, labels: Any, scores: Any, weights: Any = None) -> None:
        """Add a batch of NumPy arrays or tensors. Weights are for each sample, or each place in a sample."""
        task, classes = layout = self._read_shapes(tuple(labels.shape), tuple(scores.shape))
        if self._layout not in (None, layout):
            raise InputValueError(
                f"a batch of labels {tuple(labels.shape)} and scores {tuple(scores.shape)} does not fit the "
                "earlier ones: pass task='binary' if every cell is a prediction of its own"
            )
        places = tuple(scores.shape[:-1] if classes > 1 or task == "multilabel" else scores.shape)
        if weights is not None:
            weights = _spread(_as_numpy(weights, "sample_weight"), places)
        if task == "multilabel":
            labels, scores = labels.reshape(-1, classes), scores.reshape(-1, classes)
        elif classes == 1:
            labels, scores = labels.reshape(-1), scores.reshape(-1)
        else:
            if tuple(labels.shape) == tuple(scores.shape):
                labels = _class_numbers(_as_numpy(labels, "y_true").reshape(-1, classes))
            labels, scores = labels.reshape(-1), self._rank_classes(scores.reshape(-1, classes))
            if task == "binary":
                scores = scores[:, positive_column(self._pos_label)]
        accumulator = self.accumulator if self._layout else self._new(task, classes)
        accumulator.update(labels, scores, weights)
        self.accumulator, self._layout = accumulator, layout

    def _read_shapes(self, labels: tuple[int, ...], scores: tuple[int, ...]) -> tuple[Task, int]:
        """The task, and the number of scores for each row."""
        task = self._task
        if len(scores) > 1 and scores[-1] > 1 and labels in (scores[:-1], (*scores[:-1], 1)):
            if task == "multiclass" or (task is None and scores[-1] > 2):
                return "multiclass", scores[-1]
            if task != "multilabel" and scores[-1] == 2:
                return "binary", 2
        elif labels == scores and len(scores) > 1:
            if task == "multilabel" or (task == "multiclass" and scores[-1] > 1):
                return task, scores[-1]
            if task == "binary" or (task is None and scores[-1] == 1):
                return "binary", 2 if scores[-1] == 2 else 1  # two columns of labels are one-hot
            if task is None and len(scores) == 2:
                return "multilabel", scores[-1]
        elif task in (None, "binary") and (
            labels == scores or labels == (*scores, 1) or scores == (*labels, 1)
        ):
            return "binary", 1
        raise InputValueError(
            f"labels of shape {labels} and scores of shape {scores} "
            + (f"do not fit task={task!r}" if task else "do not tell the task: pass task=, or check output=")
            + ". Scores need the labels' shape, or one more axis at the end with a score for each class"
        )

    def _rank_classes(self, scores: Any) -> Any:
        if self._from_logits:
            return log_odds(scores)
        if self._from_logits is None and bool(((scores < 0) | (scores > 1)).any()):
            self._from_logits = False
            warnings.warn(
                "some scores lie outside [0, 1]: pass from_logits=True if they are logits, as softmax "
                "changes the ranking within a class, or from_logits=False to take them as they are",
                stacklevel=2,
            )
        return scores

    def _new(self, task: Task, classes: int) -> Any:
        if task == "binary":
            return PRAccumulator(**self._options)
        if task == "multilabel":
            return MultilabelPRAccumulator(classes, **self._options)
        if self._pos_label is not None:
            raise InputValueError(
                f"pos_label is {self._pos_label!r}, but there are {classes} classes: leave it out"
            )
        options = {name: value for name, value in self._options.items() if name != "pos_label"}
        return MulticlassPRAccumulator(classes, **options)


def _spread(weights: NDArray[Any], places: tuple[int, ...]) -> NDArray[Any]:
    shape = weights.shape[:-1] if weights.ndim > 1 and weights.shape[-1] == 1 else weights.shape
    if shape != places[: len(shape)]:
        raise InputValueError(
            f"sample_weight has shape {weights.shape}, which does not fit rows of shape {places}"
        )
    return np.broadcast_to(weights.reshape(shape + (1,) * (len(places) - len(shape))), places).reshape(-1)


def checked_average(average: Any) -> Average:
    if average not in ("macro", "micro", "weighted"):
        raise InputValueError(f"average is {average!r}: it must be 'macro', 'micro' or 'weighted'")
    return average


def log_entries(accumulator: Any, average: Average, name: str) -> dict[str, float]:
    """The AP and its bounds, as plain floats for a framework's log."""
    how = () if isinstance(accumulator, PRAccumulator) else (average,)
    estimate = accumulator.average_precision(*how)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the estimate has said it
        lower, upper = accumulator.average_precision_bounds(*how)
    return {name: estimate, f"{name}_lower": lower, f"{name}_upper": upper}


class RoundMetric:
    """What boosted trees ask after each round: the AP of a whole validation set."""

    _NAME = "average_precision"

    def __init__(
        self,
        *,
        name: str | None = None,
        task: Task | None = None,
        average: Average = "macro",
        from_logits: FromLogits = None,
        **options: Any,
    ) -> None:
        """Make the metric. After each round, ``accumulator`` holds the rows of the last validation set.

        Args:
            name: Its name in the logs.
            task: ``"binary"``, ``"multiclass"`` or ``"multilabel"``. By default the shapes decide.
            average: How to combine classes: ``"macro"``, ``"micro"`` or ``"weighted"``.
            from_logits: Pass True for the raw margins that a custom multiclass objective gives.
            **options: Those of ``PRAccumulator``. Here ``max_bins`` is None by default, which is exact.
        """
        self.__name__ = self._checked_name(self._NAME if name is None else name)
        self._average = checked_average(average)
        # The rows are all in memory, and trees give many of them nearly the same score.
        self._settings = task, from_logits, {"max_bins": None, **options}
        self.accumulator: Any = OutputCounter(*self._settings).accumulator

    def _checked_name(self, name: str) -> str:
        return name

    def _measure(self, first: Any, second: Any, weights: Any) -> float:
        """``train`` passes the scores and a data set, and the estimators the labels and the scores."""
        labels, scores = first, second
        if hasattr(second, "get_label"):
            labels, scores, weights = second.get_label(), first, second.get_weight()
        labels, scores = np.asarray(labels), np.asarray(scores)
        if labels.size == scores.size:  # XGBoost flattens the labels of a multilabel set
            labels = labels.reshape(scores.shape)
        counter = OutputCounter(*self._settings)
        counter.update(labels, scores, weights if weights is not None and len(weights) else None)
        self.accumulator = counter.accumulator
        how = () if isinstance(self.accumulator, PRAccumulator) else (self._average,)
        return self.accumulator.average_precision(*how)

    def __getstate__(self) -> dict[str, Any]:
        """A fitted estimator keeps its metric, which should not add the validation rows to its pickle."""
        return {**self.__dict__, "accumulator": None}

"""Hugging Face: a ``compute_metrics`` for ``Trainer`` that keeps no predictions.

It needs nothing from transformers but the ``EvalPrediction`` that it is called with.
"""

from __future__ import annotations

import inspect
import sys
import weakref
from collections.abc import Iterator
from typing import Any

import numpy as np

from ._errors import InputValueError
from ._input import Task
from ._outputs import Average, FromLogits, OutputCounter, checked_average, choose, log_entries

__all__ = ["AveragePrecision"]


def _calling_trainer() -> Any:
    """Lists do not say whether they hold batches or rows, but the ``Trainer`` that made them does."""
    frame: Any = inspect.currentframe()
    while frame and not hasattr(frame.f_locals.get("self"), "gather_function"):
        frame = frame.f_back
    return frame and frame.f_locals["self"]


def _stacked(outputs: list[Any], labels: list[Any], trainer: Any) -> tuple[Any, Any]:
    """One batch from the lists of rows that ``eval_use_gather_object=True`` makes on several ranks."""
    same_shapes = len({getattr(row, "shape", None) for row in outputs}) == 1
    if len(outputs) != len(labels) or not same_shapes or (trainer and len(trainer.label_names) > 1):
        raise InputValueError(
            "eval_use_gather_object=True has mixed up the model's several outputs or labels: turn it off, or "
            "keep only the logits with preprocess_logits_for_metrics"
        )
    stack = np.stack if isinstance(labels[0], np.ndarray | np.generic) else sys.modules["torch"].stack
    return stack(outputs), stack(labels)


def _batches(outputs: Any, labels: Any) -> Iterator[tuple[Any, Any]]:
    """``eval_do_concat_batches=False`` gives a list of batches, and any batch may be a list of rows."""
    if not isinstance(labels, list):
        yield outputs, labels
        return
    trainer = _calling_trainer()
    gathers_rows = trainer and trainer.args.eval_use_gather_object and trainer.args.world_size > 1
    if (gathers_rows or not trainer) and hasattr(labels[0], "is_cpu"):  # tensors come a batch at a time
        yield _stacked(outputs, labels, trainer)
    elif gathers_rows and trainer.args.eval_do_concat_batches:
        # Each entry is one row of every batch, joined end to end; a short last batch cuts the list short.
        loader = trainer.callback_handler.eval_dataloader
        if not hasattr(loader.dataset, "__len__") or len(labels) * len(loader) != len(loader.dataset):
            raise InputValueError(
                "with eval_use_gather_object=True, Trainer drops rows as it joins batches of unequal sizes: "
                "pass batch_eval_metrics=True or eval_do_concat_batches=False"
            )
        scores, truth = _stacked(outputs, labels, trainer)
        rows = len(loader.dataset)
        yield (scores.reshape(rows, -1), truth.reshape(rows, -1)) if scores.ndim == 2 else (scores, truth)
    else:
        for scores, truth in zip(outputs, labels, strict=True):
            yield _stacked(scores, truth, trainer) if isinstance(truth, list) else (scores, truth)


class AveragePrecision:
    """Average precision as ``compute_metrics`` of a ``Trainer``.

    It logs ``average_precision``, and its bounds as ``average_precision_lower`` and ``_upper``, over the rows
    of all ranks. With ``batch_eval_metrics=True`` in the training arguments, memory is constant.

    Args:
        task: By default the shapes decide: one or two logits per label mean ``"binary"``, more mean
            ``"multiclass"``, and labels of shape ``(n, C)`` mean ``"multilabel"``.
        average: How to combine classes: ``"macro"``, ``"micro"`` or ``"weighted"``.
        from_logits: True or ``"log_odds"`` ranks classes as their softmax would. Pass False if
            ``preprocess_logits_for_metrics`` returns probabilities. A single score is never changed.
        output: If the model has several outputs and labels, the index or key of the one to measure.
        ignore_index: Rows with this label, the padding, are skipped.
        **options: The other options of ``PRAccumulator``.

    Attributes:
        accumulator: The rows of the last finished evaluation; None before there is one.

    Examples:
        >>> import numpy as np
        >>> from types import SimpleNamespace
        >>> from streampr.huggingface import AveragePrecision
        >>> metric = AveragePrecision()  # Trainer(..., compute_metrics=metric) calls it like this:
        >>> batch = SimpleNamespace(predictions=np.array([[0.0, 2], [1, 0]]), label_ids=np.array([1, 0]))
        >>> metric(batch)["average_precision"]
        1.0
    """

    def __init__(
        self,
        *,
        task: Task | None = None,
        average: Average = "macro",
        from_logits: FromLogits = True,
        output: int | str | None = None,
        ignore_index: int | None = -100,
        **options: Any,
    ) -> None:
        self._average = checked_average(average)
        self._output = output
        self._settings = task, from_logits, {"ignore_index": ignore_index, **options}
        self.accumulator: Any = None
        self.reset()

    def reset(self) -> None:
        """Forget the batches of an evaluation that did not finish."""
        self._counter = OutputCounter(*self._settings)
        self._loader: weakref.ref[Any] | None = None

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        """Add a batch. The last one, marked by ``compute_result``, gives the result and starts afresh."""
        self._notice_new_evaluation()
        outputs, labels = prediction.predictions, prediction.label_ids
        try:
            for scores, truth in _batches(outputs, labels):
                self._counter.update(
                    choose(truth, self._output, "labels"), choose(scores, self._output, "model's outputs")
                )
        except BaseException:
            self.reset()  # the error ends this evaluation
            raise
        if not compute_result:
            return {}
        self.accumulator = self._counter.accumulator
        self.reset()
        return log_entries(self.accumulator, self._average, "average_precision")

    def _notice_new_evaluation(self) -> None:
        """``Trainer`` does not say when an evaluation was cut short, but the next has a new data loader."""
        state = sys.modules.get("accelerate.state")
        loader = state.GradientState().active_dataloader if state else None
        if self._loader is not None and self._loader() is not loader:
            self.reset()
        self._loader = None if loader is None else weakref.ref(loader)

    def __getstate__(self) -> dict[str, Any]:
        # Hyperparameter searches copy the trainer to their workers.
        return {**self.__dict__, "_loader": None}

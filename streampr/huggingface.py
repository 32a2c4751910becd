"""Hugging Face: a ``compute_metrics`` for ``Trainer`` that keeps no predictions.

It needs nothing from transformers but the ``EvalPrediction`` that it is called with.
"""

from __future__ import annotations

import sys
import weakref
from typing import Any

from ._input import Task
from ._outputs import Average, OutputCounter, checked_average, choose, log_entries

__all__ = ["AveragePrecision"]


class AveragePrecision:
    """Pass it as ``compute_metrics``. With ``batch_eval_metrics=True``, memory is constant.

    It logs ``average_precision``, ``average_precision_lower`` and ``average_precision_upper``.
    ``Trainer`` gathers each batch over the ranks, so every rank has the result for all the rows.

    Args:
        task: By default the shapes decide: one or two logits a label are ``"binary"``, more are
            ``"multiclass"``, and ``(n, C)`` labels are ``"multilabel"``.
        average: ``"macro"``, ``"micro"`` or ``"weighted"``, over classes.
        from_logits: Rank classes as softmax does, by their log-odds. Pass False if
            ``preprocess_logits_for_metrics`` returns probabilities. A single score is never changed.
        output: Which entry of a tuple of outputs holds the logits, and of a tuple of labels the labels.
        ignore_index: The label of padding.
        options: The accumulator's other options.

    Attributes:
        accumulator: The rows of the last finished evaluation; None before there is one.
    """

    def __init__(
        self,
        *,
        task: Task | None = None,
        average: Average = "macro",
        from_logits: bool = True,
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
        # With eval_do_concat_batches=False, both are lists with an entry for each batch.
        batches = zip(outputs, labels, strict=True) if isinstance(labels, list) else [(outputs, labels)]
        try:
            for scores, truth in batches:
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

"""LightGBM: average precision as a metric that early stopping maximises. It imports nothing of LightGBM."""

from __future__ import annotations

from typing import Any

from ._input import Task
from ._outputs import Average, FromLogits, RoundMetric

__all__ = ["AveragePrecision"]


class AveragePrecision(RoundMetric):
    """Pass it as ``feval`` of ``train`` or ``cv``, or as ``eval_metric`` of ``LGBMClassifier.fit``.

    Early stopping heeds every metric, so set ``metric="None"`` to keep the log loss from choosing the round.

    Args:
        name: Its name in the logs.
        task: By default the shapes decide, as for the other adapters.
        average: ``"macro"``, ``"micro"`` or ``"weighted"``, over classes.
        from_logits: True or ``"log_odds"`` for the margins that a custom multiclass objective gives.
        options: The accumulator's options. ``max_bins`` is None, which is exact.

    Attributes:
        accumulator: The rows of the last validation set in the last round; None before there is one.
    """

    def __init__(
        self,
        *,
        name: str = "average_precision",
        task: Task | None = None,
        average: Average = "macro",
        from_logits: FromLogits = None,
        **options: Any,
    ) -> None:
        super().__init__(name, task, average, from_logits, options)

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[str, float, bool]:
        """The name, the AP, and that higher is better: for scores and a ``Dataset``, or labels and scores."""
        return self.__name__, self._measure(first, second, sample_weight), True

"""LightGBM: average precision as a metric that early stopping maximises. It imports nothing of LightGBM."""

from __future__ import annotations

from typing import Any

from ._outputs import RoundMetric

__all__ = ["AveragePrecision"]


class AveragePrecision(RoundMetric):
    """Average precision as ``eval_metric`` of ``LGBMClassifier.fit``, or ``feval`` of ``train`` or ``cv``.

    Its name in the logs is ``average_precision``. Early stopping looks at every metric, so give the model
    ``metric="None"``, or the log loss may choose the round.
    """

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> tuple[str, float, bool]:
        """The name, the AP, and that higher is better: for scores and a ``Dataset``, or labels and scores."""
        return self.__name__, self._measure(first, second, sample_weight), True

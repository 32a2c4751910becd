"""XGBoost: average precision as a metric that early stopping maximises. It imports nothing of XGBoost."""

from __future__ import annotations

from typing import Any

from ._errors import InputValueError
from ._input import Task
from ._outputs import Average, FromLogits, RoundMetric

__all__ = ["AveragePrecision"]

_MAXIMISED = ("auc", "pre", "map", "ndcg")


class AveragePrecision(RoundMetric):
    """Pass it as ``custom_metric`` of ``train`` or ``cv``, or as ``eval_metric`` of ``XGBClassifier``.

    Args:
        name: Its name in the logs. XGBoost maximises only those that start with auc, pre, map or ndcg.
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
        name: str = "aucpr_step",
        task: Task | None = None,
        average: Average = "macro",
        from_logits: FromLogits = None,
        **options: Any,
    ) -> None:
        if not (isinstance(name, str) and name.startswith(_MAXIMISED) and name != "mape"):
            raise InputValueError(
                f"name is {name!r}, which XGBoost minimises: start with one of {_MAXIMISED}"
            )
        super().__init__(name, task, average, from_logits, options)

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """The name and the AP, for scores and a ``DMatrix``. For labels and scores, only the AP."""
        value = self._measure(first, second, sample_weight)
        return (self.__name__, value) if hasattr(second, "get_label") else value

"""XGBoost: average precision as a metric that early stopping maximises. It imports nothing of XGBoost."""

from __future__ import annotations

from typing import Any

from ._errors import InputValueError
from ._outputs import RoundMetric

__all__ = ["AveragePrecision"]

_MAXIMISED = ("auc", "pre", "map", "ndcg")


class AveragePrecision(RoundMetric):
    """Average precision as ``eval_metric`` of ``XGBClassifier``, or ``custom_metric`` of ``train`` or ``cv``.

    Its name in the logs is ``aucpr_step``. A custom name must start with auc, pre, map or ndcg, since
    XGBoost's early stopping maximises only those.

    Examples:
        >>> from xgboost import XGBClassifier
        >>> from streampr.xgboost import AveragePrecision
        >>> model = XGBClassifier(eval_metric=AveragePrecision(), early_stopping_rounds=10)
    """

    _NAME = "aucpr_step"

    def _checked_name(self, name: str) -> str:
        if not (isinstance(name, str) and name.startswith(_MAXIMISED) and name != "mape"):
            raise InputValueError(
                f"name is {name!r}, which XGBoost minimises: start with one of {_MAXIMISED}"
            )
        return name

    def __call__(self, first: Any, second: Any, sample_weight: Any = None) -> Any:
        """The name and the AP, for scores and a ``DMatrix``. For labels and scores, only the AP."""
        value = self._measure(first, second, sample_weight)
        return (self.__name__, value) if hasattr(second, "get_label") else value

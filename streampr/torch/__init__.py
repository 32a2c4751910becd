"""PyTorch metrics in bounded memory, under the names and with the arguments of torchmetrics.

Each class is a ``torchmetrics.Metric``: call ``update(preds, target)`` for each batch, ``compute()`` for the
value over all batches and ranks, and ``reset()`` to start again. Results are exact while the distinct scores
fit into ``max_bins``. ``metric.accumulator`` holds this rank's rows, and gives bounds, thresholds and more.

Besides the keywords of ``torchmetrics.Metric``, every classification metric takes these:

- ``from_logits``: True applies a sigmoid, or a softmax for a multiclass task. Without it, scores are used as
  they are. ``"log_odds"`` ranks classes like a softmax that never rounds to 0 or 1.
- ``zero_division``: a number from 0 to 1 to return for an undefined value, in place of NaN and a warning.
  It also counts in a macro mean.
- ``max_bins``, ``adaptive``, ``pinned_thresholds``, ``nan_policy`` and, unless the task is multiclass,
  ``pos_label``: as for ``streampr.PRAccumulator``.

In a ``MetricCollection``, metrics with the same task and options count each batch only once.
"""

import copyreg as _copyreg
import typing as _typing

from .._optional import needs

with needs("streampr.torch", extra="torch"):
    from . import _arguments, functional
    from ._areas import (
        AUROC,
        AveragePrecision,
        BinaryAUROC,
        BinaryAveragePrecision,
        MulticlassAUROC,
        MulticlassAveragePrecision,
        MultilabelAUROC,
        MultilabelAveragePrecision,
    )
    from ._curves import (
        EER,
        ROC,
        BinaryEER,
        BinaryPrecisionRecallCurve,
        BinaryROC,
        MulticlassEER,
        MulticlassPrecisionRecallCurve,
        MulticlassROC,
        MultilabelEER,
        MultilabelPrecisionRecallCurve,
        MultilabelROC,
        PrecisionRecallCurve,
    )
    from ._detection import MeanAveragePrecision
    from ._distributed import all_reduce
    from ._points import (
        BinaryPrecisionAtFixedRecall,
        BinaryRecallAtFixedPrecision,
        BinarySensitivityAtSpecificity,
        BinarySpecificityAtSensitivity,
        MulticlassPrecisionAtFixedRecall,
        MulticlassRecallAtFixedPrecision,
        MulticlassSensitivityAtSpecificity,
        MulticlassSpecificityAtSensitivity,
        MultilabelPrecisionAtFixedRecall,
        MultilabelRecallAtFixedPrecision,
        MultilabelSensitivityAtSpecificity,
        MultilabelSpecificityAtSensitivity,
        PrecisionAtFixedRecall,
        RecallAtFixedPrecision,
        SensitivityAtSpecificity,
        SpecificityAtSensitivity,
    )
    from ._retrieval import (
        RetrievalHitRate,
        RetrievalMAP,
        RetrievalMRR,
        RetrievalNormalizedDCG,
        RetrievalPrecision,
        RetrievalRecall,
        RetrievalRPrecision,
    )

# fmt: off
__all__ = [
    "AUROC", "AveragePrecision", "BinaryAUROC", "BinaryAveragePrecision", "BinaryEER",
    "BinaryPrecisionAtFixedRecall", "BinaryPrecisionRecallCurve", "BinaryROC", "BinaryRecallAtFixedPrecision",
    "BinarySensitivityAtSpecificity", "BinarySpecificityAtSensitivity", "EER", "MulticlassAUROC",
    "MulticlassAveragePrecision", "MulticlassEER", "MulticlassPrecisionAtFixedRecall",
    "MulticlassPrecisionRecallCurve", "MulticlassROC", "MulticlassRecallAtFixedPrecision",
    "MulticlassSensitivityAtSpecificity", "MulticlassSpecificityAtSensitivity", "MultilabelAUROC",
    "MultilabelAveragePrecision", "MultilabelEER", "MultilabelPrecisionAtFixedRecall",
    "MultilabelPrecisionRecallCurve", "MultilabelROC", "MultilabelRecallAtFixedPrecision",
    "MultilabelSensitivityAtSpecificity", "MultilabelSpecificityAtSensitivity", "PrecisionAtFixedRecall",
    "PrecisionRecallCurve", "ROC", "RecallAtFixedPrecision", "SensitivityAtSpecificity",
    "SpecificityAtSensitivity", "all_reduce", "functional",
    "RetrievalHitRate", "RetrievalMAP", "RetrievalMRR", "RetrievalNormalizedDCG",
    "RetrievalPrecision", "RetrievalRecall", "RetrievalRPrecision", "MeanAveragePrecision",
]
# fmt: on


def _unpickled(name: str) -> _typing.Any:
    """Pickles hold the name of this function, and so outlast any private module."""
    return object.__new__(globals()[name])


for _name in set(__all__) - {"all_reduce", "functional"}:
    _metric_class = globals()[_name]
    _copyreg.pickle(_metric_class, lambda self: (_unpickled, (type(self).__name__,), self.__getstate__()))
    if (_text := _metric_class.__doc__) and "Args:" not in _text:
        _metric_class.__doc__ = _arguments.described(
            _text, _metric_class, _arguments.parameters_of(_metric_class)
        )
all_reduce.__module__ = __name__
del needs

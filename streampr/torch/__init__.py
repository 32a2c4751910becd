"""torchmetrics' curve metrics, all from one histogram in bounded memory, and ``all_reduce``.

docs/training.md lists every difference from torchmetrics.
"""

import copyreg as _copyreg
import typing as _typing

from .._optional import needs

with needs("streampr.torch", extra="torch"):
    from . import functional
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
    _copyreg.pickle(globals()[_name], lambda self: (_unpickled, (type(self).__name__,), self.__getstate__()))
all_reduce.__module__ = __name__
del needs

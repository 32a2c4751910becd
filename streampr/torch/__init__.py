"""Drop-in replacements for torchmetrics' average precision and precision-recall curve, and ``all_reduce``.

docs/training.md lists every difference from torchmetrics.
"""

import copyreg as _copyreg
import typing as _typing

from .._optional import needs

with needs("streampr.torch", extra="torch"):
    from ._areas import BinaryAveragePrecision, MulticlassAveragePrecision, MultilabelAveragePrecision
    from ._curves import (
        BinaryPrecisionRecallCurve,
        MulticlassPrecisionRecallCurve,
        MultilabelPrecisionRecallCurve,
    )
    from ._distributed import all_reduce

__all__ = [
    "BinaryAveragePrecision",
    "BinaryPrecisionRecallCurve",
    "MulticlassAveragePrecision",
    "MulticlassPrecisionRecallCurve",
    "MultilabelAveragePrecision",
    "MultilabelPrecisionRecallCurve",
    "all_reduce",
]


def _unpickled(name: str) -> _typing.Any:
    """Pickles hold the name of this function, and so outlast any private module."""
    return object.__new__(globals()[name])


for _name in set(__all__) - {"all_reduce"}:
    _copyreg.pickle(globals()[_name], lambda self: (_unpickled, (type(self).__name__,), self.__getstate__()))
all_reduce.__module__ = __name__
del needs

"""Streaming precision-recall curves and average precision, in bounded memory."""

import copyreg as _copyreg
import typing as _typing

from . import _accumulators
from ._accumulators import PRAccumulator, from_bytes, load
from ._errors import InputError
from ._measures import Comparison, Curve, Interval, OperatingPoint, UndefinedMetricWarning
from ._version import __version__

__all__ = [
    "Comparison",
    "Curve",
    "GroupedPRAccumulator",
    "DetectionAccumulator",
    "InputError",
    "Interval",
    "MulticlassPRAccumulator",
    "MultilabelPRAccumulator",
    "OperatingPoint",
    "PRAccumulator",
    "PairedPRAccumulator",
    "PairedRankingAccumulator",
    "RankingAccumulator",
    "RollingPRAccumulator",
    "UndefinedMetricWarning",
    "__version__",
    "from_bytes",
    "load",
]


def _result(name: str, *fields: _typing.Any) -> _typing.Any:
    """Pickles hold the name of this function or of ``from_bytes``, and so outlast any private module."""
    return globals()[name](*fields)


def _reduce(result: _typing.Any) -> tuple[_typing.Any, ...]:
    return _result, (type(result).__name__, *(getattr(result, field) for field in result.__match_args__))


from_bytes.__module__ = load.__module__ = __name__
for _class in (Comparison, Curve, Interval, OperatingPoint):
    _copyreg.pickle(_class, _reduce)

# The other accumulators load on first use, which keeps ``import streampr`` quick.
if _typing.TYPE_CHECKING:
    from ._accumulators.detection import DetectionAccumulator
    from ._accumulators.grouped import GroupedPRAccumulator
    from ._accumulators.many import MulticlassPRAccumulator
    from ._accumulators.multilabel import MultilabelPRAccumulator
    from ._accumulators.paired import PairedPRAccumulator
    from ._accumulators.paired_ranking import PairedRankingAccumulator
    from ._accumulators.ranking import RankingAccumulator
    from ._accumulators.rolling import RollingPRAccumulator
else:

    def __getattr__(name: str) -> _typing.Any:
        for kind, (_, class_name) in _accumulators.CLASSES.items():
            if name == class_name and name in __all__:
                return globals().setdefault(name, _accumulators.find_class(kind))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

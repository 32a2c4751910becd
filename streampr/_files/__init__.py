"""Prediction files as people save them, read in constant memory. ``FileReader`` is the way in.

``sources`` gives bytes, and ``formats`` opens them as a ``FileTable`` of cells. The classes of ``columns``,
``labels`` and ``times`` make checked arrays of those. Names load on first use, as pyarrow takes a while to.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import arrow, coco, names, spelling, trec  # noqa: F401
    from .columns import FileColumn, GroupColumn, IdColumn, KeyColumn, ScoreColumn, WeightColumn
    from .joining import Side, join
    from .labels import ClassColumn, LabelColumn
    from .reader import Chunk, FileReader, ReadOptions
    from .times import TimeColumn, looks_like_times

__all__ = ["Chunk", "FileReader", "ReadOptions", "Side", "join", "looks_like_times"]
__all__ += ["ClassColumn", "FileColumn", "GroupColumn", "IdColumn", "KeyColumn", "LabelColumn", "ScoreColumn"]
__all__ += ["TimeColumn", "WeightColumn"]
_HOMES = ("columns", "labels", "reader", "times", "joining")


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    homes = (import_module(f".{home}", __name__) for home in _HOMES)
    return next(getattr(home, name) for home in homes if hasattr(home, name))

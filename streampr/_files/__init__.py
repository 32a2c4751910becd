"""Prediction files as people save them, read in constant memory. ``FileReader`` is the way in.

``sources`` gives bytes, and ``formats`` opens them as a ``FileTable`` of cells. The classes of ``columns``,
``labels`` and ``times`` make checked arrays of those. All of it needs pyarrow.
"""

from . import arrow, names, spelling, trec
from .columns import FileColumn, GroupColumn, IdColumn, KeyColumn, ScoreColumn, WeightColumn
from .join import Side, join
from .labels import ClassColumn, LabelColumn
from .reader import Chunk, FileReader
from .table import ReadOptions
from .times import TimeColumn, looks_like_times

__all__ = ["Chunk", "FileReader", "ReadOptions", "Side", "join", "looks_like_times"]
__all__ += ["ClassColumn", "FileColumn", "GroupColumn", "IdColumn", "KeyColumn", "LabelColumn", "ScoreColumn"]
__all__ += ["TimeColumn", "WeightColumn", "arrow", "coco", "names", "spelling", "trec"]

"""Prediction files as people save them, read in constant memory. ``FileReader`` is the way in.

Bytes (``sources``) become lines (``text``), a ``FileTable`` of cells (``delimited``, ``jsonl``, ``parquet``)
and then checked arrays (``columns``, ``labels``, ``times``). All of it needs pyarrow.
"""

from . import choose, spelling, trec
from .columns import FileColumn, GroupColumn, IdColumn, ScoreColumn, WeightColumn
from .labels import ClassColumn, LabelColumn
from .reader import Chunk, FileReader
from .table import ReadOptions
from .times import TimeColumn

__all__ = ["Chunk", "FileReader", "ReadOptions", "choose", "spelling", "trec"]
__all__ += ["ClassColumn", "FileColumn", "GroupColumn", "IdColumn", "LabelColumn", "ScoreColumn"]
__all__ += ["TimeColumn", "WeightColumn"]

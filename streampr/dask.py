"""Dask: an accumulator for each partition of a DataFrame, merged in a tree.

No row is shuffled or collected: only states cross the network. The workers must be able to import streampr.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

from ._errors import InputTypeError, InputValueError
from ._input import whole_number
from ._optional import needs

with needs("streampr.dask", extra="dask"):
    import dask
    from dask.delayed import delayed

    from ._clusters import partition

__all__ = ["accumulate"]

_FAN_IN = 8


def accumulate(
    frame: Any,
    *,
    label: Hashable = "label",
    score: Hashable | list[str] | Mapping[str, Hashable] = "score",
    weight: Hashable | None = None,
    by: Hashable | list[Hashable] | None = None,
    unit: Hashable | None = None,
    retries: int = 0,
    **options: Any,
) -> Any:
    """Count the rows of a Dask DataFrame in one pass. The result equals what one process would give.

    Args:
        frame: The rows.
        label, score, weight: Column names. A score may also be a list with an entry
            for each of two classes.
            To compare models, give ``score`` as a list of columns, or a dict of them by model name.
        by: A column, or a list of them, to get one result per group. There may be up to 100,000 groups.
        unit: For a comparison, the column that names each row's user or patient.
        retries: How often a distributed scheduler runs a task again after it has raised an error.
        **options: Those of ``PRAccumulator``.

    Returns:
        A ``PRAccumulator``, or for a comparison a ``PairedPRAccumulator``. With ``by``, a dict of
            accumulators, whose keys are tuples if ``by`` is a list. The key of null is None.
    """
    if not (hasattr(frame, "to_delayed") and hasattr(frame, "columns") and frame.ndim == 2):
        raise InputTypeError(
            f"frame is a {type(frame).__module__.partition('.')[0]} {type(frame).__name__}: pass a "
            "dask.dataframe.DataFrame, or give columns that are in memory to PRAccumulator.update"
        )
    job = partition.plan(label, score, weight, unit, by, options)
    retries = whole_number(retries, "retries", 0)
    present = list(frame.columns)
    for role, name in job.columns:
        if not isinstance(name, Hashable) or hasattr(name, "to_delayed"):
            raise InputTypeError(
                f"{role} is a {type(name).__name__}: pass a column's name (frame.assign adds one)"
            )
        if present.count(name) != 1:
            raise InputValueError(
                f"{role} is {name!r}, which is not one column of the frame. It has {present!r:.1000}"
            )
    names = [name for _, name in job.columns]

    # Options are bound to the functions, where Dask does not take a string for the key of a task.
    count = delayed(partial(_count, job, names), name="streampr-count", pure=False)
    merge = delayed(partial(partition.merge, job), name="streampr-merge", pure=False)
    parts = [count(*each) for each in enumerate(frame[list(dict.fromkeys(names))].to_delayed())]
    while len(parts) > 1:
        parts = [merge(parts[first : first + _FAN_IN]) for first in range(0, len(parts), _FAN_IN)]
    # Read and counted in one task, a partition's rows never wait in memory or move to another worker.
    with dask.config.set({"optimization.fuse.delayed": True}):
        total = parts[0].compute(**({"retries": retries} if retries else {}))
    return partition.finish(job, total, by)


def _count(job: partition.Job, names: list[Hashable], index: int, rows: Any) -> partition.Partial:
    # Numbering the groups takes memory for each row, so there a partition goes in portions.
    step = 1 << 20 if job.names("by") else max(len(rows), 1)
    batches = (
        [rows[name].iloc[first : first + step] for name in names] for first in range(0, len(rows), step)
    )
    return partition.count(job, index, batches)

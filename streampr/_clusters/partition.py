"""The map and the merge that every cluster engine runs: a partition's rows become a ``Partial``.

Neither step changes its input or has any other effect, so an engine may retry or duplicate any task.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from .._accumulators import PRAccumulator, from_states, labels_of, options_of, state_of
from .._errors import InputError, InputTypeError, InputValueError
from .columns import as_plain, check_group_count, positive_scores, split_groups

Key = tuple[Hashable, ...]


class Job(NamedTuple):
    """The columns' names, as messages show them, and the keywords of ``PRAccumulator``."""

    label: Hashable
    score: Hashable
    weight: Hashable | None
    by: tuple[Hashable, ...]
    options: dict[str, Any]

    def columns_in_words(self) -> str:
        roles = {"y_true": self.label, "y_score": self.score, "sample_weight": self.weight}
        return ", ".join(f"{role} is column {name!r}" for role, name in roles.items() if name is not None)


class Partial(NamedTuple):
    """An accumulator for each group (the key is ``()`` without groups), and the negative label seen."""

    groups: dict[Key, PRAccumulator]
    negative: Any = None


def group_columns(by: Any) -> list[Any]:
    """``by`` as a list. A list gives tuples as keys, even with one entry; anything else is one column."""
    if isinstance(by, list | tuple) and not by:
        raise InputValueError("by is empty: name a column, or leave it out for one accumulator")
    return [] if by is None else list(by) if isinstance(by, list | tuple) else [by]


def count(job: Job, partition: int, batches: Iterable[Sequence[Any]]) -> Partial:
    """Count batches of Arrow or pandas columns: label, score, the weight if any, then the groups'."""
    empty = PRAccumulator(**job.options)
    groups: dict[Key, PRAccumulator] = {}
    start = 0
    for columns in batches:
        try:
            _add(job, empty, groups, columns)
        except InputError as error:
            kind = InputTypeError if isinstance(error, TypeError) else InputValueError
            place = f"partition {partition}" + (f", counting from its row {start}" if start else "")
            raise kind(f"{error} (in {place}; {job.columns_in_words()})") from None
        start += len(columns[0])
    return Partial(groups, _one_negative(job, (labels_of(part).negative for part in groups.values())))


def _add(job: Job, empty: PRAccumulator, groups: dict[Key, PRAccumulator], columns: Sequence[Any]) -> None:
    if not len(columns[0]):
        return
    width = len(columns) - len(job.by)
    rows = [as_plain(column) for column in columns[:width]]
    rows[1] = positive_scores(rows[1], options_of(empty).pos_label)
    if not job.by:
        groups.setdefault((), empty).update(*rows)
        return
    keys, order, edges = split_groups(columns[width:], job.by)
    ordered = [column.take(order) for column in rows]
    try:
        for key, first, last in zip(keys, edges, edges[1:], strict=False):
            if key not in groups:
                groups[key] = empty.copy()
            groups[key].update(*(getattr(column, "iloc", column)[first:last] for column in ordered))
    except InputError:
        # The same fault in the unsorted batch names the row's real place.
        from_states(PRAccumulator, [state_of(empty)], options_of(empty), labels_of(groups[key])).update(*rows)
        raise
    check_group_count(len(groups), job.by)


def _one_negative(job: Job, labels: Iterable[Any]) -> Any:
    """The guard against a third label, which each accumulator applies only to the rows that it saw."""
    seen = sorted({label for label in labels if label is not None}, key=repr)
    if len(seen) > 1:
        raise InputValueError(
            f"column {job.label!r} has a third label: beside the positive one it holds {seen[0]!r:.80} and "
            f"{seen[1]!r:.80}. Pass ignore_index to skip the rows of one, or check pos_label"
        )
    return seen[0] if seen else None


def merge(job: Job, partials: Iterable[Partial]) -> Partial:
    groups: dict[Key, PRAccumulator] = {}
    negative = None
    for partial in partials:
        negative = _one_negative(job, (negative, partial.negative))
        for key, part in partial.groups.items():
            groups[key] = groups[key].merge(part) if key in groups else part.copy()
        check_group_count(len(groups), job.by)
    return Partial(groups, negative)


def finish(job: Job, total: Partial, by: Any) -> Any:
    """What ``accumulate`` returns: one accumulator, or a dict in the order of its keys with None last."""
    if by is None:
        return total.groups[()] if total.groups else PRAccumulator(**job.options)
    keys = sorted(total.groups, key=lambda key: [(part is None, part) for part in key])
    return {key if isinstance(by, list | tuple) else key[0]: total.groups[key] for key in keys}

"""The map and the merge that every cluster engine runs: a partition's rows become a ``Partial``.

Neither step changes its input or has any other effect, so an engine may retry or duplicate any task.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import GroupedPRAccumulator, PairedPRAccumulator, PRAccumulator
from .._accumulators import labels_of, options_of
from .._errors import InputError, InputTypeError, InputValueError
from .columns import as_plain, check_group_count, number_groups, positive_scores

Key = tuple[Hashable, ...]


class Job(NamedTuple):
    """The role and the name of each column of a batch, and what counts them."""

    #: The label, a score for each model, and then the weight, the unit or the groups, if there are any.
    columns: tuple[tuple[str, Hashable], ...]
    #: The names of the models of a comparison. Empty for one model.
    models: tuple[str, ...]
    options: dict[str, Any]

    def taken(self, role: str, values: Sequence[Any]) -> list[Any]:
        return [value for (each, _), value in zip(self.columns, values, strict=True) if each == role]

    def names(self, role: str) -> list[Hashable]:
        return [name for each, name in self.columns if each == role]

    def empty(self) -> Any:
        return (
            PairedPRAccumulator(self.models, **self.options) if self.models else PRAccumulator(**self.options)
        )

    def columns_in_words(self) -> str:
        words = {"label": "y_true", "score": "y_score", "weight": "sample_weight", "unit": "unit"}
        return ", ".join(f"{words[role]} is column {name!r}" for role, name in self.columns if role in words)


class Partial(NamedTuple):
    """An accumulator for each group (the key is ``()`` without groups), and the negative label seen."""

    groups: dict[Key, Any]
    negative: Any = None


def plan(label: Any, score: Any, weight: Any, unit: Any, by: Any, options: dict[str, Any]) -> Job:
    """The job of a call to ``accumulate``, with its columns as they were given."""
    if isinstance(by, list | tuple) and not by:
        raise InputValueError("by is empty: name a column, or leave it out for one accumulator")
    is_paired = isinstance(score, list | Mapping)
    if is_paired and by is not None:
        raise InputValueError("by takes one score: to compare models in a group, filter the frame")
    if unit is not None and not is_paired:
        raise InputValueError("unit serves a comparison: give score as a list with a column for each model")
    scores = score.values() if isinstance(score, Mapping) else score if is_paired else [score]
    groups = by if isinstance(by, list | tuple) else [by]
    optional = [("weight", weight), ("unit", unit), *(("by", name) for name in groups if by is not None)]
    columns = [("label", label), *(("score", name) for name in scores)]
    columns += [(role, name) for role, name in optional if name is not None or role == "by"]
    models = PairedPRAccumulator(score).models if is_paired else ()
    return Job(tuple(columns), models, options_of(PRAccumulator(**options))._asdict())


def count(job: Job, partition: int, batches: Iterable[Sequence[Any]]) -> Partial:
    """Count batches of Arrow or pandas columns, in the order of the job's."""
    total = GroupedPRAccumulator(**job.options) if job.names("by") else job.empty()
    numbers: dict[Key, int] = {}
    start = 0
    for columns in batches:
        try:
            if len(columns[0]):
                _add(job, total, numbers, columns)
        except InputError as error:
            kind = InputTypeError if isinstance(error, TypeError) else InputValueError
            place = f"partition {partition}" + (f", counting from its row {start}" if start else "")
            raise kind(f"{error} (in {place}; {job.columns_in_words()})") from None
        start += len(columns[0])
    if not start:
        return Partial({})
    groups = {key: total[number] for key, number in numbers.items()} or {(): total}
    return Partial(groups, labels_of(total[job.models[0]] if job.models else total).negative)


def _add(job: Job, total: Any, numbers: dict[Key, int], columns: Sequence[Any]) -> None:
    label, weight, unit = (
        next(map(as_plain, job.taken(role, columns)), None) for role in ("label", "weight", "unit")
    )
    scores = [
        positive_scores(as_plain(each), job.options["pos_label"]) for each in job.taken("score", columns)
    ]
    if job.models:
        total.update(label, dict(zip(job.models, scores, strict=True)), weight, unit=unit)
    elif names := job.names("by"):
        keys, places = number_groups(job.taken("by", columns), names)
        known = np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int32)
        check_group_count(len(numbers), names)
        total.update(label, scores[0], weight, group=known[places])
    else:
        total.update(label, scores[0], weight)


def _one_negative(job: Job, labels: Iterable[Any]) -> Any:
    """The guard against a third label, which each accumulator applies only to the rows that it saw."""
    seen = sorted({label for label in labels if label is not None}, key=repr)
    if len(seen) > 1:
        raise InputValueError(
            f"column {job.names('label')[0]!r} has a third label: beside the positive one it holds "
            f"{seen[0]!r:.80} and {seen[1]!r:.80}. Pass ignore_index to skip the rows of one, "
            "or check pos_label"
        )
    return seen[0] if seen else None


def merge(job: Job, partials: Iterable[Partial]) -> Partial:
    groups: dict[Key, Any] = {}
    negative = None
    for partial in partials:
        negative = _one_negative(job, (negative, partial.negative))
        for key, part in partial.groups.items():
            groups[key] = groups[key].merge(part) if key in groups else part.copy()
        check_group_count(len(groups), job.names("by"))
    return Partial(groups, negative)


def finish(job: Job, total: Partial, by: Any) -> Any:
    """What ``accumulate`` returns: one accumulator, or a dict in the order of its keys with None last."""
    if by is None:
        return total.groups[()] if total.groups else job.empty()
    keys = sorted(total.groups, key=lambda key: [(part is None, part) for part in key])
    return {key if isinstance(by, list | tuple) else key[0]: total.groups[key] for key in keys}

"""``Tasks``: which models a label serves, and what it means to each of them.

A task has ids of its own. Its labels are numbered: 0 is the negative one and 1 the positive one, and the
classes of its models follow. A label that is none of a model's classes is no label to that model.
"""

from __future__ import annotations

import difflib
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._errors import InputValueError
from .._input import BinaryLabels, Label
from ._backend import NO_LABEL, Damage, Session, formats
from ._catalog import Catalog
from ._columns import RowIds
from ._models import Model

DEFAULT_TASK = "default"
_MAX_TASKS, _MAX_LABELS = 1_000, 10_000


def _check_spelling(negative: Label, positive: Label) -> None:
    """A misspelt positive that is stored as the negative would count on the wrong side for good."""
    if not (isinstance(negative, str) and isinstance(positive, str)):
        return
    given, meant = (each.strip(" \t\r\n\xa0\ufeff'\"").casefold() for each in (negative, positive))
    what = f"y_true holds {negative!r:.80}, which would become the negative label"
    if given == meant:
        raise InputValueError(f"{what}, but it looks like pos_label, {positive!r:.80}: spell the two alike")
    # Names that differ in a prefix or only at their end, such as "unpaid" or "class_b", are usual.
    is_usual = given.endswith(meant) or meant.endswith(given) or given[:-1] == meant[:-1]
    if not is_usual and difflib.SequenceMatcher(None, given[:80], meant[:80]).ratio() >= 0.8:
        warnings.warn(f"{what}. Is it a typo for pos_label, {positive!r:.80}?", stacklevel=2)


class Tasks:
    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session, self._catalog = session, catalog

    def names(self) -> list[str]:
        return list({DEFAULT_TASK, *self._catalog.directory.tasks})

    def models(self, task: str) -> list[Model]:
        return [model for model in self._catalog.models.values() if self.of(model) == task]

    def of(self, model: Model) -> str | None:
        """One whose predictions all came under schema 1 has no task yet, and gets the default labels."""
        if model.task or model.classes or self._catalog.labelling(model).quiet_since is None:
            return model.task
        return DEFAULT_TASK

    def _about(self, task: str) -> dict[str, Any]:
        return self._catalog.directory.tasks.get(task) or {"number": 0, "labels": None}

    def _put(self, task: str, **changes: Any) -> None:
        self._catalog.restamp()
        self._catalog.directory.tasks[task] = about = {**self._about(task), **changes}
        self._session.put_note("task", task, about)

    def keys(self, task: str, ids: RowIds) -> RowIds:
        """The ids as they are stored for this task."""
        if task == DEFAULT_TASK:
            if formats.TASK_MARK not in "".join(ids.texts[ids.is_text].tolist()):
                return ids
            marked = (isinstance(key, str) and key.startswith(formats.TASK_MARK) for key in ids.texts)
            prefixes = [f"{formats.TASK_MARK}0:" if each else None for each in marked]
            keys = [prefix + key if prefix else key for prefix, key in zip(prefixes, ids.texts, strict=True)]
            return ids._replace(texts=np.array(keys, object))
        if task not in self._catalog.directory.tasks:
            self._catalog.claim()
        if task not in (tasks := self._catalog.directory.tasks):
            if len(tasks) >= _MAX_TASKS:
                raise InputValueError(f"task {task!r} would be one too many: a monitor holds {_MAX_TASKS:,}")
            self._put(task, number=len(tasks) + 1)
        prefix = f"{formats.TASK_MARK}{tasks[task]['number']}:"
        return RowIds.of(np.array([f"{prefix}{key}" for key in ids.texts.tolist()], object))

    # Labels

    def _negative(self, task: str) -> Any:
        settings = self._catalog.settings
        pos_label, negative = self._catalog.directory.negatives.get(task, (None, None))
        return negative if pos_label == settings.pos_label and negative != settings.ignore_index else None

    @contextmanager
    def binary_labels(self, task: str) -> Iterator[BinaryLabels]:
        """The negative that goes with a ``pos_label`` is stored, so that no later call takes another."""
        pos_label = self._catalog.settings.pos_label
        labels = BinaryLabels(pos_label, known := self._negative(task))
        try:
            yield labels
        except InputValueError as error:
            if known is None or "a third label" not in str(error):
                raise
            raise InputValueError(
                f"{error}. If {known!r:.80} was a typo, set ignore_index to it and repeat this call"
            ) from None
        if known is None and labels.negative is not None and pos_label is not None:
            _check_spelling(labels.negative, pos_label)
            self._catalog.claim()
            if self._negative(task) not in (None, labels.negative):
                raise InputValueError(
                    f"y_true holds {labels.negative!r:.80}: a third label, beside the positive "
                    f"{pos_label!r} and the negative {self._negative(task)!r:.80}"
                )
            self._catalog.restamp()
            self._catalog.directory.negatives[task] = pair = [pos_label, labels.negative]
            self._session.put_note("negative", task, pair)

    def labels(self, task: str) -> list[Label] | None:
        """The task's labels by number, once it has met classes."""
        return self._about(task)["labels"]

    def numbers(self, task: str, classes: Sequence[Label]) -> NDArray[np.int16]:
        """The number of each class as a label of the task."""
        if not set(classes) <= set(self.labels(task) or ()):
            self._catalog.claim()
            pos_label, negative = self._catalog.settings.pos_label, self._negative(task)
            binary = [0, 1] if pos_label is None else [negative, pos_label]
            labels = list(dict.fromkeys([*(self.labels(task) or binary), *classes]))
            if len(labels) > _MAX_LABELS:
                raise InputValueError(f"task {task!r} would have more than {_MAX_LABELS:,} different labels")
            self._put(task, labels=labels)
        places = {label: place for place, label in enumerate(self.labels(task) or ())}
        return np.array([places[name] for name in classes], np.int16)

    # Models

    def bind(self, model: Model, task: str) -> None:
        """A model has one task, and the models of a task have the same classes."""
        if model.task is None:
            self._catalog.claim()
        if model.task is None:
            others = [other for other in self.models(task) if other is not model]
            if others and set(others[0].classes or ()) != set(model.classes or ()):
                raise InputValueError(
                    f"models {model.name!r} and {others[0].name!r} of task {task!r} have different classes, "
                    "so they cannot share labels: give this one a task= of its own"
                )
            strangers = set((self.labels(task) or ())[2:]) - set(model.classes or [-1])
            if strangers and not others:
                warnings.warn(
                    f"task {task!r} has got labels that model {model.name!r} cannot use, such as "
                    f"{strangers.pop()!r:.80}: their predictions will wait for another label",
                    stacklevel=2,
                )
            if task != DEFAULT_TASK and (waiting := self._catalog.labelling(model).waiting):
                warnings.warn(
                    f"model {model.name!r} now belongs to task {task!r}, but {waiting:,} of its earlier "
                    "predictions wait for a label: send theirs without task=",
                    stacklevel=2,
                )
            self.numbers(task, model.classes or ())
            model.task = task
            self._catalog.put_model(model)
        if model.task != task:
            raise InputValueError(
                f"model {model.name!r} belongs to task {model.task!r}, not {task!r}: pass that task, "
                "or give the other task's model another name"
            )

    def owners(self, numbers: NDArray[np.int64]) -> list[Model]:
        """The models that these model numbers belong to."""
        present = set(np.flatnonzero(np.bincount(numbers)).tolist())
        for _ in range(2):
            models = [each for each in self._catalog.models.values() if not present.isdisjoint(each.numbers)]
            is_known = all(model.task or not model.classes for model in models)
            if is_known and present <= {number for model in models for number in model.numbers}:
                return models
            self._catalog.refresh()
        raise Damage("a waiting prediction belongs to no model")

    def sides(
        self, models: list[Model], numbers: NDArray[np.int64], labels: NDArray[Any]
    ) -> NDArray[np.int8]:
        """What each label is to the model or class of that number: 0, 1 or ``NO_LABEL``."""
        sides = np.where(labels < 2, labels, NO_LABEL).astype(np.int8)
        for model in models:
            if model.classes and model.task:
                rows = np.flatnonzero((numbers >= model.number) & (numbers < model.numbers.stop))
                own, given = self.numbers(model.task, model.classes), labels[rows]
                sides[rows] = np.where(
                    np.isin(given, own), given == own[numbers[rows] - model.number], NO_LABEL
                )
            elif model.task and -1 in (known := self.labels(model.task) or [])[2:]:
                sides[(numbers == model.number) & (labels == known.index(-1))] = 0
        return sides

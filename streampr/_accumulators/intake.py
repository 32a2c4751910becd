"""``Intake``: a histogram with the rules that admit rows to it. Its owner holds a lock."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._histogram import Histogram
from .._input import Batch, BinaryLabels, Rules

#: For a multiclass stream the kernel needs only the ignored label. The positive one here is no class.
_CLASS_LABELS = BinaryLabels(2**24 - 1)


class Intake:
    __slots__ = ("histogram", "labels", "rules")

    def __init__(self, rules: Rules, histogram: Histogram, labels: BinaryLabels | None = None) -> None:
        self.rules, self.histogram = rules, histogram
        self.labels = BinaryLabels(rules.options.pos_label) if labels is None else labels.copy()

    def _admit(self, labels: BinaryLabels, may_omit: bool = True) -> bool:
        """Tell the kernel what it may count by itself, if anything."""
        options, task, _, classes = self.rules
        numbers = (_CLASS_LABELS if task == "multiclass" else labels).as_numbers(options.ignore_index)
        if numbers is None or classes:
            return False
        self.histogram.admit(task, *numbers, may_omit and options.nan_policy == "omit")
        return True

    def offer(self, attempt: Callable[..., bool], *arguments: Any, weighted: bool) -> bool:
        """Make the ``attempt``, a ``try_add`` of the histogram, with the kernel told all that is known."""
        if not self._admit(self.labels):
            return False
        if attempt(*arguments):
            return True
        if weighted or self.rules.task == "multiclass" or self.labels.negative is not None:
            return False
        # The negative label is not known yet, and is mostly 0. If that is what the batch lacked, it has
        # come now, since no row was left out for its weight or its score.
        learned = BinaryLabels(self.rules.options.pos_label, 0)
        try:
            if learned.positive != 0 and self._admit(learned, may_omit=False) and attempt(*arguments):
                self.labels = learned
        finally:
            self._admit(self.labels)
        return self.labels is learned

    def add(self, batch: Batch) -> None:
        """All of the batch or none."""
        arrays = batch.plain() if batch.n_rows > batch.portion_rows else None
        if arrays and self.offer(self.histogram.try_add, *arrays, weighted=len(batch.sources) > 2):
            return
        draft = self.draft(batch)
        draft.add_rows(batch, 0, batch.n_rows)
        self.histogram, self.labels = draft.histogram, draft.labels

    def draft(self, batch: Batch) -> Intake:
        """Several portions go into a copy, so that an error or Ctrl-C in a later one changes nothing."""
        histogram = self.histogram.copy() if batch.n_rows > batch.portion_rows else self.histogram
        return Intake(self.rules, histogram, self.labels)

    def add_rows(self, batch: Batch, start: int, stop: int) -> None:
        """An error leaves the earlier portions counted, so this is for drafts."""
        for first, last in batch.portions(start, stop):
            arrays = batch.plain(first, last)
            if not (arrays and self.offer(self.histogram.try_add, *arrays, weighted=len(batch.sources) > 2)):
                self.histogram.add(batch.read(self.labels, first, last))
                self._admit(self.labels)

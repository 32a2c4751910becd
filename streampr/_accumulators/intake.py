"""``Intake``: a histogram with the rules that admit rows to it. Its owner holds a lock."""

from __future__ import annotations

from .._histogram import Histogram
from .._input import Batch, BinaryLabels, Rules


class Intake:
    __slots__ = ("histogram", "labels", "rules")

    def __init__(self, rules: Rules, histogram: Histogram, labels: BinaryLabels | None = None) -> None:
        self.rules, self.histogram = rules, histogram
        self.labels = BinaryLabels(rules.options.pos_label) if labels is None else labels.copy()

    def add(self, batch: Batch) -> None:
        """All of the batch or none."""
        # Several portions go into a copy, so that an error or Ctrl-C in a later one leaves nothing behind.
        histogram = self.histogram.copy() if batch.n_rows > batch.portion_rows else self.histogram
        draft = Intake(self.rules, histogram, self.labels)
        draft.add_rows(batch, 0, batch.n_rows)
        self.histogram, self.labels = draft.histogram, draft.labels

    def add_rows(self, batch: Batch, start: int, stop: int) -> None:
        """An error leaves the earlier portions counted, so this is for drafts."""
        binary = self.rules.task == "binary"
        plain = binary and all(source.plain is not None for source in batch.sources)
        for first, last in batch.portions(start, stop):
            if plain:
                y_true, y_score, *weights = (source.read(first, last) for source in batch.sources)
                if self.histogram.try_add(y_true, y_score, weights[0] if weights else None):
                    continue
            self.histogram.add(batch.read(self.labels, first, last))
            if binary and (numbers := self.labels.as_numbers(self.rules.options.ignore_index)):
                self.histogram.admit(*numbers)

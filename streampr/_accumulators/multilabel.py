"""``MultilabelPRAccumulator``: a histogram for each label and, if asked, a ranking of each row's labels."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from .._errors import InputError, InputValueError
from .._histogram import Floats, Reader
from .._input import Label, NanPolicy, Options, whole_number
from .base import check_same, states_of
from .many import MAX_CLASSES, ManyAccumulator
from .query_totals import QueryTotals
from .ranking import RankingAccumulator, parts_of, with_totals

if TYPE_CHECKING:
    from typing_extensions import Self


class MultilabelPRAccumulator(ManyAccumulator):
    """AP and ROC AUC of a classifier whose rows may each have several labels, such as tags.

    Each label is a binary problem of its own. `acc[i]` gives a copy of one as a `PRAccumulator`, for its
    curve and thresholds.

    Args:
        num_labels: The number of labels, C.
        max_bins: The most bins per label. `"auto"` is 65,536 for up to 64 labels. More labels share 2**22
            bins, with at least 256 each.
        pinned_thresholds, pos_label, ignore_index, nan_policy, adaptive: As for `PRAccumulator`. An ignored
            label or a NaN affects only its own column of the row.
        ks: Also rank the labels within each row, for `precision_at(k)` at these cut-offs and for
            `average_precision("samples")`. Rows then cannot have weights.

    Examples:
        >>> from streampr import MultilabelPRAccumulator
        >>> acc = MultilabelPRAccumulator(2)
        >>> acc.update([[1, 0], [1, 1], [0, 0]], [[0.9, 0.7], [0.8, 0.6], [0.1, 0.2]])
        >>> acc.average_precision(average=None).tolist()
        [1.0, 0.5]
    """

    _KIND = _TASK = "multilabel"
    #: With ``ks``, each row as a query. It is replaced, never changed.
    _samples: RankingAccumulator | None = None

    def __init__(
        self,
        num_labels: int,
        *,
        max_bins: int | Literal["auto"] | None = "auto",
        pinned_thresholds: Sequence[float] = (),
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
        adaptive: bool = False,
        ks: Sequence[int] | None = None,
    ) -> None:
        classes = whole_number(num_labels, "num_labels", 1, MAX_CLASSES)
        self._start_classes(
            classes, max_bins, pinned_thresholds, pos_label, ignore_index, nan_policy, adaptive
        )
        if ks is not None:
            self._samples = self._no_samples(ks)

    def _no_samples(self, ks: Sequence[int]) -> RankingAccumulator:
        if len(self) < 2:
            raise InputValueError("ks ranks the labels of a row, so it needs two labels or more")
        options = self._options
        return RankingAccumulator(
            ks=ks,
            pos_label=options.pos_label,
            ignore_index=options.ignore_index,
            nan_policy=options.nan_policy,
        )

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None) -> None:
        """Add a batch of rows. Containers and errors are as in `PRAccumulator.update`.

        Args:
            y_true: Whether each row has each label, with shape `(n, C)`. It may also be a SciPy sparse
                array, a sparse tensor, or a set of column numbers per row.
            y_score: A score per row and label, with shape `(n, C)`. If both are data frames with the same
                column names, the columns are paired by name.
            sample_weight: The weight of each row, with shape `(n,)`.
        """
        if self._samples is None:
            return super().update(y_true, y_score, sample_weight)
        if sample_weight is not None:
            raise InputValueError("sample_weight does not go with ks: the means over rows are unweighted")
        with self._lock:
            batch, samples = self._intake.rules.batch(y_true, y_score), self._samples.copy()
            if not batch.n_rows:
                return
            try:
                samples.update(*batch.sources)
            except InputError as error:
                message = re.sub(r"query (\d+), document", r"row \1, column", str(error))
                raise type(error)(message.partition(". For graded")[0]) from None
            histogram, adds = self._histogram, self._histogram.adds
            try:
                self._intake.add(batch)
            finally:
                if self._histogram is not histogram or histogram.adds != adds:
                    self._samples = samples

    def _by_sample(self) -> RankingAccumulator:
        if self._samples is None:
            raise InputValueError(
                "the labels of each row were not ranked: make the accumulator with ks, such as ks=(1, 3, 5)"
            )
        return self._samples

    def precision_at(self, k: int) -> float:
        """The share of a row's `k` top-scored labels that it has, averaged over rows that have any label.

        `k` must be one of `ks`.
        """
        return self._by_sample().precision_at(k)

    def _over_samples(self) -> Floats:
        # Nothing is binned, so the bounds allow only for rounding.
        return np.minimum(self._by_sample().mean_average_precision() * np.array([1, 1 - 2e-13, 1 + 2e-13]), 1)

    def summary(self) -> dict[str, Any]:
        """The main results, as in `MulticlassPRAccumulator.summary`. With `ks`, `samples` has row means."""
        with self._lock:
            return super().summary() | ({"samples": self._samples.summary()} if self._samples else {})

    def reset(self) -> None:
        """Remove all rows and keep the options, as for a new epoch."""
        with self._lock:
            super().reset()
            self._samples = self._samples and self._no_samples(self._samples.ks)

    def copy(self) -> Self:
        """An independent accumulator with the same options and rows."""
        with self._lock:
            twin = super().copy()
            twin._samples = self._samples
        return twin

    def merge(self, other: Self) -> Self:
        """Add the rows of `other`, as in `PRAccumulator.merge`. `num_labels` and `ks` must match too."""
        self._check_mergeable(other)
        check_same("ks", *(each._samples and each._samples.ks for each in (self, other)))
        with other._lock:
            states, samples = states_of(other), other._samples
        with self._lock:
            total = self._samples + samples if self._samples and samples else None
            self._absorb(states)
            self._samples = total
        return self

    def _stored(self, plain: bool) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            header, body = super()._stored(plain)
            if self._samples is None:
                return header, body
            return {**header, "sample_ks": self._samples.ks}, body + parts_of(self._samples)[2].encode()

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        ks = header.pop("sample_ks", None)
        accumulator = super()._decode(header, body)
        if ks is not None:
            empty = accumulator._no_samples(ks)
            accumulator._samples = with_totals(empty, QueryTotals.decode(body, empty.ks, False))
        return accumulator

    @property
    def num_labels(self) -> int:
        """The number of labels."""
        return len(self)

    @classmethod
    def _allows(cls, columns: int, options: Options) -> bool:
        return 1 <= columns <= MAX_CLASSES

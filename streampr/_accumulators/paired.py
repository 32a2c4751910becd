"""``PairedPRAccumulator``: several models on the same rows, and whether one of them is better."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import MAX_OMITTED, Histogram, Reader, State, require
from .._input import (
    DEFAULT_MAX_BINS,
    BinaryLabels,
    Label,
    NanPolicy,
    Options,
    Rules,
    arguments,
    checked_options,
    checked_thresholds,
    column_names,
    stored_options,
)
from .._measures import Comparison, Counts, comparison, jackknife, summary, warn_undefined
from . import dealing, pairing
from .base import Mergeable, check_same, decode_states, encode_states, from_states, new_histogram
from .binary import PRAccumulator
from .locks import new_lock
from .notebook import html_table
from .together import Together

if TYPE_CHECKING:
    from typing_extensions import Self

MAX_MODELS = 1_000
_MAX_NAME = 256
_GROUP_BINS = 2_048


def checked_names(models: Any, most: int = MAX_MODELS) -> tuple[str, ...]:
    if isinstance(models, str | bytes | set | frozenset) or not isinstance(models, Iterable):
        raise InputTypeError(f"models is {models!r:.80}: pass a list of names, such as ['old', 'new']")
    names = list(islice(models, most + 1))
    for name in names:
        if not isinstance(name, str):
            raise InputTypeError(f"models holds {name!r:.80}: a model's name is text")
        if not 0 < len(name) <= _MAX_NAME:
            raise InputValueError(f"models holds {name!r:.80}: a name has 1 to {_MAX_NAME} characters")
    if not 2 <= len(set(names)) == len(names) <= most:
        raise InputValueError(f"models is {names!r:.200}: it needs 2 to {most:,} different names")
    return tuple(map(str.__str__, names))


def _shapes(options: Options) -> list[tuple[Options, int]]:
    """The options and the columns of a model's two histograms."""
    bins = options.max_bins
    group_bins = bins and max(min(bins, _GROUP_BINS), bins // jackknife.GROUPS)
    return [(options, 1), (options._replace(max_bins=group_bins), jackknife.GROUPS)]


class PairedPRAccumulator(Mergeable):
    """Tells which of two or more models is better, from their scores on the same rows.

    Two models' own confidence intervals can overlap although one is clearly better, because both met the
    same easy and hard rows. `compare` gives an interval for the difference itself. `pair[name]` gives a
    copy of one model as a `PRAccumulator`.

    Args:
        models: The models' names. The first is the baseline in `summary()`.
        max_bins, pinned_thresholds, pos_label, ignore_index, nan_policy, adaptive: As for `PRAccumulator`.
            A row counts for all models or for none, so a NaN in one score affects them all.

    Examples:
        >>> import numpy as np
        >>> from streampr import PairedPRAccumulator
        >>> rng = np.random.default_rng(0)
        >>> labels = rng.random(5_000) < 0.2
        >>> old = rng.normal(size=5_000) + labels
        >>> pair = PairedPRAccumulator(["old", "new"])
        >>> pair.update(labels, {"old": old, "new": old + 0.2 * labels})
        >>> print(pair.compare("old", "new"))
        new is better than old: AP 0.5... against 0.4..., a difference of +0.0... (95% interval ...).
    """

    _KIND = "paired"

    def __init__(
        self,
        models: Iterable[str],
        *,
        max_bins: int | None = DEFAULT_MAX_BINS,
        pinned_thresholds: Sequence[float] = (),
        pos_label: Label | None = None,
        ignore_index: Label | None = None,
        nan_policy: NanPolicy = "raise",
        adaptive: bool = False,
    ) -> None:
        options = checked_options(max_bins, pinned_thresholds, pos_label, ignore_index, nan_policy, adaptive)
        self._start(checked_names(models), options)

    def _start(
        self, names: tuple[str, ...], options: Options, counted: pairing.Pairing | None = None
    ) -> None:
        self._lock = new_lock()
        self._names, self._rules = names, Rules(options)
        self._arguments = {f"y_score[{name!r}]": name for name in names}
        self._pairing = counted or self._empty(options)

    def _empty(self, options: Options) -> pairing.Pairing:
        histograms = [new_histogram(*shape) for shape in _shapes(options) * len(self._names)]
        return Together(histograms, pairing.Dealt(BinaryLabels(options.pos_label)))

    @property
    def _options(self) -> Options:
        """As merges have left them. The caller holds the lock."""
        whole = self._pairing.read()[0][0]
        return self._rules.options._replace(max_bins=whole.max_bins, adaptive=whole.adaptive)

    def update(self, y_true: Any, y_score: Any, sample_weight: Any = None, *, unit: Any = None) -> None:
        """Add a batch of rows, with a score from every model.

        Args:
            y_true, sample_weight: As in `PRAccumulator.update`.
            y_score: Each model's scores: a dict by name, or a data frame with a column per model.
            unit: The user, patient or day that each row belongs to, or one for the whole batch: whole
                numbers, text or UUIDs. Pass it if such rows resemble each other, or intervals will be too
                narrow.
        """
        is_dict = type(y_score) is dict or isinstance(y_score, Mapping)
        given = y_score if is_dict else column_names(y_score)
        if given is None:
            raise InputTypeError(
                f"y_score is a {type(y_score).__name__}: pass a dict of scores for {self._listed()}"
            )
        if not all(map(given.__contains__, self._names)) or (is_dict and len(given) > len(self._names)):
            raise InputValueError(f"y_score has {list(given)!r:.500}, and the models are {self._listed()}")
        scores = {argument: y_score[name] for argument, name in self._arguments.items()}
        with self._lock:
            self._pairing = pairing.add(self._pairing, self._rules, y_true, scores, sample_weight, unit)

    def _listed(self) -> str:
        return f"{list(self._names)!r:.500}"

    # The whole state

    def _states(self, names: Iterable[str]) -> tuple[list[list[State]], pairing.Dealt]:
        """For each of these models, the states of its two histograms."""
        places = [2 * self._place(name) + side for name in names for side in (0, 1)]
        with self._lock:
            histograms, dealt = self._pairing.read()
            return [histograms[place].states() for place in places], dealt

    def _place(self, name: Any) -> int:
        if name not in self:
            raise InputValueError(f"there is no model {name!r:.80}: the models are {self._listed()}")
        return self._names.index(name)

    def reset(self) -> None:
        """Remove all rows and keep the options, as for a new epoch."""
        with self._lock:
            self._pairing = self._empty(self._options)

    def copy(self) -> Self:
        """An independent accumulator with the same options and rows."""
        twin = type(self).__new__(type(self))
        with self._lock:
            twin._start(self._names, self._options, pairing.copied(self._pairing))
        return twin

    def merge(self, other: Self) -> Self:
        """Add the rows of `other`, as in `PRAccumulator.merge`. The models must match, in any order."""
        self._check_same_type(other)
        check_same("models", sorted(self._names), sorted(other._names))
        for name in ("pinned_thresholds", "pos_label"):
            check_same(name, getattr(self._rules.options, name), getattr(other._rules.options, name))
        # One lock at a time, so that a.merge(b) and b.merge(a) cannot wait for each other.
        added, their = other._states(self._names)
        with self._lock:
            states, my = self._states(self._names)
            numbered = my.numbered + their.numbered
            if my.numbered and not their.by_unit:
                # Every shard numbers its rows from 0, so tiny ones would all fill the same few groups.
                turn = dealing.group_of(my.numbered << 32 ^ numbered)
                added = [columns[turn:] + columns[:turn] for columns in added]
            histograms = [Histogram.merged(pair) for pair in zip(states, added, strict=True)]
            self._pairing = Together(
                histograms, pairing.Dealt(my.labels, numbered, my.by_unit or their.by_unit)
            )
        return self

    def _identity(self) -> tuple[dict[str, Any], bytes]:
        return self._encode(plain=True)

    def _encode(self, plain: bool = False) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            (states, dealt), options = self._states(self._names), self._options
        header, body = encode_states([state for columns in states for state in columns], options, plain)
        return {**header, "models": self._names, "numbered": dealt.numbered, "by_unit": dealt.by_unit}, body

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        options = stored_options(header, "models", "numbered", "by_unit")
        names, numbered, by_unit = checked_names(header["models"]), header["numbered"], header["by_unit"]
        require(type(numbered) is int and 0 <= numbered <= MAX_OMITTED, "its count of rows is impossible")
        require(type(by_unit) is bool, "its header is wrong")
        states = [decode_states(body, *shape) for shape in _shapes(options) * len(names)]
        require(not any(state.missed for columns in states for state in columns), "it has missed positives")
        totals = [
            np.array([(state.positive.sum(), state.negative.sum()) for state in each]) for each in states
        ]
        for whole, groups in zip(totals[::2], totals[1::2], strict=True):
            agree = np.allclose(groups, totals[1], 1e-6, 0) and np.allclose(
                whole, groups.sum(axis=0), 1e-6, 0
            )
            require(agree, "its models or groups do not hold the same rows")
        histograms = [Histogram.merged([columns]) for columns in states]
        pair = cls.__new__(cls)
        pair._start(
            names,
            options,
            Together(histograms, pairing.Dealt(BinaryLabels(options.pos_label), numbered, by_unit)),
        )
        return pair

    # Answers

    @property
    def models(self) -> tuple[str, ...]:
        """The models' names."""
        return self._names

    @property
    def nbytes(self) -> int:
        """The memory in use, in bytes."""
        with self._lock:
            return sum(histogram.nbytes for histogram in self._pairing.read()[0])

    def __len__(self) -> int:
        return len(self._names)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self._names

    def __getitem__(self, name: str) -> PRAccumulator:
        """A copy of one model, as a `PRAccumulator`."""
        if name not in self:
            raise KeyError(name)
        with self._lock:
            histograms, dealt = self._pairing.read()
            return from_states(
                PRAccumulator, histograms[2 * self._place(name)].states(), self._options, dealt.labels
            )

    def compare(
        self,
        baseline: str,
        candidate: str,
        *,
        metric: str = "average_precision",
        threshold: float | Mapping[str, float] | None = None,
        confidence: float = 0.95,
    ) -> Comparison:
        """The candidate's metric minus the baseline's, with a confidence interval and a two-sided p-value.

        If there are too few positives or units, or shared bins could change the verdict, it warns and says
        so in the result's `note`.

        Args:
            baseline, candidate: The names of two models.
            metric: `"average_precision"` or `"roc_auc"`; or `"precision"`, `"recall"` or `"f1"`.
            threshold: Where to measure the last three: one number, or `{model: threshold}`.
            confidence: How often such an interval should hold the true difference, between 0 and 1.
        """
        (result,), _ = self._compare((baseline, candidate), metric, threshold, confidence)
        if math.isnan(result.difference):
            warn_undefined(f"{result} Returning NaN")
        elif result.note:
            warnings.warn(result.note, stacklevel=2)
        return result

    def _compare(
        self, names: Sequence[str], metric: Any, threshold: Any, confidence: Any
    ) -> tuple[list[Comparison], list[State]]:
        """The first of these models against each of the others, and the state of each."""
        confidence = arguments.inner_share(confidence, "confidence")
        states, dealt = self._states(names)
        wholes = [whole for (whole,) in states[::2]]
        first, *others = (
            jackknife.jackknife(whole, groups, metric, each)
            for whole, groups, each in zip(
                wholes, states[1::2], checked_thresholds(metric, threshold, names), strict=True
            )
        )
        word = "units" if dealt.by_unit else "rows"
        return [
            comparison.compare_models((names[0], name), first, other, metric, confidence, word)
            for name, other in zip(names[1:], others, strict=True)
        ], wholes

    def summary(self) -> dict[str, Any]:
        """The main results as a dict that `json.dumps` accepts.

        `models` has each model's `PRAccumulator.summary`. `comparisons` has a `Comparison.as_dict` for the
        AP of each other model against the first.
        """
        results, wholes = self._compare(self._names, "average_precision", None, 0.95)
        return {
            "models": {
                name: summary.summary(Counts(whole)) for name, whole in zip(self._names, wholes, strict=True)
            },
            "comparisons": [result.as_dict() for result in results],
        }

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """The numbers of `summary()` as a flat dict of finite floats, with keys such as `"new/p_value"`.

        Args:
            prefix: Text to put before every key, such as `"val/"`.
        """
        figures = self.summary()
        for result in figures["comparisons"]:
            figures["models"][result["names"][1]].update(
                difference=result["difference"],
                difference_lower=result["lower"],
                difference_upper=result["upper"],
                p_value=result["p_value"],
            )
        return summary.flattened(figures["models"], prefix)

    def _repr_html_(self) -> str:
        results, _ = self._compare(self._names, "average_precision", None, 0.95)
        return html_table(type(self).__name__, ((result.names[1], str(result)) for result in results))

    def __repr__(self) -> str:
        first = self[self._names[0]]
        return (
            f"<{type(self).__name__}: {self._listed()}, {first.n_positive:,.10g} positive, "
            f"{first.n_negative:,.10g} negative>"
        )

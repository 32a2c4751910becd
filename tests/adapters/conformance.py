"""The faults that users of other libraries have met, as one suite that every adapter's tests subclass.

A subclass gives ``measure(batches, **options)``. It takes an iterable of ``(labels, scores)`` or
``(labels, scores, weights)`` arrays through the real framework, and returns a ``Measured``.
"""

import math
import tracemalloc
from typing import Any, NamedTuple

import numpy as np
import pytest

from streampr import InputError, PRAccumulator, UndefinedMetricWarning
from streampr._accumulators import options_of
from tests.support import need

INF = math.inf
B = [1, 0, 1], [0.9, 0.6, 0.3]


class Measured(NamedTuple):
    value: float  # as the framework reports it
    accumulator: Any


def arrays(*batches):
    return [tuple(np.asarray(column) for column in batch) for batch in batches]


class Conformance:
    #: What the framework lacks: "options", "weights", "text", "classes", "bfloat16", "nan" or "empty".
    lacks = frozenset()

    def measure(self, batches, **options):
        raise NotImplementedError

    def requires(self, *features):
        if missing := self.lacks.intersection(features):
            pytest.skip(f"the framework cannot express {', '.join(missing)}")

    def value(self, *batches, **options):
        if options:
            self.requires("options")
        return pytest.approx(self.measure(arrays(*batches), **options).value, abs=1e-6)

    @pytest.mark.parametrize(
        ("batches", "expected"),
        [
            pytest.param([([1, 0], [3.0, -2.0]), ([0], [0.98])], 1, id="logits are not guessed"),
            pytest.param([([1, 0, 0], np.float32([30, 25, 20]))], 1, id="no hidden sigmoid"),
            pytest.param([([1, 1, 0, 0], [4e-5, 3e-5, 2e-5, 1e-5])], 1, id="no even grid"),
            pytest.param([([1, 1], [0.7, 0.2])], 1, id="only positives"),
            pytest.param([([1, 0, 1], [INF, INF, 0])], 7 / 12, id="infinities tie"),
            pytest.param([([0, 1, 1], [INF, INF, 0])], 7 / 12, id="infinities tie in any order"),
            pytest.param([([1, -1, 1], B[1])], 5 / 6, id="minus one is negative"),
            pytest.param([([1, 0, 0, 0], [0.5] * 4)], 1 / 4, id="no trapezoid"),
        ],
    )
    def test_value(self, batches, expected):
        assert self.value(*batches) == expected

    def test_bfloat16_has_no_hidden_sigmoid(self):
        self.requires("bfloat16")
        assert self.value(([1, 0, 0], np.array([9, 8, 7], need("ml_dtypes").bfloat16))) == 1

    def test_a_large_batch_needs_little_memory(self):
        index = np.arange(50_000)
        self.value(B)  # whatever the framework loads on first use
        tracemalloc.start()
        try:
            found = self.measure([(index % 2, index / 50_000)])
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
        assert found.accumulator.average_precision() == pytest.approx(0.500121, abs=1e-6)
        assert peak < 20e6

    def test_the_caller_may_reuse_its_buffer(self):
        def batches():
            labels, scores = np.array([1, 0]), np.array([0.9, 0.6])
            yield labels, scores
            scores[:] = 0.3, 0.7
            yield labels, scores

        assert self.measure(batches()).value == pytest.approx(3 / 4)

    def test_no_positives_is_nan_with_a_warning(self):
        with pytest.warns(UndefinedMetricWarning):
            assert math.isnan(self.measure(arrays(([0, 0], [0.7, 0.2]))).value)

    def test_nan_is_refused_and_leaves_nothing(self):
        self.requires("nan")
        with pytest.raises(ValueError, match="y_score is NaN or null at row [02]"):
            self.value(([1, 0], [0.1, 0.95]), (B[0], [math.nan, 0.6, 0.3]))
        assert self.value(B) == 5 / 6

    def test_nan_is_omitted_on_request(self):
        self.requires("options", "nan")
        found = self.measure(arrays(([1, *B[0]], [math.nan, *B[1]])), nan_policy="omit")
        assert (found.value, found.accumulator.n_omitted) == (pytest.approx(5 / 6), 1)

    def test_every_row_ignored(self):
        self.requires("options")
        ignored = [-1, -1], [0.4, 0.5]
        with pytest.warns(UndefinedMetricWarning):
            assert math.isnan(self.measure(arrays(ignored), ignore_index=-1).value)
        assert self.value(ignored, B, ignore_index=-1) == 5 / 6

    def test_zero_and_negative_weights(self):
        self.requires("weights")
        found = self.measure(arrays(([*B[0], 0], [*B[1], 0.95], [1.0, 1, 1, 0])))
        assert (found.value, len(found.accumulator.curve())) == (pytest.approx(5 / 6), 3)
        with pytest.raises(ValueError, match="(?i)weight"):
            self.value((*B, [1, -0.5, 1]))

    @pytest.mark.parametrize("labels", [[2, 1, 2], ["y", "n", "y"]], ids=["numbers", "text"])
    def test_other_label_codes_need_pos_label(self, labels):
        self.requires(*["text"] * isinstance(labels[0], str))
        with pytest.raises(InputError, match="pos_label"):
            self.value((labels, B[1]))
        if "options" not in self.lacks:
            assert self.value((labels, B[1]), pos_label=labels[0]) == 5 / 6

    def test_a_third_label_is_refused_in_any_batch(self):
        with pytest.raises(InputError, match="third label"):
            self.value(B, ([1, -1], [0.5, 0.4]))

    def test_thresholds_are_inclusive_and_may_pass_nothing(self):
        acc = self.measure(arrays(([1, 1, 0], [0.75, 0.5, 0.25]))).accumulator
        assert (acc.at(0.5).precision, acc.at(0.5).recall) == (1, 1)
        assert math.isnan(acc.at(0.8).precision) and acc.at(0.8).recall == 0

    def test_absent_classes_stay_out_of_the_mean(self):
        self.requires("classes")
        with pytest.warns(UndefinedMetricWarning, match=r"(macro mean: |pr/)2"):
            assert self.value(([0, 1], [[0.7, 0.2, 0.1], [0.2, 0.7, 0.1]])) == 1

    def test_an_empty_batch_changes_nothing(self):
        self.requires("empty")
        assert self.value(B, (np.empty(0, int), np.empty(0))) == 5 / 6

    def test_no_value_is_stale(self):
        first = self.measure(arrays(B))
        assert self.value(([1, 0, 0, 0], [0.5] * 4)) == 1 / 4
        assert first.accumulator.average_precision() == pytest.approx(5 / 6)
        more = PRAccumulator(ignore_index=options_of(first.accumulator).ignore_index)
        more.update([0], [0.95])
        assert first.accumulator.merge(more).average_precision() == pytest.approx(1 / 2)

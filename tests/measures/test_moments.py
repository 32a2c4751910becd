"""The kernel's one-pass sums give what the NumPy code gives."""

import numpy as np
import pytest

from streampr import PRAccumulator
from streampr._accumulators import state_of
from streampr._histogram import store
from streampr._measures import Counts, confidence, curve, roc, summary
from tests.support import unavailable


@pytest.mark.parametrize("max_bins", [64, 1000, None])
@pytest.mark.parametrize(("prevalence", "gap"), [(0.3, 1), (0.002, 2), (0.5, 50), (0.5, -50), (1, 0)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_moments_agree_with_numpy(max_bins, prevalence, gap, dtype):
    if not store.native:
        unavailable("the C kernel")
    rng, acc = np.random.default_rng(0), PRAccumulator(max_bins=max_bins, pinned_thresholds=[0.1])
    y = rng.random(3000) < prevalence
    acc.update(y, np.where(rng.random(3000) < 0.1 * (gap == 1), 0.1, rng.normal(gap * y)).astype(dtype))
    fast, plain = Counts(state_of(acc)), Counts(state_of(acc))
    plain.moments = None
    assert fast.moments is not None
    for measure in (roc.roc_auc, confidence.ap_interval, confidence.ap_standard_error):
        assert measure(fast) == pytest.approx(measure(plain), abs=1e-12, nan_ok=True)
    assert summary.summary(fast)["exact"] == summary.summary(plain)["exact"]
    for threshold in (0.1, 0.37, 0.0, -np.inf, np.inf, 1e300):
        assert curve.at(fast, threshold) == curve.at(plain, threshold)

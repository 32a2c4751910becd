import pytest
from scipy import stats

from streampr._measures import student


@pytest.mark.parametrize("degrees", [0.3, 1, 2.5, 31, 1e4, 1e12])
def test_students_t_is_scipys(degrees):
    for t in (0, 1e-5, 1, 1.8, -3, 8):
        assert student.two_sided_p(t, degrees) == pytest.approx(2 * stats.t.sf(abs(t), degrees), rel=1e-3)
    for confidence in (1e-3, 0.5, 0.95, 0.9999):
        expected = stats.t.isf((1 - confidence) / 2, degrees)
        assert student.t_quantile(confidence, degrees) == pytest.approx(expected, rel=1e-6)

"""A pytest plugin that puts streampr.sklearn in the place of scikit-learn's functions.

    python -m pytest -p tests.measures.sklearn_plugin --pyargs sklearn.metrics.tests.test_ranking

The run ends with a line that says how many passing tests called them.
"""

import functools

import sklearn.metrics
import sklearn.metrics._ranking

import streampr.sklearn

_calls = 0
_passed_with_calls = 0


def _counting(function):
    @functools.wraps(function)
    def counted(*args, **kwargs):
        global _calls
        _calls += 1
        return function(*args, **kwargs)

    return counted


# On import, so that it is done before any test module binds the names.
for _name in streampr.sklearn.__all__:
    _ours = _counting(getattr(streampr.sklearn, _name))
    setattr(sklearn.metrics, _name, _ours)
    setattr(sklearn.metrics._ranking, _name, _ours)


def pytest_runtest_logreport(report):
    global _calls, _passed_with_calls
    if report.when == "call":
        _passed_with_calls += report.passed and _calls > 0
        _calls = 0


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"passing tests that called streampr.sklearn: {_passed_with_calls}")

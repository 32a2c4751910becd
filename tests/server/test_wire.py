import json
import math
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from ..support import need

need("msgspec")
need("httpx")

from streampr._errors import InputError  # noqa: E402
from streampr._wire import MAX_BODY_BYTES, MAX_ROWS, LabelledRows, Predictions, decode, encode, strict_json  # noqa: E402


def test_it_needs_no_web_framework_and_no_monitor():
    code = "import sys, streampr._wire; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert not loaded & {"fastapi", "starlette", "pydantic", "pyarrow", "streampr.monitor"}


@pytest.mark.parametrize(
    "body, scores",
    [
        (b'{"id": "NaN", "score": Infinity}', [math.inf]),
        (b'{"id": ["NaN", 2], "score": [-Infinity, 1e999]}', [-math.inf, math.inf]),
        (b'\xef\xbb\xbf {"id": "NaN", "score": 1}\r\n', [1]),
        (b'{"score": "x", "id": "NaN", "score": null, "time": null}', [None]),
        (b'{"id": ["NaN", 100000000000000000000000], "score": [1, 2]}', [1, 2]),
    ],
)
def test_what_python_and_windows_write_is_read(body, scores):
    message = decode(Predictions, body)
    assert (message.id[0], message.score) == ("NaN", scores)


@pytest.mark.parametrize("last", [0.5, math.inf, -math.inf])
def test_arrays_survive_the_way(last):
    message = LabelledRows(score=np.array([0.1, last]), label=np.array([True, False]), slices={"c": "é"})
    assert decode(LabelledRows, encode(message)) == LabelledRows(
        score=[0.1, last], label=[True, False], slices={"c": "é"}
    )


@pytest.mark.parametrize(
    "field",
    ['"batch_id": "%s"', '"time": ["%s"]', '"model": "%s"', '"slices": {"%s": 1}', '"classes": ["%s", 1]'],
)
def test_half_a_surrogate_pair_is_refused(field):
    with pytest.raises(InputError, match="not valid Unicode"):
        decode(LabelledRows, b'{"label": 1, "score": 1, %s}' % (field % "\\ud800").encode())


def test_an_answer_is_strict_json():
    answer = {"a": np.array([math.inf, math.nan]), "b": (np.float64(0.1), -math.inf, None), "c": "é\udcff"}
    expected = {"a": ["Infinity", None], "b": [0.1, "-Infinity", None], "c": "é\\udcff"}
    assert json.loads(strict_json(answer), parse_constant=pytest.fail) == expected


def test_marks_inside_strings_do_not_count():
    ids = [f'{row}\\"' + "[{:," * 33 + "\\" for row in range(MAX_ROWS)]
    assert decode(Predictions, encode(Predictions(id=ids, score=[1] * MAX_ROWS))).id == ids


@pytest.mark.parametrize(
    "start, unit, end",
    [
        (b'{"id":1,"score":[', b"[" * 50 + b"]" * 50 + b",", b"1]}"),
        (b'{"id":NaN,"score":[', b"[],", b"1]}"),
        (b'{"id":1,"score":[', b"{},", b"1]}"),
        (b'{"id":1,"score":[', b"1,", b"1]}"),
        (b'{"score":1,"id":[', b'"ab",', b"1]}"),
        (b'{"id":1,"score":1,"slices":{', b'"a":[],', b'"b":1}}'),
        (b"", b"[", b""),
    ],
    ids=lambda part: part[:20].decode(),
)
def test_a_body_that_would_swell_is_refused_unread(start, unit, end):
    body = start + unit * ((MAX_BODY_BYTES - 100) // len(unit)) + end
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match="the body has"):
            decode(Predictions, body)
        assert tracemalloc.get_traced_memory()[1] < len(body) / 4
    finally:
        tracemalloc.stop()

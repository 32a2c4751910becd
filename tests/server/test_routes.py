import json
import math
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import streampr
from streampr.monitor import Monitor
from tests.oracle import average_precision_score

from ..support import need
from .harness import DAY, MARCH, ODD_NAMES, eventually, in_process, run, scored_rows, serving

N = 3000
LABELS, SCORES = scored_rows(N)
DAYS = np.arange(N) % 3
COUNTRY = np.where(np.arange(N) % 4 == 0, "BR", "DE")
SCORES = np.where(COUNTRY == "BR", SCORES[::-1], SCORES)
#: The last 300 predictions get no label.
KNOWN = np.arange(N) < N - 300
JSON = {"Content-Type": "application/json"}
CONFIG = """
[monitor]
pane = "1d"
[server]
check_every = "1s"
[models.v1]
threshold = 0.6
reference = [2024-03-01, 2024-03-02]
[[alerts]]
name = "floor"
model = "v1"
floor = 0.99
window = "10000d"
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("routes")


@pytest.fixture(scope="module")
def service(folder):
    with serving(folder, CONFIG) as service:
        times = MARCH + DAYS * DAY + 5
        service.send(
            "predictions", id=np.arange(N), score=SCORES, time=times, model="v1", slices={"country": COUNTRY}
        )
        service.send("labels", id=np.arange(N)[KNOWN].astype(str), label=LABELS[KNOWN])
        yield service


def expected(rows=True):
    return pytest.approx(average_precision_score(LABELS[KNOWN & rows], SCORES[KNOWN & rows]), abs=1e-12)


def test_a_window_has_the_ap_coverage_and_matrix_of_its_rows(service):
    window = service.get("window", model="v1")
    assert window["average_precision"] == expected()
    assert (
        window["average_precision_ci_lower"]
        < window["average_precision"]
        < window["average_precision_ci_upper"]
    )
    assert (window["n_unlabelled"], window["label_coverage"], window["final"]) == (300, 0.9, False)
    for threshold, answer in [(0.6, window), (0.25, service.get("window", model="v1", threshold=0.25))]:
        matrix = np.bincount(2 * LABELS[KNOWN] + (SCORES[KNOWN] >= threshold)).tolist()
        assert [answer[cell] for cell in ("tn", "fp", "fn", "tp")] == matrix


@pytest.mark.parametrize(
    "query, rows",
    [
        ({"start": "2024-03-02", "end": "2024-03-03T01:00:00+01:00"}, DAYS == 1),
        ({"start": MARCH + DAY}, DAYS >= 1),
        ({"last": "2d", "end": MARCH + 2 * DAY}, DAYS <= 1),
        ({"where[country]": "BR"}, COUNTRY == "BR"),
        ({"where[country]": ["BR", "DE"]}, True),
    ],
)
def test_ranges_and_filters_choose_the_rows(service, query, rows):
    assert service.get("window", model="v1", **query)["average_precision"] == expected(rows)


def test_history_and_slices(service):
    steps = service.get("history", model="v1", every="1d")["steps"]
    assert [(step["start"], step["average_precision"]) for step in steps] == [
        (MARCH + day * DAY, expected(day == DAYS)) for day in range(3)
    ]
    slices = service.get("slices", model="v1", by="country")["slices"]
    assert [(one["slice"], one["average_precision"]) for one in slices] == [
        ({"country": name}, expected(name == COUNTRY)) for name in ("BR", "DE")
    ]


def test_every_point_of_a_curve_is_true(service):
    curve = service.get("curve", model="v1", max_points=40)
    assert 20 <= len(curve["thresholds"]) <= 40
    for threshold, tp, precision in zip(curve["thresholds"], curve["tp"], curve["precision"], strict=True):
        above = LABELS[KNOWN & (threshold <= SCORES)]
        assert (tp, precision) == (above.sum(), pytest.approx(above.mean()))


def test_the_state_loads_as_an_accumulator(service):
    assert (
        streampr.from_bytes(service.http.get("/v1/state?model=v1").content).average_precision() == expected()
    )


def test_drift_uses_the_configured_reference_or_the_given_one(service):
    from scipy.stats import ks_2samp

    last_day = {"model": "v1", "start": "2024-03-03", "end": "2024-03-04"}
    drift = service.get("drift", **last_day)
    assert drift["ks"] == pytest.approx(ks_2samp(SCORES[DAYS == 0], SCORES[DAYS == 2]).statistic)
    assert drift["is_estimate"] is True and "concept drift" in drift["note"]
    assert service.get("history", model="v1", drift=True)["steps"][2]["drift"] == drift
    assert (
        service.get("drift", **last_day, reference_start="2024-03-03", reference_end="2024-03-04")["ks"] == 0
    )


def test_alerts_are_checked_without_being_asked(service):
    (alert,) = eventually(lambda: [a for a in service.get("alerts")["alerts"] if a["state"] == "firing"])
    assert (alert["rule"], alert["value"]) == ("floor", expected())
    last = service.get("alerts/events")["events"][-1]
    assert last["state"] == "firing"
    assert service.get("alerts/events", after=last["id"]) == {"events": []}


def test_repeats_change_nothing_and_a_row_may_be_bare(service):
    one = {"id": "only", "score": 0.4, "time": "2024-03-01T10:00:00Z", "model": "bare", "slices": {"n": 1}}
    assert [service.send("predictions", **one)["changed"] for _ in range(2)] == [1, 0]
    assert service.send("labels", id="only", label=True) == {"received": 1, "changed": 1}
    rows = {"label": [1, 0], "score": [0.3, 0.9], "weight": [2, 0.5], "model": "bare", "batch_id": "b"}
    assert [service.send("rows", **rows)["changed"] for _ in range(2)] == [2, 0]
    assert service.send("labels", id=[], label=[]) == {"received": 0, "changed": 0}
    service.send("rows", label=["bad", "fine", "bad"], pos_label="bad", score=[1, 2, 3], model="bare")
    window = service.get("window", model="bare")
    assert (window["n_positive"], window["n_negative"]) == (5, 1.5)


def test_answers_are_strict_json(service):
    body = json.dumps({"label": [0, 0, 0], "score": [math.inf, 0.5, -math.inf], "model": "infinite"})
    assert service.http.post("/v1/rows", content=body, headers=JSON).status_code == 200
    curve = json.loads(service.http.get("/v1/curve?model=infinite").text, parse_constant=pytest.fail)
    assert curve["thresholds"] == ["Infinity", 0.5, "-Infinity"]
    assert (curve["average_precision"], curve["recall"]) == (None, [None] * 3)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_names_stay_text(service, name):
    service.send("rows", label=[1, 1, 0], score=[1, 2, 3], model=name, slices={name: [name, name, "other"]})
    assert service.get("window", model=name, **{f"where[{name}]": name})["n_positive"] == 2
    assert service.get("slices", model=name, by=name)["slices"][0]["slice"] == {name: name}


@pytest.mark.parametrize(
    "route, body, words",
    [
        ("predictions", "", "not JSON"),
        ("predictions", '{"id": [1], "score": [0.5]', "not JSON"),
        ("predictions", b'{"id": "\xff", "score": 1}', "not JSON"),
        ("predictions", "[" * 100_000, "not JSON"),
        ("predictions", '[{"id": 1, "score": 0.5}]', "one JSON object of columns"),
        ("predictions", '{"id": 1, "scores": 0.5}', "'scores' is not a field"),
        ("predictions", '{"id": 1}', "'score' is missing"),
        ("predictions", '{"id": [1, 2], "score": [0.5, "high"]}', "'score' has 'high' at row 1"),
        ("predictions", '{"id": [1, 2], "score": [0.5, true]}', "'score' has True at row 1"),
        ("predictions", '{"id": [1, 2.5], "score": [0.5, 0.5]}', "'id' has 2.5 at row 1"),
        ("predictions", '{"id": [1, 2], "score": 0.5}', "'id' has 2 values and 'score' has 1"),
        ("predictions", '{"id": [1, 2], "score": [1, 2], "slices": {"c": ["x"]}}', "'c' has 1"),
        ("predictions", '{"id": [1, 2], "score": [0.5, null]}', "row 1"),
        ("predictions", '{"id": [1, 2], "score": [0.5, NaN]}', "row 1"),
        ("predictions", '{"id": 1, "score": 0.5, "time": 1709251200000}', "milliseconds"),
        ("predictions", '{"id": 1, "score": 0.5, "time": "soon"}', "soon"),
        ("predictions", json.dumps({"id": "x" * 257, "score": 0.5}), "256"),
        ("predictions", json.dumps({"id": 1, "score": 0.5, "model": "x" * 257}), "256"),
        ("predictions", json.dumps({"id": 1, "score": 0.5, "slices": {"c": "x" * 257}}), "256"),
        ("predictions", json.dumps({"id": [1] * 100_001, "score": [1] * 100_001}), "more than 100,000"),
        ("predictions", json.dumps({"id": 1, "score": 1, "slices": dict.fromkeys(range(10**5), {})}), "16"),
        ("labels", '{"id": [1, 2], "label": [1, 7]}', "'label' is 7 at row 1"),
        ("labels", '{"id": [1, 2], "label": [1, [0]]}', "'label' has [0] at row 1"),
        ("labels", '{"id": [1, 2, 3], "label": ["a", "b", "c"], "pos_label": "a"}', "third label"),
        ("rows", '{"label": [1, 0], "score": [1, 2], "weight": [1, -1]}', "negative"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_body_is_refused_whole_and_told_why(service, route, body, words):
    def counted():
        return {
            name: service.get("status")["counters"][name]
            for name in ("predictions", "labels", "labelled_rows")
        }

    before = counted()
    response = service.http.post(f"/v1/{route}", content=body, headers=JSON)
    assert response.status_code == 422
    assert words in response.json()["error"] and len(response.text) < 700
    assert counted() == before


@pytest.mark.parametrize(
    "url, status, words",
    [
        ("window", 404, "'v1'"),
        ("window?model=v1&were[country]=DE", 422, "is not a parameter"),
        ("window?model=v1&model=v1", 422, "more than once"),
        ("window?model=v1&where[county]=DE", 422, "county"),
        ("window?model=v1&start=2024-03-01T05:00", 422, "2024-03-01"),
        ("window?model=v1&last=soon", 422, "soon"),
        ("window?model=v1&threshold=nan", 422, "threshold"),
        ("history?model=v1&start=1950-01-01&end=2024-01-01", 422, "10,000"),
        ("history?model=v1&start=2020-01-01&end=2024-01-01&drift=true", 422, "400"),
        ("curve?model=v1&max_points=1", 422, "max_points"),
        ("slices?model=v1", 422, "by"),
        ("drift?model=v1&reference_start=2024-03-01", 422, "reference_end"),
        ("nothing", 404, "Not Found"),
        ("labels", 405, "Not Allowed"),
    ],
)
def test_a_bad_question_is_told_why(service, url, status, words):
    response = service.http.get(f"/v1/{url}")
    assert (response.status_code, words in response.json()["error"]) == (status, True), response.text


def test_any_message_is_taken_or_refused_with_a_reason():
    """Any other error would be a 500, and would hold up a Kafka partition for ever."""
    from streampr._errors import InputError
    from streampr._server import apply
    from streampr._wire import KINDS, decode

    rng = random.Random(0)
    odd = [None, True, 0, -1, 2**63, -(2**70), 10**400, 1e308, 5e-324, math.inf, math.nan, 1.5, [], {}, [[]]]
    odd += [
        "",
        " ",
        "\0",
        "\ud800",
        "1",
        "NaT",
        "now",
        "0000-00-00",
        "9999-12-31",
        "2024-03-01T25:00",
        "é" * 300,
    ]
    good = {"id": 1, "score": 0.5, "label": 1, "weight": 2, "time": MARCH, "state": "AA=="}
    taken = 0
    with Monitor() as monitor:
        for _ in range(3000):
            kind = rng.choice(list(KINDS.values()))
            body = {name: [value, value] for name, value in good.items() if name in kind.__struct_fields__}
            if rng.random() < 0.3:
                body |= {"classes": ["a", "b", 1]}
                body |= {"score": [[0.1, 0.2, 0.7]] * 2, "model": "many"} if "score" in body else {}
                body |= {"task": "many"} if "id" in body else {}
            name, value = rng.choice(list(kind.__struct_fields__)), rng.choice(odd)
            value = rng.choice(
                [
                    value,
                    [value, value],
                    [good.get(name, "a"), value],
                    [[0.5, value, 0.1], [1] * rng.randint(2, 3)],
                ]
            )
            body[name] = {str(rng.choice(odd)): value} if name == "slices" else value
            try:
                apply(decode(kind, json.dumps(body).encode()), monitor)
                taken += 1
            except InputError as error:
                assert 10 < len(str(error)) < 700
        assert 100 < taken < 2900
        for about in monitor.models():
            assert monitor.report(model=about["model"])["n_predictions"] >= 0


@pytest.mark.parametrize("fault", [ValueError, TypeError])
def test_a_fault_of_ours_is_no_refusal(monkeypatch, caplog, fault):
    def fail(*args, **options):
        raise fault("a bug")

    monkeypatch.setattr(Monitor, "update", fail)
    with in_process() as service:
        response = service.http.post("/v1/rows", json={"label": 1, "score": 0.5})
        assert (response.status_code, "a bug" in response.text) == (500, False)
        eventually(lambda: f"{fault.__name__}: a bug" in caplog.text)


def test_openapi_describes_what_the_routes_do(service):
    jsonschema = need("jsonschema")
    spec = service.http.get("/openapi.json").json()
    for shape in spec["components"]["schemas"].values():
        shape["additionalProperties"] = False  # so that an answer's undescribed field fails
    span = {"start", "end", "last", "model", "where", "class_name"}
    reference = {"reference_start", "reference_end", "reference_model"}
    reads = {
        "window": span | {"threshold"},
        "history": span | reference | {"every", "threshold", "drift", "timezone"},
        "slices": span | reference | {"by", "threshold"},
        "curve": span | {"max_points"},
        "state": span,
        "drift": span | reference | {"threshold"},
        "threshold": span | {"min_precision", "min_recall", "cost_fp", "cost_fn"},
        "compare": span - {"model"}
        | {
            "baseline",
            "candidate",
            "metric",
            "confidence",
            "threshold",
            "baseline_threshold",
            "candidate_threshold",
        },
        "silences": set(),
        "backup": set(),
        "alerts": set(),
        "alerts/events": {"after", "limit"},
        "models": set(),
        "status": set(),
        "set-aside": {"limit"},
    }
    writes = {
        "predictions": {"id", "score", "time", "model", "slices", "task", "classes", "dtype"},
        "labels": {"id", "label", "pos_label", "weight", "time", "task", "classes"},
        "rows": {
            "label",
            "score",
            "weight",
            "time",
            "model",
            "slices",
            "batch_id",
            "pos_label",
            "classes",
            "dtype",
        },
    }
    others = ["states", "drops", "silences/{id}", "delete", "forget", "compact", "restore", "reload"]
    assert set(spec["paths"]) == {
        "/metrics",
        "/healthz",
        *(f"/v1/{route}" for route in [*reads, *writes, *others]),
    }
    for route, fields in writes.items():
        schema = spec["paths"][f"/v1/{route}"]["post"]["requestBody"]["content"]["application/json"]["schema"]
        assert set(schema["properties"]) == fields
        jsonschema.validate({name: [1] for name in schema["required"]}, schema)
    eventually(lambda: service.get("alerts/events")["events"])
    service.send("rows", label=LABELS, score=SCORES, time=MARCH, model="v2")
    for route, names in reads.items():
        operation = spec["paths"][f"/v1/{route}"]["get"]
        assert {parameter["name"] for parameter in operation.get("parameters", [])} == names
        if route not in ("state", "backup"):
            given = {
                name: value
                for name, value in {
                    "model": "v1",
                    "by": "country",
                    "drift": True,
                    "baseline": "v1",
                    "candidate": "v2",
                }.items()
                if name in names
            }
            schema = operation["responses"]["200"]["content"]["application/json"]["schema"]
            jsonschema.validate(service.get(route, **given), {**schema, "components": spec["components"]})


def test_openapi_keeps_the_names_that_generated_clients_use(service):
    spec = service.http.get("/openapi.json").json()
    released = "Alert Alerts Curve Drift Error Event Events Health History MessageSetAside Model Models"
    released += " Receipt Report SetAside SliceReport Slices Status Step TaskStatus"
    for name in released.split():
        assert spec["components"]["schemas"][name]["title"] == name
    for route in ("predictions", "labels", "rows"):
        operation = spec["paths"][f"/v1/{route}"]["post"]
        title = operation["requestBody"]["content"]["application/json"]["schema"]["title"]
        assert (operation["operationId"], title) == (f"send_{route}", route.capitalize())


def test_clients_may_write_and_read_at_once(service):
    def client(number):
        ids = [f"{number % 8}-{row}" for row in range(50)]
        service.send("predictions", id=ids, score=SCORES[:50], model="busy")
        service.send("labels", id=ids, label=LABELS[:50])
        service.get("curve", model="busy")

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(client, range(24)))
    assert service.get("window", model="busy")["n_positive"] == 8 * LABELS[:50].sum()


def test_a_second_service_on_the_database_is_refused(service, folder):
    result = run("serve", "--db", folder / "m.db", "--port", 0)
    assert result.returncode == 2 and "m.db" in result.stderr and "Traceback" not in result.stderr
    assert service.http.get("/healthz").json() == {"status": "ok"}


def test_a_full_disk_refuses_the_batch_and_keeps_what_was_acknowledged(tmp_path):
    need("resource")
    with serving(tmp_path, max_file_bytes=600_000) as service:
        for taken in range(200):
            batch = {"id": [f"{taken}-{row}" for row in range(N)], "score": SCORES.tolist()}
            if (response := service.http.post("/v1/predictions", json=batch)).status_code != 200:
                break
        assert taken > 0 and response.status_code in (503, 507) and "m.db" in response.json()["error"]
    with Monitor(tmp_path / "m.db") as monitor:
        assert monitor.report()["n_predictions"] == taken * N


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_it_cleanly(tmp_path, number):
    with serving(tmp_path, fresh=number == signal.SIGTERM) as service:
        assert service.get("window")["average_precision"] is None
        service.process.send_signal(number)
        assert service.process.wait(60) == 0
    assert not (tmp_path / "m.db-wal").exists()


def test_a_pos_label_in_the_body_leaves_the_monitors_other_options_in_force(tmp_path):
    with in_process(tmp_path, '[monitor]\nignore_index = "pending"\nnan_policy = "omit"') as service:
        labels = {"label": ["pending", "fraud", None, "fine"], "pos_label": "fraud"}
        assert service.send("rows", score=[4, 3, 2, 1], **labels)["changed"] == 2
        service.send("predictions", id=[1, 2, 3, 4], score=[4, 3, 2, 1])
        assert service.send("labels", id=[1, 2, 3, 4], **labels)["changed"] == 2
        window = service.get("window")
    assert [window[f"n_{name}"] for name in ("positive", "negative", "omitted", "waiting")] == [2, 2, 1, 2]

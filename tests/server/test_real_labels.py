"""Weights, label times, tasks, classes, comparisons and states, by every route and by backfill."""

import base64
import random

import numpy as np
import pandas as pd
import pytest

import streampr
from streampr._cli import main
from streampr._histogram import envelope
from streampr.monitor import Monitor
from tests.oracle import average_precision_score

from ..support import shared_data
from .harness import DAY, MARCH, in_process, scored_rows

LABELS, SCORES = scored_rows(3000)
CLASSES = ["VF", "F", "M", "L"]


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    config = "[models.old]\nthreshold = 0.5\n[models.new]\nthreshold = 0.6"
    with in_process(tmp_path_factory.mktemp("labels"), config) as service:
        yield service


def test_sampled_labels_are_flagged_unless_weights_make_up_for_them(service):
    rng = np.random.default_rng(1)
    scores = np.round(rng.beta(0.5, 4, 30_000), 3)
    labels, chance = rng.random(len(scores)) < scores, np.where(scores > 0.4, 1, 0.05)
    seen = np.flatnonzero(rng.random(len(scores)) < chance)
    for name, weights in {"plain": {}, "weighted": {"weight": 1 / chance[seen]}}.items():
        service.send("predictions", id=np.arange(len(scores)), score=scores, model=name, task=name)
        service.send("labels", id=seen, label=labels[seen], task=name, **weights)
        assert service.get("window", model=name)["labels_biased"] is (name == "plain")
        assert service.metric(f'labels_biased{{model="{name}",window="1d"}}') == (name == "plain")
    expected = average_precision_score(labels[seen], scores[seen], sample_weight=1 / chance[seen])
    assert service.get("window", model="weighted")["average_precision"] == pytest.approx(expected)


def test_a_retry_cannot_undo_a_correction(service):
    service.send("predictions", id="x", score=0.5, model="corrected", task="corrected")
    first = {"id": "x", "label": 0, "time": "2024-03-01T10:00:00Z", "task": "corrected"}
    for labels in (first, {**first, "label": 1, "time": MARCH + DAY}, first):
        service.send("labels", **labels)
    assert service.get("window", model="corrected")["n_positive"] == 1


def test_float32_scores_meet_their_own_threshold(service):
    service.send("rows", label=[1, 0], score=np.float32([0.7, 0.1]), dtype="float32", model="narrow")
    assert service.get("window", model="narrow", threshold=0.7)["tp"] == 1


def test_wide_bounds_show_in_the_metrics(tmp_path):
    with in_process(tmp_path, "[monitor]\nadaptive = false\nmax_bins = 256") as service:
        scores = np.r_[
            0.5 + 1e-7 * (SCORES + np.random.default_rng(0).normal(0, 1e-3, 3000)), np.linspace(0, 1, 1000)
        ]
        labels = np.r_[LABELS, np.zeros(1000, int)]
        service.send("rows", label=labels, score=scores)
        lower, upper, resolved = (
            service.metric(f'average_precision_{name}{{model="default",window="1d"}}')
            for name in ("lower", "upper", "resolved")
        )
    assert lower < average_precision_score(labels, scores) < upper and resolved == 0


def test_published_multiclass_rows_with_late_labels(service):
    rows = pd.read_csv(shared_data("hpc_cv.csv"))
    about = {"id": rows.index, "task": "hpc"}
    service.send("predictions", **about, score=rows[CLASSES].to_numpy(), classes=CLASSES, model="hpc")
    service.send("labels", **about, label=rows.obs)
    published = pytest.approx(0.6235660786, abs=1e-9)
    assert service.get("window", model="hpc")["average_precision"] == published
    assert service.metric('average_precision{model="hpc",window="1d"}') == published
    assert (
        streampr.from_bytes(service.http.get("/v1/state?model=hpc").content).average_precision() == published
    )
    one = pytest.approx(average_precision_score(rows.obs == "M", rows.M))
    assert service.get("curve", model="hpc", class_name="M")["average_precision"] == one
    assert service.metric('class_average_precision{class_name="M",model="hpc",window="1d"}') == one
    assert "class_name" in service.http.get("/v1/curve?model=hpc").json()["error"]


@pytest.mark.parametrize("way", ["db", "url"])
@pytest.mark.parametrize("late", [True, False])
def test_published_multiclass_rows_by_backfill(tmp_path, service, way, late):
    pd.read_csv(shared_data("hpc_cv.csv")).to_csv(tmp_path / "rows.csv", index_label="job")
    model = f"filled {late}"
    command = [
        "backfill",
        str(tmp_path / "rows.csv"),
        f"--{way}",
        service.url if way == "url" else str(tmp_path / "m.db"),
    ]
    command += [word for name in CLASSES for word in ("--class", name)]
    scores = [word for name in CLASSES for word in ("--score", name)] + ["--model", model]
    labels, ids = ["--label", "obs", "--weight", "weight"], ["--id", "job", "--task", "filled"]
    for options in [labels + ids, scores + ids] if late else [labels + scores]:
        assert main(command + options) == 0
    if way == "url":
        window = service.get("window", model=model)
    else:
        with Monitor(tmp_path / "m.db") as monitor:
            window = monitor.report(model=model)
    assert window["average_precision"] == pytest.approx(0.6326043567, abs=1e-9)


def test_backfill_takes_weights_and_times_only_where_there_is_a_label(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "tx,p,outcome,w,seen\na,0.9,1,4,2024-03-02\nb,0.5,,,\nc,0.2,0,1,2024-03-02\na,0.9,0,4,2024-03-01\n"
    )
    options = ["--id", "tx", "--score", "p", "--label", "outcome", "--weight", "w", "--label-time", "seen"]
    assert main(["backfill", str(tmp_path / "rows.csv"), "--db", str(tmp_path / "m.db"), *options]) == 0
    with Monitor(tmp_path / "m.db") as monitor:
        window = monitor.report()
    assert (window["n_positive"], window["n_negative"], window["n_waiting"]) == (4, 1, 1)
    assert window["start"] > MARCH + 9 * DAY  # the labels' times are not taken for the predictions'


@pytest.fixture(scope="module")
def pair(service):
    """The new model is the better one, until it falls in one country on the third day."""
    days, country = np.arange(3000) % 3, np.where(np.arange(3000) % 2, "DE", "BR")
    better = np.where((days == 2) & (country == "BR"), SCORES[::-1], np.round(SCORES + 0.2 * LABELS, 3))
    for model, scores in {"old": SCORES, "new": better}.items():
        about = {"time": MARCH + days * DAY, "slices": {"country": country}, "model": model}
        service.send("predictions", id=np.arange(3000), score=scores, task="pair", **about)
    service.send("labels", id=np.arange(3000), label=LABELS, task="pair")
    return better, days


def test_two_models_are_compared_each_at_its_own_threshold(service, pair):
    better, early = pair[0], pair[1] < 2
    question = {"baseline": "old", "candidate": "new", "end": "2024-03-03"}
    answer = service.get("compare", **question)
    old, new = (average_precision_score(LABELS[early], scores[early]) for scores in (SCORES, better))
    assert 0 < answer["lower"] < answer["difference"] == pytest.approx(new - old)
    recalls = [(scores[early & (LABELS == 1)] >= at).mean() for scores, at in ((SCORES, 0.5), (better, 0.6))]
    assert service.get("compare", **question, metric="recall")["difference"] == pytest.approx(
        np.diff(recalls)[0]
    )
    assert service.http.get("/v1/compare?baseline=old&candidate=nwe").status_code == 404


def test_the_slice_that_fell_comes_first(service, pair):
    reference = {"reference_start": "2024-03-01", "reference_end": "2024-03-03"}
    first, second = service.get("slices", model="new", by="country", start="2024-03-03", **reference)[
        "slices"
    ]
    assert first["slice"] == {"country": "BR"} and first["contribution"] > 0.1 > abs(second["contribution"])


def test_the_best_threshold_is_the_accumulators(service, pair):
    point = service.get("threshold", model="old", min_precision=0.9)["point"]
    assert LABELS[point["threshold"] <= SCORES].mean() == pytest.approx(point["precision"])
    assert point["precision"] >= 0.9


def test_days_follow_the_zone(service):
    start = pd.Timestamp("2025-10-25", tz="Europe/Berlin").timestamp()
    service.send(
        "rows", label=[1] * 438, score=[0.5] * 438, time=start + 600 * np.arange(438), model="berlin"
    )
    steps = service.get("history", model="berlin", every="1d", timezone="Europe/Berlin")["steps"]
    assert [step["n_positive"] for step in steps] == [144, 150, 144]


def test_any_question_is_answered_or_refused_with_a_reason(service, pair):
    """Anything else is a 500."""
    service.send("rows", label="a", score=[0.6, 0.3, 0.1], classes=list("abc"), time=MARCH, model="three")
    odd = [
        "",
        "0",
        "-1",
        "1",
        "0.5",
        "1e400",
        "9" * 400,
        "nan",
        "\0",
        "é" * 300,
        "a",
        "1d",
        "99999d",
        "../x",
        "true",
    ]
    odd += [
        "2024-03-01",
        "2024-03-03",
        "1900-01-01",
        "2999-01-01",
        "Europe",
        "Asia/Kathmandu",
        "recall",
        "three",
    ]
    good = {"model": "new", "baseline": "old", "candidate": "new", "by": "country", "every": "1d"}
    good |= {"reference_start": "2024-03-01", "reference_end": "2024-03-02", "drift": "true"}
    rng, statuses = random.Random(0), set()
    for path, methods in service.http.get("/openapi.json").json()["paths"].items():
        names = [
            each["name"].replace("where", "where[country]")
            for each in methods.get("get", {}).get("parameters", [])
        ]
        for _ in range(4 * len(names)):
            query = {name: good[name] for name in names if name in good}
            query |= {"model": "three"} if "model" in names and rng.random() < 0.3 else {}
            query |= {name: rng.choice(odd) for name in rng.sample(names, rng.randint(1, min(len(names), 2)))}
            statuses.add(status := service.http.get(path, params=query).status_code)
            assert status < 500, (path, query)
    assert statuses == {200, 404, 422}


def as_text(accumulator):
    return base64.b64encode(accumulator.to_bytes()).decode()


def test_states_count_once_and_equal_their_rows(service):
    whole = streampr.PRAccumulator(max_bins=4096)
    for part in (slice(1000), slice(1000, None)):
        shard = streampr.PRAccumulator()
        shard.update(LABELS[part], SCORES[part])
        whole.update(LABELS[part], SCORES[part])
        message = {"state": as_text(shard), "model": "shards", "slices": {"c": 1}, "batch_id": str(part)}
        assert [service.send("states", **message)["changed"] for _ in range(2)] == [1, 0]
    assert service.get("window", model="shards")["average_precision"] == whole.average_precision()


def test_a_bad_state_is_refused(service):
    good = streampr.PRAccumulator()
    good.update(LABELS, SCORES)
    others = [streampr.MultilabelPRAccumulator(2), streampr.RankingAccumulator()]
    for state in ["", "$", "é", as_text(good)[:-8], as_text(good)[4:], *map(as_text, others)]:
        assert service.http.post("/v1/states", json={"state": state, "model": "bad"}).status_code == 422
    assert service.http.get("/v1/window?model=bad").status_code == 404


@pytest.mark.parametrize(
    "field, words", [({"columns": 300_000}, "300,000 classes"), ({"x": [[]] * 10**6}, "header")]
)
def test_a_state_that_would_swell_is_refused_unread(service, field, words):
    header, body = envelope.unpack(streampr.MulticlassPRAccumulator(2).to_bytes())
    state = envelope.pack(header | field, bytes(body.take(body.remaining)))
    response = service.http.post("/v1/states", json={"state": base64.b64encode(state).decode()})
    assert response.status_code == 422 and words in response.json()["error"]


def test_a_clients_drops_are_counted_once(service):
    for batch_id in "aab":
        service.send("drops", drops={"queue_full": 3, "a reason of tomorrow": 1}, batch_id=batch_id)
    reasons = ("queue_full", "other", "bad_row")
    assert [service.metric(f'client_dropped_rows_total{{reason="{each}"}}') for each in reasons] == [6, 2, 0]
    assert service.http.post("/v1/drops", json={"drops": {"bad_row": -1}}).status_code == 422

"""Against librdkafka's built-in cluster, which lives in this process and outlives each service."""

import json
import os
import socket
import time

import numpy as np
import pytest

import streampr
from streampr.monitor import Feed, Monitor, StoreFullError

from ..support import need
from .harness import DAY, MARCH, eventually, run, scored_rows, serving

kafka = need("confluent_kafka")


class Cluster:
    def __init__(self):
        self.producer = kafka.Producer(
            {"test.mock.num.brokers": 1, "enable.idempotence": True, "log_level": 3}
        )
        (broker,) = self.producer.list_topics(timeout=30).brokers.values()
        self.address = f"{broker.host}:{broker.port}"
        for topic in ("p", "l", "r"):
            self.producer.list_topics(topic, timeout=30)
        self.config = (
            '[kafka]\npredictions = ["p"]\nlabels = ["l"]\nrows = ["r"]\n'
            f'[kafka.client]\nbootstrap.servers = "{self.address}"\n'
        )

    def send(self, topic, messages, **options):
        for number, message in enumerate(messages):
            value = json.dumps(message) if isinstance(message, dict) else message
            self.producer.produce(topic, value, **{"partition": number % 4, **options})
        assert self.producer.flush(30) == 0


@pytest.fixture
def cluster():
    return Cluster()


def counter(service, name):
    return service.get("status")["counters"].get(name, 0)


def test_each_message_counts_once_however_often_the_service_is_killed(tmp_path, cluster):
    n, rounds = 24_000, 4
    labels, scores = (column.tolist() for column in scored_rows(n))
    # Labelled rows have no ids, so nothing but the stored offsets keeps them from counting twice.
    rows = [
        {"label": y, "score": s, "time": MARCH + i}
        for i, (y, s) in enumerate(zip(labels, scores, strict=True))
    ]
    predictions = [{"id": i, "score": scores[i], "model": model} for i in range(n // 8) for model in "ab"]
    late = [{"id": i, "label": labels[i]} for i in np.random.default_rng(0).permutation(n // 8).tolist()]
    topics = {"r": rows, "p": predictions, "l": late}
    seen = 0
    for turn in range(rounds):
        for topic, messages in topics.items():
            cluster.send(topic, messages[turn::rounds])
        cluster.send("r", [b"{"])
        with serving(tmp_path, cluster.config) as service:
            eventually(lambda: counter(service, "labelled_rows") > seen)  # noqa: B023
            seen = counter(service, "labelled_rows")
            time.sleep(0.02 * turn)
            service.kill()
    with serving(tmp_path, cluster.config) as service:
        totals = {"labelled_rows": n, "predictions": n // 4, "labels": n // 8, "set_aside_messages": rounds}
        eventually(lambda: all(counter(service, name) >= total for name, total in totals.items()))
        eventually(
            lambda: 'streampr_kafka_lag{partition="3",topic="r"} 0.0' in service.http.get("/metrics").text
        )
        assert {name: counter(service, name) for name in totals} == totals
        assert counter(service, "repeated_predictions") == counter(service, "repeated_labels") == 0
        for model, size in {"default": n, "a": n // 8, "b": n // 8}.items():
            expected = streampr.PRAccumulator(max_bins=4096)
            expected.update(labels[:size], scores[:size])
            assert (
                streampr.from_bytes(service.http.get("/v1/state", params={"model": model}).content)
                == expected
            )


def test_bad_messages_are_set_aside_and_their_neighbours_count(tmp_path, cluster):
    good = {"label": [1, 0], "score": [0.9, 0.2]}
    batch = {**good, "batch_id": "once"}
    bad = [
        b"\xff not JSON",
        {"label": 7, "score": 0.5},
        {"label": 1, "score": 0.5, "time": 1e12},
        {"score": 1},
    ]
    messages = [
        good,
        bad[0],
        good,
        bad[1],
        good,
        bad[2],
        bad[3],
        None,
        batch,
        batch,
        {**good, "slices": {"c": "x"}},
    ]
    cluster.send("r", messages, partition=0, timestamp=MARCH * 1000)
    with serving(tmp_path, cluster.config) as service:
        eventually(lambda: counter(service, "labelled_rows") >= 10)
        window = service.get("window", start=MARCH, end=MARCH + DAY)
        aside = {message["position"]: message for message in service.get("set-aside")["messages"]}
        assert counter(service, "refused_timestamps") == 1
    assert (window["n_positive"], window["n_negative"]) == (5, 5)
    assert set(aside) == {"r/0/1", "r/0/3", "r/0/5", "r/0/6"}
    assert aside["r/0/1"]["payload"] == "\\xff not JSON"
    assert "7" in aside["r/0/3"]["reason"] and "'label' is missing" in aside["r/0/6"]["reason"]


def test_counts_are_undone_if_the_offsets_cannot_be_stored(tmp_path, cluster, monkeypatch):
    from streampr._server.config import KafkaSection
    from streampr._server.kafka import KafkaSource

    cluster.send("r", [{"label": 1, "score": 0.5}] * 8)
    with Monitor(tmp_path / "m.db") as monitor:

        def fail(*args):
            raise StoreFullError("the disk is full")

        monkeypatch.setattr(Feed, "set_position", fail)
        with KafkaSource(
            monitor, KafkaSection(rows=["r"], client={"bootstrap.servers": cluster.address})
        ) as source:
            assert eventually(lambda: source.error) == "the disk is full"
            assert monitor.window().n_positive == 0
            monkeypatch.undo()
            eventually(lambda: sum(Feed(monitor).positions("kafka/").values()) == 8)
        assert monitor.window().n_positive == 8


@pytest.mark.parametrize("fault", [ValueError, TypeError])
def test_a_fault_of_ours_skips_no_message(cluster, monkeypatch, caplog, fault):
    from streampr._server.config import KafkaSection
    from streampr._server.kafka import KafkaSource

    def fail(*args, **options):
        raise fault("a bug")

    cluster.send("r", [{"label": 1, "score": 0.5}] * 2, partition=0)
    monkeypatch.setattr(Monitor, "update", fail)
    settings = KafkaSection(rows=["r"], client={"bootstrap.servers": cluster.address})
    with Monitor() as monitor, KafkaSource(monitor, settings) as source:
        assert "a bug" in eventually(lambda: source.error)
        assert "Traceback" in caplog.text
        monkeypatch.undo()
        eventually(lambda: monitor.window().n_positive == 2)
        assert monitor.counters()["set_aside_messages"] == 0


def test_messages_that_the_broker_has_dropped_are_reported(tmp_path, cluster):
    cluster.send("r", [{"label": 1, "score": 0.5}], partition=0)
    with serving(tmp_path, cluster.config) as service:
        eventually(lambda: counter(service, "labelled_rows") == 1)
    # The built-in cluster keeps about 5 MiB of each partition.
    for _ in range(12):
        cluster.send("r", [None], partition=0, key=os.urandom(800_000))
    cluster.send("r", [{"label": 0, "score": 0.5}], partition=0)
    with serving(tmp_path, cluster.config) as service:
        eventually(lambda: counter(service, "labelled_rows") == 2)
        (gap,) = service.get("set-aside")["messages"]
    assert gap["position"] == "r/0/1" and "no longer has" in gap["reason"]


def test_a_broker_that_is_down_is_reported_while_the_routes_go_on(tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = f'[kafka]\nrows = ["r"]\nclient.bootstrap.servers = "127.0.0.1:{deaf.getsockname()[1]}"'
        with serving(tmp_path, config) as service:
            assert service.send("rows", label=1, score=0.5)["changed"] == 1
            assert "transport" in eventually(lambda: service.get("status")["tasks"]["kafka"]["error"])
            assert service.http.get("/healthz").status_code == 200
            service.process.terminate()
            assert service.process.wait(60) == 0


@pytest.mark.parametrize("setting", ["enable.auto.commit = true", "no.such.setting = 1"])
def test_a_wrong_client_setting_stops_the_start(tmp_path, cluster, setting):
    (tmp_path / "c.toml").write_text(cluster.config + setting)
    result = run("serve", "--db", tmp_path / "m.db", "--config", tmp_path / "c.toml", "--port", 0)
    assert result.returncode == 2 and setting.split()[0] in result.stderr

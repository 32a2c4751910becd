"""Against librdkafka's built-in cluster, which lives in this process and outlives each service."""

import ctypes
import os
import socket
import time

import numpy as np
import pytest

import streampr
from streampr.monitor import Feed, Monitor, StoreFullError

from .harness import DAY, MARCH, eventually, free_port, in_process, scored_rows, serving
from .kafka_cluster import Cluster

ROW = {"label": 1, "score": 0.5}
LOOK_EVERY = 0.3
ALL_TOPICS, TWO_BROKERS = (
    pytest.mark.parametrize("cluster", [layout], indirect=True, ids=[""])
    for layout in ({"topics": "plr"}, {"brokers": 2})
)


@pytest.fixture
def cluster(request, monkeypatch):
    monkeypatch.setattr("streampr._server.kafka.LOOK_EVERY", LOOK_EVERY)
    with Cluster(**{"topics": "r", **getattr(request, "param", {})}) as cluster:
        yield cluster


@pytest.fixture
def impatient(monkeypatch):
    """Only where no broker will answer: elsewhere, a busy machine would be taken for an outage."""
    monkeypatch.setattr("streampr._server.broker._TIMEOUT", 0.5)


def error(service):
    return service.get("status")["tasks"]["kafka"]["error"] or ""


def counter(service, name):
    return service.get("status")["counters"].get(name, 0)


@ALL_TOPICS
def test_each_message_counts_once_however_often_the_service_is_killed(tmp_path, cluster):
    n, rounds = 12_000, 3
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
    with in_process(tmp_path, cluster.config) as service:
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
    with in_process(tmp_path, cluster.config) as service:
        eventually(lambda: counter(service, "labelled_rows") >= 10)
        window = service.get("window", start=MARCH, end=MARCH + DAY)
        aside = {message["position"]: message for message in service.get("set-aside")["messages"]}
        assert counter(service, "refused_timestamps") == 1
    assert (window["n_positive"], window["n_negative"]) == (5, 5)
    assert set(aside) == {"r/0/1", "r/0/3", "r/0/5", "r/0/6"}
    assert aside["r/0/1"]["payload"] == "\\xff not JSON"
    assert "7" in aside["r/0/3"]["reason"] and "'label' is missing" in aside["r/0/6"]["reason"]


@ALL_TOPICS
def test_weights_times_tasks_and_classes_survive_the_joining_of_messages(tmp_path, cluster):
    classes = {"classes": ["a", "b", "c"], "task": "kind"}
    scores = {1: [0.7, 0.2, 0.1], 2: [0.1, 0.8, 0.1], 3: [0.2, 0.2, 0.6]}
    cluster.send(
        "p", [{"id": id, "score": s, "model": "m", **classes} for id, s in scores.items()], partition=0
    )
    cluster.send("p", [{"id": id, "score": 0.5} for id in scores], partition=0)
    labels = [{"id": id, "label": name, **classes} for id, name in zip(scores, "abc", strict=True)]
    labels += [{"id": 1, "label": 1, "weight": 5, "time": MARCH + 9}, {"id": 1, "label": 0, "time": MARCH}]
    cluster.send("l", [*labels, {"id": 2, "label": 0}, {"id": 3, "label": 0, "weight": 2}], partition=0)
    with in_process(tmp_path, cluster.config) as service:
        eventually(lambda: counter(service, "predictions") == 6 and counter(service, "labels") >= 6)
        assert service.get("set-aside") == {"messages": []}
        assert service.get("window", model="m")["average_precision"] == 1
        window = service.get("window")
    assert (window["n_positive"], window["n_negative"]) == (5, 3)


def test_offsets_are_undone_if_the_counts_cannot_be_stored(tmp_path, cluster, monkeypatch):
    update = Monitor.update

    def fail(*args, **options):
        update(*args, **options)
        raise StoreFullError("the disk is full")

    cluster.send("r", [ROW] * 8)
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "update", fail)
        with in_process(tmp_path, cluster.config) as service:
            eventually(lambda: error(service) == "the disk is full")
            assert counter(service, "labelled_rows") == 0
            patch.undo()
            eventually(lambda: not error(service) and counter(service, "labelled_rows") == 8)


@ALL_TOPICS
def test_a_fault_of_ours_skips_no_message_and_stalls_no_other(tmp_path, cluster, monkeypatch, caplog):
    def fail(*args, model, **options):
        raise {"a": ValueError, "b": TypeError}[model]("a bug")

    cluster.send("r", [{**ROW, "model": model} for model in "ab"])
    with monkeypatch.context() as patch:
        patch.setattr(Monitor, "update", fail)
        with in_process(tmp_path, cluster.config) as service:
            eventually(lambda: all(f"r/{number}: an internal error" in error(service) for number in (0, 1)))
            cluster.send("p", [{"id": 1, "score": 0.5}])
            eventually(lambda: counter(service, "predictions"))
            assert "a bug" in error(service) and sum(bool(each.exc_info) for each in caplog.records) == 2
            patch.undo()
            eventually(lambda: counter(service, "labelled_rows") == 2 and not error(service))
            assert counter(service, "set_aside_messages") == 0


@TWO_BROKERS
@pytest.mark.parametrize("fault", ["the leader is down", "reading is forbidden"])
def test_a_failing_partition_stays_visible_while_the_others_go_on(
    tmp_path, cluster, caplog, monkeypatch, fault
):
    from streampr._server.broker import Broker

    assign = Broker.assign
    cluster.send("r", [ROW] * 4)
    cluster.mock("partition_set_leader", "r", 0, 2)
    if fault == "the leader is down":
        cluster.mock("broker_set_down", 2)
    else:

        def forbid_and_assign(broker, starts):  # the next Fetch gets TOPIC_AUTHORIZATION_FAILED
            cluster.mock("partition_push_request_errors", "r", 0, 1, ctypes.c_size_t(1), 29)
            assign(broker, starts)

        monkeypatch.setattr(Broker, "assign", forbid_and_assign)
    with in_process(tmp_path, cluster.config) as service:
        eventually(lambda: "r/0: " in error(service))
        caplog.clear()
        cluster.send("r", [ROW], partition=1)
        eventually(lambda: counter(service, "labelled_rows") == 4)
        time.sleep(3 * LOOK_EVERY)  # past the next tries
        assert service.metric('task_up{task="kafka"}') == 0 and "works again" not in caplog.text
        cluster.mock("broker_set_up", 2)
        monkeypatch.setattr(Broker, "assign", assign)
        eventually(lambda: counter(service, "labelled_rows") == 5 and not error(service))


def test_a_partition_without_a_leader_is_reported(tmp_path, cluster):
    cluster.send("r", [ROW] * 4)
    # Before the service starts, as the built-in cluster crashes if the partition is being read.
    cluster.mock("partition_set_leader", "r", 2, -1)
    with in_process(tmp_path, cluster.config) as service:
        eventually(lambda: "r/2: it has no leader" in error(service))
        eventually(lambda: counter(service, "labelled_rows") == 3)


def test_messages_that_the_broker_has_lost_are_not_counted_again(tmp_path, cluster):
    with Monitor(tmp_path / "m.db") as monitor:
        monitor.update([1] * 1000, [0.5] * 1000)
        Feed(monitor).advance("kafka/r/0", None, 1000)
    cluster.send("r", [ROW] * 990, partition=0)
    with in_process(tmp_path, cluster.config) as service:
        (event,) = eventually(lambda: service.get("set-aside")["messages"])
        cluster.send("r", [{"label": 0, "score": 0.5}], partition=0)
        eventually(lambda: service.get("window")["n_negative"] == 1)
        assert service.get("window")["n_positive"] == 1000
    assert event["position"] == "r/0/1000" and "lost its offsets from 990 to 999" in event["reason"]


def test_a_log_that_was_cut_and_has_grown_again_is_read_from_the_cut(tmp_path, cluster):
    cluster.send("r", [ROW] * 1000, partition=0)
    with Cluster("r") as cut, in_process(tmp_path, cluster.config) as service:
        cut.send("r", [ROW] * 990, partition=0)
        cut.mock("partition_set_leader", "r", 0, 1)
        cut.send("r", [{"label": 0, "score": 0.5}] * 25, partition=0)
        eventually(lambda: counter(service, "labelled_rows") == 1000)
        cluster.mock("broker_set_host_port", 1, "127.0.0.1", int(cut.address.split(":")[1]))
        eventually(lambda: service.get("set-aside")["messages"])
        eventually(lambda: service.get("window")["n_negative"] == 25)
        assert service.get("window")["n_positive"] == 1000


def test_messages_that_the_broker_has_dropped_are_reported(tmp_path, cluster):
    cluster.send("r", [ROW], partition=0)
    with in_process(tmp_path, cluster.config) as service:
        eventually(lambda: counter(service, "labelled_rows") == 1)
    # The built-in cluster keeps about 5 MiB of each partition.
    for _ in range(12):
        cluster.send("r", [None], partition=0, key=os.urandom(800_000))
    cluster.send("r", [ROW], partition=0)
    with in_process(tmp_path, cluster.config) as service:
        eventually(lambda: counter(service, "labelled_rows") == 2)
        (gap,) = service.get("set-aside")["messages"]
    assert gap["position"] == "r/0/1" and "no longer has" in gap["reason"]


def test_a_partition_that_retention_has_emptied_has_no_lag(tmp_path, cluster):
    cluster.send("r", [ROW] * 1000, partition=0)
    cluster.mock("partition_delete_records", "r", 0, ctypes.c_int64(1000))
    with in_process(tmp_path, cluster.config) as service:
        eventually(lambda: service.metric('kafka_lag{partition="0",topic="r"}') == 0)
        assert counter(service, "labelled_rows") == 0


def test_an_offset_that_another_has_moved_is_respected(tmp_path, cluster):
    from streampr._server.config import KafkaSection
    from streampr._server.kafka import KafkaSource

    settings = KafkaSection(rows=["r"], client={"bootstrap.servers": cluster.address})
    with Monitor() as monitor, KafkaSource(monitor, settings) as one, KafkaSource(monitor, settings) as two:
        for _ in range(10):
            cluster.send("r", [ROW] * 40)
            time.sleep(0.05)
        eventually(lambda: all(len(each.lag) == 4 and not any(each.lag.values()) for each in (one, two)))
        eventually(lambda: sum(Feed(monitor).positions("kafka/").values()) == 400)
        assert monitor.window().n_positive == 400


@pytest.mark.parametrize(
    "settings, cause",
    [
        ('security.protocol = "ssl"', "SSL handshake failed"),
        (
            'security.protocol = "sasl_plaintext"\n'
            'sasl = {mechanism = "PLAIN", username = "u", password = "s3cr3t"}',
            "SASL",
        ),
    ],
)
def test_a_failed_login_names_its_cause(tmp_path, cluster, impatient, caplog, settings, cause):
    with in_process(tmp_path, cluster.config + settings) as service:
        eventually(lambda: cause in error(service))
    assert {record.name for record in caplog.records} == {"streampr"} and "s3cr3t" not in caplog.text


def test_a_broker_that_is_down_is_reported_while_the_routes_go_on(tmp_path, impatient):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        config = f'[kafka]\nrows = ["r"]\nclient.bootstrap.servers = "127.0.0.1:{deaf.getsockname()[1]}"'
        with in_process(tmp_path, config) as service:
            assert service.send("rows", **ROW)["changed"] == 1
            eventually(lambda: "refused" in error(service))
            assert service.http.get("/healthz").status_code == 200


@pytest.mark.parametrize("setting", ["enable.auto.commit = true", "no.such.setting = 1"])
def test_a_wrong_client_setting_stops_the_start(tmp_path, setting):
    config = (
        f'[kafka]\nrows = ["r"]\n[kafka.client]\nbootstrap.servers = "127.0.0.1:{free_port()}"\n{setting}'
    )
    with pytest.raises(ValueError, match=setting.split()[0]), in_process(tmp_path, config):
        pass

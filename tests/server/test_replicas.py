"""Several services on one real PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import quote

import pytest

from streampr._cli import main
from streampr.monitor import Monitor
from tests.oracle import average_precision_score
from tests.postgres import PASSWORD, PostgresServer

from .harness import eventually, in_process, scored_rows, started
from .kafka_cluster import Cluster
from .test_webhook import CONFIG, WEBHOOK, degrade, receiver  # noqa: F401

SECRETS = (PASSWORD, quote(PASSWORD, safe=""), "s3cr3t")


@pytest.fixture(scope="module")
def postgres():
    with PostgresServer() as server:
        yield server


def test_events_and_kafka_messages_count_once_whichever_replicas_live(tmp_path, postgres, receiver):  # noqa: F811
    url, (labels, scores) = postgres.new_url(), scored_rows(3000)
    rows = [{"label": int(y), "score": s, "model": "k"} for y, s in zip(labels, scores, strict=True)]

    def start(name):
        (tmp_path / name).mkdir()
        command = ["serve", "--db", url, "--config", tmp_path / "config.toml"]
        return stack.enter_context(started(tmp_path / name, *command, env=receiver.env))

    def leaders(task):
        return [each for each in replicas if each.get("status")["tasks"][task]["leading"]]

    with Cluster("r") as cluster, ExitStack() as stack, ThreadPoolExecutor() as pool:
        (tmp_path / "config.toml").write_text(CONFIG + WEBHOOK + cluster.config)
        replicas = list(pool.map(start, "abc"))  # together, on an empty database
        for turn, task in enumerate(["kafka", "webhook"]):
            degrade(replicas[-1], f"team {turn}")
            eventually(lambda: f"team {turn}" in receiver.taken())  # noqa: B023
            time.sleep(0.5)  # for the sender to note that
            (leader,) = eventually(lambda: leaders(task))  # noqa: B023
            cluster.send("r", rows[turn::3])
            time.sleep(0.2)
            leader.kill()
            replicas.remove(leader)
        (last,) = replicas
        cluster.send("r", rows[2::3])
        degrade(last, "team 2")
        eventually(
            lambda: last.get("status")["counters"]["labelled_rows"] >= 6000 and len(receiver.taken()) >= 3
        )
        window, events = last.get("window", model="k"), last.get("alerts/events")["events"]
    assert window["n_labelled"] == 3000
    assert window["average_precision"] == pytest.approx(average_precision_score(labels, scores))
    assert [event["slice"]["team"] for event in events] == receiver.taken() == ["team 0", "team 1", "team 2"]


def test_an_outage_gives_503_and_shows_no_password(tmp_path, postgres, caplog):
    with in_process(tmp_path, CONFIG, postgres.new_url()) as service:
        paths = [
            path
            for path, methods in service.http.get("/openapi.json").json()["paths"].items()
            if "get" in methods
        ]
        answers = [service.http.get(path).text for path in paths]
        postgres.crash()
        try:
            refused = service.http.post("/v1/rows", json={"label": 1, "score": 0.5})
            eventually(lambda: service.http.get("/healthz").status_code == 503)
            answers += [refused.text, *(service.http.get(path).text for path in paths)]
        finally:
            postgres.start()
        assert refused.status_code == 503 and refused.headers["Retry-After"]
        eventually(lambda: service.http.get("/healthz").status_code == 200)
        assert service.send("rows", label=1, score=0.5)["changed"] == 1
    assert not any(secret in text for secret in SECRETS for text in [*answers, caplog.text])
    assert "Traceback" not in caplog.text


@pytest.mark.parametrize("command", [["compact"], ["backup", "x"], ["backfill", "rows.csv", "--score", "p"]])
def test_a_command_that_cannot_connect_shows_no_password(tmp_path, postgres, capsys, monkeypatch, command):
    (tmp_path / "rows.csv").write_text("id,p\n1,0.5\n")
    monkeypatch.chdir(tmp_path)
    for url in (postgres.url + "_missing", postgres.url.replace("monitor", "nobody"), postgres.url + "?bad"):
        assert main([*command, "--db", url]) == 2
    said = "".join(capsys.readouterr())
    assert said.count("streampr: error") == 3 and not any(secret in said for secret in SECRETS)


def test_the_commands_carry_a_monitor_to_postgresql_and_back(tmp_path, postgres):
    labels, scores = scored_rows(1000)
    with Monitor(tmp_path / "m.db") as monitor:
        monitor.log_predictions(range(1000), scores)
        monitor.log_labels(range(500), labels[:500])
    url = postgres.new_url()
    assert main(["backup", "--db", str(tmp_path / "m.db"), str(tmp_path / "there")]) == 0
    assert main(["restore", str(tmp_path / "there"), "--db", url]) == 0
    with in_process(database=url) as service:
        service.send("labels", id=list(range(500, 1000)), label=labels[500:])
        assert main(["backup", "--url", service.url, str(tmp_path / "back")]) == 0
    with Monitor(tmp_path / "back") as monitor:
        assert monitor.window().average_precision() == pytest.approx(average_precision_score(labels, scores))

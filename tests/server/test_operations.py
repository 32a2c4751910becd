"""Each command of an operator, on a database and through a running service."""

import signal
import sqlite3
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest

from streampr._cli import main
from streampr.monitor import Monitor

from .harness import DAY, MARCH, TOKEN, eventually, in_process, scored_rows, serving

LABELS, SCORES = scored_rows(600, gap=0.3)
IDS = [f"customer-{row:04}" for row in range(600)]
ALLOWED = '[server]\nallow_destructive = true\ncheck_every = "1s"\n'
RULE = '[[alerts]]\nname = "floor"\nmodel = "a"\nfloor = 0.9\nwindow = "10000d"\n'
READER = "a-token-that-can-only-read"


@pytest.fixture
def database(tmp_path):
    """Two models, two days and two countries, 150 rows of each."""
    with Monitor(tmp_path / "m.db", pane="1d") as monitor:
        for model in "ab":
            times, countries = MARCH + np.arange(600) % 2 * DAY, np.repeat(["DE", "a=b"], 300)
            monitor.log_predictions(IDS, SCORES, time=times, model=model, slices={"country": countries})
        monitor.log_labels(IDS, LABELS)
    return tmp_path / "m.db"


@pytest.fixture
def command(capsys):
    def command(*args, status=0):
        assert main(list(map(str, args))) == status, capsys.readouterr()
        output = capsys.readouterr()
        return output.err if status else output.out

    return command


@pytest.fixture(params=["db", "url"])
def target(request, tmp_path, database):
    @contextmanager
    def target(config=ALLOWED):
        if request.param == "url":
            with in_process(tmp_path, config) as service:
                yield ["--url", service.url]
        else:
            (tmp_path / "config.toml").write_text(config)
            yield ["--db", database, "--config", tmp_path / "config.toml"]

    return target


def rows(database, **span):
    with Monitor(database, read_only=True) as monitor:
        return {
            about["model"]: monitor.report(model=about["model"], **span)["n_labelled"]
            for about in monitor.models()
        }


def test_a_model_a_slice_and_a_period_are_deleted_and_restored(tmp_path, database, command, target):
    with target() as at:
        command("backup", *at, tmp_path / "copy")
        assert "already exists" in command("backup", *at, tmp_path / "copy", status=2)
        assert command("delete", *at, "--model", "a", "--where", "country=a=b") == "rows deleted: 300\n"
        assert rows(database) == {"a": 300, "b": 600}
        command("delete", *at, "--start", "2024-03-01", "--end", MARCH + DAY)
        assert rows(database) == {"a": 150, "b": 300}
        command("delete", *at, "--model", "b")
        assert rows(database).get("b", 0) == 0
        command("restore", tmp_path / "copy", *at)
        assert rows(database) == {"a": 600, "b": 600}


def test_forgotten_ids_are_in_no_file_after_compaction(tmp_path, database, command, target):
    (listed := tmp_path / "ids.csv").write_text("customer_id\n" + "\n".join(IDS[100:200]))
    with target() as at:
        assert "101 of 102" in command("forget", *at, IDS[7], "nobody", "--file", listed)
        command("compact", *at)
        stored = b"".join(path.read_bytes() for path in tmp_path.glob("m.db*") if "lock" not in path.name)
    assert [each for each in IDS if each.encode() not in stored] == [IDS[7], *IDS[100:200]]
    assert rows(database) == {"a": 600, "b": 600}


def test_a_silence_is_set_listed_and_lifted(command, target):
    with target(ALLOWED + RULE) as at:
        listing = command("silence", *at, "floor", "--for", "2h", "--comment", "retraining")
        assert listing == command("silence", *at) and "retraining" in listing
        number = listing.splitlines()[1].split()[0]
        assert command("silence", *at, "--lift", number) == "no rule is silenced\n"
        assert "no silence" in command("silence", *at, "--lift", number, status=2)
        assert "flor" in command("silence", *at, "flor", "--for", "2h", status=2)


def test_a_mistaken_command_changes_nothing(tmp_path, database, command, target):
    (tmp_path / "text").write_text("no backup" * 1000)
    (tmp_path / "empty").touch()
    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE t (x)").connection.close()
    (tmp_path / "cut").write_bytes(database.read_bytes()[:-5000])
    with target() as at:
        assert "say what to delete" in command("delete", *at, status=2)
        assert "NAME=VALUE" in command("delete", *at, "--where", "DE", status=2)
        assert "county" in command("delete", *at, "--where", "county=DE", status=2)
        assert "inside a pane" in command("delete", *at, "--start", "2024-03-01T05:00", status=2)
        command("delete", *at, "--model", "", status=2)
        for name in ("text", "empty", "other", "cut", "missing"):
            command("restore", tmp_path / name, *at, status=2)
    assert rows(database) == {"a": 600, "b": 600}


@pytest.mark.parametrize("args", [["compact"], ["delete", "--model", "a"], ["forget", "1"], ["backup", "x"]])
def test_a_mistyped_name_makes_no_database(tmp_path, command, args):
    assert "does not exist" in command(*args, "--db", tmp_path / "typo.db", status=2)
    assert not list(tmp_path.iterdir())


def test_what_destroys_data_is_off_by_default(tmp_path, database, command):
    with in_process(tmp_path) as service:
        command("backup", "--db", database, tmp_path / "copy")
        for args in (
            ["delete", "--model", "a"],
            ["forget", IDS[0]],
            ["compact"],
            ["restore", tmp_path / "copy"],
        ):
            assert "allow_destructive" in command(*args, "--url", service.url, status=2)
            assert "--url" in command(*args, "--db", database, status=2)
    assert rows(database) == {"a": 600, "b": 600}


def test_a_vague_deletion_deletes_nothing(tmp_path, database):
    with in_process(tmp_path, ALLOWED) as service:
        for body in [{}, {"where": {}}, {"model": None}, {"modle": "a"}, {"where": {"country": []}}]:
            response = service.http.post("/v1/delete", json=body)
            assert response.status_code == 422 or response.json() == {"deleted": 0}, body
    assert rows(database) == {"a": 600, "b": 600}


def test_a_backup_larger_than_any_batch_is_restored_and_new_events_get_new_ids(
    tmp_path, database, command, monkeypatch
):
    monkeypatch.setattr("streampr._server.admission.MAX_BODY_BYTES", 50_000)
    command("backup", "--db", database, tmp_path / "copy")
    assert (tmp_path / "copy").stat().st_size > 50_000
    with in_process(tmp_path, ALLOWED + RULE) as service:
        (first,) = eventually(lambda: service.get("alerts/events")["events"])
        command("restore", tmp_path / "copy", "--url", service.url)
        assert eventually(lambda: service.get("alerts/events", after=first["id"])["events"])


def test_the_second_token_can_only_read(tmp_path, database):
    (tmp_path / "full").write_text(TOKEN)
    (tmp_path / "read").write_text(READER)
    with in_process(tmp_path, ALLOWED + 'token_file = "full"\nread_token_file = "read"') as service:
        service.http.headers["Authorization"] = f"Bearer {READER}"
        for path, methods in service.http.get("/openapi.json").json()["paths"].items():
            for method in methods:
                refused = service.http.request(method, path).status_code in (401, 403)
                assert refused == (method != "get" or path in ("/v1/backup", "/v1/set-aside")), (method, path)
        assert service.get("status")["can_write"] is False
        service.http.headers["Authorization"] = f"Bearer {TOKEN}"
        assert service.get("status")["can_write"] is True
    with (
        pytest.raises(ValueError, match="needs a token"),
        in_process(tmp_path, '[server]\nread_token_file = "read"'),
    ):
        pass


def test_a_read_only_service_follows_the_writer_and_changes_nothing(tmp_path, database):
    config = ALLOWED + RULE + '[webhook]\nurl = "http://127.0.0.1:1"\n[models.a]\nthreshold = 0.25'
    with Monitor(database) as writer, serving(tmp_path, config, "--read-only") as service:
        writer.update([1], [0.5], model="new")
        assert service.get("window", model="new")["n_positive"] == 1
        for route in ("rows", "delete", "compact", "restore", "silences", "drops"):
            assert service.http.post(f"/v1/{route}", json={}).status_code == 405
        assert [service.http.get(path).status_code for path in ("/healthz", "/metrics", "/v1/backup")] == [
            200
        ] * 3
        status = service.get("status")
        assert (status["can_write"], list(status["tasks"])) == (False, ["checks"])
        assert status["options"]["pinned_thresholds"] == []


def test_sighup_reloads_the_config_and_a_bad_one_changes_nothing(tmp_path, database):
    def hang_up(config):
        (tmp_path / "config.toml").write_text(config)
        service.process.send_signal(signal.SIGHUP)

    with serving(tmp_path) as service:
        hang_up(RULE + '[models.a]\nthreshold = 0.25\n[monitor]\nlabel_timeout = "7d"')
        eventually(lambda: [alert["state"] for alert in service.get("alerts")["alerts"]] == ["firing"])
        options = service.get("status")["options"]
        assert (options["pinned_thresholds"], options["label_timeout"]) == ([0.25], 7 * DAY)
        hang_up("[[alerts]]\nflor = 1")
        assert "flor" in eventually(lambda: service.get("status")["config_error"])
        assert "flor" in service.log and service.metric("config_ok") == 0
        assert service.get("window", model="a")["threshold"] == 0.25


def test_a_reload_is_all_or_nothing(tmp_path, database, command):
    faults = [
        "[",
        "[webhook]\nurl = 'nowhere'",
        "[webhook]\nurl = 'http://[bad'",
        "[metrics]\nwindows = ['1h']",
        "[server]\ntoken_file = 'missing'",
        "[[alerts]]\nname = 'x'\nfloor = 0.5\nwindow = '1h'",
        "[[alerts]]\nname = 'x'\nfloor = 0.5\n" * 2,
        "pane = '1h'",
        "max_bins = 'many'",
        "pinned_thresholds = 'x'",
        "pos_label = [1]",
    ]
    good = "[models.a]\nthreshold = 0.25\n[monitor]\nmax_slices = 7\n"
    with in_process(tmp_path, RULE) as service:
        before = service.get("status")["options"]
        for fault in faults:
            (tmp_path / "config.toml").write_text(good + fault)
            assert service.http.post("/v1/reload").status_code == 422, fault
            assert service.get("status")["options"] == before, fault
            assert "threshold" not in service.get("window", model="a"), fault
        eventually(lambda: service.get("alerts")["alerts"])
        (tmp_path / "config.toml").write_text(good)
        assert command("reload", "--url", service.url) == "reloaded\n"
        assert service.get("status")["config_error"] is None
        assert service.get("window", model="a")["threshold"] == 0.25
        eventually(lambda: service.get("alerts") == {"alerts": []})


def test_a_reload_names_a_missing_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    for name in ("kafka", "broker"):
        monkeypatch.delitem(sys.modules, f"streampr._server.{name}", raising=False)
    with in_process(tmp_path) as service:
        (tmp_path / "config.toml").write_text('[kafka]\nrows = ["r"]\nclient.bootstrap.servers = ""')
        assert service.http.post("/v1/reload").status_code == 422
        assert "streampr[kafka]" in service.get("status")["config_error"]


def test_a_reload_changes_the_token(tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    with in_process(tmp_path, '[server]\ntoken_file = "token"') as service:
        (tmp_path / "token").write_text(TOKEN[::-1])
        service.http.headers["Authorization"] = f"Bearer {TOKEN}"
        assert [service.http.post("/v1/reload").status_code for _ in range(2)] == [200, 401]


def test_a_silenced_alert_tells_nobody_until_the_silence_ends(tmp_path):
    with in_process(tmp_path, ALLOWED + RULE) as service:
        silence = service.send("silences", rule="floor", duration="1h")
        service.send("rows", label=LABELS, score=SCORES, time=time.time() - DAY, model="a")
        labels = 'model="a",rule="floor",slice=""'
        eventually(lambda: service.metric(f'alert_state{{{labels},state="firing"}}'))
        assert service.metric(f"alert_silenced{{{labels}}}") == 1
        assert service.get("alerts/events") == {"events": []}
        assert service.http.delete(f"/v1/silences/{silence['id']}").status_code == 200
        (event,) = eventually(lambda: service.get("alerts/events")["events"])
    assert (event["state"], event["link"]) == ("firing", f"{service.url}/?event={event['id']}")


def test_a_config_that_drops_a_mistaken_retention_is_told_how_to_keep_the_rows(tmp_path, database, caplog):
    with pytest.warns(UserWarning, match="a config file needs '36500d'"):
        Monitor(database, retention="6m").close()
    with Monitor(database) as monitor:
        monitor.update([1], [0.5], model="a")
    with in_process(tmp_path, ""):
        assert rows(database)["a"] == 1 and "set retention in [monitor]" in caplog.text
    with in_process(tmp_path, '[monitor]\nretention = "36500d"\n'):
        assert rows(database) == {"a": 601, "b": 600}

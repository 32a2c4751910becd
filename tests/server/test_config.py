import pytest

from streampr.monitor import Monitor

from ..support import ROOT
from .harness import MARCH, in_process

from streampr._server.config import load_config  # isort: skip


def load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "c.toml").write_text(text, encoding)
    return load_config(str(tmp_path / "c.toml"))


def test_a_file_saved_on_windows_loads(tmp_path):
    config = load(tmp_path, '[models.a]\r\nreference = [2024-03-01, "2024-03-02T00:00Z"]\r\n', "utf-8-sig")
    assert config.models["a"].reference == (MARCH, MARCH + 86_400)


def test_kafka_keys_need_no_quotes(tmp_path):
    config = load(
        tmp_path, '[kafka]\nrows = ["t"]\n[kafka.client]\nbootstrap.servers = "a"\n"sasl.username" = "b"'
    )
    assert config.kafka.client == {"bootstrap.servers": "a", "sasl.username": "b"}


def test_a_deployed_threshold_joins_the_stored_pins(tmp_path):
    Monitor(tmp_path / "m.db", pane="1d", pinned_thresholds=[0.1]).close()
    with load(tmp_path, "[models.a]\nthreshold = 0.7").open_monitor(str(tmp_path / "m.db")) as monitor:
        assert (list(monitor.options["pinned_thresholds"]), monitor.options["pane"]) == ([0.1, 0.7], 86_400)


@pytest.mark.parametrize(
    "text, words",
    [
        ("[monitor", "line 1|end of document"),
        ("[monitors]", "'monitors' is not a setting; there are monitor, server"),
        ("[monitor]\npain = '1h'", "monitor: 'pain' is not a setting; there are pane"),
        ("[monitor]\nread_only = true", "'read_only' is not a setting"),
        ("[server]\ncheck_every = 'often'", "server.check_every: .*often"),
        ("[server]\nallowed_hosts = ['https://a.example']", "no scheme"),
        ("[server]\npublic_url = 'monitor.example'", "server.public_url: it must be http"),
        ("[models.a]\nthreshold = '0.5'", "models.a.threshold"),
        ("[models.a]\nreference = [2024-03-02, 2024-03-01]", "before its end"),
        ("[[alerts]]\nname = 'a'\nfloor = 0.5\n[[alerts]]\nname = 'b'\nflor = 0.5", "alerts #2: 'flor'"),
        ("[[alerts]]\nfloor = 0.5", "alerts #1: .*name"),
        ("[[alerts]]\nname = 'a'\nmetric = 'recall'\nfloor = 0.5", "alerts #1: .*threshold"),
        ("[webhook]", "webhook.url"),
        ("[kafka]\nrows = ['t']\n[kafka.client]", "bootstrap.servers"),
        ("[kafka]\nrows = ['t']\nlabels = ['t']\n[kafka.client]", "none twice"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, words):
    with pytest.raises(ValueError, match=rf"c\.toml.*({words})"):
        load(tmp_path, text)


@pytest.mark.parametrize(
    "text, words",
    [
        ("[metrics]\nwindows = ['90m']", "whole number of panes"),
        ("[models.a]\nreference = [2024-03-01T00:30:00, 2024-03-02]", "pane boundaries"),
        ("[webhook]\nurl = '${NOT_SET_ANYWHERE}'", "NOT_SET_ANYWHERE"),
        ("[webhook]\nurl = 'hooks/alerts'", "http://"),
    ],
)
def test_the_start_stops_at_a_mistake(tmp_path, text, words):
    with pytest.raises(ValueError, match=words), in_process(tmp_path, text):
        pass


@pytest.mark.parametrize(
    "setting, address, url",
    [
        ("", "http://127.0.0.1:80", "http://127.0.0.1:80"),
        ("", "http://[::]:80", "http://localhost:80"),
        ("allowed_hosts = ['a.example']", "http://0.0.0.0:80", "http://a.example:80"),
    ],
)
def test_links_lead_to_a_name_that_a_browser_can_use(tmp_path, setting, address, url):
    assert load(tmp_path, f"[server]\n{setting}").server.url(address) == url


def test_the_replicas_config_loads():
    assert load_config(str(ROOT / "deploy/streampr.toml")).server.public_url

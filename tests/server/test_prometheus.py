"""The shipped rules and dashboard, against a real Prometheus that scrapes a real service."""

import json
import re
import subprocess
import time

import pytest

from tests.oracle import average_precision_score

from ..support import ROOT, need_program
from .harness import DAY, ODD_NAMES, TOKEN, eventually, free_port, httpx, scored_rows, serving

PROMETHEUS, PROMTOOL = need_program("prometheus"), need_program("promtool")
RULES = ROOT / "deploy/prometheus-rules.yml"
DASHBOARD = json.loads((ROOT / "deploy/grafana-dashboard.json").read_text())
LABELS, SCORES = scored_rows(2000, gap=0.5)


def config(today):
    return f"""
[server]
check_every = "1s"
[models.weak]
threshold = 0.5
reference = [{today - 20 * DAY}, {today - 10 * DAY}]
[[alerts]]
name = "floor"
model = "weak"
floor = 0.9
[[alerts]]
name = "by team"
model = "weak"
by = "team"
floor = 0.01
[[alerts]]
name = "no positives"
model = "quiet"
floor = 0.9
"""


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    now = time.time()
    with serving(
        tmp_path_factory.mktemp("service"), config(int(now // DAY * DAY)), env={"STREAMPR_TOKEN": TOKEN}
    ) as service:
        service.http.headers["Authorization"] = f"Bearer {TOKEN}"
        for ago in (15 * DAY, 7200):
            slices = {"team": ODD_NAMES * 400}
            service.send("rows", label=LABELS, score=SCORES, time=now - ago, model="weak", slices=slices)
        service.send("rows", label=[0, 0], score=[0.1, 0.2], time=now - 7200, model="quiet")
        eventually(lambda: any(alert["state"] == "firing" for alert in service.get("alerts")["alerts"]))
        yield service


@pytest.fixture(scope="module")
def query(service, tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    job = {
        "job_name": "streampr",
        "authorization": {"credentials": TOKEN},
        "static_configs": [{"targets": [f"127.0.0.1:{service.port}"]}],
    }
    settings = {"global": {"scrape_interval": "2s", "evaluation_interval": "1s"}, "rule_files": [str(RULES)]}
    (folder / "prometheus.yml").write_text(json.dumps({**settings, "scrape_configs": [job]}))
    flags = {
        "config.file": folder / "prometheus.yml",
        "storage.tsdb.path": folder,
        "web.listen-address": address,
        "scrape.discovery-reload-interval": "100ms",
    }
    with (folder / "log").open("w") as log:
        process = subprocess.Popen([PROMETHEUS, *(f"--{k}={v}" for k, v in flags.items())], stderr=log)

    def query(expression):
        assert process.poll() is None, (folder / "log").read_text()
        try:
            response = httpx.get(
                f"http://{address}/api/v1/query", params={"query": expression}, trust_env=False
            )
        except httpx.TransportError:
            return []
        assert response.status_code in (200, 503), response.text
        return response.json()["data"]["result"] if response.status_code == 200 else []

    try:
        eventually(lambda: query("count_over_time(streampr_task_up[5m]) >= 2"))
        yield query
    finally:
        process.kill()
        process.wait()


def value(query, expression):
    (result,) = eventually(lambda: query(expression))
    return float(result["value"][1])


def test_promtool_finds_no_fault_in_the_metrics(service):
    text = service.http.get("/metrics").text
    result = subprocess.run([PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_the_scraped_figures_are_the_rows(query):
    today = '{model="weak",window="1d"}'
    assert value(query, "streampr_average_precision" + today) == pytest.approx(
        average_precision_score(LABELS, SCORES)
    )
    assert value(query, "streampr_precision" + today) == pytest.approx(LABELS[SCORES >= 0.5].mean())
    assert value(query, 'streampr_positives{model="weak",window="30d"}') == 2 * LABELS.sum()
    assert value(query, "streampr_labelled_rows_total") == 4002
    slices = eventually(lambda: query("streampr_slice_average_precision" + today))
    assert {result["metric"]["value"] for result in slices} == set(ODD_NAMES)


def test_an_alert_fires(query):
    (alert,) = eventually(lambda: query('ALERTS{alertstate="firing"}'))
    assert [alert["metric"][key] for key in ("alertname", "rule", "model")] == [
        "StreamprModelDegraded",
        "floor",
        "weak",
    ]


def test_an_undefined_ap_shows_in_the_status(query):
    assert value(query, 'streampr_average_precision_defined{model="quiet",window="1d"}') == 0
    assert query('streampr_average_precision{model="quiet"} < 0.9') == []
    assert value(query, 'ALERTS{alertname="StreamprNotEnoughData",rule="no positives"}') == 1


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_every_query_of_the_grafana_dashboard_has_an_answer(query, panel):
    for target in panel["targets"]:
        expression = (
            target["expr"]
            .replace("$model", "weak")
            .replace("$window", "7d")
            .replace("$__rate_interval", "1m")
        )
        for result in eventually(lambda: query(expression)):  # noqa: B023
            assert result["value"][1] != "NaN"
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= set(result["metric"])


def test_the_rules_and_variables_name_metrics_that_exist(query):
    for name in set(re.findall(r"streampr_\w+", RULES.read_text() + json.dumps(DASHBOARD["templating"]))):
        eventually(lambda: query(name))  # noqa: B023


def test_each_rule_fires_when_it_should(tmp_path):
    window, state = (
        '{model="m",window="1d"}',
        'streampr_alert_state{{rule="r",model="m",slice="{}",state="{}"}}',
    )
    counts = {f"streampr_{name}{window}": "400+0x150" for name in ("positives", "negatives", "unlabelled")}
    # Each rule's series as they are when it must fire, and as they are when it must not.
    cases = {
        "ModelDegraded": (state.format("", "firing"), "1+0x150", "0+0x150", {}),
        "CannotJudge": (state.format("", "cannot_judge"), "1+0x150", "0+0x150", {}),
        "ConfigRefused": ("streampr_config_ok", "0+0x150", "1+0x150", {}),
        "ClientsDroppingRows": ('streampr_client_dropped_rows_total{reason="r"}', "0+1x150", "5+0x150", {}),
        "Overloaded": ('streampr_overloaded_requests_total{lane="write"}', "0+1x150", "5+0x150", {}),
        "LabelsStalled": (state.format("", "labels_stalled"), "1+0x150", "0+0x150", {}),
        "NotEnoughData": (
            state.format("a", "not_enough_data"),
            "1+0x150",
            "0+0x150",
            {state.format("b", "not_enough_data"): "1+0x150"},
        ),
        "ScoresDrifted": (f"streampr_score_drift_psi{window}", "0.3+0x150", "0.1+0x150", counts),
        "Down": ('up{job="streampr"}', "0+0x150", "1+0x150", {}),
        "TaskFailing": ('streampr_task_up{task="kafka"}', "0+0x150", "1+0x150", {}),
        "MessagesSetAside": ("streampr_set_aside_messages_total", "0+1x150", "5+0x150", {}),
        "SlicesOverflowing": ("streampr_overflow_rows_total", "0+1x150", "5+0x150", {}),
    }
    assert set(cases) == set(re.findall(r"alert: Streampr(\w+)", RULES.read_text()))
    # Two replicas make one alert, and a silence makes none.
    replicas = {state.format("", "firing").replace("{", f'{{instance="{n}",'): "1+0x150" for n in (1, 2)}
    silenced = 'streampr_alert_silenced{instance="1",rule="r",model="m",slice=""}'
    both = (silenced, "0+0x150", "1+0x150", replicas)
    tests = [
        {
            "interval": "10m",
            "input_series": [{"series": s, "values": v} for s, v in {series: values, **others}.items()],
            "promql_expr_test": [
                {
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "25h" if name == "NotEnoughData" else "2h",
                    "exp_samples": [{"labels": f'{{alertname="Streampr{name}"}}', "value": 1}]
                    * (values is bad),
                }
            ],
        }
        for name, (series, bad, good, others) in [*cases.items(), ("ModelDegraded", both)]
        for values in (bad, good)
    ]
    path = tmp_path / "rules_test.yml"
    path.write_text(json.dumps({"rule_files": [str(RULES)], "evaluation_interval": "10m", "tests": tests}))
    result = subprocess.run([PROMTOOL, "test", "rules", path], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

"""Every row arrives exactly once, while real processes are killed."""

import signal
import subprocess
import sys

import pytest

import streampr
from tests.measures.samples import filled
from tests.server.harness import TOKEN, environment, eventually, free_port, httpx, scored_rows, serving
from tests.support import ROOT, need

Client = need("streampr.client").Client
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


def test_every_row_counts_once_across_kills_of_the_monitor_and_a_restart_of_the_service(tmp_path):
    port, own_port, secret = free_port(), free_port(), {"STREAMPR_TOKEN": TOKEN}
    url, (y, scores) = f"http://127.0.0.1:{port}", scored_rows(60_000)
    settings = environment({**secret, "MONITOR_URL": url})
    command = [sys.executable, "-m", "uvicorn", "scoring_service:app", "--app-dir", ROOT / "examples"]
    command += ["--port", str(own_port), "--workers", "3", "--timeout-worker-healthcheck", "120"]
    example = subprocess.Popen(command, cwd=tmp_path, env=settings, stdout=subprocess.DEVNULL)
    # A connection for each request, so that all the workers get some.
    http = httpx.Client(
        base_url=f"http://127.0.0.1:{own_port}", headers={"Connection": "close"}, trust_env=False, timeout=60
    )
    client, risks = Client(url, TOKEN, tmp_path / "spool", flush_interval=0.01), []

    def is_up():
        try:
            return http.get("/docs").is_success
        except httpx.ConnectError:
            return False

    def take_orders(count):
        for order in range(len(risks), len(risks) + count):
            risks.append(
                http.get("/score", params={"order": order, "amount": order, "country": "DE"}).json()["risk"]
            )
            assert http.post("/outcome", params={"order": order, "fraud": order % 3 == 0}).is_success

    def log_rows(start):
        for first in range(start, start + 20_000, 500):
            client.update(
                y[first : first + 500], scores[first : first + 500], batch_id=first if first % 1000 else None
            )

    try:
        eventually(is_up, 120)
        for life in range(2):
            with serving(tmp_path, "", "--port", port, env=secret) as service:
                take_orders(30)
                log_rows(life * 20_000)
                sent = client.counters()["sent"]
                eventually(lambda sent=sent: client.flush(0.001) or client.counters()["sent"] > sent)
                service.kill()
            take_orders(30)
        log_rows(40_000)
    finally:
        example.send_signal(signal.SIGTERM)
        example.wait(60)
        http.close()
        delivered = client.close(0)
    assert not delivered and not client.counters()["dropped"]
    with (
        serving(tmp_path, "", "--port", port, env=secret) as service,
        Client(url, TOKEN, tmp_path / "spool") as heir,
    ):
        assert heir.flush(60) and heir.counters()["queued"] == 0
        service.http.headers["Authorization"] = f"Bearer {TOKEN}"
        found = {
            model: streampr.from_bytes(service.http.get(f"/v1/state?model={model}").content)
            for model in ("default", "v2")
        }
    assert found == {
        "default": filled(y, scores, max_bins=4096),
        "v2": filled([order % 3 == 0 for order in range(120)], risks, max_bins=4096),
    }

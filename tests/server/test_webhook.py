import json
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from .harness import eventually, in_process, scored_rows, serving

CONFIG = """
[server]
check_every = "1s"
public_url = "https://monitor.example/fraud/"
[[alerts]]
name = "floor"
floor = 0.9
by = "team"
"""
WEBHOOK = """
[webhook]
url = "http://127.0.0.1:${PORT}/secret-path"
headers = { Authorization = "Bearer ${SECRET}" }
"""


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = self.server.answer(event)
        self.server.requests.append((status, self.path, self.headers["Authorization"], event))
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()
        self.wfile.write(f"Unknown name 'rule' at {self.path}".encode())

    def do_GET(self):
        self.server.requests.append((200, self.path, None, None))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *args):
        pass


@pytest.fixture
def receiver():
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.answer = [], lambda event: 200
        server.env = {"PORT": str(server.server_port), "SECRET": "s3"}
        server.taken = lambda: [
            event["slice"]["team"] for status, *_, event in server.requests if status == 200
        ]
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def degrade(service, team):
    labels, scores = scored_rows(1000, gap=0.3)
    service.send("rows", label=labels, score=scores, time=time.time() - 7200, slices={"team": team})
    service.send("reload")  # which checks the alerts at once
    eventually(lambda: any(e["slice"] == {"team": team} for e in service.get("alerts/events")["events"]))


def test_events_arrive_in_order_across_an_outage_and_a_kill(tmp_path, receiver):
    with in_process(tmp_path, CONFIG) as service:
        degrade(service, "before there was a webhook")
    with serving(tmp_path, CONFIG + WEBHOOK, env=receiver.env) as service:
        degrade(service, "<!here> & co")
        eventually(receiver.taken)
        receiver.answer = lambda event: 302
        degrade(service, "second")
        degrade(service, "third")
        assert "302" in eventually(lambda: service.get("status")["tasks"]["webhook"]["error"])
        assert 'streampr_task_up{task="webhook"} 0.0' in service.http.get("/metrics").text
        assert "secret-path" not in service.log
    receiver.answer = lambda event: 200
    with serving(tmp_path, CONFIG + WEBHOOK, env=receiver.env) as service:
        eventually(lambda: "third" in receiver.taken())
        stored = service.get("alerts/events")["events"][1]
    assert receiver.taken() == ["<!here> & co", "second", "third"]
    assert {(path, secret) for _, path, secret, _ in receiver.requests} == {("/secret-path", "Bearer s3")}
    first = receiver.requests[0][3]
    assert first.pop("text").startswith("[firing] floor (model default, team=&lt;!here&gt; &amp; co): ")
    assert first == stored and first["link"] == f"https://monitor.example/fraud/?event={first['id']}"


def test_a_refused_event_is_reported_and_does_not_block_the_next(tmp_path, receiver):
    receiver.answer = lambda event: 400 if event["slice"] == {"team": "refused"} else 200
    with serving(tmp_path, CONFIG + WEBHOOK, env=receiver.env) as service:
        degrade(service, "refused")
        eventually(lambda: "Unknown name 'rule'" in service.log)
        time.sleep(0.7)  # past a step with nothing to send
        assert "Unknown name 'rule'" in service.get("status")["tasks"]["webhook"]["error"]
        assert service.metric('task_up{task="webhook"}') == 0
        degrade(service, "taken")
        assert eventually(receiver.taken) == ["taken"]
        eventually(lambda: service.metric('task_up{task="webhook"}'))
        (message,) = service.get("set-aside")["messages"]
        assert "secret-path" not in service.log + message["reason"]
    assert (message["source"], json.loads(message["payload"])["slice"]) == ("webhook", {"team": "refused"})


def test_a_chat_service_gets_only_text_after_a_reload(tmp_path, receiver):
    with in_process(tmp_path, CONFIG) as service:
        webhook = f'[webhook]\nurl = "http://127.0.0.1:{receiver.server_port}"\nformat = "text"'
        (tmp_path / "config.toml").write_text(CONFIG + webhook)
        service.send("reload")
        degrade(service, "a")
        ((*_, body),) = eventually(lambda: receiver.requests)
    assert list(body) == ["text"] and body["text"].endswith(" https://monitor.example/fraud/?event=1")

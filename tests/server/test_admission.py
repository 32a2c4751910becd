"""More work than the service takes on. All of it goes to a service that the test started on loopback."""

import http.client
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from streampr.monitor import Monitor

from .harness import eventually, in_process

JSON = {"Content-Type": "application/json"}
ROW = b'{"label": 1, "score": 0.5}'


@pytest.fixture
def held(monkeypatch):
    """Makes a method of the monitor wait until the event is set."""
    go_on = threading.Event()

    def held(name):
        method = getattr(Monitor, name)
        monkeypatch.setattr(Monitor, name, lambda *args, **kw: go_on.wait(60) and method(*args, **kw))
        return go_on

    yield held
    go_on.set()


def ask(service, method, path, body=None):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=60)
    try:
        connection.request(method, path, body, JSON)
        response = connection.getresponse()
        return response.status, response.getheader("Retry-After")
    finally:
        connection.close()


def test_writes_beyond_the_room_get_429_while_queries_go_on(tmp_path, held):
    body, go_on = ROW + b" " * (10 << 20), held("update")
    with in_process(tmp_path) as service, ThreadPoolExecutor(10) as pool:
        answers = [pool.submit(ask, service, "POST", "/v1/rows", body) for _ in range(10)]
        eventually(lambda: sum(answer.done() for answer in answers) >= 4)  # six fit into 64 MiB
        assert service.get("window")["n_positive"] == 0
        assert service.metric('overloaded_requests_total{lane="write"}') >= 4
        go_on.set()
        answers = [answer.result() for answer in answers]
        assert set(answers) == {(200, None), (429, "1")}
        assert service.get("window")["n_positive"] == answers.count((200, None))
        assert ask(service, "POST", "/v1/rows", body)[0] == 200


def test_queries_beyond_the_room_get_503_while_writes_go_on(tmp_path, held):
    go_on = held("alerts")
    with in_process(tmp_path) as service, ThreadPoolExecutor(130) as pool:
        answers = [pool.submit(ask, service, "GET", "/v1/alerts") for _ in range(130)]
        eventually(lambda: sum(answer.done() for answer in answers) == 2)
        assert ask(service, "POST", "/v1/rows", ROW)[0] == 200
        assert [ask(service, "GET", path)[0] for path in ("/healthz", "/v1/status")] == [200, 200]
        go_on.set()
        assert sorted(answer.result() for answer in answers) == [(200, None)] * 128 + [(503, "1")] * 2


def test_senders_that_stall_hold_no_turn_and_are_sent_away(monkeypatch):
    monkeypatch.setattr("streampr._server.admission.LONGEST_WAIT", 1.5)
    with in_process() as service:
        stalled = [socket.create_connection(("127.0.0.1", service.port), 30) for _ in range(10)]
        for each in stalled:
            each.sendall(b"POST /v1/rows HTTP/1.1\r\nHost: localhost\r\nContent-Length: 16000000\r\n\r\n{")
        assert ask(service, "POST", "/v1/rows", ROW)[0] == 200
        for each in stalled:
            with each:
                assert each.recv(12) == b"HTTP/1.1 408"

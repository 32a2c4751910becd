"""Every request here goes to a service that the test started on loopback. Only the headers are foreign."""

import asyncio
import http.client
import socket
from types import SimpleNamespace

import pytest

from .harness import TOKEN, run, serving

ROW = {"label": 1, "score": 0.5}
BEARER = {"Authorization": f"Bearer {TOKEN}"}
CONFIG = '[server]\ntoken_file = "token"\nallowed_hosts = ["Monitor.example"]'


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    (folder / "token").write_text(TOKEN + "\n")
    # Were FastAPI's telemetry on, it would refuse to start with this exporter.
    telemetry = {
        "FASTAPI_OTEL_AUTO_CONFIGURE": "true",
        "OTEL_TRACES_EXPORTER": "unknown",
        "OTEL_EXPORTER_OTLP_ENDPOINT": "nowhere",
    }
    with serving(folder, CONFIG, env=telemetry, fresh=True) as service:
        yield service
        assert "telemetry" not in service.log


def write(service, **headers):
    """The status of a write, which must have counted if and only if it was taken."""

    def count():
        return service.http.get("/v1/status", headers=BEARER).json()["counters"]["labelled_rows"]

    before = count()
    status = service.http.post("/v1/rows", json=ROW, headers={**BEARER, **headers}).status_code
    assert count() - before == (status == 200)
    return status


def test_it_listens_on_loopback_by_default(service):
    assert service.url.startswith("http://127.0.0.1:")


@pytest.mark.parametrize("host", ["0.0.0.0", "::"])
def test_another_address_needs_a_token(tmp_path, host):
    result = run("serve", "--db", tmp_path / "m.db", "--host", host, "--port", 0)
    assert result.returncode == 2 and "STREAMPR_TOKEN" in result.stderr
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("token", ["", "short"])
def test_a_weak_token_is_refused(tmp_path, token):
    result = run("serve", "--db", tmp_path / "m.db", "--port", 0, env={"STREAMPR_TOKEN": token})
    assert result.returncode == 2 and "at least 16" in result.stderr


def test_a_port_in_use_gets_one_message(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = run("serve", "--db", tmp_path / "m.db", "--port", taken.getsockname()[1])
    assert result.returncode == 2 and "cannot listen on 127.0.0.1" in result.stderr


def test_every_route_with_data_needs_the_token(service):
    paths = service.http.get("/openapi.json", headers=BEARER).json()["paths"]
    for path, methods in paths.items():
        for method in methods:
            assert service.http.request(method, path).status_code == (200 if path == "/healthz" else 401)
    assert [service.http.get(path).status_code for path in ("/", "/static/main.js")] == [200, 200]


@pytest.mark.parametrize("given", ["", TOKEN, f"Basic {TOKEN}", f"Bearer {TOKEN}x", "Bearer é".encode()])
def test_a_wrong_token_is_refused(service, given):
    assert write(service, Authorization=given) == 401


@pytest.mark.parametrize(
    "host, status",
    [
        ("localhost:9000", 200),
        ("[::1]:9000", 200),
        ("monitor.example", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("other.example@localhost", 403),
        ("", 403),
    ],
)
def test_host(service, host, status):
    assert write(service, Host=host) == status
    assert service.http.get("/", headers={"Host": host}).status_code == status


def test_the_address_that_a_request_arrived_at_is_not_foreign():
    from streampr._server import Config
    from streampr._server.guards import Guards

    passed = []

    async def app(scope, receive, send):
        passed.append(scope["server"][0])

    async def send(message):
        pass

    # Calls in this process: nothing is sent to these addresses.
    for address in ("192.0.2.1", "::ffff:192.0.2.1", "192.0.2.2"):
        scope = {"type": "http", "path": "/", "server": (address, 80), "headers": [(b"host", b"192.0.2.1")]}
        asyncio.run(Guards(app, SimpleNamespace(config=Config(), tokens=None))(scope, None, send))
    assert passed == ["192.0.2.1", "::ffff:192.0.2.1"]


def test_origin(service):
    for origin in (service.url, "https://monitor.example"):
        assert write(service, Origin=origin) == 200
    for origin in ("https://other.example", "null", "http://127.0.0.1:1", "https://monitor.example:8443"):
        assert write(service, Origin=origin) == 403


def test_only_plain_json_is_taken(service):
    assert write(service, **{"Content-Type": "text/plain"}) == 415
    assert write(service, **{"Content-Encoding": "gzip"}) == 415
    assert write(service, **{"Content-Type": "application/json; charset=utf-8"}) == 200


def test_a_large_body_is_refused_before_it_is_sent(service):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)
    connection.request("POST", "/v1/rows", headers={**BEARER, "Content-Length": str(16 * 2**20 + 1)})
    response = connection.getresponse()
    assert (response.status, b"16 MiB" in response.read()) == (413, True)
    connection.close()


def test_a_large_body_of_unstated_length_is_refused(service):
    pieces = (b" " * 2**20 for _ in range(17))
    response = service.http.post(
        "/v1/rows", content=pieces, headers={**BEARER, "Content-Type": "application/json"}
    )
    assert response.status_code == 413


def test_a_client_that_hangs_up_does_no_harm(service):
    connection = http.client.HTTPConnection("127.0.0.1", service.port, timeout=30)
    headers = {**BEARER, "Content-Type": "application/json", "Content-Length": "100"}
    connection.request("POST", "/v1/rows", b"{", headers)
    connection.close()
    assert write(service) == 200


def test_only_the_pages_own_files_are_served(service):
    for path in ("/static/..%2Fapp.py", "/static/app.py", "/static/..%2F..%2Fv1%2Fstatus", "/docs", "/redoc"):
        assert service.http.get(path, headers=BEARER).status_code == 404
    assert "default-src 'self'" in service.http.get("/").headers["Content-Security-Policy"]

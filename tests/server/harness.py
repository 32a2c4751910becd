"""The real command in a process of its own, on a free loopback port."""

import os
import re
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import numpy as np

from ..support import need

need("fastapi")
httpx = need("httpx")

COMMAND = [sys.executable, "-c", "import sys; from streampr._cli import main; sys.exit(main())"]
TOKEN = "a-token-for-these-tests"
DAY = 86_400
#: 2024-03-01T00:00Z
MARCH = 1_709_251_200
ODD_NAMES = [
    '<img src="x" onerror="document.title=1">',
    "'); DROP TABLE panes; --",
    'a"b\\c\n} 1',
    "<b>R&D</b> %{y} $x$ ]=&",
    "東京 🙂",
]


def environment(extra=None):
    return {
        **{name: value for name, value in os.environ.items() if name != "STREAMPR_TOKEN"},
        **(extra or {}),
    }


def run(*args, env=None, **options):
    command = [*COMMAND, *map(str, args)]
    return subprocess.run(
        command, capture_output=True, text=True, timeout=120, env=environment(env), **options
    )


def eventually(check, seconds=60):
    """The first true value of ``check()``."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def scored_rows(n, seed=0, gap=2.0):
    """Labels, and scores with few enough distinct values for every result to be exact."""
    rng = np.random.default_rng(seed)
    labels = rng.random(n) < 0.3
    return labels.astype(int), np.round(1 / (1 + np.exp(-rng.normal(gap * (labels - 0.5)))), 3)


class Connection:
    def __init__(self, url):
        self.url, self.port = url, int(url.rpartition(":")[2])
        self.http = httpx.Client(base_url=url, timeout=60, trust_env=False, verify=False)

    def get(self, route, **params):
        response = self.http.get(f"/v1/{route}", params=params)
        assert response.status_code == 200, response.text
        return response.json()

    def metric(self, name):
        """The value of the sample ``streampr_<name>``, labels included, or None."""
        found = re.search(rf"^streampr_{re.escape(name)} (\S+)$", self.http.get("/metrics").text, re.M)
        return found and float(found[1])

    def send(self, route, **fields):
        response = self.http.post(f"/v1/{route}", json=plain(fields))
        assert response.status_code == 200, response.text
        return response.json()


class Running(Connection):
    def __init__(self, process, log):
        self.process, self._log = process, log

        def address():
            assert process.poll() is None, self.log
            return re.search(r"serving at (\S+)\n", self.log)

        super().__init__(eventually(address, 240)[1])

    @property
    def log(self):
        return self._log.read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return value.tolist() if hasattr(value, "tolist") else value


@contextmanager
def started(folder, *args, env=None, **options):
    log = folder / "service.log"
    with log.open("w") as errors:
        command = [*COMMAND, *map(str, args), *([] if "--port" in args else ["--port", "0"])]
        process = subprocess.Popen(command, stderr=errors, env=environment(env), **options)
    try:
        service = Running(process, log)
        with service.http:
            yield service
        assert "Traceback" not in service.log, service.log
    finally:
        process.kill()
        process.wait()


@contextmanager
def in_process(folder=None, config="", database=None, read_only=False):
    """The same service on a thread: quicker to start, and open to patches. With no folder it is in memory."""
    from streampr._server import load_config
    from streampr._server.app import create_server
    from streampr._server.service import Service

    path = folder and str(folder / "config.toml")
    if folder:
        (folder / "config.toml").write_text(config, "utf-8")
    settings = load_config(path)
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        settings.open_monitor(database or (folder and folder / "m.db"), read_only) as monitor,
    ):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection = Connection(f"http://127.0.0.1:{listener.getsockname()[1]}")
        with Service(monitor, settings, connection.url, config_path=path, read_only=read_only) as service:
            server = create_server(service)
            thread = threading.Thread(target=server.run, args=[[listener]])
            thread.start()
            try:
                with connection.http:
                    yield connection
            finally:
                server.should_exit = True
                thread.join()


def serving(folder, config="", *args, **options):
    (folder / "config.toml").write_text(config, "utf-8")
    return started(
        folder, "serve", "--db", folder / "m.db", "--config", folder / "config.toml", *args, **options
    )

"""The real command in a process of its own, on a free loopback port."""

import multiprocessing
import os
import re
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import contextmanager
from pathlib import Path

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


def _main(args, env, output, errors, max_file_bytes):
    from streampr._cli import main

    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in ((1, output), (2, errors)):
        os.dup2(os.open(path, os.O_WRONLY), descriptor)
    if max_file_bytes:
        need("resource").setrlimit(need("resource").RLIMIT_FSIZE, (max_file_bytes, max_file_bytes))
    sys.exit(main(args))


class Forked:
    """The command as ``Popen`` would run it, but forked from a process that has done its slow imports."""

    def __init__(self, args, env, output, errors, max_file_bytes=None):
        context = multiprocessing.get_context("spawn" if sys.platform == "win32" else "forkserver")
        context.set_forkserver_preload(["pytest", "streampr._cli", "streampr._server.app", "confluent_kafka"])
        process = context.Process(target=_main, args=[args, env, output, errors, max_file_bytes])
        process.start()
        self._process, self.pid, self.kill = process, process.pid, process.kill

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        return self.poll()

    def send_signal(self, number):
        os.kill(self.pid, number)


def run(*args, env=None):
    with tempfile.TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("output", "errors")]
        for path in streams:
            path.touch()
        process = Forked(list(map(str, args)), environment(env), *streams)
        status = process.wait(120)
        process.kill()
        return subprocess.CompletedProcess(args, status, *(path.read_text() for path in streams))


def eventually(check, seconds=60):
    """The first true value of ``check()``."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < deadline, f"still {value!r} after {seconds} s"
        time.sleep(0.02)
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
def started(folder, *args, env=None, fresh=False, max_file_bytes=None):
    """With ``fresh``, in a new interpreter, exactly as a user starts it."""
    log, args = folder / "service.log", [*map(str, args), *([] if "--port" in args else ["--port", "0"])]
    with log.open("w") as errors:
        if fresh:
            process = subprocess.Popen([*COMMAND, *args], stderr=errors, env=environment(env))
        else:
            process = Forked(args, environment(env), os.devnull, log, max_file_bytes)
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

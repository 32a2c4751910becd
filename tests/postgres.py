"""A real PostgreSQL server on loopback, for tests and benchmarks."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import quote

from tests.support import need, unavailable

PASSWORD = "s3cr3t/p@ss"


class PostgresServer:
    """It runs inside a ``with`` block, as nobody if the tests run as root."""

    def __init__(self, fsync=False):
        self.psycopg = need("psycopg")
        found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default=None)
        if not found:
            unavailable("PostgreSQL")
        self._programs, self._fsync, self._schemas = os.path.dirname(found), fsync, itertools.count()
        self._user = {"user": 65534, "group": 65534} if os.geteuid() == 0 else {}

    def _start(self, program, *arguments):
        command = [os.path.join(self._programs, program), "-D", self.data, *arguments]
        with open(os.path.join(self._folder, "log"), "a") as log:
            return subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **self._user)

    def __enter__(self):
        self._folder = tempfile.mkdtemp(prefix="streampr-postgres-")
        self.data, secret = os.path.join(self._folder, "data"), os.path.join(self._folder, "password")
        with open(secret, "w") as file:
            file.write(PASSWORD)
        if self._user:
            os.chown(self._folder, *self._user.values())
        options = "-U", "monitor", "-A", "md5", "--pwfile", secret, "-E", "UTF8", "--no-locale", "--no-sync"
        assert self._start("initdb", *options).wait() == 0, Path(self._folder, "log").read_text()
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"postgresql://monitor:{quote(PASSWORD, safe='')}@127.0.0.1:{self.port}/postgres"
        self.start()
        return self

    def start(self):
        """As a child, so that whatever ends the tests' process group ends the server too."""
        options = ["-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-c", "deadlock_timeout=200ms"]
        self._server = self._start("postgres", *options, *["-F"] * (not self._fsync))
        while True:
            try:
                return self.psycopg.connect(self.url).close()
            except self.psycopg.OperationalError:
                assert self._server.poll() is None, Path(self._folder, "log").read_text()
                time.sleep(0.05)

    def crash(self):
        """Stop without a checkpoint, so that the next start must recover."""
        self._server.send_signal(signal.SIGQUIT)
        self._server.wait()

    def __exit__(self, *exception):
        try:
            self.crash()
        finally:
            shutil.rmtree(self._folder)

    def new_url(self):
        """Of an empty place for a monitor."""
        schema = f"monitor_{next(self._schemas)}"
        with self.psycopg.connect(self.url) as connection:
            connection.execute(f"CREATE SCHEMA {schema}")
        return f"{self.url}?options=-csearch_path%3D{schema}"

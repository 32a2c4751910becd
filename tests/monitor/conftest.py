import pytest

from streampr.monitor import Monitor
from streampr.monitor._backend import sqlite
from tests.monitor.common import Clock
from tests.postgres import PostgresServer


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    """Only a power cut could tell. The writers that tests kill are other processes, and do wait."""
    monkeypatch.setattr(sqlite, "_PRAGMAS", (*sqlite._PRAGMAS, "synchronous = OFF"))


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def database(request, tmp_path):
    """The test's SQLite file, or for a test marked ``on_both`` also a PostgreSQL database."""
    if getattr(request, "param", None) == "postgres":
        return request.getfixturevalue("postgres").new_url()
    return tmp_path / "monitor.db"


@pytest.fixture
def opened(database, clock):
    """``opened(**options)`` gives a monitor on the test's database and clock, and closes the one before."""
    monitors = []

    def open_monitor(**options):
        if monitors and not options.get("read_only"):
            monitors[0].close()
        monitor = Monitor(database, **options)
        monitor._clock = clock
        monitors.insert(len(monitors) if options.get("read_only") else 0, monitor)
        return monitor

    yield open_monitor
    for monitor in monitors:
        monitor.close()

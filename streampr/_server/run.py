"""Runs the service in this process until SIGINT or SIGTERM. SIGHUP reloads its config."""

from __future__ import annotations

import gc
import logging
import signal
import socket
import sys
import threading
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._errors import InputError, InputValueError
from .._optional import needs
from .._wire import is_loopback
from ..monitor import Monitor, StoreError
from .config import Config
from .service import Service
from .tasks import log

if TYPE_CHECKING:
    from uvicorn import Server

#: SQLite gives up the GIL at each statement, and by default would wait 5 ms to get it back from a long query.
_SWITCH_INTERVAL = 0.0002


def serve(
    database: str | None,
    host: str,
    port: int,
    config: Config,
    *,
    config_path: str | None = None,
    read_only: bool = False,
    prepare: Callable[[Monitor], object] = lambda monitor: None,
) -> None:
    """``prepare`` gets the monitor before any request does."""
    with needs("the service", extra="monitor"):  # other commands use this package, and are spared the import
        from .app import create_server
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    warnings.showwarning = lambda message, *args, **options: log.warning("%s", message)
    log.setLevel(logging.INFO)
    hung_up = threading.Event()
    if database is not None and hasattr(signal, "SIGHUP"):
        signal.signal(signal.SIGHUP, lambda *args: hung_up.set())
    with _listen(host, port, lambda exposed: config.tokens(exposed, read_only)) as listener:
        host, port = listener.getsockname()[:2]
        address = f"http://{f'[{host}]' if ':' in host else host}:{port}"
        with config.open_monitor(database, read_only) as monitor:
            prepare(monitor)
            options: Any = {
                "config_path": config_path,
                "exposed": not is_loopback(host),
                "read_only": read_only,
            }
            with Service(monitor, config, address, **options) as service:
                threading.Thread(target=_reload_when, args=(hung_up, service), daemon=True).start()
                _run(create_server(service), listener, address)


def _reload_when(asked: threading.Event, service: Service) -> None:
    while asked.wait():
        asked.clear()
        try:
            with suppress(InputError, StoreError):  # which the service has logged
                service.reload()
        except Exception:
            log.exception("the config was not reloaded")


def _listen(host: str, port: int, check_tokens: Callable[[bool], object]) -> socket.socket:
    if not 0 <= port <= 65535:
        raise InputValueError(f"--port is {port}: it must be from 0 to 65535")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except OSError as error:
        raise OSError(f"cannot listen on {host}: {error.strerror}") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    check_tokens(not is_loopback(str(address[0])))
    try:
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _run(server: Server, listener: socket.socket, address: str) -> None:
    def stop(*args: Any) -> None:
        server.should_exit = True

    # Uvicorn raises the signal again when it has stopped, which would skip closing the monitor.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    sys.setswitchinterval(_SWITCH_INTERVAL)
    gc.freeze()  # or each full collection would walk through the web framework, with every request waiting
    print(f"streampr is serving at {address}", file=sys.stderr, flush=True)
    server.run([listener])

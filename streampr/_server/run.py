"""Runs the service in this process until SIGINT or SIGTERM. Any address but loopback needs a token."""

from __future__ import annotations

import logging
import signal
import socket
import sys
from typing import Any

from .._optional import needs
from .._wire import is_loopback
from ..monitor import Monitor
from .config import TOKEN_VARIABLE, Config
from .service import running
from .tasks import log


def serve(path: str, host: str, port: int, config: Config) -> None:
    token = config.token()
    with listen(host, port, token) as listener, config.open_monitor(path) as monitor:
        serve_on(listener, monitor, config, token)


def listen(host: str, port: int, token: str | None) -> socket.socket:
    if not 0 <= port <= 65535:
        raise ValueError(f"--port is {port}: it must be from 0 to 65535")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        if token is None and not is_loopback(str(address[0])):
            raise ValueError(
                f"other machines could reach {host}, so it needs a token: set {TOKEN_VARIABLE}, "
                "or token_file in the [server] table of the config file"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except OSError as error:
        raise OSError(f"cannot listen on {host} port {port}: {error.strerror}") from None
    # Connections inherit this. Without it, each small answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve_on(listener: socket.socket, monitor: Monitor, config: Config, token: str | None) -> None:
    with needs("streampr serve", extra="monitor"):
        import uvicorn

        from .app import create_app
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    log.setLevel(logging.INFO)
    with running(monitor, config) as service:
        server = uvicorn.Server(
            uvicorn.Config(
                create_app(service, token),
                log_config=None,
                access_log=False,
                server_header=False,
                proxy_headers=False,
                ws="none",
                timeout_graceful_shutdown=10,
            )
        )

        def stop(*args: Any) -> None:
            server.should_exit = True

        # Uvicorn raises the signal again when it has stopped, which would skip closing the monitor.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, stop)
        host, port = listener.getsockname()[:2]
        host = f"[{host}]" if ":" in host else host
        print(f"streampr is serving at http://{host}:{port}", file=sys.stderr, flush=True)
        server.run([listener])

"""The only HTTP requests that streampr makes: to a URL that the user gave, and nowhere else.

A redirect is not followed, since it would take secret headers to another host. Errors name the host alone,
since the path may be a secret too.
"""

from __future__ import annotations

import ipaddress
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import httpx

from .._errors import InputValueError
from .._version import __version__

_MAX_ANSWER = 1 << 20
_HEADERS = {
    "Content-Type": "application/json",
    "Accept-Encoding": "identity",
    "User-Agent": f"streampr/{__version__}",
}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Endpoint:
    """A URL, called ``name`` in errors, and the connections to it."""

    def __init__(self, url: str, name: str, headers: Mapping[str, str], timeout: float) -> None:
        try:
            parts = urlsplit(url)
            parts.port  # noqa: B018
        except ValueError:
            raise InputValueError(f"{name} has a malformed host or port") from None
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise InputValueError(f"{name} must begin with http:// or https:// and a host")
        if parts.username is not None:
            raise InputValueError(f"{name} must not hold a user name or password: they go in a header")
        if not (url.isascii() and url.isprintable()) or " " in url:
            raise InputValueError(f"{name} must be ASCII without spaces: percent-encode the other characters")
        self._url, self._host = url, parts.hostname
        self._http = httpx.Client(
            headers=_HEADERS,
            timeout=timeout,
            # The system's certificates are slow to load, so plain HTTP gets a context that trusts none.
            verify=ssl.create_default_context()
            if parts.scheme == "https"
            else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not is_loopback(self._host),  # for proxies
        )
        self._http.headers.update(headers)

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(self, method: str, path: str = "", body: Any = None) -> Iterator[httpx.Response]:
        url = self._url.rstrip("/") + path if path else self._url
        try:
            with self._http.stream(method, url, content=body) as response:
                yield response
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise ConnectionError(f"no answer from {self._host}: {error}") from None

    def fetch(self, method: str, path: str = "", body: Any = None) -> tuple[httpx.Response, bytes]:
        """The status and headers, and the first MiB of the answer."""
        with self.stream(method, path, body) as response:
            return response, next(response.iter_raw(_MAX_ANSWER), b"")

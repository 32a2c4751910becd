"""A running service, under the names of the ``Monitor`` methods that its routes call."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .._errors import InputValueError
from .._server import TOKEN_VARIABLE
from .._wire import Deletion, Endpoint, Forgetting, Message, Silencing, encode

_TIMEOUT = 3600  # a large file takes long to copy or compact
_ATTEMPTS = 20


class RemoteMonitor:
    def __init__(self, url: str, token: str | None) -> None:
        self._url = url
        self._service = Endpoint(
            url, "--url", {"Authorization": f"Bearer {token}"} if token else {}, _TIMEOUT
        )

    def close(self) -> None:
        self._service.close()

    def _read(self, status: int, answer: bytes, wanted: str) -> Any:
        try:
            reply = json.loads(answer)
            reply[wanted if status == 200 else "error"]
        except (ValueError, KeyError, TypeError):
            raise InputValueError(
                f"{self._url} is not a streampr service: it answered with status {status}"
            ) from None
        if status == 401:
            raise InputValueError(f"the service needs its token: set {TOKEN_VARIABLE} to it")
        if status != 200:
            raise InputValueError(f"the service refused: {reply['error']}")
        return reply

    def _ask(self, method: str, route: str, wanted: str, body: Any = None) -> Any:
        response, answer = self._service.fetch(method, f"/v1/{route}", body)
        for _ in range(_ATTEMPTS):
            if response.status_code != 429:
                break
            time.sleep(1)
            response, answer = self._service.fetch(method, f"/v1/{route}", body)
        return self._read(response.status_code, answer, wanted)

    def _send(self, message: Message, wanted: str) -> Any:
        return self._ask("POST", message.kind, wanted, encode(message))

    @property
    def options(self) -> dict[str, Any]:
        return self._ask("GET", "status", "options")["options"]

    def apply(self, message: Message) -> int:
        return self._send(message, "changed")["changed"]

    def delete(self, **selection: Any) -> int:
        return self._send(Deletion(**selection), "deleted")["deleted"]

    def forget(self, ids: Sequence[str]) -> int:
        return self._send(Forgetting(id=ids), "forgotten")["forgotten"]

    def compact(self) -> None:
        self._ask("POST", "compact", "done")

    def silence(self, rule: str, duration: Any, **options: Any) -> dict[str, Any]:
        return self._send(Silencing(rule=rule, duration=duration, **options), "id")

    def silences(self) -> list[dict[str, Any]]:
        return self._ask("GET", "silences", "silences")["silences"]

    def unsilence(self, number: int) -> bool:
        return self._ask("DELETE", f"silences/{number}", "done")["done"]

    def reload(self) -> None:
        self._ask("POST", "reload", "done")

    def backup(self, path: str) -> None:
        if os.path.lexists(path):
            raise FileExistsError(f"{path} already exists: a backup never overwrites a file")
        temporary = Path(f"{path}.{os.urandom(4).hex()}.tmp")
        try:
            with temporary.open("xb") as file, self._service.stream("GET", "/v1/backup") as response:
                if (
                    response.status_code != 200
                    or response.headers.get("content-type") != "application/octet-stream"
                ):
                    self._read(response.status_code, next(response.iter_raw(1 << 16), b""), "")
                file.writelines(response.iter_raw())
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(path)
        finally:
            temporary.unlink(missing_ok=True)

    def restore(self, path: str) -> None:
        with open(path, "rb") as file:
            self._ask("POST", "restore", "done", file)

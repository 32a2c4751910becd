"""The routes for those who run the service. What destroys data is off unless the config allows it."""

from __future__ import annotations

import errno
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import anyio
from fastapi import HTTPException, Query, Request, Response
from fastapi import Path as InPath
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse
from msgspec.structs import asdict
from starlette.types import Receive, Scope, Send

from .._errors import InputValueError
from .._version import __version__
from .._wire import Deletion, Forgetting, Silencing
from ..monitor import Monitor, StoreError, StoreFullError
from . import shapes
from .guards import has_token
from .routing import TheService, as_json, check_writable, new_router, reads, writes
from .service import Service
from .tasks import log

router = new_router()


@reads(router, "/status", shapes.StatusShape)
def status(request: Request, service: TheService) -> Response:
    """The monitor's options and counters, and the health of the background tasks."""
    tasks = {
        name: {"error": task.error, "last_success": task.last_success, "leading": task.leading}
        for name, task in service.tasks.items()
    }
    return as_json(
        {
            "version": __version__,
            "time": time.time(),
            "options": service.monitor.options,
            "counters": service.monitor.counters(),
            "tasks": tasks,
            "config_error": service.config_error,
            "can_write": not service.read_only and has_token(request.headers, service.tokens.full),
        }
    )


@reads(router, "/set-aside", shapes.SetAsideShape)
def set_aside(service: TheService, limit: Annotated[int, Query(ge=1, le=10_000)] = 100) -> Response:
    """Rejected messages: Kafka messages that could not be counted, and events that the webhook refused."""
    messages = service.feed.messages_set_aside(limit)
    for message in messages:
        message["payload"] = message["payload"].decode(errors="backslashreplace")
    return as_json({"messages": messages})


@router.post("/reload", response_model=shapes.DoneShape)
def reload(service: TheService) -> Response:
    """Read the config file and the token files again. If they are invalid, the old settings stay."""
    service.reload()
    return as_json({"done": True})


@reads(router, "/silences", shapes.SilencesShape)
def silences(service: TheService) -> Response:
    """The active silences."""
    return as_json({"silences": service.monitor.silences()})


@writes(router, Silencing, shapes.SilenceShape, "silence")
def _silence(service: Service, order: Silencing) -> Any:
    return service.monitor.silence(**asdict(order))


@router.delete("/silences/{id}", response_model=shapes.DoneShape)
def unsilence(request: Request, service: TheService, id: Annotated[int, InPath(ge=0, lt=2**53)]) -> Response:
    """End a silence now."""
    check_writable(request, service)
    if not service.monitor.unsilence(id):
        raise HTTPException(404, f"there is no silence {id}")
    return as_json({"done": True})


@writes(router, Deletion, shapes.DeletedShape, "delete", destroys=True)
def _delete(service: Service, order: Deletion) -> Any:
    rows = service.monitor.delete(**asdict(order))
    log.warning("%s rows were deleted by %.500r", f"{rows:,}", order)
    return {"deleted": rows}


@writes(router, Forgetting, shapes.ForgottenShape, "forget", destroys=True)
def _forget(service: Service, order: Forgetting) -> Any:
    found = service.monitor.forget(order.id)
    log.warning("%s ids were forgotten", f"{found:,}")
    return {"forgotten": found}


@router.post("/compact", response_model=shapes.DoneShape)
def compact(request: Request, service: TheService) -> Response:
    """Erase what was deleted or forgotten, and free its disk space. Writes wait meanwhile."""
    check_writable(request, service, destroys=True)
    service.monitor.compact()
    return as_json({"done": True})


class _Backup(FileResponse):
    """Its file is removed however the download ends."""

    def __init__(self, monitor: Monitor) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="streampr-")
        try:
            monitor.backup(path := Path(self._folder.name, "backup.db"))
        except BaseException:
            self._folder.cleanup()
            raise
        super().__init__(path, media_type="application/octet-stream", filename=path.name)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._folder:
            await super().__call__(scope, receive, send)


@reads(router, "/backup", None, response_class=Response, responses=shapes.BYTES)
def backup(service: TheService) -> Response:
    """A consistent copy of the whole monitor, as a SQLite file."""
    return _Backup(service.monitor)


@router.post("/restore", response_model=shapes.DoneShape, openapi_extra={"requestBody": shapes.BYTES[200]})
async def restore(request: Request, service: TheService) -> Response:
    """Replace everything in the monitor with the backup in the body."""
    check_writable(request, service, destroys=True)
    with tempfile.TemporaryDirectory(prefix="streampr-") as folder:
        try:
            async with await anyio.open_file(path := Path(folder, "backup.db"), "wb") as file:
                async for piece in request.stream():
                    await file.write(piece)
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise
            raise StoreFullError("the service's temporary folder has no room for this backup") from None
        await run_in_threadpool(_restore, service, path)
    return as_json({"done": True})


def _restore(service: Service, path: Path) -> None:
    try:
        with Monitor(path, read_only=True) as copy:
            copy.verify()
            service.config.check_panes(copy.options["pane"])
    except StoreError as error:
        raise InputValueError(str(error).replace(str(path), "the body")) from None
    service.restore(path)
    log.warning("the monitor was restored from a backup")

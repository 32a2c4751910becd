"""``Client``: the public face, and what a fork or the end of the process does to every client."""

from __future__ import annotations

import atexit
import math
import os
import threading
import time as clock
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from .._errors import InputTypeError, InputValueError
from .._input import real_number, whole_number
from .._wire import Endpoint, LabelledRows, LateLabels, Message, Predictions, States
from . import _calls as calls
from ._courier import EXIT_SECONDS, Courier, Plan
from ._spool import Spool

if TYPE_CHECKING:
    from typing_extensions import Self

_REQUEST_SECONDS = 30.0

Slices = Mapping[str, Any] | None


def _seconds(value: Any, name: str) -> float:
    if not 0 <= (seconds := real_number(value, name)) <= threading.TIMEOUT_MAX:
        raise InputValueError(f"{name} is {value!r}: it must be a finite number of seconds, 0 or more")
    return seconds


class Client:
    """Sends rows to `streampr serve` in the background. Each row counts once, even if it is sent again.

    `log_predictions`, `log_labels`, `update` and `add` take the arguments of the `Monitor` methods of the
    same names, for one row or many. They return at once and never raise: a row that is invalid, or for which
    there is no room, is dropped, counted in `counters()` and logged to the `streampr.client` logger.

    One client serves all threads and coroutines of a process, and keeps working after a fork. When the
    process exits, it waits up to two seconds for the rows that are still queued.

    Args:
        url: The service, such as `"http://monitor:8000"`.
        token: The service's token, if it has one.
        spool: A folder in which rows wait, so that they survive a restart of this process. Processes with
            the same `url` may share it. Without it, rows wait in memory.
        flush_interval: The longest time, in seconds, before logged rows are spooled and sent.
        max_bytes: Roughly the most memory that waiting rows may take. Further rows are dropped.
        max_spool_bytes: The same limit for the spool. Further rows wait in memory.

    Examples:
        With a service running, as by `streampr serve --db monitor.db`:

        ```python
        from streampr.client import Client

        client = Client("http://127.0.0.1:8000", spool="spool")
        client.log_predictions("order-17", 0.93, model="v2", slices={"country": "DE"})
        client.log_labels("order-17", 1)  # later, and from any process
        client.close()
        ```
    """

    def __init__(
        self,
        url: str,
        token: str | None = None,
        spool: str | os.PathLike[str] | None = None,
        *,
        flush_interval: float = 1.0,
        max_bytes: int = 64 << 20,
        max_spool_bytes: int = 1 << 30,
    ) -> None:
        if not isinstance(url, str):
            raise InputTypeError(f"url is a {type(url).__name__}: pass text such as 'http://monitor:8000'")
        if token and not (isinstance(token, str) and token.isascii() and token.strip().isprintable()):
            raise InputValueError("token must be text of printable ASCII characters")
        headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
        connect = partial(Endpoint, url, "url", headers, _REQUEST_SECONDS)
        connect().close()
        interval = max(_seconds(flush_interval, "flush_interval"), 0.001)
        max_bytes = whole_number(max_bytes, "max_bytes", 1)
        max_spool_bytes = whole_number(max_spool_bytes, "max_spool_bytes", 1)
        folder = None if spool is None else Spool(os.path.abspath(spool), max_spool_bytes)
        if folder:
            folder.prepare()
        self._plan = Plan(connect, folder, interval, max_bytes)
        self._courier = Courier(self._plan)
        _open[self] = self._start_afresh
        if folder and folder.tickets():
            self._courier.start()

    def _start_afresh(self) -> None:
        self._courier = Courier(self._plan)

    def _log(self, kind: type[Message], columns: dict[str, Any], slices: Slices, **fields: Any) -> None:
        try:
            call = calls.freeze(kind, columns, slices, fields)
        except Exception as error:  # whatever the caller's objects raise
            self._courier.drop("bad_row", calls.count_rows(next(iter(columns.values()))), error)
        else:
            self._courier.offer(call)

    def log_predictions(
        self,
        ids: Any,
        y_score: Any,
        *,
        time: Any = None,
        model: str = "default",
        slices: Slices = None,
        task: str = "default",
        classes: Sequence[Any] | None = None,
    ) -> None:
        """Queue predictions whose labels come later, as `Monitor.log_predictions` takes them.

        `time` defaults to the time of this call, however much later the rows are sent.
        """
        columns = {"id": ids, "score": y_score, "time": time}
        self._log(Predictions, columns, slices, model=model, task=task, classes=classes)

    def log_labels(
        self,
        ids: Any,
        y_true: Any,
        *,
        sample_weight: Any = None,
        time: Any = None,
        task: str = "default",
        classes: Sequence[Any] | None = None,
    ) -> None:
        """Queue labels for the predictions with these ids, as `Monitor.log_labels` takes them.

        Of two labels for one id, the one with the later `time` wins. It defaults to the time of this call.
        """
        columns = {"id": ids, "label": y_true, "weight": sample_weight, "time": time}
        self._log(LateLabels, columns, None, task=task, classes=classes)

    def update(
        self,
        y_true: Any,
        y_score: Any,
        sample_weight: Any = None,
        *,
        time: Any = None,
        model: str = "default",
        slices: Slices = None,
        batch_id: str | int | None = None,
        classes: Sequence[Any] | None = None,
    ) -> None:
        """Queue rows that already have their labels, as `Monitor.update` takes them.

        The client's own retries never count twice. Give `batch_id` only if your code may repeat the call.
        """
        columns = {"label": y_true, "score": y_score, "weight": sample_weight, "time": time}
        self._log(LabelledRows, columns, slices, model=model, classes=classes, batch_id=batch_id)

    def add(
        self,
        accumulator: Any,
        *,
        time: Any = None,
        model: str = "default",
        slices: Slices = None,
        batch_id: str | int | None = None,
        classes: Sequence[Any] | None = None,
    ) -> None:
        """Queue a copy of an accumulator, as `Monitor.add` takes it: rows of one pane and one slice.

        In `counters()` it counts as one row.
        """
        columns = {"state": accumulator, "time": time}
        self._log(States, columns, slices, model=model, classes=classes, batch_id=batch_id)

    def flush(self, timeout: float | None = 5.0) -> bool:
        """Send the waiting rows now, and wait for the service.

        Args:
            timeout: The longest wait, in seconds. None waits without a limit.

        Returns:
            True if the service has accepted or rejected every row logged so far, and every row in the spool.
            False if the time ran out; the client then keeps trying in the background.
        """
        return self._courier.flush(math.inf if timeout is None else _seconds(timeout, "timeout"))

    def counters(self) -> dict[str, Any]:
        """What became of the rows that this process has logged.

        Returns:
            A dict of the numbers of rows `queued` (including all in the spool), `sent` and `dropped`, and
            under `drops` a dict of the dropped rows by reason.
        """
        return self._courier.counters()

    def close(self, timeout: float = 5.0) -> bool:
        """Flush for up to `timeout` seconds, then stop. The end of a `with` block does the same.

        Rows that are left stay in the spool for the next client. Without a spool, they are dropped.

        Returns:
            True if no row was left.
        """
        delivered = self._courier.close(_seconds(timeout, "timeout"))
        _open.pop(self, None)
        return delivered

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __reduce__(self) -> Any:
        raise InputTypeError("a Client cannot be copied or pickled: make one in each process")


#: The clients that are not closed, each with what gives it new locks and an empty queue.
_open: dict[Client, Callable[[], None]] = {}


def _at_exit() -> None:
    deadline = clock.monotonic() + EXIT_SECONDS
    for client in list(_open):
        client.close(max(deadline - clock.monotonic(), 0))


def _after_fork() -> None:
    for start_afresh in list(_open.values()):
        start_afresh()


atexit.register(_at_exit)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)

"""Batches of GPU tensors: kept on their device without waiting for it, and counted there in bulk.

An update checks shapes and dtypes, which the host knows, and clones the batch. Values are first looked at
when the buffer is full or a query settles it; a batch with a bad one is then dropped whole, and the next
``settle`` raises once. This module imports torch, and is imported when the first such tensor arrives.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._errors import InputError
from .._histogram import Histogram, device_table
from .._input import DEFAULT_MAX_BINS, Batch
from .._input import tensors as on_device
from .intake import Intake

#: The buffer holds up to this many scores, and larger batches are counted in portions of that size.
BUFFER_CELLS = 1 << 22
BUFFER_BATCHES = 4096
#: The kinds of device whose buffer is counted on the host.
HOST_COUNTED = ("mps",)

_DTYPES = {
    *on_device.NARROW,
    torch.float64,
    torch.bool,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
}
_NAMES = ("y_true", "y_score", "sample_weight")


def _as_batch(owner: Intake, tensors: list[Tensor]) -> Batch:
    return owner.rules.batch(*map(on_device.TensorSource, tensors, _NAMES))


class _Pending(NamedTuple):
    number: int
    rows: int
    #: The device and the dtypes. Batches of one kind can be concatenated.
    kind: tuple[Any, ...]
    tensors: list[Tensor]


class _Progress(NamedTuple):
    """What has been counted but is not in the accumulator's histogram yet, and how to go on."""

    #: The rows that the host is still to count, so that it finds a level worth reducing at.
    lead: int
    grid: device_table.DeviceGrid | None = None
    table: device_table.DeviceTable | None = None
    kind: tuple[Any, ...] = ()


class _Draft(Intake):
    """The accumulator as it will be if every portion passes. Until it is committed, nothing has changed."""

    def __init__(self, owner: Intake, progress: _Progress) -> None:
        super().__init__(owner.rules, owner.histogram, owner.labels)
        self._committed, self.progress = owner.histogram, progress

    def add_tensors(self, tensors: list[Tensor], rows: int, kind: tuple[Any, ...], on_host: bool) -> None:
        tensors = [tensor.reshape(rows, -1) for tensor in tensors]
        batch = _as_batch(self, tensors)
        # Stand-ins know nothing of learned points, and torch.unique has been reported wrong on Apple's GPUs.
        on_host = on_host or self.histogram.adaptive or tensors[1].device.type in HOST_COUNTED
        lead = rows if on_host or tensors[1].dtype not in on_device.NARROW else min(self.progress.lead, rows)
        self._add_on_host(batch, 0, lead)
        step = max(BUFFER_CELLS // self.histogram.columns, 1)
        for start in range(lead, rows, step):
            stop = min(start + step, rows)
            try:
                self._add_on_device([tensor[start:stop] for tensor in tensors], kind, batch, start)
            except (on_device.Declined, NotImplementedError):  # the second: a device that lacks an operation
                self._add_on_host(batch, start, stop)

    def _add_on_host(self, batch: Batch, start: int, stop: int) -> None:
        if start < stop and self.histogram is self._committed:
            self.histogram = self.histogram.copy()
        self.add_rows(batch, start, stop)
        self.progress = self.progress._replace(lead=max(self.progress.lead - (stop - start), 0))

    def _add_on_device(self, tensors: list[Tensor], kind: tuple[Any, ...], batch: Batch, start: int) -> None:
        options, columns = self.rules.options, self.histogram.columns

        def show_row(row: int) -> None:
            batch.read(self.labels, start + row, start + row + 1)

        labels, scores, *weights = tensors
        checked = on_device.check_rows(
            labels, scores, weights[0] if weights else None, options, self.labels, show_row
        )
        if kind != self.progress.kind:
            self.hand_over()
        _, grid, table, _ = self.progress
        if grid is None or grid.device != scores.device:
            levels = [self.histogram.state(column).level for column in range(columns)]
            grid = device_table.DeviceGrid(levels, self.histogram.pins, scores.device)
        table = (table or device_table.DeviceTable(columns, on_device.NARROW[scores.dtype])).add(
            checked, grid
        )
        self.progress = _Progress(0, grid, table, kind)
        # A bin has an entry for each class. With more than that, it is time for the host to coarsen.
        if table.distinct > 2 * columns * (_budget(self.histogram) + 8 * len(self.histogram.pins)):
            self.hand_over()

    def hand_over(self) -> None:
        """Move the device's table into the histogram, whose level may then be coarser."""
        if self.progress.table is not None:
            states = self.progress.table.states(self.histogram.max_bins, self.histogram.pins)
            self.histogram = Histogram.merged([self.histogram.states(), states])
            self.progress = _Progress(0)


def _budget(histogram: Histogram) -> int:
    """The bins of one column that are worth keeping on a device."""
    return min(histogram.max_bins or DEFAULT_MAX_BINS, max(BUFFER_CELLS // histogram.columns, 1))


class DeviceBuffer:
    """The part of one intake, its ``owner``, that is on a device. The caller holds the accumulator's lock."""

    def __init__(self, histogram: Histogram) -> None:
        self._columns = histogram.columns
        self._progress = _Progress(2 * _budget(histogram) if histogram.max_bins else 0)
        self._pending: list[_Pending] = []
        self._pending_rows = 0
        self._updates = 0
        #: The last shapes and kind that passed, and their number of rows.
        self._passed: tuple[Any, int] = (None, 0)
        #: The first batch dropped since the last ``settle``, as an error, and how many there were.
        self._dropped: tuple[type[Exception], str, int] | None = None

    @property
    def nbytes(self) -> int:
        table = self._progress.table
        buffered = sum(tensor.nbytes for batch in self._pending for tensor in batch.tensors)
        return buffered + (0 if table is None else table.nbytes)

    def try_add(self, owner: Intake, y_true: Any, y_score: Tensor, weights: Any) -> bool:
        """Take a batch of dense, real tensors on one device. Anything else is left to ``Source``."""
        tensors = [y_true, y_score] if weights is None else [y_true, y_score, weights]
        device = y_score.device
        dtypes, shapes = [], []
        for index, tensor in enumerate(tensors):
            if not isinstance(tensor, Tensor) or tensor.device != device or tensor.layout != torch.strided:
                return False
            if tensor.requires_grad:
                tensors[index] = tensor.detach()
            dtypes.append(tensor.dtype)
            shapes.append(tensor.shape)
        kind = (device, *dtypes)
        if (kind, shapes) != self._passed[0]:
            if not _DTYPES.issuperset(dtypes):
                return False
            self._passed = (kind, shapes), _as_batch(owner, tensors).n_rows
        rows = self._passed[1]
        room = BUFFER_CELLS // self._columns
        if self._pending_rows + rows > room or len(self._pending) == BUFFER_BATCHES:
            self._flush(owner, on_host=False)
        number = self._updates + 1
        if rows > room:
            self._count(owner, [_Pending(number, rows, kind, tensors)], on_host=False)
        elif rows:
            copies = [tensor.clone(memory_format=torch.contiguous_format) for tensor in tensors]
            self._pending.append(_Pending(number, rows, kind, copies))
            self._pending_rows += rows
        self._updates = number
        return True

    def settle(self, owner: Intake) -> None:
        """Leave nothing on the device, and raise for the batches dropped since the last call."""
        if self._pending:
            # So few rows would be about as many bins, and take many more steps to fetch that way.
            self._flush(owner, on_host=self._pending_rows <= _budget(owner.histogram))
        if self._progress.table is not None:
            draft = _Draft(owner, self._progress)
            draft.hand_over()
            owner.histogram, self._progress = draft.histogram, draft.progress
        if self._dropped:
            (error, message, count), self._dropped = self._dropped, None
            raise error(message + (f" ({count - 1:,} later updates were dropped too)" if count > 1 else ""))

    def _flush(self, owner: Intake, on_host: bool) -> None:
        while self._pending:
            kind = self._pending[0].kind
            self._count(owner, [batch for batch in self._pending if batch.kind == kind], on_host)

    def _count(self, owner: Intake, batches: list[_Pending], on_host: bool) -> None:
        """Count batches of one kind as one or, if that fails, in halves until the bad ones stand alone."""
        draft, dropped = _Draft(owner, self._progress), self._dropped
        rows = sum(batch.rows for batch in batches)
        failure = None
        try:
            draft.add_tensors(_concatenated(batches), rows, batches[0].kind, on_host)
        except InputError as error:
            failure = type(error), str(error)
        if failure and len(batches) > 1:
            for half in (batches[: len(batches) // 2], batches[len(batches) // 2 :]):
                self._count(owner, half, on_host or rows <= _budget(owner.histogram))
            return
        if failure:
            draft = _Draft(owner, self._progress)
            name = f"update {batches[0].number} on {batches[0].kind[0]}"
            first = dropped or (failure[0], f"{name} was dropped whole: {failure[1]}", 0)
            dropped = first[0], first[1], first[2] + 1
        done = {batch.number for batch in batches}
        rest = [batch for batch in self._pending if batch.number not in done]
        rest_rows = sum(batch.rows for batch in rest)
        # No call comes between these assignments, so that Ctrl-C cannot either.
        owner.histogram, owner.labels, self._progress = draft.histogram, draft.labels, draft.progress
        self._pending, self._pending_rows, self._dropped = rest, rest_rows, dropped


def _concatenated(batches: list[_Pending]) -> list[Tensor]:
    if len(batches) == 1:
        return batches[0].tensors
    arguments = zip(*(batch.tensors for batch in batches), strict=True)
    return [
        torch.cat([each if each.ndim == 1 else each.reshape(-1) for each in parts]) for parts in arguments
    ]

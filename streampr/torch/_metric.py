"""A ``torchmetrics.Metric`` whose state is an accumulator of any class.

A histogram cannot be a registered state: ranks would differ in shape, and ``.to(bfloat16)`` would round it.
So every method of ``Metric`` that walks the registered states is overridden here. Several are private to
torchmetrics, which is why the tests run on the oldest and the newest release that we support.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from .._accumulators import from_bytes
from .._errors import InputError, InputTypeError, InputValueError
from ._checkpoint import SavedState
from ._distributed import as_bytes, as_tensor, merge_ranks
from ._sharing import Round, SharingMetric, calling_collection, mixed_group

_STATE_KEY = "accumulator"
_CPU = torch.device("cpu")


def reword(error: InputError) -> None:
    """Call the arguments what torchmetrics calls them."""
    error.args = (str(error).replace("y_true", "target").replace("y_score", "preds"),)


def _squeezed(value: Any) -> Any:
    """Tensors of one element as scalars, which is what torchmetrics makes of the result of ``compute``."""
    if isinstance(value, Tensor):
        return value.squeeze() if value.ndim and value.numel() == 1 else value
    if type(value) in (tuple, list):
        return type(value)([_squeezed(each) for each in value])
    return {key: _squeezed(each) for key, each in value.items()} if type(value) is dict else value


class AccumulatorMetric(SharingMetric):
    """Subclasses give ``update`` and ``compute``, which use ``self.accumulator``; to share it, ``_recipe``.

    The accumulator needs ``copy``, ``merge``, ``to_bytes`` and ``==``.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(self, empty: Any, **kwargs: Any) -> None:
        super().__init__(empty.copy(), **kwargs)
        # With a cached value, a rank that had no new rows would skip the sync and leave the others waiting.
        self.compute_with_cache = False
        self._empty = empty
        self._own_updates = 0
        #: Whether ``accumulator`` holds only the batch that ``forward`` was given.
        self._is_step = False
        self._is_persistent = False
        self._round: Round | None = None

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({**state, "_round": None})

    # What a subclass may refine

    def _blank(self) -> Any:
        """An accumulator for one batch."""
        return self._empty.copy()

    def _counter(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Callable[[], None]:
        """What adds this batch to ``self.accumulator``. ``forward`` calls it twice."""
        return functools.partial(type(self).update, self, *args, **kwargs)

    def _quick_step(self, args: tuple[Any, ...]) -> Any:
        """Add a batch and return its value by a shorter way, or change nothing and return None."""

    def _review(self) -> None:
        """Raise or warn for what the updates have left, before a value is computed."""

    # Updating and computing

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        # Module.__setattr__ and the switch of grad mode in the inherited wrapper cost more than the update.
        fields = self.__dict__

        @functools.wraps(update)
        def counted(*args: Any, **kwargs: Any) -> None:
            try:
                if fields["_caller"] is None and not fields["_is_shared"]:
                    update(*args, **kwargs)
                else:
                    self._update_team(update, args, kwargs)
            except InputError as error:
                reword(error)
                raise
            fields["_update_count"] += 1
            fields["_own_updates"] += 1

        return torch.compiler.disable(counted)

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        def reviewed(*args: Any, **kwargs: Any) -> Any:
            if self._update_count > self._own_updates and not self._gets_rows:
                raise TorchMetricsUserError(mixed_group(type(self).__name__))
            self._review()
            return compute(*args, **kwargs)

        synced = super()._wrap_compute(reviewed)

        @functools.wraps(compute)
        def in_turn(*args: Any, **kwargs: Any) -> Any:
            collection = calling_collection() if self._to_sync and self.distributed_available_fn() else None
            try:
                if collection is not None:
                    self._round = self._together(lambda: self._take_turn(collection, "compute"))
                return synced(*args, **kwargs)
            except InputError as error:
                reword(error)
                raise
            finally:
                self._round = None

        return torch.compiler.disable(in_turn)

    def _as_result(self, values: Any) -> Tensor:
        """On the metric's device, and never narrower than float32, whatever the model was cast to."""
        result = torch.from_numpy(np.array(values, result_dtype()))
        return result if self._device == _CPU else result.to(self._device)

    @torch.jit.unused
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch, and return the value of that batch alone. Calling the metric runs this.

        It takes the arguments of ``update``. Its time does not grow with the rows that came before.
        """
        return self._step(args, kwargs)

    @torch.compiler.disable
    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        fields = self.__dict__
        collection, fields["_caller"] = self._caller, None
        if self._is_synced:
            raise TorchMetricsUserError("forward() cannot run while the metric is synced: call unsync()")
        try:
            current = None if collection is None else self._take_turn(collection, "forward")
            if self._is_shared and current is None:
                self._own_accumulator()
            value = None if kwargs or self._is_shared or self.dist_sync_on_step else self._quick_step(args)
            if value is None:
                value = self._whole_step(current, args, kwargs)
        except InputError as error:
            reword(error)
            raise
        fields["_update_count"] += 1
        fields["_own_updates"] += 1
        fields["_forward_cache"] = value
        return value

    def _whole_step(self, current: Round | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Count the batch alone and compute, and then add it; unless a teammate has done the counting."""
        fields, running = self.__dict__, self.accumulator
        counted = current.counted.get(self._team) if current else None
        batch = self._blank() if counted is None else counted
        count = self._counter(args, kwargs) if counted is None else lambda: None
        fields["accumulator"], fields["_is_step"], fields["_round"] = batch, True, current
        try:
            if self.dist_sync_on_step and self.distributed_available_fn():
                self._together(count)
                self._sync_dist(self.dist_sync_fn)
            else:
                count()
            self._review()
            value = _squeezed(type(self).compute(self))
        finally:
            fields["accumulator"], fields["_is_step"], fields["_round"] = running, False, None
        count()
        if current:
            current.counted[self._team] = batch
        return value

    def reset(self) -> None:
        """Forget all rows. ``accumulator`` becomes a new object, so one that you kept still has its rows."""
        super().reset()
        self._restart(self._empty.copy(), updates=0)

    def plot(self, val: Any = None, ax: Any = None) -> Any:
        """Plot one value or a sequence of them, by default ``compute()``. Returns the figure and the axes."""
        return self._plot(val, ax)

    def _restart(self, accumulator: Any, updates: int) -> None:
        self.accumulator, self._is_shared = accumulator, False
        self._update_count = self._own_updates = updates

    # Merging

    def merge_state(self, incoming_state: dict[str, Any] | Metric) -> None:
        """Add the rows of another metric of this class, or of its ``metric_state`` or ``state_dict()``."""
        if isinstance(incoming_state, type(self)):
            incoming_state = incoming_state.metric_state
        if not isinstance(incoming_state, dict) or _STATE_KEY not in incoming_state:
            raise InputValueError(
                f"incoming_state is a {type(incoming_state).__name__} without an accumulator to merge: "
                f"pass another streampr {type(self).__name__}, or its metric_state"
            )
        other = incoming_state[_STATE_KEY]
        self._own_accumulator()
        self.accumulator.merge(from_bytes(as_bytes(other)) if isinstance(other, Tensor) else other)
        self._restart(self.accumulator, max(self._update_count, 1))

    @property
    def metric_state(self) -> dict[str, Any]:
        """The state, as ``{"accumulator": self.accumulator}``."""
        return {_STATE_KEY: self.accumulator}

    def _reduce_states(self, incoming_state: dict[str, Any]) -> NoReturn:
        raise TorchMetricsUserError(
            f"{type(self).__name__} has no registered states for a wrapper such as Running to copy: "
            "use streampr.RollingPRAccumulator for the latest rows"
        )

    def _copy_state_dict(self) -> dict[str, Any]:
        """What ``unsync`` puts back. A sync replaces the accumulator and never changes it."""
        return {**self.metric_state, "_is_shared": self._is_shared}

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        current = self._round
        merged = current.merged.pop(self._name, None) if current else None
        if merged is None:
            # Teams may differ between ranks, and a member that skips a sync must do so on all of them.
            offered = self._may_share_sync(current)
            group = process_group or self.process_group
            merged, agreed = merge_ranks(self.accumulator.to_bytes, dist_sync_fn, group, self.device, offered)
            if current:
                current.merged.update(dict.fromkeys(agreed, merged))
        self.accumulator = merged

    def _together(self, work: Callable[[], Any]) -> Any:
        """Do what comes before a sync. If it fails, the other ranks hear of that in their sync."""
        try:
            return work()
        except Exception as error:
            failure = error

        def fail() -> bytes:
            raise failure

        return merge_ranks(fail, self.dist_sync_fn, self.process_group, self.device)

    @contextmanager
    def sync_context(
        self,
        dist_sync_fn: Any = None,
        process_group: Any = None,
        should_sync: bool = True,
        should_unsync: bool = True,
        distributed_available: Any = None,
    ) -> Iterator[None]:
        """A ``with`` block in which ``accumulator`` holds the rows of all ranks, which must all enter it."""
        was_synced = self._is_synced
        self.sync(dist_sync_fn, process_group, should_sync, distributed_available)
        try:
            yield
        finally:
            self.unsync(self._is_synced and should_unsync and not was_synced)

    # Checkpoints

    def persistent(self, mode: bool = False) -> None:
        """Set whether ``state_dict()`` includes the rows so far, as one uint8 tensor. By default: no."""
        self._is_persistent = mode

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._is_persistent:
            destination[prefix + _STATE_KEY] = as_tensor(self.accumulator.to_bytes()).as_subclass(SavedState)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        key = prefix + _STATE_KEY
        if key in state_dict:
            saved = state_dict.pop(key)
            try:
                if not isinstance(saved, Tensor):
                    raise InputTypeError(f"it is a {type(saved).__name__}, not state_dict()'s tensor")
                self._restart(self._empty + from_bytes(as_bytes(saved)), updates=1)
            except (ValueError, TypeError) as error:
                error_msgs.append(f"{key} does not fit this {type(self).__name__}: {error}")
        super()._load_from_state_dict(
            state_dict, prefix, local_metadata, strict, missing_keys, unexpected_keys, error_msgs
        )


def result_dtype() -> type[np.floating[Any]]:
    return np.float64 if torch.get_default_dtype() is torch.float64 else np.float32


def measure_once(metric: AccumulatorMetric, *batch: Any) -> Any:
    """What a function gives: the value of one batch, on this rank, with every axis kept."""
    metric.update(*batch)
    try:
        metric._review()
    except InputError as error:
        reword(error)
        raise
    return type(metric).compute(metric)

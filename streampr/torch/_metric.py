"""A ``torchmetrics.Metric`` whose state is an accumulator.

A histogram cannot be a registered state: ranks would differ in shape, ``.to(bfloat16)`` would round it, and
``MetricCollection`` would share it between metrics with different options. So every method of ``Metric``
that walks the registered states is overridden here. Several are private to torchmetrics, which is why
the tests run on the oldest and the newest release that we support.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from torch import Tensor
from torchmetrics import Metric
from torchmetrics.utilities.exceptions import TorchMetricsUserError

from .._accumulators import from_bytes, settle, states_of
from .._errors import InputError, InputTypeError, InputValueError
from .._histogram import grid
from ._distributed import as_bytes, as_tensor, merge_ranks

_STATE_KEY = "accumulator"


def _reword(error: InputError) -> None:
    """Call the arguments what torchmetrics calls them."""
    error.args = (str(error).replace("y_true", "target").replace("y_score", "preds"),)


class AccumulatorMetric(Metric):
    """Subclasses give ``update`` and ``compute``, which use ``self.accumulator``."""

    is_differentiable = False
    full_state_update = False

    def __init__(self, empty: Any, ignore_index: int | None, validate_args: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        # With a cached value, a rank that had no new rows would skip the sync and leave the others waiting.
        self.compute_with_cache = False
        self.ignore_index = ignore_index
        self.validate_args = validate_args
        self._empty = empty
        #: The rows since the last reset, with every measure that streampr has.
        self.accumulator = empty.copy()
        self._own_updates = 0
        self._is_step = False
        self._is_persistent = False
        #: What to say, once, if a score lies outside [0, 1].
        self._range_warning: str | None = None

    # Updating and computing

    def _wrap_update(self, update: Callable[..., None]) -> Callable[..., None]:
        # Module.__setattr__ and the switch of grad mode in the inherited wrapper cost more than the update.
        fields = self.__dict__

        @functools.wraps(update)
        def counted(*args: Any, **kwargs: Any) -> None:
            try:
                update(*args, **kwargs)
            except InputError as error:
                _reword(error)
                raise
            fields["_update_count"] += 1
            fields["_own_updates"] += 1

        return torch.compiler.disable(counted)

    def _wrap_compute(self, compute: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(compute)
        def checked(*args: Any, **kwargs: Any) -> Any:
            if self._update_count > self._own_updates:
                raise TorchMetricsUserError(
                    f"{type(self).__name__} is in a compute group, where it gets no rows: streampr's metrics "
                    "cannot share their state. Give each a group of its own, or leave compute_groups=True"
                )
            self._settle()
            if self._range_warning and any(
                len(state.keys) and (state.keys[0] < 0 or state.keys[-1] > grid.ONE)
                for state in states_of(self.accumulator)
            ):
                self._warn_of_range()
            return compute(*args, **kwargs)

        return torch.compiler.disable(super()._wrap_compute(checked))

    def _settle(self) -> Any:
        """The accumulator, once it has reported any batch that a GPU dropped."""
        try:
            settle(self.accumulator)
        except InputError as error:
            _reword(error)
            raise
        return self.accumulator

    def _warn_of_range(self) -> None:
        message, self._range_warning = self._range_warning, None
        warnings.warn(f"{type(self).__name__} got scores outside [0, 1]: {message}", stacklevel=5)

    def _as_result(self, values: Any, dtype: torch.dtype | None = None) -> Tensor:
        """On the metric's device, and never narrower than float32, whatever the model was cast to."""
        dtype = dtype or torch.promote_types(torch.get_default_dtype(), torch.float32)
        return torch.tensor(values, dtype=dtype, device="cpu").to(self.device)

    @torch.jit.unused
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Add a batch and return the value of that batch alone, at a cost that only its size sets."""
        return self._step(args, kwargs)

    @torch.compiler.disable
    def _step(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_synced:
            raise TorchMetricsUserError(
                "forward() cannot run while the metric is synced: call unsync() first"
            )
        with self._batch_alone():
            try:
                self.update(*args, **kwargs)
            except Exception as error:
                if self.dist_sync_on_step and self.distributed_available_fn():
                    self._share_failure(error)
                raise
            value = self.compute()
        self.update(*args, **kwargs)
        self._forward_cache = value
        return value

    @contextmanager
    def _batch_alone(self) -> Iterator[None]:
        alone = {
            "accumulator": self._empty.copy(),
            "_update_count": 0,
            "_own_updates": 0,
            "_to_sync": self.dist_sync_on_step,
            "_is_step": True,
        }
        before = {name: self.__dict__[name] for name in alone}
        try:
            self.__dict__.update(alone)
            yield
        finally:
            self.__dict__.update(before)

    def reset(self) -> None:
        """Start again with a new accumulator. One that the caller holds keeps its rows."""
        super().reset()
        self._restart(self._empty.copy(), updates=0)

    def _restart(self, accumulator: Any, updates: int) -> None:
        self.accumulator = accumulator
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
        self._settle().merge(from_bytes(as_bytes(other)) if isinstance(other, Tensor) else other)
        self._restart(self.accumulator, max(self._own_updates, 1))

    @property
    def metric_state(self) -> dict[str, Any]:
        return {_STATE_KEY: self.accumulator}

    def _reduce_states(self, incoming_state: dict[str, Any]) -> NoReturn:
        raise TorchMetricsUserError(
            f"{type(self).__name__} has no registered states for a wrapper such as Running to copy: "
            "use streampr.RollingPRAccumulator for the latest rows"
        )

    def _copy_state_dict(self) -> dict[str, Any]:
        """What ``unsync`` puts back. A sync replaces the accumulator and never changes it."""
        return self.metric_state

    def _sync_dist(self, dist_sync_fn: Any = None, process_group: Any = None) -> None:
        group = process_group or self.process_group
        self.accumulator = merge_ranks(lambda: self._settle().to_bytes(), dist_sync_fn, group, self.device)

    def _share_failure(self, error: Exception) -> None:
        def fail() -> bytes:
            raise error

        merge_ranks(fail, self.dist_sync_fn, self.process_group, self.device)

    @contextmanager
    def sync_context(
        self,
        dist_sync_fn: Any = None,
        process_group: Any = None,
        should_sync: bool = True,
        should_unsync: bool = True,
        distributed_available: Any = None,
    ) -> Iterator[None]:
        """Within it, ``accumulator`` holds the rows of all ranks. An error leaves the metric unsynced."""
        was_synced = self._is_synced
        self.sync(dist_sync_fn, process_group, should_sync, distributed_available)
        try:
            yield
        finally:
            self.unsync(self._is_synced and should_unsync and not was_synced)

    # Checkpoints

    def persistent(self, mode: bool = False) -> None:
        """Whether ``state_dict()`` holds the accumulator, as one uint8 tensor. At first it does not."""
        self._is_persistent = mode

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self._is_persistent:
            destination[prefix + _STATE_KEY] = as_tensor(self._settle().to_bytes())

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

"""Merging accumulators over ranks. Each rank sends one uint8 tensor: its state, or why it has none.

A rank that fails still takes part, so the others never wait for it; then all of them raise.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torchmetrics.utilities.distributed import gather_all_tensors

from .._accumulators import Mergeable, from_bytes
from .._errors import InputTypeError, InputValueError

Accumulator = TypeVar("Accumulator", bound=Mergeable)

_STATE, _FAILURE = b"S", b"F"
_MAX_MESSAGE = 2_000


def as_tensor(data: bytes) -> Tensor:
    return torch.from_numpy(np.frombuffer(data, np.uint8).copy())


def as_bytes(tensor: Tensor) -> bytes:
    return tensor.detach().to("cpu", torch.uint8).numpy().tobytes()


def _is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()


def _wire_device(group: Any, preferred: torch.device) -> torch.device:
    """The CPU if the group's backend takes it. NCCL does not."""
    if not _is_distributed() or not isinstance(group, dist.ProcessGroup | None):
        return preferred
    types = [pair.partition(":")[0] for pair in str(dist.get_backend_config(group)).split(",")]
    if "cpu" in types:
        return torch.device("cpu")
    return preferred if preferred.type in types else torch.device(types[0])


def merge_ranks(
    encode: Callable[[], bytes],
    gather: Callable[..., list[Tensor]] | None,
    group: Any,
    device: torch.device,
    names: Sequence[str] = (),
) -> tuple[Any, set[str]]:
    """The merge, in the ranks' order, of what ``encode`` returns on each; and the names that all gave."""
    failure = None
    try:
        message = _STATE + json.dumps(names).encode() + b"\n" + encode()
    except Exception as error:
        failure, message = error, _FAILURE + str(error)[:_MAX_MESSAGE].encode(errors="replace")
    sent = as_tensor(message).to(_wire_device(group, device))
    received = (gather or gather_all_tensors)(sent, group=group)
    if failure is not None:
        raise failure
    total, common = None, set(names)
    for rank, data in enumerate(map(as_bytes, received)):
        if data[:1] == _FAILURE:
            raise InputValueError(f"rank {rank} failed: {data[1:].decode(errors='replace')}")
        theirs, _, state = data[1:].partition(b"\n")
        common.intersection_update(json.loads(theirs))
        part = from_bytes(state)
        total = part if total is None else total.merge(part)
    return total, common


def all_reduce(acc: Accumulator, group: Any = None) -> Accumulator:
    """Merge the accumulators of all ranks into a new one, which every rank gets. ``acc`` is not changed.

    Every rank of the group must call it, even one without rows. If one rank has an error to report, such as
    a bad GPU batch, all of them raise. Without ``torch.distributed`` running, it returns a copy.

    Args:
        acc: This rank's accumulator, of any class that has ``merge``.
        group: The process group. By default, all ranks.
    """

    def encode() -> bytes:
        if not isinstance(acc, Mergeable):
            raise InputTypeError(
                f"acc is a {type(acc).__name__}: pass an accumulator that has merge(), "
                "such as a PRAccumulator or a metric's .accumulator"
            )
        return acc.to_bytes()

    if not _is_distributed():
        return from_bytes(encode())
    if dist.get_rank(group) < 0:
        raise InputValueError(f"rank {dist.get_rank()} is not in the group: only its members call all_reduce")
    return merge_ranks(encode, None, group, torch.device("cpu"))[0]

"""An accumulator's bytes in a ``state_dict()``."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor


class SavedState(Tensor):
    """A uint8 tensor that ``torch.distributed.checkpoint`` stores as an object, and ``torch.save`` as plain.

    A distributed checkpoint loads a tensor into the one that the model now has, which must be of the same
    size. The size of a state changes with its rows. An object it replaces whole.
    """

    def __create_write_items__(self, name: str, value: Any) -> list[Any]:
        from torch.distributed.checkpoint.metadata import MetadataIndex
        from torch.distributed.checkpoint.planner import WriteItem, WriteItemType

        return [WriteItem(MetadataIndex(name), WriteItemType.BYTE_IO)]

    def size(self, *args: Any, **kwargs: Any) -> Any:
        """Older checkpoints hold a plain tensor. Asked by the loader, this one grows or shrinks to fit it.

        The loader calls no hook before it compares the sizes, so the stored one is read from its frame.
        """
        caller: Any = inspect.currentframe()
        if caller.f_back.f_globals.get("__name__") == "torch.distributed.checkpoint.default_planner":
            from torch.distributed.checkpoint import TensorStorageMetadata

            for stored in caller.f_back.f_locals.values():
                if isinstance(stored, TensorStorageMetadata) and stored.size != self.shape:
                    self.data = torch.zeros(stored.size, dtype=torch.uint8)
        return super().size(*args, **kwargs)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

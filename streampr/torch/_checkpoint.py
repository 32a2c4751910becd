"""An accumulator's bytes in a ``state_dict()``."""

from __future__ import annotations

from typing import Any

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

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.as_subclass(Tensor).__reduce_ex__(protocol)

    def __deepcopy__(self, memo: Any) -> Tensor:
        return self.clone()

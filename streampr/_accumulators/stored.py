"""What every accumulator class shares: bytes, files, pickles, copies and equality.

A class gives a ``_KIND``, ``_encode`` and ``_decode``, and has an entry in ``CLASSES``.
"""

from __future__ import annotations

import contextlib
import importlib
import os
import stat
from typing import TYPE_CHECKING, Any, ClassVar

from .._errors import InputTypeError
from .._histogram import FormatError, Reader, envelope

if TYPE_CHECKING:
    from typing_extensions import Self

#: The module and the class of each kind.
CLASSES = {
    "binary": ("binary", "PRAccumulator"),
    "multiclass": ("many", "MulticlassPRAccumulator"),
    "multilabel": ("multilabel", "MultilabelPRAccumulator"),
    "ranking": ("ranking", "RankingAccumulator"),
    "rolling": ("rolling", "RollingPRAccumulator"),
    "grouped": ("grouped", "GroupedPRAccumulator"),
    "detection": ("detection", "DetectionAccumulator"),
    "paired ranking": ("paired_ranking", "PairedRankingAccumulator"),
    "retrieval": ("retrieval", "Retrieval"),
    "paired": ("paired", "PairedPRAccumulator"),
}
#: A state of these kinds with only these header fields is version 1. Anything new adds a kind or a field.
_FIRST_KINDS = {"binary", "multiclass", "multilabel", "ranking", "rolling"}
_FIRST_FIELDS = {"columns", "ks", "size", "omitted"}
_FIRST_FIELDS |= {"max_bins", "pinned_thresholds", "pos_label", "ignore_index", "nan_policy"}


def find_class(kind: str) -> Any:
    module, name = CLASSES[kind]
    return getattr(importlib.import_module(f".{module}", __package__), name)


class Stored:
    _KIND: ClassVar[str]

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        """A header that JSON can hold, and a body."""
        raise NotImplementedError

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        """Raises ``ValueError`` or ``TypeError`` for anything that ``_encode`` could not have written."""
        raise NotImplementedError

    def to_bytes(self) -> bytes:
        """The accumulator as bytes for `streampr.from_bytes`, with a version and a checksum. No pickle."""
        header, body = self._encode()
        version = 1 if self._KIND in _FIRST_KINDS and header.keys() <= _FIRST_FIELDS else 2
        return envelope.pack({"kind": self._KIND, **header}, body, version)

    def _identity(self) -> object:
        """What ``==`` compares."""
        return self.to_bytes()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the accumulator to a file for `streampr.load`. A failed write leaves an older file intact."""
        write_atomically(path, self.to_bytes())

    def copy(self) -> Self:
        """An independent accumulator with the same options and rows."""
        header, body = self._encode()
        return self._decode(header, Reader(body))

    def __copy__(self) -> Self:
        return self.copy()

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self.copy()

    def __reduce__(self) -> tuple[Any, ...]:
        return from_bytes, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Stored):
            return NotImplemented
        return self._KIND == other._KIND and self._identity() == other._identity()

    __hash__ = None  # type: ignore[assignment]


def from_bytes(data: bytes | bytearray | memoryview) -> Any:
    """The accumulator, of any type, whose `to_bytes()` gave `data`.

    No code in the data is ever run, and later releases read the bytes of earlier ones.

    Raises:
        ValueError: If the data is damaged, or has the format of a later release.
    """
    if not isinstance(data, bytes | bytearray | memoryview):
        raise InputTypeError(f"data is a {type(data).__name__}: pass bytes, or use streampr.load for a path")
    header, body = envelope.unpack(bytes(data))
    kind = header.pop("kind", None)
    envelope.require(isinstance(kind, str) and kind in CLASSES, f"its kind, {kind!r:.40}, is unknown")
    cls = find_class(kind)
    try:
        accumulator = cls._decode(header, body)
    except FormatError:
        raise
    except (TypeError, ValueError) as error:
        raise FormatError(f"damaged streampr state: {error}") from error
    body.finish()
    return accumulator


def load(path: str | os.PathLike[str]) -> Any:
    """The accumulator, of any type, that `save(path)` wrote. It can go on taking rows.

    Raises:
        ValueError: If the file is damaged, or has the format of a later release.

    Examples:
        >>> import streampr
        >>> acc = streampr.PRAccumulator()
        >>> acc.update([1, 0], [0.9, 0.1])
        >>> acc.save("state.spr")
        >>> streampr.load("state.spr") == acc
        True
    """
    try:
        with open(os.fspath(path), "rb") as file:
            start = file.read(len(envelope.MAGIC))
            envelope.check_magic(start)
            return from_bytes(start + file.read())
    except FormatError as error:
        raise FormatError(f"{os.fspath(path)}: {error}") from None


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    if os.path.exists(path) and not os.path.isfile(path):
        # A pipe or a device cannot be swapped for a file, and a folder gives the usual error.
        with open(path, "wb") as file:
            file.write(data)
        return
    target = os.path.realpath(path)
    temporary = os.path.join(os.path.dirname(target), f".streampr-{os.urandom(8).hex()}.tmp")
    try:
        with open(temporary, "xb") as file:
            with contextlib.suppress(OSError):
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)

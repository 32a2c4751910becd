"""The input rules for detection: a dict an image becomes checked arrays, or an error names the image."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from itertools import compress
from operator import attrgetter
from typing import Any, Literal, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._errors import InputTypeError, InputValueError
from .._histogram import Floats, ScoreDtype, dtypes
from .._measures import matching
from .arrays import Source

BoxFormat = Literal["xyxy", "xywh", "cxcywh"]
BOX_FORMATS = ("xyxy", "xywh", "cxcywh")
#: The most detections, and the most truths, of one image.
MAX_OBJECTS = 100_000
_DTYPE = attrgetter("dtype")


class AllImages(NamedTuple):
    """In place of a dict for each image: their numbers of objects, and one dict with all of those."""

    counts: list[int]
    values: dict[str, NDArray[Any]]


def _numbers(value: Any, name: str) -> tuple[NDArray[Any], ScoreDtype]:
    source = Source(value, name)
    values = source.read(0, source.size).reshape(source.shape)
    if values.size and values.dtype.kind not in "biuf":
        raise InputTypeError(f"{name} has dtype {values.dtype}: it must hold numbers")
    if source.masked and source.masked(0, source.size).any():
        raise InputValueError(f"{name} has masked values: leave those objects out")
    return values if values.size else np.empty(source.shape), source.score_dtype(values)


def _joined(arrays: list[Any]) -> tuple[list[int], Any]:
    """Their lengths, and all in one array or tensor. That is None unless they are plain, and alike."""
    kinds, torch = set(map(type, arrays)), sys.modules.get("torch")
    is_numpy = kinds == {np.ndarray}
    if is_numpy or (torch and kinds == {torch.Tensor}):
        with suppress(IndexError, ValueError, RuntimeError):  # they differ in their axes or devices
            counts = [each.shape[0] for each in arrays]
            filled = list(compress(arrays, counts))
            if len(set(map(_DTYPE, filled))) == 1 and (not is_numpy or filled[0].dtype.kind in "biuf"):
                return counts, np.concatenate(filled) if is_numpy else sys.modules["torch"].cat(filled)
    return [], None


def _are_boxes(value: Any) -> bool:
    if hasattr(value, "shape"):
        return tuple(value.shape[1:]) == (4,)
    return isinstance(value, Sequence) and all(np.shape(each) == (4,) for each in value)


class _Dicts:
    """``preds`` or ``targets``, read one key at a time across the images."""

    def __init__(self, dicts: Any, name: str, names: Callable[[int], str] | None) -> None:
        self._given = dicts if isinstance(dicts, AllImages) else None
        dicts = [self._given.values] if self._given else dicts
        if not isinstance(dicts, Sequence) or isinstance(dicts, str | bytes):
            raise InputTypeError(
                f"{name} is a {type(dicts).__name__}: pass a list with a dict for each image"
            )
        self._dicts, self._name, self._names = dicts, name, names
        for image, each in enumerate(dicts):
            if type(each) is not dict and not isinstance(each, Mapping):
                raise InputTypeError(f"{self._place(image)} is a {type(each).__name__}: pass a dict")
        self.dtype: ScoreDtype | None = None
        self.counts: list[int] = []
        labels = self.read("labels")
        self.edges = np.cumsum([0, *self.counts], dtype=np.int64)
        if max(self.counts, default=0) > MAX_OBJECTS:
            raise InputValueError(
                f"{self._place(int(np.argmax(self.counts)))} has over {MAX_OBJECTS:,} objects"
            )
        self.require(
            (labels == np.floor(labels)) & (np.abs(labels) < 2**53),
            "labels",
            labels,
            "not a whole number below 2**53",
        )
        self.labels = labels.astype(np.int64)

    def _place(self, image: int) -> str:
        return (
            f"{self._name} of {self._names(image)}"
            if self._names
            else f"{self._name}[{image}] (image {image} of the batch)"
        )

    def read(self, key: str, width: tuple[int, ...] = (), absent: float | None = None) -> Floats:
        """The values of all images in one array. The first key that is read sets each image's length."""
        arrays = [each.get(key) for each in self._dicts]
        counts, joined = (self._given.counts, arrays[0]) if self._given else _joined(arrays)
        if joined is None or joined.shape[1:] != width or counts != (self.counts or counts):
            return self._read_each(key, width, absent)
        values, dtype = _numbers(joined, f"{key!r} in {self._name}")
        self.counts, self.dtype = counts, dtype if values.size else None
        return values.astype(np.float64, copy=False)

    def _read_each(self, key: str, width: tuple[int, ...], absent: float | None) -> Floats:
        arrays, kinds = [], set()
        first = len(self.counts) < len(self._dicts)
        for image, each in enumerate(self._dicts):
            values = each.get(key)
            if values is None:
                if absent is None and (first or self.counts[image]):
                    raise InputValueError(f"{self._place(image)} has no {key!r}")
                values = np.full((self.counts[image], *width), absent or 0.0)
            values, kind = _numbers(values, f"{key!r} in {self._place(image)}")
            if first:
                self.counts.append(values.size)
            if values.shape != (self.counts[image], *width):
                if values.size or self.counts[image]:
                    self._refuse_shape(image, key, values.shape, width)
                values = values.reshape(0, *width)
            if values.size:
                arrays.append(values)
                kinds.add(kind)
        self.dtype = reduce(dtypes.join, kinds, None)
        return np.concatenate(arrays, dtype=np.float64, casting="unsafe") if arrays else np.empty((0, *width))

    def _refuse_shape(self, image: int, key: str, shape: tuple[int, ...], width: tuple[int, ...]) -> NoReturn:
        count = self.counts[image]
        raise InputValueError(
            f"{key!r} in {self._place(image)} has shape {shape}: with {count:,} labels it must be "
            f"{(count, *width)}"
        )

    def require(self, sound: Any, key: str, values: Floats, fault: str) -> None:
        if not sound.all():
            index = int(sound.argmin())
            image = int(np.searchsorted(self.edges, index, "right")) - 1
            entry = index - int(self.edges[image])
            raise InputValueError(
                f"{key!r} in {self._place(image)} has {values[index].tolist()} at entry {entry}, "
                f"which is {fault}"
            )

    def flags(self, key: str) -> NDArray[np.bool_]:
        if not self._has(key):
            return np.zeros(len(self.labels), bool)
        values = self.read(key, absent=0.0)
        self.require((values == 0) | (values == 1), key, values, "neither 0 nor 1")
        return values == 1

    def _has(self, key: str) -> bool:
        return any(key in each for each in self._dicts)

    def objects(self, box_format: BoxFormat, need_boxes: bool) -> matching.Objects:
        boxes, areas = np.empty((4, 0)), np.full(len(self.labels), np.nan)
        # Beside IoUs, boxes only give areas, and rotated ones, of five numbers, are not read.
        if need_boxes or all(
            _are_boxes(each.get("boxes")) for each, n in zip(self._dicts, self.counts, strict=True) if n
        ):
            boxes = self._boxes(box_format)
            areas = boxes[2] * boxes[3]
        if self._has("area"):
            given = self.read("area", absent=np.inf)
            lacking = [each.get("area") is None for each in self._dicts]
            absent = np.repeat(lacking, self.counts) if any(lacking) else False
            self.require(absent | ((given >= 0) & (given < np.inf)), "area", given, "negative or not finite")
            areas = np.where(absent, areas, given)
        return matching.Objects(self.edges, self.labels, areas, boxes)

    def _boxes(self, box_format: BoxFormat) -> Floats:
        given = self.read("boxes", (4,))
        boxes = given.T.copy()
        if not -1e100 < boxes.min(initial=0) <= boxes.max(initial=0) < 1e100:
            self.require((np.abs(given) < 1e100).all(axis=1), "boxes", given, "not finite")
        if box_format == "xyxy":
            boxes[2:] -= boxes[:2]
        elif box_format == "cxcywh":
            boxes[:2] -= boxes[2:] / 2
        fault = f"inverted: as {box_format!r} its width or height is negative"
        self.require((boxes[2] >= 0) & (boxes[3] >= 0), "boxes", given, fault)
        return boxes


def read_images(
    preds: Any, targets: Any, ious: Any, box_format: BoxFormat, names: Callable[[int], str] | None = None
) -> tuple[matching.Images, ScoreDtype | None]:
    """The images, and the join of their scores' dtypes. ``names`` says what errors call each image."""
    ours, theirs = _Dicts(preds, "preds", names), _Dicts(targets, "targets", names)
    if len(ours.counts) != len(theirs.counts):
        raise InputValueError(
            f"preds has {len(preds):,} images and targets has {len(targets):,}: each needs a dict in both"
        )
    scores, dtype = ours.read("scores"), ours.dtype
    ours.require(scores == scores, "scores", scores, "not a number")
    detections, truths = (each.objects(box_format, ious is None) for each in (ours, theirs))
    crowds = theirs.flags("iscrowd")
    matrices = None if ious is None else _read_ious(ious, list(zip(ours.counts, theirs.counts, strict=True)))
    ignored = truths.outside() | crowds | theirs.flags("ignore")
    return matching.Images(detections, scores, truths, crowds, ignored, matrices), dtype


def _read_ious(ious: Any, shapes: list[tuple[int, int]]) -> Floats:
    if not hasattr(ious, "__len__") or isinstance(ious, Mapping) or len(ious) != len(shapes):
        raise InputValueError(f"ious must be a list with a matrix for each of the {len(shapes):,} images")
    flat = [np.empty(0)]
    for image, (matrix, shape) in enumerate(zip(ious, shapes, strict=True)):
        name = f"ious[{image}] (image {image} of the batch)"
        values = _numbers(matrix, name)[0]
        if values.shape != shape and (values.size or all(shape)):
            raise InputValueError(
                f"{name} has shape {values.shape}: it must be {shape}, detections by truths"
            )
        # Rounding may carry a quotient a little past 1.
        if not ((values >= 0) & (values <= 1.01)).all():
            raise InputValueError(f"{name} holds values that are not from 0 to 1")
        flat.append(values.reshape(-1))
    return np.concatenate(flat, dtype=np.float64)

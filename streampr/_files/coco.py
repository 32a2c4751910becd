"""COCO's JSON files of truths and of results, as arrays in the order of the images."""

from __future__ import annotations

import codecs
import re
import struct
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np

from .._errors import InputValueError
from .._input import boxes
from . import spelling
from .sources import InputFile, open_stream
from .spelling import Note
from .text import MAX_LINE_BYTES, decoded

#: The most JSON that is decoded at once: the truths, or results that are not a plain list.
MAX_BYTES = 4 << 30
#: A list of results is decoded this much at a time, which keeps its objects in the cache.
_PIECE_BYTES = 1 << 16
_BETWEEN_ITEMS = re.compile(rb"\}\s*(,)\s*\{")

Id = int | float | str
Label = Annotated[int, msgspec.Meta(gt=-(2**53), lt=2**53)]
Columns = dict[str, Any]


class _Box(msgspec.Struct, gc=False):
    image_id: Id
    category_id: Label
    bbox: tuple[float, float, float, float]


class _Detection(_Box, gc=False):
    score: float


class _Annotation(_Box, gc=False):
    area: float | None = None
    iscrowd: int | bool | None = 0


class _Listed(msgspec.Struct):
    id: Id


class _Category(msgspec.Struct):
    id: Label
    name: Id | None = None


class _TruthFile(msgspec.Struct):
    images: list[_Listed]
    annotations: list[_Annotation]
    categories: list[_Category]


class _Wrapped(msgspec.Struct):
    annotations: list[_Detection]


class Dataset(NamedTuple):
    ids: list[Id]
    class_names: dict[int, str]
    #: An entry for each box, with the place of its image under "images", ascending.
    detections: Columns
    truths: Columns

    def images(self, start: int, stop: int) -> Iterator[boxes.AllImages]:
        """The detections of these images, and then their truths."""
        for columns in self.detections, self.truths:
            edges = np.searchsorted(columns["images"], np.arange(start, min(stop, len(self.ids)) + 1))
            values = {key: each[edges[0] : edges[-1]] for key, each in columns.items()}
            yield boxes.AllImages(np.diff(edges).tolist(), values)


def _decode(path: str, encoding: str | None, kind: Any, remedy: str) -> Iterator[Any]:
    """The document or, if it is a list, some of its items at a time."""
    source, decode = InputFile(path, {}), msgspec.json.Decoder(kind, strict=False).decode
    held, is_list, done = bytearray(), None, {"[": 0, "byte ": 0}
    with open_stream(source) as stream:
        for data in decoded(stream, encoding):
            if is_list is None:
                data = data.removeprefix(codecs.BOM_UTF8)
                is_list = data.lstrip().startswith(b"[") if data.strip() else None
            held += data
            while is_list and (border := _BETWEEN_ITEMS.search(held, _PIECE_BYTES)):
                # A piece is valid only if the cut is really between two items. If not, the rest stays whole.
                cut, is_list = border.start(1), False
                with suppress(msgspec.DecodeError, RecursionError, UnicodeError):
                    yield (items := decode(held[:cut] + b"]"))
                    held[: cut + 1], is_list = b"[", True
                    done = {"[": done["["] + len(items), "byte ": done["byte "] + cut}
            is_list = is_list and len(held) < MAX_LINE_BYTES
            if len(held) > MAX_BYTES:
                raise InputValueError(f"{source.name} has more than {MAX_BYTES >> 30} GiB of JSON")
    try:
        yield decode(held)
    except UnicodeError as error:
        raise InputValueError(f"{source.name} cannot be read as text ({error}): check --encoding") from None
    except (msgspec.DecodeError, RecursionError) as error:
        placed = re.sub(
            r"((?<=\$)\[|byte )(\d+)", lambda at: f"{at[1]}{int(at[2]) + done[at[1]]}", str(error)
        )
        raise InputValueError(f"{source.name}: {placed}. {remedy}") from None


def _floats(values: list[Any]) -> Any:
    """In half the time that NumPy takes over a list."""
    return np.frombuffer(struct.pack(f"{len(values)}d", *values))


def _columns(some: Sequence[_Box], places: dict[Id, int], **more: list[Any]) -> Columns:
    """An image that ``places`` lacks gets the next one."""
    try:
        images = [places[each.image_id] for each in some]
    except KeyError:
        images = [places.setdefault(each.image_id, len(places)) for each in some]
    more |= {"images": images, "labels": [each.category_id for each in some]}
    corners = _floats(list(chain.from_iterable([each.bbox for each in some]))).reshape(-1, 4)
    return {"boxes": corners, **{key: _floats(values) for key, values in more.items()}}


def read(truth_path: str, results_path: str, encoding: str | None, note: Note) -> Dataset:
    """As in pycocotools, the truth's lists of images and categories say what is evaluated."""
    remedy = "--coco-truth takes a JSON object with images, annotations and categories"
    (truth,) = _decode(truth_path, encoding, _TruthFile, remedy)
    ids = list(dict.fromkeys(image.id for image in truth.images))
    places = {image: place for place, image in enumerate(ids)}
    names = {each.id: str(each.id if each.name is None else each.name) for each in truth.categories}
    if not ids:
        raise InputValueError(f"{truth_path} lists no images")
    listed = [each for each in truth.annotations if each.image_id in places]
    if unlisted := len(truth.annotations) - len(listed):
        note(f"{truth_path}: ignoring {unlisted:,} annotations of images that it does not list")
    areas = [each.bbox[2] * each.bbox[3] if each.area is None else each.area for each in listed]
    truths = _columns(listed, places, area=areas, iscrowd=[bool(each.iscrowd) for each in listed])

    remedy = (
        "--coco-results takes a JSON list of objects with image_id, category_id, bbox and score, and no NaN"
    )
    pieces = []
    for piece in _decode(results_path, encoding, list[_Detection] | _Wrapped, remedy):
        some = piece if isinstance(piece, list) else piece.annotations
        pieces.append(_columns(some, places, scores=[each.score for each in some]))
    if unknown := list(places)[len(ids) :]:
        raise InputValueError(
            f"{results_path} has images that {truth_path} does not list: {spelling.listed(unknown, 3)}. "
            f"That file's ids are {spelling.listed(ids, 3)}"
        )
    detections = {key: np.concatenate([piece.pop(key) for piece in pieces]) for key in list(pieces[0])}
    sides = (detections, results_path), (truths, truth_path)
    return Dataset(ids, names, *(_evaluated(columns, names, path, note) for columns, path in sides))


def _evaluated(columns: Columns, names: dict[int, str], path: str, note: Note) -> Columns:
    """The boxes of the listed classes, by image."""
    images, labels = columns["images"], columns["labels"].astype(np.int64)
    known = np.isin(labels, list(names))
    if not known.all():
        note(
            f"{path}: ignoring {np.count_nonzero(~known):,} of {len(known):,} boxes, whose category_id the "
            f"truth does not list: {spelling.listed(np.unique(labels[~known]).tolist(), 5)}. "
            "Check that both files number the classes alike"
        )
    elif (images[1:] >= images[:-1]).all():
        return columns
    order = np.flatnonzero(known)[np.argsort(images[known], kind="stable")]
    return {key: values.take(order, 0) for key, values in columns.items()}

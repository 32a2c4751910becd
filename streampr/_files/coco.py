"""COCO's JSON files of truths and of results, as a dict for each image. Both are held in memory."""

from __future__ import annotations

import json
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np

from .._errors import InputValueError
from . import spelling
from .sources import InputFile, open_stream
from .spelling import Note

MAX_BYTES = 4 << 30

Id = int | float | str


class _Box(msgspec.Struct, gc=False):
    image_id: Id
    category_id: int
    bbox: tuple[float, float, float, float]


class _Detection(_Box, gc=False):
    score: float


class _Annotation(_Box, gc=False):
    area: float | None = None
    iscrowd: int | bool | None = 0


class _Listed(msgspec.Struct):
    id: Id


class _Category(msgspec.Struct):
    id: int
    name: Id | None = None


class _TruthFile(msgspec.Struct):
    images: list[_Listed]
    annotations: list[_Annotation]
    categories: list[_Category]


class _Wrapped(msgspec.Struct):
    annotations: list[_Detection]


class Dataset(NamedTuple):
    ids: list[Id]
    preds: list[dict[str, Any]]
    targets: list[dict[str, Any]]
    class_names: dict[int, str]


def _load(path: str, kind: Any, flag: str, expected: str, encoding: str | None) -> Any:
    source, data = InputFile(path, {}), bytearray()
    with open_stream(source) as stream:
        while piece := stream.read(1 << 24):
            data += piece
            if len(data) > MAX_BYTES:
                raise InputValueError(f"{source.name} has more than {MAX_BYTES >> 30} GiB of JSON")
    try:
        encoding = encoding or json.detect_encoding(data)
        return msgspec.json.decode(
            data if encoding == "utf-8" else data.decode(encoding), type=kind, strict=False
        )
    except UnicodeError as error:
        raise InputValueError(f"{source.name} cannot be read as text ({error}): check --encoding") from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputValueError(f"{source.name}: {error}. {flag} takes {expected}") from None


def read(truth_path: str, results_path: str, encoding: str | None, note: Note) -> Dataset:
    """As in pycocotools, the truth's lists of images and categories say what is evaluated."""
    truth = _load(
        truth_path,
        _TruthFile,
        "--coco-truth",
        "a JSON object with images, annotations and categories",
        encoding,
    )
    expected = "a JSON list of objects with image_id, category_id, bbox and score, and no NaN"
    results = _load(results_path, list[_Detection] | _Wrapped, "--coco-results", expected, encoding)
    detections = results if isinstance(results, list) else results.annotations
    places = {image: place for place, image in enumerate(dict.fromkeys(image.id for image in truth.images))}
    names = {each.id: str(each.id if each.name is None else each.name) for each in truth.categories}
    if not places:
        raise InputValueError(f"{truth_path} lists no images")
    if unknown := set(map(attrgetter("image_id"), detections)) - places.keys():
        raise InputValueError(
            f"{results_path} has images that {truth_path} does not list: "
            f"{spelling.listed(sorted(map(repr, unknown)), 3)}. "
            f"That file's ids are {spelling.listed(map(repr, places), 3)}"
        )
    annotations = [each for each in truth.annotations if each.image_id in places]
    if len(annotations) < len(truth.annotations):
        note(
            f"{truth_path}: left out are {len(truth.annotations) - len(annotations):,} annotations of "
            "images that it does not list"
        )
    annotations, detections = (
        _of_known_classes(annotations, names, truth_path, note),
        _of_known_classes(detections, names, results_path, note),
    )
    areas = [each.bbox[2] * each.bbox[3] if each.area is None else each.area for each in annotations]
    crowds = [bool(each.iscrowd) for each in annotations]
    scores = np.fromiter(map(attrgetter("score"), detections), np.float64, len(detections))
    preds = _by_image(detections, places, scores=scores)
    return Dataset(
        list(places),
        preds,
        _by_image(annotations, places, area=np.array(areas), iscrowd=np.array(crowds)),
        names,
    )


def _of_known_classes(boxes: list[Any], names: dict[int, str], path: str, note: Note) -> list[Any]:
    if not (unknown := set(map(attrgetter("category_id"), boxes)) - names.keys()):
        return boxes
    known = [each for each in boxes if each.category_id in names]
    note(
        f"{path}: left out are {len(boxes) - len(known):,} of {len(boxes):,} boxes, whose category_id "
        "the truth does not list: "
        f"{spelling.listed(map(str, sorted(unknown)), 5)}. Check that both files number the classes alike"
    )
    return known


def _by_image(boxes: Sequence[_Box], places: dict[Id, int], **columns: Any) -> list[dict[str, Any]]:
    images = np.fromiter(map(places.__getitem__, map(attrgetter("image_id"), boxes)), np.int64, len(boxes))
    columns["labels"] = np.fromiter(map(attrgetter("category_id"), boxes), np.float64, len(boxes))
    numbers = chain.from_iterable(map(attrgetter("bbox"), boxes))
    columns["boxes"] = np.fromiter(numbers, np.float64, 4 * len(boxes)).reshape(-1, 4)
    order = np.argsort(images, kind="stable")
    edges = np.searchsorted(images[order], np.arange(len(places) + 1)).tolist()
    columns = {key: values[order] for key, values in columns.items()}
    return [
        {key: values[start:stop] for key, values in columns.items()}
        for start, stop in zip(edges, edges[1:], strict=False)
    ]

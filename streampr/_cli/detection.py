"""``streampr eval --coco-truth --coco-results``: boxes in COCO's JSON files."""

from __future__ import annotations

from .. import DetectionAccumulator
from .._accumulators import detection
from .._errors import InputValueError
from .._optional import needs
from .reading import Notes
from .results import Result

_IMAGES_AT_ONCE = 256


def evaluate_boxes(truth: str, results: str, encoding: str | None, max_bins: int | None) -> Result:
    """The boxes are in memory anyway, so without ``max_bins`` the result is exact."""
    with needs("reading COCO's files", extra="cli"):
        from .._files import coco
    if truth == results:
        raise InputValueError("--coco-truth and --coco-results must be different files")
    dataset = coco.read(truth, results, encoding, Notes())
    accumulator = DetectionAccumulator(box_format="xywh", max_bins=max_bins)
    for start in range(0, len(dataset.ids), _IMAGES_AT_ONCE):
        stop = start + _IMAGES_AT_ONCE
        preds, targets = dataset.images(start, stop)
        names = [f"image {each!r:.80}" for each in dataset.ids[start:stop]]
        detection.add_images(accumulator, preds, targets, names.__getitem__)
    return Result(accumulator, classes=[dataset.class_names[label] for label in accumulator.classes])

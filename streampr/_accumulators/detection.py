"""``DetectionAccumulator``: COCO's measures over a stream of images, in bounded memory."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import MAX_BINS, MIN_BINS, Floats, Reader, require
from .._input import boxes, real_number, whole_number
from .._measures import Interval, defined, matching, warn_undefined
from .base import Mergeable, check_same, from_states
from .binary import PRAccumulator
from .detection_counts import RANGES, Census, DetectionCounts, encode
from .locks import new_lock
from .notebook import Displayed

if TYPE_CHECKING:
    from typing_extensions import Self

_COCO_THRESHOLDS = tuple(np.linspace(0.5, 0.95, 10).tolist())
_SIZES = ("small", "medium", "large")


class _Protocol(NamedTuple):
    """The fields are the constructor's keywords."""

    box_format: boxes.BoxFormat
    iou_thresholds: tuple[float, ...]
    max_detections: tuple[int, ...]
    max_bins: int | None


def _ascending(values: Any, name: str, check: Callable[[Any], Any]) -> tuple[Any, ...]:
    if isinstance(values, str | bytes):
        raise InputTypeError(f"{name} is {values!r:.80}: it must be a number, or a sequence of them")
    is_many = isinstance(values, Iterable) and getattr(values, "ndim", 1) != 0
    found = [check(value) for value in islice(values if is_many else [values], matching.MAX_THRESHOLDS + 1)]
    if not 0 < len(found) <= matching.MAX_THRESHOLDS:
        raise InputValueError(f"{name} must have from 1 to {matching.MAX_THRESHOLDS} values")
    return tuple(sorted(set(found)))


def _iou(value: Any) -> float:
    if not 0 <= real_number(value, "an IoU threshold") <= 1:
        raise InputValueError(f"an IoU threshold is {value!r}: it must be from 0 to 1")
    return float(value)


def _mean(values: Floats) -> float:
    """Of those that are defined."""
    known = values[~np.isnan(values)]
    return math.fsum(known.tolist()) / len(known) if len(known) else math.nan


class DetectionAccumulator(Displayed, Mergeable):
    """Mean average precision (mAP) and recall of an object detector, as pycocotools defines them.

    Each image is matched when it arrives and only counts by score are kept, so memory does not grow with the
    number of images. With distinct scores and `max_bins=None`, every figure equals pycocotools'. Otherwise
    its mAP lies between `map_lower` and `map_upper`, whatever the order of the images.

    Args:
        box_format: `"xyxy"` for corners, `"xywh"` for left, top, width and height as in COCO's files, or
            `"cxcywh"` for centre, width and height.
        iou_thresholds: The overlaps at which a detection counts as correct. By default 0.5, 0.55, ... 0.95.
        max_detections: Limits on the detections of one class in one image. AP uses the largest, and recall
            is given for each. A single number replaces the 100 of the default.
        max_bins: The most bins for the matched detections of one class at one IoU threshold. `None` keeps
            every distinct score.

    Examples:
        >>> from streampr import DetectionAccumulator
        >>> boxes = DetectionAccumulator()
        >>> found = {"boxes": [[10, 10, 60, 60], [70, 70, 90, 90]], "scores": [0.9, 0.4], "labels": [1, 1]}
        >>> truth = {"boxes": [[12, 10, 60, 62]], "labels": [1]}
        >>> boxes.update([found], [truth])
        >>> round(boxes.mean_average_precision(), 3), boxes.summary()["map_50"]
        (0.9, 1.0)
    """

    _KIND = "detection"

    def __init__(
        self,
        *,
        box_format: boxes.BoxFormat = "xyxy",
        iou_thresholds: Sequence[float] | float | None = None,
        max_detections: Sequence[int] | int = (1, 10, 100),
        max_bins: int | None = 1536,
    ) -> None:
        if box_format not in boxes.BOX_FORMATS:
            raise InputValueError(f"box_format is {box_format!r}: it must be 'xyxy', 'xywh' or 'cxcywh'")
        caps = _ascending(
            max_detections,
            "max_detections",
            lambda cap: whole_number(cap, "a cap in max_detections", 1, boxes.MAX_OBJECTS),
        )
        if isinstance(max_detections, numbers.Integral):
            caps = (*(cap for cap in (1, 10) if cap < caps[0]), *caps)
        self._protocol = _Protocol(
            box_format,
            _ascending(
                _COCO_THRESHOLDS if iou_thresholds is None else iou_thresholds, "iou_thresholds", _iou
            ),
            caps,
            None if max_bins is None else whole_number(max_bins, "max_bins", MIN_BINS, MAX_BINS // 64),
        )
        self._lock = new_lock()
        self.reset()

    def reset(self) -> None:
        """Remove all images and keep the options."""
        with self._lock:
            self._counts = DetectionCounts(*self._protocol[1:])

    def update(
        self, preds: Sequence[Any], targets: Sequence[Any], *, ious: Sequence[Any] | None = None
    ) -> None:
        """Add a batch of images. If one is invalid, the error names it and nothing is added.

        The values in the dicts may be arrays, tensors or lists. An image without objects needs its dicts too.

        Args:
            preds: The detections: a dict per image, with `boxes` of shape `(n, 4)`, `scores`, and whole
                numbers as `labels`.
            targets: The ground truth: a dict per image, with `boxes` and `labels`. Optional keys are `area`;
                `iscrowd`, 1 for a crowd; and `ignore`, 1 for an object that need not be found.
            ious: For masks, rotated boxes or keypoints: your own overlaps, as a matrix of shape
                `(detections, truths)` per image. `boxes` may then be left out, in which case the figures by
                size need `area` in both `preds` and `targets`.
        """
        self._add(preds, targets, ious, None)

    def _add(self, preds: Any, targets: Any, ious: Any, names: Callable[[int], str] | None) -> None:
        images, dtype = boxes.read_images(preds, targets, ious, self._protocol.box_format, names)
        with self._lock:
            self._counts.add(images, dtype)

    @property
    def iou_thresholds(self) -> tuple[float, ...]:
        """The IoU thresholds, in ascending order."""
        return self._protocol.iou_thresholds

    @property
    def max_detections(self) -> tuple[int, ...]:
        """The limits on the detections of one class in one image, in ascending order."""
        return self._protocol.max_detections

    @property
    def classes(self) -> tuple[int, ...]:
        """The labels seen so far in the ground truth or the detections, in ascending order."""
        with self._lock:
            return tuple(self._counts.census().labels.tolist())

    @property
    def nbytes(self) -> int:
        """The bytes of memory in use for counts and buffered detections."""
        with self._lock:
            return self._counts.nbytes

    # Measures

    def _threshold_place(self, iou: float) -> int | None:
        distances = np.abs(np.array(self.iou_thresholds) - real_number(iou, "iou"))
        return int(distances.argmin()) if distances.min() < 1e-6 else None

    def accumulator(self, label: int, iou: float = 0.5) -> PRAccumulator:
        """Return one class as a `PRAccumulator`, for its curve, its plots and `best_threshold`.

        It is a copy. Objects that no detection found count as missed positives. Its
        `average_precision("coco101")` treats the scores in a bin as tied, and so is the class's lower bound.

        Args:
            label: One of `classes`.
            iou: One of `iou_thresholds`.
        """
        label = whole_number(label, "label", -(2**53), 2**53)
        threshold = self._threshold_place(iou)
        if threshold is None:
            raise InputValueError(
                f"iou is {iou!r}: it must be one of {[round(t, 6) for t in self.iou_thresholds]}"
            )
        with self._lock:
            if (state := self._counts.state(label, threshold)) is None:
                raise InputValueError(
                    f"label is {label}, but the classes so far are {list(self.classes)!r:.200}"
                )
        return from_states(PRAccumulator, [state])

    def _table(self, ranges: int) -> tuple[Floats, Floats, Census]:
        with self._lock:
            return *self._counts.measured(ranges), self._counts.census()

    def _map(self) -> list[float]:
        figures = [_mean(each) for each in self._table(1)[0]]
        if math.isnan(figures[0]):
            warn_undefined(
                "mean average precision is undefined, as there is no ground truth; returning NaN", 4
            )
        return figures

    def mean_average_precision(self) -> float:
        """Return COCO's mAP: the mean AP over the IoU thresholds and the classes that have ground truth.

        Without any ground truth it is NaN, with a warning.
        """
        return self._map()[0]

    def mean_average_precision_bounds(self) -> Interval:
        """Return guaranteed `(lower, upper)` bounds on the mAP that pycocotools gives for these images.

        They differ where scores share a bin, or tie between images: pycocotools breaks such ties by the order
        of the images.
        """
        return Interval(*self._map()[1:])

    def summary(self) -> dict[str, Any]:
        """Return all figures in a dict that `json.dumps` accepts. An undefined value is `None`.

        COCO's twelve have torchmetrics' keys: `map`, `map_50`, `map_75`, `map_small`, `map_medium`,
        `map_large`, `mar_1`, `mar_10`, `mar_100`, `mar_small`, `mar_medium` and `mar_large`. Then come the
        bounds `map_lower` and `map_upper`, `n_images`, `n_truths`, the list `classes`, and lists in its order
        whose keys end in `_per_class`.
        """
        ap, recall, census = self._table(RANGES)
        with np.errstate(invalid="ignore"):
            capped = [*(census.hits / census.truths[:, :1, None]).transpose(1, 0, 2), recall[:, 0]]
        figures = {"map": _mean(ap[0, :, 0])}
        for name, iou in (("map_50", 0.5), ("map_75", 0.75)):
            place = self._threshold_place(iou)
            figures[name] = math.nan if place is None else _mean(ap[0, :, 0, place])
        figures |= {f"map_{size}": _mean(ap[0, :, area]) for area, size in enumerate(_SIZES, 1)}
        figures |= {f"mar_{cap}": _mean(each) for cap, each in zip(self.max_detections, capped, strict=True)}
        figures |= {f"mar_{size}": _mean(recall[:, area]) for area, size in enumerate(_SIZES, 1)}
        figures |= {"map_lower": _mean(ap[1, :, 0]), "map_upper": _mean(ap[2, :, 0])}
        by_class = {
            "map_per_class": ap[0],
            "map_lower_per_class": ap[1],
            "map_upper_per_class": ap[2],
            f"mar_{self.max_detections[-1]}_per_class": recall,
        }
        return {
            **{name: defined(value) for name, value in figures.items()},
            "n_images": census.images,
            "n_truths": int(census.truths[:, 0].sum()),
            "classes": census.labels.tolist(),
            **{name: list(map(defined, each[:, 0].mean(axis=1).tolist())) for name, each in by_class.items()},
            "n_truths_per_class": census.truths[:, 0].tolist(),
        }

    def __repr__(self) -> str:
        ap, _, census = self._table(1)
        return (
            f"<{type(self).__name__}: mAP {_mean(ap[0]):.6g}, {census.images:,} images, "
            f"{len(census.labels):,} classes>"
        )

    # The whole state

    def copy(self) -> Self:
        """Return an independent accumulator with the same options and images."""
        with self._lock:
            twin = type(self)(**self._protocol._asdict())
            twin._counts = self._counts.copy()
        return twin

    def merge(self, other: Self) -> Self:
        """Add the images of `other`, which is unchanged, and return this accumulator.

        `iou_thresholds` and `max_detections` must match. The smaller `max_bins` is kept.
        """
        if not isinstance(other, DetectionAccumulator):
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        for name in ("iou_thresholds", "max_detections"):
            check_same(name, getattr(self, name), getattr(other, name))
        # One lock at a time, so that a.merge(b) and b.merge(a) cannot wait for each other.
        with other._lock:
            snapshot, budget = other._counts.snapshot(), other._protocol.max_bins
        with self._lock:
            max_bins = min(filter(None, (self._protocol.max_bins, budget)), default=None)
            protocol = self._protocol._replace(max_bins=max_bins)
            counts = DetectionCounts(*protocol[1:]).sum_of([self._counts.snapshot(), snapshot])
            self._counts, self._protocol = counts, protocol
        return self

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            return {**self._protocol._asdict(), "stacked": True}, encode(self._counts.snapshot())

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        is_stacked = header.get("stacked") is True and header.pop("stacked")
        require(header.keys() == set(_Protocol._fields), "its header has the wrong fields")
        accumulator = cls(**header)
        _, thresholds, caps, _ = accumulator._protocol
        require(
            [list(thresholds), list(caps)] == [list(header[name]) for name in _Protocol._fields[1:3]],
            "its options are out of order",
        )
        empty = accumulator._counts
        accumulator._counts = empty.sum_of([empty.decode(body, is_stacked)])
        return accumulator


def add_images(
    accumulator: DetectionAccumulator, preds: Any, targets: Any, names: Callable[[int], str]
) -> None:
    """``update`` for a caller whose errors must name the images in its own way."""
    accumulator._add(preds, targets, None, names)

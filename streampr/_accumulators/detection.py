"""``DetectionAccumulator``: COCO's measures over a stream of images, in bounded memory."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from .._errors import InputTypeError, InputValueError
from .._histogram import (
    MAX_BINS,
    MIN_BINS,
    Floats,
    Histogram,
    Reader,
    dtypes,
    merge_states,
    require,
)
from .._input import boxes, real_number, whole_number
from .._measures import Interval, coco, defined, matching, warn_undefined
from . import detection_counts as counting
from .base import Mergeable, from_states
from .binary import PRAccumulator
from .detection_counts import RANGES, Census
from .locks import new_lock
from .notebook import Displayed
from .together import Together

if TYPE_CHECKING:
    from typing_extensions import Self

_MAX_THRESHOLDS = 100
_SETTLE_EVERY = 2048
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
    found = [check(value) for value in islice(values if is_many else [values], _MAX_THRESHOLDS + 1)]
    if not 0 < len(found) <= _MAX_THRESHOLDS:
        raise InputValueError(f"{name} must have from 1 to {_MAX_THRESHOLDS} values")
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
    """Mean average precision and recall of an object detector, as pycocotools defines them.

    Each image is matched when it arrives, and only counts by score are kept. Ties of score between images,
    which pycocotools breaks by their order, and binning are both covered by ``map_lower`` and ``map_upper``.

    Args:
        box_format: ``"xyxy"`` for corners, ``"xywh"`` as in COCO's files, or ``"cxcywh"`` around the centre.
        iou_thresholds: By default 0.5, 0.55, ... 0.95.
        max_detections: The caps on detections of one class in one image. AP uses the largest, and recall
            is given for each. One number replaces the 100 of the default.
        max_bins: The budget of bins for the matched detections of one class at one threshold. None never
            coarsens.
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
        """Forget every image and keep the options."""
        with self._lock:
            _, thresholds, caps, max_bins = self._protocol
            census = Census.empty(len(thresholds), len(caps))
            self._counts = Together([Histogram(bins, (), 0) for bins in counting.budgets(max_bins)], census)

    def update(
        self, preds: Sequence[Any], targets: Sequence[Any], *, ious: Sequence[Any] | None = None
    ) -> None:
        """Add whole images: all of them or, on an error, none. Values are arrays, tensors or lists.

        Args:
            preds: A dict for each image, with ``boxes`` ``(n, 4)``, ``scores`` and whole-number ``labels``.
            targets: Likewise, with ``boxes`` and ``labels``, and perhaps ``iscrowd`` and ``area``.
            ious: For masks, rotated boxes or keypoints, a ``(detections, truths)`` matrix for each image.
                Boxes may then be left out, and ``preds`` may have ``area`` too.
        """
        self._add(*boxes.read_images(preds, targets, ious, self._protocol.box_format))

    def _add(self, images: matching.Images, dtype: dtypes.ScoreDtype | None) -> None:
        with self._lock:
            histograms, census = self._counts.read()
            if dtype != "float64":  # which the kernel holds and sorts at half the cost
                images = images._replace(scores=images.scores.astype(np.float32))
            rows, census = counting.count(images, census, self.iou_thresholds, self.max_detections)
            for histogram, width in zip(histograms, counting.widths(len(self.iou_thresholds)), strict=True):
                histogram.grow(len(census.labels) * width)
            self._counts.add(rows, census._replace(dtype=dtypes.join(census.dtype, dtype)))
            # Left alone, thousands of columns would each fill their room for waiting rows.
            if census.images % _SETTLE_EVERY < images.n_images and census.images > 4 * _SETTLE_EVERY:
                for histogram in histograms:
                    histogram.measures()

    @property
    def iou_thresholds(self) -> tuple[float, ...]:
        """Ascending."""
        return self._protocol.iou_thresholds

    @property
    def max_detections(self) -> tuple[int, ...]:
        """Ascending."""
        return self._protocol.max_detections

    @property
    def classes(self) -> tuple[int, ...]:
        """The labels seen in truths or detections, ascending."""
        with self._lock:
            return tuple(sorted(self._counts.read()[1].labels.tolist()))

    @property
    def nbytes(self) -> int:
        """The memory held for bins and buffered rows."""
        with self._lock:
            histograms, census = self._counts.read()
            return sum(each.nbytes for each in histograms) + census.truths.nbytes + census.hits.nbytes

    # Measures

    def _threshold_place(self, iou: float) -> int | None:
        distances = np.abs(np.array(self.iou_thresholds) - real_number(iou, "iou"))
        return int(distances.argmin()) if distances.min() < 1e-6 else None

    def accumulator(self, label: int, iou: float = 0.5) -> PRAccumulator:
        """One class at one of the IoU thresholds, for its curve, plots and ``best_threshold``.

        Truths that no detection found are its missed positives. Its ``average_precision("coco101")`` takes
        the rows of a bin as tied, and so is the class's lower bound.
        """
        label = whole_number(label, "label", -(2**53), 2**53)
        threshold = self._threshold_place(iou)
        if threshold is None:
            raise InputValueError(
                f"iou is {iou!r}: it must be one of {[round(t, 6) for t in self.iou_thresholds]}"
            )
        with self._lock:
            histograms, census = self._counts.read()
            if (places := census.places(np.array([label]))) is None:
                raise InputValueError(
                    f"label is {label}, but the classes so far are {list(self.classes)!r:.200}"
                )
            matched, false = counting.states_in(histograms, int(places[0]), 0, len(self.iou_thresholds))
        budget = self._protocol.max_bins and 8 * self._protocol.max_bins
        state = merge_states([each._replace(max_bins=budget) for each in (matched[threshold], false)])
        missed = float(census.truths[places[0], 0] - state.positive.sum())
        return from_states(
            PRAccumulator, [state._replace(missed=missed, dtype=census.dtype if len(state.keys) else None)]
        )

    def _table(self, ranges: int) -> tuple[Floats, Floats, Census]:
        """AP ``(3, classes, ranges, thresholds)`` and recall, classes ascending. NaN without truths."""
        with self._lock:
            histograms, census = self._counts.read()
            places = np.argsort(census.labels)
            recall = np.full((len(places), ranges, len(self.iou_thresholds)), np.nan)
            ap = np.stack([recall] * 3)
            for row, area in np.argwhere(census.truths[places, : 1 if census.unsized else ranges]).tolist():
                states = counting.states_in(histograms, int(places[row]), area, len(self.iou_thresholds))
                ap[:, row, area], recall[row, area] = coco.coco_ap(
                    *states, int(census.truths[places[row], area])
                )
        return ap, recall, census.reordered(places)

    def _map(self) -> list[float]:
        figures = [_mean(each) for each in self._table(1)[0]]
        if math.isnan(figures[0]):
            warn_undefined("mean average precision is undefined, as there are no truths; returning NaN", 4)
        return figures

    def mean_average_precision(self) -> float:
        """COCO's headline figure: the mean over the IoU thresholds and over the classes that have truths."""
        return self._map()[0]

    def mean_average_precision_bounds(self) -> Interval:
        """Certain bounds on what pycocotools gives for these images, in whatever order."""
        return Interval(*self._map()[1:])

    def summary(self) -> dict[str, Any]:
        """COCO's twelve figures and each class's, as a dict for ``json.dumps``. Undefined values are None."""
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
        """An independent accumulator with the same options and state."""
        with self._lock:
            histograms, census = self._counts.read()
            twin = type(self)(**self._protocol._asdict())
            twin._counts = Together([histogram.copy() for histogram in histograms], census)
        return twin

    def merge(self, other: Self) -> Self:
        """Add the images of ``other``, which stays as it is, and return this accumulator.

        The smaller ``max_bins`` is kept. ``iou_thresholds`` and ``max_detections`` must match.
        """
        if not isinstance(other, DetectionAccumulator):
            raise InputTypeError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        for name in ("iou_thresholds", "max_detections"):
            mine, theirs = getattr(self, name), getattr(other, name)
            if mine != theirs:
                raise InputValueError(f"cannot merge accumulators with different {name}: {mine} and {theirs}")
        # One lock at a time, so that a.merge(b) and b.merge(a) cannot wait for each other.
        with other._lock:
            snapshot, budget = other._snapshot(), other._protocol.max_bins
        with self._lock:
            max_bins = min(filter(None, (self._protocol.max_bins, budget)), default=None)
            counts = counting.merged([self._snapshot(), snapshot], max_bins)
            self._counts, self._protocol = counts, self._protocol._replace(max_bins=max_bins)
        return self

    def _snapshot(self) -> counting.Snapshot:
        return counting.snapshot(*self._counts.read())

    def _encode(self) -> tuple[dict[str, Any], bytes]:
        with self._lock:
            return self._protocol._asdict(), counting.encode(self._snapshot())

    @classmethod
    def _decode(cls, header: dict[str, Any], body: Reader) -> Self:
        require(header.keys() == set(_Protocol._fields), "its header has the wrong fields")
        accumulator = cls(**header)
        _, thresholds, caps, max_bins = accumulator._protocol
        require(
            [list(thresholds), list(caps)] == [list(header[name]) for name in _Protocol._fields[1:3]],
            "its options are out of order",
        )
        accumulator._counts = counting.merged(
            [counting.decode(body, max_bins, len(thresholds), len(caps))], max_bins
        )
        return accumulator


def add_images(
    accumulator: DetectionAccumulator, preds: Any, targets: Any, names: Callable[[int], str]
) -> None:
    """``update`` for a caller whose errors must name the images in its own way."""
    accumulator._add(*boxes.read_images(preds, targets, None, accumulator._protocol.box_format, names))

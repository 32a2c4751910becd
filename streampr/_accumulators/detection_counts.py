"""What matched images leave behind: histograms of scores by class, range of areas and IoU threshold.

A detection that is false at every threshold is counted once, and any other once for each threshold. The
ranges of areas only enter means over classes, so they get fewer bins than the figures over all areas.
docs/reference/state-format.md gives the stored layout.
"""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import InputValueError
from .._histogram import (
    MIN_BINS,
    Floats,
    Histogram,
    Keys,
    Reader,
    Rows,
    ScoreDtype,
    State,
    codec,
    dtypes,
    merge_states,
    require,
    stack,
)
from .._input import Source, groups
from .._measures import coco, matching
from .together import Together

MAX_CLASSES = 100_000
RANGES = len(matching.AREA_RANGES)
_AREAS = np.arange(RANGES, dtype=np.int64)[:, None]
#: The ranges of areas in each pair of histograms: the matched detections', then the false ones'.
_PAIRS = (slice(0, 1), slice(1, RANGES))
#: Each histogram's budget, in sixths of ``max_bins``.
_SIXTHS = (6, 24, 1, 4)
_TOTALS = struct.Struct("<QQQB")  # classes, images, objects of unknown area, the scores' dtype
_SETTLE_EVERY = 2048
#: Classes are measured about this many truths at a time, which keeps their bins in the cache.
_TRUTHS_AT_ONCE = 2048


class Census(NamedTuple):
    """The counts that need no score. Arrays have an entry for each class, and are never changed."""

    labels: Keys
    truths: Keys  # (classes, ranges)
    hits: Keys  # (classes, caps but the last, thresholds), over all areas
    images: int = 0
    #: The objects of unknown area. With any, the ranges of areas say nothing.
    unsized: int = 0
    #: The join of the scores' dtypes. The histograms, which each see only some scores, keep none.
    dtype: ScoreDtype | None = None


class Snapshot(NamedTuple):
    """All that is counted, with the labels ascending."""

    stacks: list[stack.Stack]
    census: Census


class DetectionCounts:
    """Classes have their columns in the order in which they first came. The owner holds a lock."""

    def __init__(self, thresholds: Sequence[float], caps: Sequence[int], max_bins: int | None) -> None:
        self._thresholds, self._caps, self._max_bins = (
            np.array(thresholds),
            np.array(caps, np.int64),
            max_bins,
        )
        self._budgets = [max_bins and max(max_bins * sixths // 6, MIN_BINS) for sixths in _SIXTHS]
        #: The columns that one class has in each histogram.
        self._widths = [(pair.stop - pair.start) * each for pair in _PAIRS for each in (len(thresholds), 1)]
        self._numbers = groups.GroupNumbers([])
        none = np.empty(0, np.int64)
        self._together = Together([Histogram(bins, (), 0) for bins in self._budgets], self._blank(none))

    def _blank(self, labels: Keys) -> Census:
        if len(labels) > MAX_CLASSES:
            raise InputValueError(f"there would be more than {MAX_CLASSES:,} classes: are the labels ids?")
        hits = np.zeros((len(labels), len(self._caps) - 1, len(self._thresholds)), np.int64)
        return Census(labels, np.zeros((len(labels), RANGES), np.int64), hits)

    def _holding(self, histograms: Sequence[Histogram], census: Census) -> DetectionCounts:
        twin = DetectionCounts(self._thresholds.tolist(), self._caps.tolist(), self._max_bins)
        twin._together, twin._numbers = (
            Together(histograms, census),
            groups.GroupNumbers(census.labels.tolist()),
        )
        return twin

    def copy(self) -> DetectionCounts:
        histograms, census = self._together.read()
        return self._holding([histogram.copy() for histogram in histograms], census)

    @property
    def nbytes(self) -> int:
        histograms, census = self._together.read()
        return sum(each.nbytes for each in histograms) + census.truths.nbytes + census.hits.nbytes

    # Taking images

    def add(self, images: matching.Images, dtype: ScoreDtype | None) -> None:
        histograms, census = self._together.read()
        self._numbers.keep(len(census.labels))
        labels = np.concatenate([images.detections.labels, images.truths.labels])
        places = np.subtract(self._numbers.read(Source(labels, "labels"), 0, len(labels)), 1, dtype=np.int64)
        if len(self._numbers.numbers) > len(census.labels):
            wider = self._blank(np.array(list(self._numbers.numbers), np.int64))
            census = _plus(wider, census, np.arange(len(census.labels)))
            for histogram, width in zip(histograms, self._widths, strict=True):
                histogram.grow(len(census.labels) * width)
        ours = images.detections._replace(labels=places[: len(images.scores)])
        theirs = images.truths._replace(labels=places[len(images.scores) :])
        images = images._replace(detections=ours, truths=theirs)
        matches = matching.match(images, len(census.labels), self._thresholds, self._caps)
        truths = np.bincount((theirs.labels * RANGES + _AREAS)[~images.ignored], minlength=census.truths.size)
        after = Census(
            census.labels,
            census.truths + truths.reshape(-1, RANGES),
            census.hits + matches.hits,
            census.images + len(ours.edges) - 1,
            census.unsized + sum(int(np.count_nonzero(np.isnan(each.areas))) for each in (ours, theirs)),
            dtypes.join(census.dtype, dtype),
        )
        self._together.add(_rows(ours.labels, _narrowed(images.scores), matches), after)
        # Left alone, thousands of columns would each fill their room for waiting rows.
        if after.images // _SETTLE_EVERY > max(census.images // _SETTLE_EVERY, 3):
            for histogram in histograms:
                histogram.measures()

    # Reading

    def census(self) -> Census:
        """With the labels ascending."""
        census = self._together.read()[1]
        order = np.argsort(census.labels)
        return census._replace(
            labels=census.labels[order], truths=census.truths[order], hits=census.hits[order]
        )

    def _stacks(self, places: Keys, area: int) -> list[stack.Stack]:
        """These classes in one range of areas: their matched detections by threshold, and the false ones."""
        pair, histograms = _PAIRS[area > 0], self._together.read()[0][2 * (area > 0) :]
        false = places * (pair.stop - pair.start) + area - pair.start
        columns = _columns(false, len(self._thresholds)), false
        return [stack.Stack.read(*each) for each in zip(histograms, columns, strict=False)]

    def measured(self, ranges: int) -> tuple[Floats, Floats]:
        """AP ``(3, classes, ranges, thresholds)`` and recall, classes ascending. NaN without truths."""
        census = self._together.read()[1]
        order = np.argsort(census.labels)
        recall = np.full((len(order), ranges, len(self._thresholds)), np.nan)
        ap = np.stack([recall] * 3)
        for area in range(1 if census.unsized else ranges):
            truths = census.truths[order, area]
            rows = np.flatnonzero(truths)
            portions = np.cumsum(truths[rows]) // _TRUTHS_AT_ONCE
            for some in filter(len, np.split(rows, np.flatnonzero(np.diff(portions)) + 1)):
                matched, false = self._stacks(order[some], area)
                ap[:, some, area], recall[some, area] = coco.coco_ap(matched, false, truths[some])
        return ap, recall

    def state(self, label: int, threshold: int) -> State | None:
        """One class over all areas, with the truths that were not found as missed. None for a new label."""
        census = self._together.read()[1]
        if not len(places := np.flatnonzero(census.labels == label)):
            return None
        (matched, false), budget = self._stacks(places, 0), self._max_bins and 8 * self._max_bins
        state = merge_states(
            [matched.state(threshold, budget, census.dtype), false.state(0, budget, census.dtype)]
        )
        return state._replace(missed=float(census.truths[places[0], 0] - state.positive.sum()))

    def snapshot(self) -> Snapshot:
        histograms, census = self._together.read()
        columns = (_columns(np.argsort(census.labels), width) for width in self._widths)
        return Snapshot(list(map(stack.Stack.read, histograms, columns)), self.census())

    # Merging and storing

    def sum_of(self, parts: Sequence[Snapshot]) -> DetectionCounts:
        """New counts with the options of these, and the images of the parts alone."""
        total = self._blank(np.unique(np.concatenate([part.census.labels for part in parts])))
        columns = [len(total.labels) * width for width in self._widths]
        histograms = [Histogram(bins, (), count) for bins, count in zip(self._budgets, columns, strict=True)]
        for stacks, census in parts:
            places = np.searchsorted(total.labels, census.labels)
            total = _plus(total, census, places)
            for each, histogram, width in zip(stacks, histograms, self._widths, strict=True):
                each.add_to(histogram, _columns(places, width))
        return self._holding(histograms, total)

    def decode(self, body: Reader, is_stacked: bool) -> Snapshot:
        classes, images, unsized, dtype = body.unpack(_TOTALS)
        require(
            classes <= MAX_CLASSES and max(images, unsized) <= 2**53 and dtype < len(codec.STORED_DTYPES),
            "its totals are impossible",
        )
        labels, truths, hits = (
            np.frombuffer(body.take(8 * math.prod(shape)), "<i8").astype(np.int64).reshape(shape)
            for shape in (
                (classes,),
                (classes, RANGES),
                (classes, len(self._caps) - 1, len(self._thresholds)),
            )
        )
        in_order = (labels[1:] > labels[:-1]).all() and (np.abs(labels + 0.0) < 2**53).all()
        require(in_order, "its labels are out of order")
        require(((truths >= 0) & (truths <= 2**53)).all(), "a count of truths is impossible")
        require(((hits >= 0) & (hits <= truths[:, :1, None])).all(), "it has more hits than truths")
        stacks = []
        for index, (bins, width) in enumerate(zip(self._budgets, self._widths, strict=True)):
            stacks.append(
                own := (stack.Stack.decode if is_stacked else _unstacked)(body, classes * width, bins)
            )
            require(dtype or not len(own.keys), "it has bins but no dtype")
            most = 0 if index % 2 else truths[:, _PAIRS[index // 2]].repeat(len(self._thresholds))
            require((own.positives() <= most).all(), "it has more hits than truths")
        return Snapshot(stacks, Census(labels, truths, hits, images, unsized, codec.STORED_DTYPES[dtype]))


def encode(part: Snapshot) -> bytes:
    labels, truths, hits, images, unsized, dtype = part.census
    totals = _TOTALS.pack(len(labels), images, unsized, codec.STORED_DTYPES.index(dtype))
    arrays = (each.astype("<i8").tobytes() for each in (labels, truths, hits))
    return b"".join([totals, *arrays, *(each.encode() for each in part.stacks)])


def _unstacked(body: Reader, columns: int, max_bins: int | None) -> stack.Stack:
    """The first layout, which had each column as a whole histogram."""
    states = [codec.decode(body, max_bins, ()) for _ in range(columns)]
    plain = all(state.is_unweighted() and not state.adaptive for state in states)
    require(plain, "a histogram holds what no image gives")
    return stack.Stack.of([(state.level, state.keys, state.positive, state.negative) for state in states])


def _plus(total: Census, part: Census, places: Keys) -> Census:
    truths, hits = total.truths.copy(), total.hits.copy()
    truths[places] += part.truths
    hits[places] += part.hits
    images, unsized = total.images + part.images, total.unsized + part.unsized
    return Census(total.labels, truths, hits, images, unsized, dtypes.join(total.dtype, part.dtype))


def _narrowed(scores: Floats) -> NDArray[np.floating]:
    """As float32 if that loses nothing, which the kernel holds and sorts at half the cost."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = scores.astype(np.float32)
    return narrow if (narrow == scores).all() else scores


def _rows(classes: Keys, scores: NDArray[np.floating], matches: matching.Matches) -> list[Rows]:
    """For each of the histograms."""
    rows, thresholds = [], matches.outcomes.shape[2]
    for pair in _PAIRS:
        fates, areas = matches.fates[pair], _AREAS[: pair.stop - pair.start]
        columns, own = (
            (classes * len(areas) + areas).reshape(-1),
            np.concatenate([scores] * len(areas))[:, None],
        )
        cells = np.flatnonzero(fates == matching.MATCHED)
        codes = matches.outcomes[pair].reshape(-1, thresholds).take(cells, 0)
        repeated = own.take(cells, 0).repeat(thresholds, 1)
        rows.append(Rows(codes, repeated, "float64", columns=columns.take(cells) * thresholds))
        cells = np.flatnonzero(fates == matching.FALSE)
        negatives = np.zeros((len(cells), 1), np.uint8)
        rows.append(Rows(negatives, own.take(cells, 0), "float64", columns=columns.take(cells)))
    return rows


def _columns(places: Keys, width: int) -> Keys:
    return (places[:, None] * width + np.arange(width)).reshape(-1)

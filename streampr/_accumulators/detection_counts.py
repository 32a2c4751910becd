"""What matched images leave behind: histograms of scores by class, range of areas and IoU threshold.

A detection that is false at every threshold is counted once, and any other once for each threshold. The
ranges of areas only enter means over classes, so they get fewer bins than the figures over all areas.
docs/format.md gives the stored layout.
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
    NEGATIVE,
    POSITIVE,
    SKIPPED,
    Histogram,
    Reader,
    Rows,
    State,
    codec,
    dtypes,
    require,
)
from .._measures import matching
from .together import Together

MAX_CLASSES = 100_000
RANGES = len(matching.AREA_RANGES)
#: The ranges of areas in each pair of histograms: the matched detections', then the false ones'.
_PAIRS = (range(1), range(1, RANGES))
_DTYPES = (None, *dtypes.SCORE_DTYPES)
#: Most histograms of a rare class are empty, and need no trip through the codec.
_EMPTY_BYTES = codec.encode(State(None, dtype="float64"))
_TOTALS = struct.Struct("<QQQB")  # classes, images, objects of unknown area, the scores' dtype


class Census(NamedTuple):
    """The counts that need no score. Arrays have an entry a class, and are replaced rather than changed."""

    labels: NDArray[np.int64]  # in the order of the histograms' columns
    truths: NDArray[np.int64]  # (classes, ranges)
    hits: NDArray[np.int64]  # (classes, caps but the last, thresholds), over all areas
    images: int = 0
    #: The objects of unknown area. With any, the ranges of areas say nothing.
    unsized: int = 0
    #: The join of the scores' dtypes. The histograms, which each see only some scores, count float64.
    dtype: dtypes.ScoreDtype | None = None

    @classmethod
    def empty(cls, thresholds: int, caps: int) -> Census:
        shapes = (0,), (0, RANGES), (0, caps - 1, thresholds)
        labels, truths, hits = (np.empty(shape, np.int64) for shape in shapes)
        return cls(labels, truths, hits)

    def reordered(self, places: NDArray[np.int64]) -> Census:
        return self._replace(labels=self.labels[places], truths=self.truths[places], hits=self.hits[places])

    def with_labels(self, labels: NDArray[np.int64]) -> Census:
        new = np.setdiff1d(labels, self.labels)
        if len(self.labels) + len(new) > MAX_CLASSES:
            raise InputValueError(f"there would be more than {MAX_CLASSES:,} classes: are the labels ids?")
        truths, hits = (
            np.concatenate([old, np.zeros((len(new), *old.shape[1:]), np.int64)])
            for old in (self.truths, self.hits)
        )
        return self._replace(labels=np.append(self.labels, new), truths=truths, hits=hits)

    def places(self, labels: NDArray[np.int64]) -> NDArray[np.int64] | None:
        """None if a label is new."""
        if not len(self.labels):
            return None if len(labels) else labels
        top = int(self.labels.max())
        if len(labels) and top <= len(labels) and min(self.labels.min(), labels.min()) >= 0:
            table = np.full(top + 2, -1, np.int64)
            table[self.labels] = np.arange(len(self.labels))
            places = table.take(labels, mode="clip")
            return places if places.min() >= 0 else None
        order = np.argsort(self.labels)
        places = order.take(np.searchsorted(self.labels[order], labels), mode="clip")
        return places if (self.labels[places] == labels).all() else None


def budgets(max_bins: int | None) -> list[int | None]:
    return [max_bins and max(max_bins * sixths // 6, MIN_BINS) for sixths in (6, 24, 1, 4)]


def widths(thresholds: int) -> list[int]:
    """The columns that one class has in each of the four histograms."""
    return [len(ranges) * each for ranges in _PAIRS for each in (thresholds, 1)]


def states_in(
    histograms: Sequence[Histogram], place: int, area: int, thresholds: int
) -> tuple[list[State], State]:
    """One class in one range of areas: its matched detections at each threshold, and its false ones."""
    ranges = _PAIRS[area > 0]
    matched, false = histograms[2 * (area > 0) :][:2]
    column = place * len(ranges) + area - ranges.start
    return [matched.state(column * thresholds + each) for each in range(thresholds)], false.state(column)


def count(
    images: matching.Images, census: Census, thresholds: Sequence[float], caps: Sequence[int]
) -> tuple[list[Rows], Census]:
    """The rows for each of the histograms, and the census with these images."""
    labels = np.concatenate([images.detections.labels, images.truths.labels])
    while (places := census.places(labels)) is None:
        census = census.with_labels(labels)
    classes, truth_classes = np.split(places, [len(images.scores)])
    kept, ranks, near, outcomes = matching.match(
        images, (classes, truth_classes), np.array(thresholds), caps[-1]
    )
    classes, scores = classes[kept], images.scores[kept, None]
    outside = images.detections.outside().take(kept, 1)

    # As a product, since NumPy is slow to reduce a short axis.
    is_matched = (outcomes.astype(np.float32) @ np.ones(len(thresholds), np.float32)).T > 0
    is_false = ~outside
    is_false[:, near] &= ~is_matched
    rows = []
    for ranges in _PAIRS:
        area, which = _places(is_matched[ranges.start : ranges.stop])
        codes, which = outcomes[which, area + ranges.start], near[which]
        codes += (codes == NEGATIVE) * (outside[area + ranges.start, which, None] * np.uint8(SKIPPED))
        columns = (classes[which] * len(ranges) + area) * len(thresholds)
        rows.append(Rows(codes, scores[which].repeat(len(thresholds), 1), "float64", columns=columns))
        area, which = _places(is_false[ranges.start : ranges.stop])
        codes = np.full((len(which), 1), NEGATIVE, np.uint8)
        rows.append(
            Rows(codes, scores.take(which, 0), "float64", columns=classes[which] * len(ranges) + area)
        )

    area, which = _places(~(images.truths.outside() | images.ignored))
    truths = census.truths + _counted(truth_classes[which] * RANGES + area, census.truths.shape)
    which, threshold = _places(outcomes[:, 0] == POSITIVE)
    tightest = np.searchsorted(caps, ranks[near], "right")
    cells = ((classes[near] * len(caps) + tightest) * len(thresholds))[which] + threshold
    hits = _counted(cells, (len(truths), len(caps), len(thresholds))).cumsum(axis=1)[:, :-1]
    unsized = sum(int(np.isnan(objects.areas).sum()) for objects in (images.detections, images.truths))
    return rows, census._replace(
        truths=truths,
        hits=census.hits + hits,
        images=census.images + images.n_images,
        unsized=census.unsized + unsized,
    )


def _places(cells: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """``np.nonzero``, which is several times slower on two axes."""
    found = np.flatnonzero(cells)
    rows = found // max(cells.shape[1], 1)
    return rows, found - rows * cells.shape[1]


def _counted(cells: NDArray[np.int64], shape: tuple[int, ...]) -> NDArray[np.int64]:
    return np.bincount(cells, minlength=math.prod(shape)).reshape(shape)


class Snapshot(NamedTuple):
    """With the labels ascending. ``states[histogram][class]`` are that class's columns."""

    states: list[list[list[State]]]
    census: Census


def snapshot(histograms: Sequence[Histogram], census: Census) -> Snapshot:
    places = np.argsort(census.labels)
    states = [
        [[histogram.state(place * width + column) for column in range(width)] for place in places.tolist()]
        for histogram, width in zip(histograms, widths(census.hits.shape[2]), strict=True)
    ]
    return Snapshot(states, census.reordered(places))


def merged(parts: Sequence[Snapshot], max_bins: int | None) -> Together[Census]:
    _, caps, thresholds = parts[0].census.hits.shape
    total = Census.empty(thresholds, caps + 1).with_labels(
        np.concatenate([part.census.labels for part in parts])
    )
    columns: list[list[list[State]]] = [[] for _ in widths(thresholds)]
    for states, census in parts:
        places = np.searchsorted(total.labels, census.labels)
        total.truths[places] += census.truths
        total.hits[places] += census.hits
        total = total._replace(
            images=total.images + census.images,
            unsized=total.unsized + census.unsized,
            dtype=dtypes.join(total.dtype, census.dtype),
        )
        for into, classes, width, bins in zip(
            columns, states, widths(thresholds), budgets(max_bins), strict=True
        ):
            known, absent = dict(zip(places.tolist(), classes, strict=True)), [State(bins)] * width
            into.append([state for place in range(len(total.labels)) for state in known.get(place, absent)])
    if not len(total.labels):
        return Together([Histogram(bins, (), 0) for bins in budgets(max_bins)], total)
    return Together([Histogram.merged(each) for each in columns], total)


def encode(part: Snapshot) -> bytes:
    labels, truths, hits, images, unsized, dtype = part.census
    # Whether an empty column has a dtype would depend on the others.
    states = (
        state._replace(dtype="float64") for classes in part.states for columns in classes for state in columns
    )
    return b"".join(
        [
            _TOTALS.pack(len(labels), images, unsized, _DTYPES.index(dtype)),
            *(each.astype("<i8").tobytes() for each in (labels, truths, hits)),
            *(codec.encode(state) if len(state.keys) else _EMPTY_BYTES for state in states),
        ]
    )


def decode(body: Reader, max_bins: int | None, thresholds: int, caps: int) -> Snapshot:
    classes, images, unsized, dtype = body.unpack(_TOTALS)
    require(
        classes <= MAX_CLASSES and max(images, unsized) <= 2**53 and dtype < len(_DTYPES),
        "its totals are impossible",
    )
    labels, truths, hits = (
        np.frombuffer(body.take(8 * math.prod(shape)), "<i8").astype(np.int64).reshape(shape)
        for shape in ((classes,), (classes, RANGES), (classes, caps - 1, thresholds))
    )
    require(
        (labels[1:] > labels[:-1]).all() and (np.abs(labels + 0.0) < 2**53).all(),
        "its labels are out of order",
    )
    require(((truths >= 0) & (truths <= 2**53)).all(), "a count of truths is impossible")
    empties = {bins: State(bins) for bins in budgets(max_bins)}
    require(((hits >= 0) & (hits <= truths[:, :1, None])).all(), "it has more hits than truths")
    states = [
        [
            [empties[bins] if body.skip(_EMPTY_BYTES) else codec.decode(body, bins, ()) for _ in range(width)]
            for _ in range(classes)
        ]
        for bins, width in zip(budgets(max_bins), widths(thresholds), strict=True)
    ]
    for index, of_classes in enumerate(states):
        ranges = _PAIRS[index // 2]
        for place, columns in enumerate(of_classes):
            for column, state in enumerate(columns):
                if state is empties[state.max_bins]:
                    continue
                plain = not (state.adaptive or state.missed or state.omitted) and state.is_unweighted()
                require(
                    plain and state.dtype == "float64" and (dtype or not len(state.keys)),
                    "a histogram holds what no image gives",
                )
                most = 0 if index % 2 else truths[place, ranges[column // thresholds]]
                require(state.positive.sum() <= most, "it has more hits than truths")
    return Snapshot(states, Census(labels, truths, hits, images, unsized, _DTYPES[dtype]))

"""Which detections are hits, by COCO's rules.

Within an image and a class, detections choose in descending order of score, ties in the order given. Each
takes the free truth that it overlaps most, the last of equals, if the IoU reaches the threshold. It takes an
ignored truth only if there is no other, and then counts neither way; a crowd can be taken any number of
times. All of that happens once for each range of areas and each threshold.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._histogram import NEGATIVE, POSITIVE, SKIPPED, Floats, grid, store

Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

#: All, small, medium and large. Both ends belong to a range.
AREA_RANGES = np.array([[0, 1e10], [0, 32**2], [32**2, 96**2], [96**2, 1e10]])
_PAIRS_AT_ONCE = 1 << 16


class Objects(NamedTuple):
    """The detections or the truths of some images, image by image."""

    images: Indices
    labels: Indices
    areas: Floats  # NaN if unknown
    boxes: Floats | None  # (4, n): left, top, width, height

    def outside(self) -> Flags:
        """``(ranges, objects)``. An unknown area is in the first range alone."""
        outside = ~((self.areas >= AREA_RANGES[:, :1]) & (self.areas <= AREA_RANGES[:, 1:]))
        outside[0] = self.areas > AREA_RANGES[0, 1]
        return outside


class Images(NamedTuple):
    n_images: int
    detections: Objects
    scores: Floats
    truths: Objects
    crowds: Flags
    ignored: Flags  # crowds too
    #: In place of boxes: each image's (detections, truths) matrix, flattened, one after the other.
    ious: Floats | None = None


class Matches(NamedTuple):
    """The detections within the cap, each class of each image best first."""

    detections: Indices
    ranks: Indices
    #: Which of them overlap a truth enough to have outcomes. The others are false at every threshold.
    near: Indices
    outcomes: NDArray[np.uint8]  # (near, ranges, thresholds) of POSITIVE, NEGATIVE or SKIPPED


def match(images: Images, classes: tuple[Indices, Indices], thresholds: Floats, cap: int) -> Matches:
    """``classes`` numbers the labels of the detections and of the truths from 0."""
    n_classes = 1 + max(int(each.max(initial=0)) for each in classes)
    groups = images.detections.images * n_classes + classes[0]
    order = _best_first(groups, images.scores)
    groups = groups[order]
    starts = grid.run_starts(groups)
    lengths = np.diff(starts, append=len(order))
    ranks = np.arange(len(order)) - np.repeat(starts, lengths)

    truth_groups = images.truths.images * n_classes + classes[1]
    truths = np.argsort(truth_groups, kind="stable")
    first, last = (np.searchsorted(truth_groups[truths], groups[starts], side) for side in ("left", "right"))
    first, counts = np.repeat(first, lengths), np.repeat(last - first, lengths)
    if lengths.max(initial=0) > cap:
        order, first, counts, ranks = (each[ranks < cap] for each in (order, first, counts, ranks))

    thresholds = np.minimum(thresholds, 1 - 1e-10)
    rows, columns, ious = _close_pairs(images, order, truths, first, counts, thresholds.min())
    starts = grid.run_starts(rows)
    outcomes = np.empty((len(starts), len(AREA_RANGES), len(thresholds)), np.uint8)
    if len(rows):
        numbers = np.repeat(np.arange(len(starts), dtype=np.int64), np.diff(starts, append=len(rows)))
        ignored = (images.truths.outside() | images.ignored).T.copy()
        choose = store.native.match if store.native else _choose
        choose(numbers, columns, ious, thresholds, ignored, images.crowds, outcomes)
    return Matches(order, ranks, rows[starts], outcomes)


def _best_first(groups: Indices, scores: Floats) -> Indices:
    # Detectors mostly give each image's boxes best first, and short keys sort in one pass.
    order = np.argsort(groups.astype(np.uint16) if groups.max(initial=0) < 2**16 else groups, kind="stable")
    ordered, same = scores[order], np.diff(groups[order]) == 0
    return np.lexsort((-scores, groups)) if (same & (ordered[1:] > ordered[:-1])).any() else order


def _close_pairs(
    images: Images, order: Indices, truths: Indices, first: Indices, counts: Indices, least: float
) -> tuple[Indices, Indices, Floats]:
    """The pairs of one image and class with IoU ``least`` or more: place in ``order``, truth, IoU."""
    ends = np.cumsum(counts)
    total = int(ends[-1]) if len(ends) else 0
    cuts = [0, *np.searchsorted(ends, np.arange(_PAIRS_AT_ONCE, total, _PAIRS_AT_ONCE)), len(ends)]
    overlap = _box_ious if images.ious is None else _given_ious
    found = []
    for start, stop in zip(cuts, cuts[1:], strict=False):
        each, boxes = counts[start:stop], (images.detections.boxes, images.truths.boxes)
        if store.native and images.ious is None:
            pairs, some = np.empty((3, each.sum())), (order[start:stop], first[start:stop], each, truths)
            pairs = pairs[:, : store.native.close_pairs(*boxes, *some, pairs, images.crowds, least)]
            found.append((pairs[0].astype(np.int64) + start, pairs[1].astype(np.int64), pairs[2]))
            continue
        rows = np.repeat(np.arange(start, stop), each)
        columns = truths[np.arange(len(rows)) + np.repeat(first[start:stop] - (np.cumsum(each) - each), each)]
        ious = overlap(images, order[rows], columns)
        close = np.flatnonzero(ious >= least)
        found.append((rows[close], columns[close], ious[close]))
    rows, columns, ious = map(np.concatenate, zip(*found, strict=True))
    return rows, columns.astype(np.int64, copy=False), ious


def _box_ious(images: Images, detections: Indices, truths: Indices) -> Floats:
    """Step by step as pycocotools rounds. Against a crowd, the share of the detection that is covered."""
    assert images.detections.boxes is not None and images.truths.boxes is not None
    ours, theirs = images.detections.boxes.take(detections, 1), images.truths.boxes.take(truths, 1)
    with np.errstate(all="ignore"):
        sides = np.minimum(ours[:2] + ours[2:], theirs[:2] + theirs[2:]) - np.maximum(ours[:2], theirs[:2])
        common, area = sides[0] * sides[1], ours[2] * ours[3]
        union = np.where(images.crowds[truths], area, area + theirs[2] * theirs[3] - common)
        return np.where((sides[0] > 0) & (sides[1] > 0), common / union, 0.0)


def _given_ious(images: Images, detections: Indices, truths: Indices) -> Floats:
    assert images.ious is not None
    edges = np.arange(images.n_images + 1)
    tops, lefts = (np.searchsorted(objects.images, edges) for objects in (images.detections, images.truths))
    widths, sizes = np.diff(lefts), np.diff(tops) * np.diff(lefts)
    image = images.truths.images[truths]
    corners = (np.cumsum(sizes) - sizes)[image]
    return images.ious[corners + (detections - tops[image]) * widths[image] + truths - lefts[image]]


def _choose(
    detections: Indices,
    truths: Indices,
    ious: Floats,
    thresholds: Floats,
    ignored: Flags,
    crowds: Flags,
    outcomes: NDArray[np.uint8],
) -> None:
    """Fill in the outcomes from the pairs, which come detection by detection, as the C kernel does."""
    taken = np.zeros((len(crowds), *outcomes.shape[1:]), bool)
    ranges, columns = np.indices(outcomes.shape[1:])
    for detection, pairs in enumerate(np.split(np.arange(len(ious)), grid.run_starts(detections)[1:])):
        pairs = pairs[np.argsort(ious[pairs], kind="stable")[::-1]]
        near = truths[pairs]
        merit = (~taken[near] & (ious[pairs, None, None] >= thresholds)) * (2 - ignored[near, :, None])
        outcomes[detection] = np.array([NEGATIVE, SKIPPED, POSITIVE])[merit.max(axis=0)]
        chosen = near[merit.argmax(axis=0)]
        taken[chosen, ranges, columns] |= merit.any(axis=0) & ~crowds[chosen]

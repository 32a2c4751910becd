"""Which detections are hits, by COCO's rules. ``_native/matching.c`` does the same.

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
#: A detection's fate in a range of areas: no part of it, false at every threshold, or matched at some.
UNCOUNTED, FALSE, MATCHED = range(3)
MAX_THRESHOLDS = 100
_PAIRS_AT_ONCE = 1 << 16


class Objects(NamedTuple):
    """The detections or the truths of some images. Image i has those from ``edges[i]`` to the next edge."""

    edges: Indices
    labels: Indices
    areas: Floats  # NaN if unknown
    boxes: Floats  # (4, n): left, top, width, height. Beside given IoUs it may be empty

    def outside(self) -> Flags:
        """``(ranges, objects)``. An unknown area is in the first range alone."""
        outside = ~((self.areas >= AREA_RANGES[:, :1]) & (self.areas <= AREA_RANGES[:, 1:]))
        outside[0] = self.areas > AREA_RANGES[0, 1]
        return outside


class Images(NamedTuple):
    detections: Objects
    scores: Floats
    truths: Objects
    crowds: Flags
    ignored: Flags  # (ranges, truths): crowds, those marked so, and those outside the range
    #: In place of boxes: each image's (detections, truths) matrix, flattened, one after the other.
    ious: Floats | None = None


class Matches(NamedTuple):
    #: ``(classes, caps but the last, thresholds)``, over all areas.
    hits: Indices
    fates: NDArray[np.uint8]  # (ranges, detections)
    #: ``(ranges, detections, thresholds)`` of POSITIVE, NEGATIVE or SKIPPED. Only set where MATCHED.
    outcomes: NDArray[np.uint8]


def match(images: Images, classes: int, thresholds: Floats, caps: Indices) -> Matches:
    """The labels number the classes from 0. Thresholds and caps ascend; beyond the last cap is UNCOUNTED."""
    ours, scores, theirs, crowds, ignored, ious = images
    fates = (~ours.outside()).view(np.uint8)
    hits = np.zeros((classes, len(caps) - 1, len(thresholds)), np.int64)
    found = Matches(hits, fates, np.empty((*fates.shape, len(thresholds)), np.uint8))
    thresholds = np.minimum(thresholds, 1 - 1e-10)
    if store.native:
        sides = ours.edges, theirs.edges, ours.labels, theirs.labels, ours.boxes, theirs.boxes
        given = np.empty(0) if ious is None else ious
        store.native.match(
            *sides, given, scores, thresholds, caps, crowds, ignored, *found, ious is None, classes
        )
        return found
    sizes = np.diff(ours.edges) * np.diff(theirs.edges)
    for image, end in enumerate(np.cumsum(sizes).tolist()):
        own = images if ious is None else images._replace(ious=ious[end - sizes[image] : end])
        _match_image(own, image, thresholds, caps, found)
    return found


def _match_image(images: Images, image: int, thresholds: Floats, caps: Indices, found: Matches) -> None:
    ours, theirs = (np.arange(*each.edges[image : image + 2]) for each in (images.detections, images.truths))
    labels, shape = images.detections.labels, (len(ours), len(theirs))
    ours = ours[np.lexsort((-images.scores[ours], labels[ours]))]
    starts = grid.run_starts(labels[ours])
    ranks = np.arange(len(ours)) - starts.repeat(np.diff(starts, append=len(ours)))
    found.fates[:, ours[ranks >= caps[-1]]] = UNCOUNTED

    taken = np.zeros((len(theirs), len(AREA_RANGES), len(thresholds)), bool)
    ranges, columns = np.indices(taken.shape[1:])
    for some in np.array_split(ours[ranks < caps[-1]], 1 + len(ours) * len(theirs) // _PAIRS_AT_ONCE):
        if images.ious is None:
            ious = _box_ious(images, some, theirs)
        else:
            ious = images.ious.reshape(shape)[some - images.detections.edges[image]]
        close = (ious >= thresholds[0]) & (labels[some, None] == images.truths.labels[theirs])
        for row in np.flatnonzero(close.any(axis=1)):
            near = np.flatnonzero(close[row])
            near = near[np.argsort(ious[row, near], kind="stable")[::-1]]
            is_free = ~taken[near] & (ious[row, near, None, None] >= thresholds)
            merit = is_free * (2 - images.ignored.T[theirs[near], :, None])
            chosen, best = near[merit.argmax(axis=0)], merit.max(axis=0)
            taken[chosen, ranges, columns] |= (best > 0) & ~images.crowds[theirs[chosen]]
            fates = found.fates[:, some[row]]
            missed = np.where(fates == FALSE, NEGATIVE, SKIPPED)[:, None]
            found.outcomes[:, some[row]] = np.choose(best, [missed, SKIPPED, POSITIVE])
            fates[best.any(axis=1)] = MATCHED
    matched = found.fates[0, ours] == MATCHED
    hits = (found.outcomes[0, ours[matched], None] == POSITIVE) & (ranks[matched, None] < caps[:-1])[
        ..., None
    ]
    np.add.at(found.hits, labels[ours[matched]], hits)


def _box_ious(images: Images, detections: Indices, truths: Indices) -> Floats:
    """Step by step as pycocotools rounds. Against a crowd, the share of the detection that is covered."""
    ours, theirs = images.detections.boxes[:, detections, None], images.truths.boxes[:, None, truths]
    with np.errstate(all="ignore"):
        sides = np.minimum(ours[:2] + ours[2:], theirs[:2] + theirs[2:]) - np.maximum(ours[:2], theirs[:2])
        common, area = sides[0] * sides[1], ours[2] * ours[3]
        union = np.where(images.crowds[truths], area, area + theirs[2] * theirs[3] - common)
        return np.where((sides[0] > 0) & (sides[1] > 0), common / union, 0.0)

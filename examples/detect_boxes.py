"""COCO metrics for a simulated detector, and a threshold for each class."""

import numpy as np

from streampr import DetectionAccumulator

rng = np.random.default_rng(0)


def random_boxes(count):
    corners = rng.uniform(0, 400, (count, 2))
    return np.c_[corners, corners + rng.uniform(15, 200, (count, 2))]


def one_image():
    """Most objects are found, a few pixels off. Twenty false positives mostly score lower."""
    boxes, labels = random_boxes(5), rng.integers(0, 3, 5)
    found = rng.random(5) < 0.85
    prediction = {
        "boxes": np.r_[boxes[found] + rng.uniform(-6, 6, (found.sum(), 4)), random_boxes(20)],
        "scores": np.r_[rng.beta(5, 2, found.sum()), rng.beta(1, 4, 20)],
        "labels": np.r_[labels[found], rng.integers(0, 3, 20)],
    }
    return prediction, {"boxes": boxes, "labels": labels}


accumulator = DetectionAccumulator()
for _ in range(20):
    preds, targets = zip(*(one_image() for _ in range(32)), strict=True)
    accumulator.update(preds, targets)

figures = accumulator.summary()
print(f"mAP {figures['map']:.3f}, at IoU 0.5 {figures['map_50']:.3f}, recall {figures['mar_100']:.3f}")
for label in accumulator.classes:
    best = accumulator.accumulator(label, iou=0.5).best_threshold(min_precision=0.9)
    print(
        f"class {label}: from a score of {best.threshold:.2f}, 90% are right and {best.recall:.0%} are found"
    )

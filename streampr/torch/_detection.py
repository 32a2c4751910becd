"""``MeanAveragePrecision``: torchmetrics' detection metric on a ``DetectionAccumulator``."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from .. import DetectionAccumulator
from .._errors import InputValueError
from .._input import boxes
from ._metric import AccumulatorMetric


class MeanAveragePrecision(AccumulatorMetric):
    """COCO's mean average precision and recall for object detection, in bounded memory.

    It gives pycocotools' figures, and does not need that package.

    Args:
        box_format: ``"xyxy"``, ``"xywh"`` or ``"cxcywh"``.
        iou_type: ``"bbox"``, or ``"segm"`` for boolean ``masks`` of shape ``(n, H, W)``.
        iou_thresholds: The overlaps at which a detection counts as a match. By default 0.5, 0.55, ... 0.95.
        rec_thresholds: Leave it out: only COCO's 101 recall levels are supported.
        max_detection_thresholds: The numbers of detections per image to measure at. By default 1, 10 and 100.
        class_metrics: Whether to give each class's figures too.
        extended_summary: Must be False. For a class's curve, use ``accumulator.accumulator(label, iou)``.
        average: ``"micro"`` takes all objects as one class.
        backend: Has no effect.
        max_bins: As in ``DetectionAccumulator``.

    Examples:
        >>> import torch
        >>> from streampr.torch import MeanAveragePrecision
        >>> truth = {"boxes": torch.tensor([[0.0, 0, 10, 10]]), "labels": torch.tensor([3])}
        >>> found = {**truth, "boxes": torch.tensor([[0.0, 0, 10, 7.2]]), "scores": torch.tensor([0.9])}
        >>> MeanAveragePrecision()([found], [truth])["map"]
        tensor(0.5000)
    """

    higher_is_better = True
    plot_lower_bound, plot_upper_bound = 0.0, 1.0

    def __init__(
        self,
        box_format: boxes.BoxFormat = "xyxy",
        iou_type: Literal["bbox", "segm"] = "bbox",
        iou_thresholds: Sequence[float] | None = None,
        rec_thresholds: Sequence[float] | None = None,
        max_detection_thresholds: Sequence[int] | None = None,
        class_metrics: bool = False,
        extended_summary: bool = False,
        average: Literal["macro", "micro"] = "macro",
        backend: str = "pycocotools",
        *,
        max_bins: int | None = 1536,
        **kwargs: Any,
    ) -> None:
        if iou_type not in ("bbox", "segm", ("bbox",), ("segm",)):
            raise InputValueError(f"iou_type is {iou_type!r}: pass 'bbox' or 'segm', with a metric for each")
        if rec_thresholds is not None and not (
            len(rec_thresholds) == 101 and np.allclose(rec_thresholds, np.arange(101) / 100)
        ):
            raise InputValueError("rec_thresholds must be left out: precision is taken at COCO's 101 recalls")
        if extended_summary:
            raise InputValueError(
                "extended_summary needs every detection: for a class's curve, use "
                "metric.accumulator.accumulator(label, iou)"
            )
        if average not in ("macro", "micro") or (class_metrics and average == "micro"):
            raise InputValueError(
                f"average is {average!r}: it must be 'macro' or, without class_metrics, 'micro'"
            )
        caps = (1, 10, 100) if max_detection_thresholds is None else max_detection_thresholds
        empty = DetectionAccumulator(
            box_format=box_format, iou_thresholds=iou_thresholds, max_detections=caps, max_bins=max_bins
        )
        super().__init__(empty, **kwargs)
        self.box_format, self.class_metrics, self.average = box_format, class_metrics, average
        self._by_masks = "segm" in iou_type

    def update(self, preds: Sequence[Mapping[str, Tensor]], target: Sequence[Mapping[str, Tensor]]) -> None:
        """Add images. If it raises an error, none of them has been added.

        Args:
            preds: A dict per image, with ``boxes`` (or ``masks``), ``scores`` and ``labels``.
            target: A dict per image, with ``boxes`` (or ``masks``), ``labels``, and optionally ``iscrowd``
                and ``area``.
        """
        ious = None
        # Anything else is left for the accumulator to refuse.
        if all(
            isinstance(side, Sequence) and all(isinstance(each, Mapping) for each in side)
            for side in (preds, target)
        ):
            if self._by_masks and len(preds) == len(target):
                ious = [
                    _mask_ious(*pair, image) for image, pair in enumerate(zip(preds, target, strict=True))
                ]
            preds = [self._prepared(each, None) for each in preds]
            target = [self._prepared(each, each.get("area")) for each in target]
        self.accumulator.update(preds, target, ious=ious)

    def _prepared(self, image: Mapping[str, Tensor], area: Any) -> dict[str, Any]:
        """torchmetrics takes an area of 0 as not given."""
        prepared: dict[str, Any] = {**image, "area": area}
        if self.average == "micro" and "labels" in image:
            prepared["labels"] = np.zeros(np.shape(image["labels"]), np.int64)
        own = None
        if self._by_masks and "masks" in image:
            own = _pixels(image["masks"]).sum(dim=1).double()
        elif (
            isinstance(area, Tensor)
            and not area.all()
            and np.shape(image.get("boxes", 0)) == (area.numel(), 4)
        ):
            corners = torch.as_tensor(image["boxes"]).double()
            own = (corners[:, 2:] - corners[:, :2] * (self.box_format == "xyxy")).prod(dim=1)
        if own is not None and (area is None or np.shape(area) == own.shape):
            given = own if area is None else torch.as_tensor(area).to(own)
            prepared["area"] = torch.where(given == 0, own, given)
        return prepared

    def compute(self) -> dict[str, Tensor]:
        """torchmetrics' figures, such as ``map`` and ``map_50``, with -1 for any that is undefined.

        pycocotools' ``map`` lies between ``map_lower`` and ``map_upper`` for any order of the images.
        """
        figures = self.accumulator.summary()
        results = {}
        for name, value in figures.items():
            if name.startswith(("map", "mar")):
                shown = value if self.class_metrics or not isinstance(value, list) else None
                results[name] = self._as_result(np.nan_to_num(np.array(shown, float), nan=-1))
        return {**results, "classes": torch.tensor(figures["classes"], dtype=torch.int64, device=self.device)}


def _pixels(masks: Any) -> Tensor:
    masks = torch.as_tensor(masks).detach()
    return masks.flatten(1) != 0 if masks.ndim > 1 else masks.new_zeros((0, 0), dtype=torch.bool)


def _mask_ious(pred: Mapping[str, Tensor], truth: Mapping[str, Tensor], image: int) -> Any:
    if "masks" not in pred or "masks" not in truth:
        raise InputValueError(f"image {image} of the batch has no 'masks', which iou_type='segm' needs")
    ours, theirs = torch.as_tensor(pred["masks"]), torch.as_tensor(truth["masks"])
    if not (len(ours) and len(theirs)):
        return []
    if (
        ours.ndim != 3
        or ours.shape[1:] != theirs.shape[1:]
        or any(((each != 0) & (each != 1)).any() for each in (ours, theirs))
    ):
        raise InputValueError(
            f"image {image} of the batch has masks of shapes {tuple(ours.shape)} and {tuple(theirs.shape)}: "
            "both must be (n, H, W) of one size, and hold only 0 and 1"
        )
    ours, theirs = _pixels(ours), _pixels(theirs).to(ours.device)
    # Counted in integers, which neither autocast nor a GPU's fast products can round.
    common = torch.stack([ours[:, each].sum(dim=1) for each in theirs], dim=1).cpu().numpy()
    areas = ours.sum(dim=1, keepdim=True).cpu().numpy()
    crowds = torch.as_tensor(truth.get("iscrowd", ())).cpu().numpy() == 1
    union = areas + theirs.sum(dim=1).cpu().numpy() - common
    return common / np.maximum(np.where(crowds, areas, union) if crowds.shape == (len(theirs),) else union, 1)

"""One evaluated accumulator, and its figures as plain data."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .. import OperatingPoint, PRAccumulator

POINT_FIELDS = ("threshold", "precision", "recall", "f1", "fpr", "tp", "fp", "fn", "tn", "exact")
#: What the curves of one accumulator may be, and the key of a record that lists them.
PARTS = {"class": "classes", "group": "groups", "model": "models"}


def for_json(value: Any) -> Any:
    """JSON has no NaN or infinity: one becomes null, and the other a string that ``float`` takes."""
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else "-Infinity" if value < 0 else "Infinity"
    return value


def _point(point: OperatingPoint, costs: Mapping[str, float]) -> dict[str, Any]:
    fields = {name: for_json(getattr(point, name)) for name in POINT_FIELDS}
    return {**fields, "cost": for_json(point.cost(**costs)), "least_cost": False} if costs else fields


@dataclass
class Result:
    #: An accumulator, or a function that makes it when it is needed.
    source: Any
    #: What tells it from the others: some of "score", "group" and "state".
    keys: dict[str, str] = field(default_factory=dict)
    classes: Sequence[str] | None = None
    #: Figures that the accumulator does not know, or that replace its own.
    extra: dict[str, Any] = field(default_factory=dict)
    #: Its summary and its point of best F1, if they were measured along with those of other groups.
    known: tuple[dict[str, Any], OperatingPoint | None] | None = None

    @cached_property
    def accumulator(self) -> Any:
        return self.source() if callable(self.source) else self.source

    def _parts(self) -> tuple[str, Sequence[Any]]:
        """What its curves are, if it has many, and their names."""
        accumulator = self.accumulator
        if hasattr(accumulator, "compare"):
            return "model", getattr(accumulator, "models", None) or list(accumulator.summary()["models"])
        if hasattr(accumulator, "keys"):
            return "group", accumulator.keys()
        if hasattr(accumulator, "__getitem__") or hasattr(accumulator, "classes"):
            return "class", [
                *map(
                    str,
                    self.classes
                    or (accumulator.classes if hasattr(accumulator, "classes") else range(len(accumulator))),
                )
            ]
        return "", ()

    def has_thresholds(self) -> bool:
        return self._parts()[0] in ("class", "group") or bool(self.binary_parts())

    def binary_parts(self) -> list[tuple[dict[str, Any], PRAccumulator]]:
        """Each curve that it holds, with its class, group or model where there are many."""
        accumulator, (word, names) = self.accumulator, self._parts()
        if ious := getattr(accumulator, "iou_thresholds", None):
            iou = min(ious, key=lambda iou: abs(iou - 0.5))
            parts = [accumulator.accumulator(label, iou) for label in accumulator.classes]
        else:
            parts = [accumulator[place] for place in (range(len(names)) if word == "class" else names)]
        if word:
            pairs = zip(names, parts, strict=True)
            return [({word: name}, part) for name, part in pairs if isinstance(part, PRAccumulator)]
        if hasattr(accumulator, "window"):
            return [({}, accumulator.window())]
        return [({}, accumulator)] if isinstance(accumulator, PRAccumulator) else []

    def rankings(self) -> list[tuple[dict[str, Any], Any]]:
        """The same for a state without thresholds, which can still be plotted."""
        word, names = self._parts()
        return (
            [({word: name}, self.accumulator[name]) for name in names] if word else [({}, self.accumulator)]
        )

    def record(self, thresholds: Sequence[float], costs: Mapping[str, float], best: bool) -> dict[str, Any]:
        """``summary()`` with the keys in front, and the operating points behind."""
        record = {**self.keys, **(self.known[0] if self.known else self.accumulator.summary()), **self.extra}
        if self.known and best:
            record["best_f1"] = self.known[1] and _point(self.known[1], {})
        if self.known and not (thresholds or costs):
            return record
        word, names = self._parts()
        if word == "class":
            record["class_names" if "map" in record else "classes"] = names
        if word == "model":
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # The sentences hold them.
                record["verdicts"] = [str(self.accumulator.compare(names[0], name)) for name in names[1:]]
        elif word and not (thresholds or costs or getattr(self.accumulator, "pinned_thresholds", ())):
            return record
        for keys, part in self.binary_parts():
            if best and not (word or self.known):
                point = part.best_threshold() if part.n_positive else None
                record["best_f1"] = point and _point(point, {})
            points = [_point(part.at(threshold), costs) for threshold in thresholds or part.pinned_thresholds]
            if costs and (point := part.best_threshold(**costs)):
                points.append({**_point(point, costs), "least_cost": True})
            if points:
                record.setdefault("operating_points", []).extend({**keys, **each} for each in points)
        return record


def telling_keys(results: Sequence[Result]) -> list[str]:
    """The keys worth showing: the group always, and the others where they differ."""
    return [key for key in results[0].keys if key == "group" or len({r.keys[key] for r in results}) > 1]


def title(result: Result, keys: Sequence[str]) -> str:
    return ", ".join(result.keys[key] or "(empty)" for key in keys)

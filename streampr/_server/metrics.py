"""The Prometheus metrics, read from the monitor at each scrape.

An undefined figure is NaN, and NaN never satisfies ``<``. So states have gauges of their own, which are
always 0 or 1. Users' names appear only as the values of labels.
"""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .._errors import InputError
from .._wire import DROP_REASONS
from ..monitor import STATES
from .service import Service

#: Each gauge's name, the key that holds its value, and its help.
Gauges = dict[str, tuple[str, str]]

_WINDOW: Gauges = {
    "average_precision": ("average_precision", "Average precision of the labelled rows."),
    "average_precision_lower": ("average_precision_lower", "Guaranteed lower bound of AP, from binning."),
    "average_precision_upper": ("average_precision_upper", "Guaranteed upper bound of AP, from binning."),
    "average_precision_resolved": ("resolved", "0 if the bounds are too wide to trust AP, else 1."),
    "average_precision_ci_lower": (
        "average_precision_ci_lower",
        "Lower end of AP's 95% confidence interval.",
    ),
    "average_precision_ci_upper": (
        "average_precision_ci_upper",
        "Upper end of AP's 95% confidence interval.",
    ),
    "average_precision_defined": ("defined", "1 if the window has positives, else 0."),
    "roc_auc": ("roc_auc", "Area under the ROC curve."),
    "positives": ("n_positive", "Positives in the window."),
    "negatives": ("n_negative", "Negatives in the window."),
    "unlabelled": ("n_unlabelled", "Predictions in the window that have no label."),
    "label_coverage": ("label_coverage", "Share of the window's predictions that have a label."),
    "labels_biased": ("labels_biased", "1 if having a label depends on the score, so the figures mislead."),
    "precision": ("precision", "Precision at the deployed threshold."),
    "recall": ("recall", "Recall at the deployed threshold."),
    "score_drift_psi": ("psi", "Population stability index of the scores against the reference."),
    "score_drift_ks": ("ks", "Kolmogorov-Smirnov distance of the scores from the reference."),
    "score_drift_ks_upper": ("ks_upper", "Guaranteed upper bound of the KS distance, from binning."),
    "estimated_average_precision": ("estimated_average_precision", "AP from scores; misses concept drift."),
    "estimated_average_precision_lower": ("estimated_average_precision_lower", "Lower end of estimated AP."),
    "estimated_average_precision_upper": ("estimated_average_precision_upper", "Upper end of estimated AP."),
    "estimated_precision": ("estimated_precision", "Precision at the deployed threshold, from scores."),
    "estimated_recall": ("estimated_recall", "Recall at the deployed threshold, from scores."),
}
_CLASS: Gauges = {
    "class_average_precision": ("average_precision", "Average precision of one of the worst classes."),
    "class_average_precision_lower": ("average_precision_lower", "Guaranteed lower bound of the class's AP."),
    "class_average_precision_upper": ("average_precision_upper", "Guaranteed upper bound of the class's AP."),
    "class_positives": ("n_positive", "Positives of the class."),
}
_SLICE: Gauges = {
    "slice_average_precision": ("average_precision", "Average precision of one of the worst slices."),
    "slice_average_precision_lower": ("average_precision_lower", "Guaranteed lower bound of the slice's AP."),
    "slice_average_precision_upper": ("average_precision_upper", "Guaranteed upper bound of the slice's AP."),
    "slice_positives": ("n_positive", "Positives in the slice."),
}
_MODEL: Gauges = {
    "waiting_predictions": ("n_waiting", "Predictions that wait for a label."),
    "last_label_timestamp_seconds": ("last_label_time", "When a label last reached this model."),
}
_ALERT: Gauges = {
    "alert_value": ("value", "The value that the alert rule checked."),
    "alert_limit": ("limit", "The limit that the alert's value must not cross."),
    "alert_silenced": ("silenced", "1 while the alert is silenced, else 0."),
}
_COUNTERS = {
    "predictions": "Predictions received.",
    "labels": "Labels received.",
    "labelled_rows": "Rows that came with their labels.",
    "repeated_predictions": "Predictions that had been seen before.",
    "repeated_labels": "Labels that had been seen before.",
    "repeated_batches": "Batches whose batch_id had been seen before.",
    "changed_labels": "Labels that replaced another.",
    "outdated_labels": "Labels ignored for being older than the stored one.",
    "too_late_labels": "Labels that came after label_timeout.",
    "expired_predictions": "Predictions that never got a label.",
    "expired_labels": "Labels that never got a prediction.",
    "assumed_negatives": "Predictions counted as negative because no label came.",
    "overflow_rows": "Rows put in the overflow slice.",
    "too_old_rows": "Rows older than the retention.",
    "refused_timestamps": "Rows rejected for an impossible timestamp.",
    "omitted_rows": "Rows skipped for a NaN or null.",
    "deleted_rows": "Rows deleted on request.",
    "forgotten_ids": "Ids forgotten on request.",
    "set_aside_messages": "Kafka messages and webhook events that were rejected.",
}

Samples = list[tuple[dict[str, str], dict[str, Any]]]


def _gauges(table: Gauges, rows: Samples) -> Iterator[Metric]:
    for name, (key, meaning) in table.items():
        family = GaugeMetricFamily(f"streampr_{name}", meaning)
        for labels, values in rows:
            if key in values:
                family.add_sample(
                    family.name, labels, math.nan if values[key] is None else float(values[key])
                )
        yield family


def _gauge(name: str, meaning: str, samples: list[tuple[dict[str, str], Any]]) -> Iterator[Metric]:
    return _gauges({name: ("", meaning)}, [(labels, {"": value}) for labels, value in samples])


def _slice_label(values: dict[str, str]) -> str:
    """Such as ``country="DE"``. The quotes keep apart two slices whose values hold commas."""
    return ",".join(f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in values.items())


def _worst_first(report: dict[str, Any]) -> float:
    return math.inf if report["average_precision"] is None else report["average_precision"]


def _counter(name: str, meaning: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"streampr_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


class Exporter(Collector):
    def __init__(self, service: Service, overloads: Mapping[str, int]) -> None:
        self._service, self._overloads = service, overloads
        self._lock = threading.Lock()
        self._kept: list[Metric] = []
        self._kept_until, self._kept_for = -math.inf, service.config
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    def text(self) -> bytes:
        return generate_latest(self._registry)

    def collect(self) -> Iterator[Metric]:
        yield from self._window_gauges()
        yield from self._alert_gauges()
        counters = self._service.monitor.counters()
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"streampr_{name}", meaning, counters.get(name, 0))
        yield from _gauge(
            "orphan_labels", "Labels that wait for a prediction.", [({}, counters["orphan_labels"])]
        )
        kept = self._service.feed.counts()
        drops = {reason: kept.get(f"dropped_{reason}", 0) for reason in (*DROP_REASONS, "other")}
        yield _counter("client_dropped_rows", "Rows that clients have dropped.", "reason", drops)
        yield _counter(
            "overloaded_requests", "Requests refused because of overload.", "lane", self._overloads
        )
        reloaded = self._service.config_error is None
        yield from _gauge("config_ok", "0 if the last reload of the config failed, else 1.", [({}, reloaded)])
        tasks = self._service.tasks
        working = [({"task": name}, task.error is None) for name, task in tasks.items()]
        yield from _gauge("task_up", "0 while a background task fails, else 1.", working)
        lags = getattr(tasks.get("kafka"), "lag", {}).items()
        behind = [({"topic": topic, "partition": str(number)}, lag) for (topic, number), lag in lags]
        yield from _gauge("kafka_lag", "Kafka messages not yet read.", behind)

    def _window_gauges(self) -> list[Metric]:
        with self._lock:
            started = time.monotonic()
            if started >= self._kept_until or self._kept_for is not self._service.config:
                self._kept_for = self._service.config
                self._kept = list(self._read_windows())
                # Where this is slow, scrapes get at most a tenth of the monitor's time.
                cost = time.monotonic() - started
                self._kept_until = started + (10 * cost if cost > 1 else 0)
            return self._kept

    def _read_windows(self) -> Iterator[Metric]:
        monitor, worst = self._service.monitor, self._service.config.metrics.worst_slices
        models = monitor.models()
        windows: Samples = []
        slices: Samples = []
        classes: Samples = []
        for about in models:
            for name, seconds in self._service.config.windows(monitor.options["pane"]).items():
                labels = {"model": about["model"], "window": name}
                span = {"model": about["model"], "last": seconds}
                windows.append((labels, whole := self._read_window(span)))
                ranked = sorted(whole.get("classes") or (), key=_worst_first)
                classes += [
                    ({**labels, "class_name": str(each["class_name"])}, each) for each in ranked[:worst]
                ]
                for by in about["slices"] if worst else ():
                    for report in monitor.by_slice(by, **span)[:worst]:
                        slices.append(({**labels, "by": by, "value": report["slice"][by]}, report))
        yield from _gauges(_WINDOW, windows)
        yield from _gauges(_CLASS, classes)
        yield from _gauges(_SLICE, slices)
        yield from _gauges(_MODEL, [({"model": about["model"]}, about) for about in models])

    def _read_window(self, span: dict[str, Any]) -> dict[str, Any]:
        settings = self._service.config.model(span["model"])
        report = self._service.monitor.report(**span, threshold=settings.threshold)
        report["defined"] = report["average_precision"] is not None
        report["resolved"] = not report.get("bounds_note")
        if not settings.reference:
            return report
        try:
            return {**self._service.drift(span, settings.threshold), **report}
        except InputError:
            # A reference that has expired must not take the other metrics with it.
            return {**dict.fromkeys(["psi", "ks", "estimated_average_precision"]), **report}

    def _alert_gauges(self) -> Iterator[Metric]:
        rows: Samples = [
            ({"rule": alert["rule"], "model": alert["model"], "slice": _slice_label(alert["slice"])}, alert)
            for alert in self._service.monitor.alerts()
        ]
        for _, alert in rows:
            alert["silenced"] = alert.get("silenced_until") is not None
        yield from _gauges(_ALERT, rows)
        states = [
            ({**labels, "state": state}, alert["state"] == state)
            for labels, alert in rows
            for state in STATES
        ]
        yield from _gauge(
            "alert_state", "1 for the state that the alert is in, and 0 for the others.", states
        )

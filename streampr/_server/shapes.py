"""The shapes of the routes' answers, for OpenAPI."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

Time = Annotated[float, Field(description="Epoch seconds.")]
Score = float | Literal["Infinity", "-Infinity"]
State = Literal["ok", "firing", "not_enough_data", "labels_stalled"]


class ErrorShape(BaseModel):
    error: str


class ReceiptShape(BaseModel):
    """The rows are on disk."""

    received: int
    changed: int = Field(description="The rows that changed something. A repeat does not.")


class DriftShape(BaseModel):
    """The scores against those of the reference period, and the AP that its calibration predicts."""

    start: Time | None
    end: Time | None
    n_predictions: float
    n_reference: float
    ks: float | None
    ks_p_value: float | None
    psi: float | None
    js_distance: float | None
    estimated_average_precision: float | None = Field(description="Blind to concept drift.")
    estimated_prevalence: float | None
    is_estimate: Literal[True]
    note: str


class ReportShape(BaseModel):
    """One window. The fields from ``threshold`` on are there if a threshold is given or configured."""

    start: Time | None
    end: Time | None
    average_precision: float | None
    average_precision_lower: float | None = Field(description="A certain bound, from binning.")
    average_precision_upper: float | None
    average_precision_ci_lower: float | None = Field(description="The 95% confidence interval.")
    average_precision_ci_upper: float | None
    exact: bool
    roc_auc: float | None
    prevalence: float | None
    n_positive: float
    n_negative: float
    n_omitted: int
    n_predictions: float
    n_labelled: float
    n_unlabelled: float
    n_waiting: float
    n_expired: float
    n_assumed_negative: float
    label_coverage: float | None
    final: bool
    threshold: Score | None = None
    threshold_exact: bool | None = None
    precision: float | None = None
    recall: float | None = None
    tp: float | None = None
    fp: float | None = None
    fn: float | None = None
    tn: float | None = None


class StepShape(ReportShape):
    drift: DriftShape | None = None


class HistoryShape(BaseModel):
    steps: list[StepShape] = Field(description="Oldest first.")


class SliceReportShape(ReportShape):
    slice: dict[str, str]


class SlicesShape(BaseModel):
    slices: list[SliceReportShape] = Field(description="Lowest AP first.")


class CurveShape(BaseModel):
    """True points of the curve, at descending thresholds."""

    average_precision: float | None
    thresholds: list[Score]
    tp: list[float]
    fp: list[float]
    fn: list[float]
    tn: list[float]
    precision: list[float | None]
    recall: list[float | None]
    fpr: list[float | None]


class AlertShape(BaseModel):
    rule: str
    model: str
    metric: str
    threshold: float | None
    slice: dict[str, str]
    state: State
    reason: str
    value: float | None
    lower: float | None
    upper: float | None
    limit: float | None
    n_positive: float
    label_coverage: float | None
    start: Time
    end: Time
    since: Time
    checked: Time


class AlertsShape(BaseModel):
    alerts: list[AlertShape]


class EventShape(AlertShape):
    id: int
    previous: State | None
    time: Time


class EventsShape(BaseModel):
    events: list[EventShape] = Field(description="Oldest first.")


class ModelShape(BaseModel):
    model: str
    start: Time | None
    end: Time | None
    slices: dict[str, list[str]]
    n_slices: int
    n_waiting: int
    last_label_time: Time | None
    threshold: float | None
    reference: tuple[Time, Time] | None


class ModelsShape(BaseModel):
    models: list[ModelShape]


class TaskStatusShape(BaseModel):
    error: str | None
    last_success: Time | None


class StatusShape(BaseModel):
    version: str
    time: Time
    options: dict[str, Any] = Field(description="The monitor's options, with durations in seconds.")
    counters: dict[str, int]
    tasks: dict[str, TaskStatusShape]


class MessageSetAsideShape(BaseModel):
    id: int
    time: Time
    source: str
    position: str = Field(description="For Kafka, topic/partition/offset.")
    reason: str
    payload: str = Field(description="Its first 64 KiB, with bytes that are not UTF-8 escaped.")


class SetAsideShape(BaseModel):
    messages: list[MessageSetAsideShape] = Field(description="Newest first.")


class HealthShape(BaseModel):
    status: Literal["ok", "failing"]

"""The shapes of the routes' answers, for OpenAPI."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from ..monitor import STATES

Time = Annotated[float, Field(description="Epoch seconds.")]
Score = float | Literal["Infinity", "-Infinity"]
State = Annotated[str, Field(json_schema_extra={"enum": list(STATES)})]
Where = dict[str, list[str]] | None
BYTES: dict[Any, Any] = {200: {"content": {"application/octet-stream": {}}}}


class ErrorShape(BaseModel):
    error: str


class DoneShape(BaseModel):
    done: Literal[True]


class DeletedShape(BaseModel):
    deleted: float = Field(description="Rows.")


class ForgottenShape(BaseModel):
    forgotten: int = Field(description="The ids that were found.")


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
    ks_upper: float | None = Field(description="A certain bound, from binning.")
    drift_note: str | None = Field(description="Set if the bins may hide a drift.")
    ks_p_value: float | None
    psi: float | None
    js_distance: float | None
    estimated_average_precision: float | None = Field(description="Blind to concept drift.")
    estimated_average_precision_lower: float | None = Field(description="The interval, bounds included.")
    estimated_average_precision_upper: float | None
    estimated_prevalence: float | None
    estimated_precision: float | None = Field(None, description="At the threshold, if there is one.")
    estimated_recall: float | None = None
    reference_labels_biased: bool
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
    labels_biased: bool = Field(description="Having a label depends on the score, and no weights mend it.")
    final: bool
    classes: list[dict[str, Any]] | None = Field(None, description="Each class's figures, if multiclass.")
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
    reference_average_precision: float | None = Field(
        None, description="With a reference, like the next two."
    )
    change: float | None = None
    contribution: float | None = Field(None, description="The AP that the whole would regain without it.")


class SlicesShape(BaseModel):
    slices: list[SliceReportShape] = Field(description="Lowest AP first, or greatest contribution.")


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


class PointShape(BaseModel):
    threshold: Score
    tp: float
    fp: float
    fn: float
    tn: float
    precision: float | None
    recall: float | None


class BestThresholdShape(BaseModel):
    point: PointShape | None = Field(description="Null if no threshold meets the constraint.")


class ComparisonShape(BaseModel):
    baseline: str
    candidate: str
    metric: str
    baseline_value: float | None
    candidate_value: float | None
    difference: float | None = Field(description="The candidate's less the baseline's.")
    lower: float | None
    upper: float | None
    p_value: float | None
    paired: bool
    verdict: Literal["better", "worse", "no_clear_difference", "cannot_judge"]
    note: str | None
    start: Time | None
    end: Time | None


class SilenceShape(BaseModel):
    id: int
    rule: str
    where: Where
    comment: str
    start: Time
    end: Time


class SilencesShape(BaseModel):
    silences: list[SilenceShape]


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
    # An alert that an earlier release recorded lacks the rest.
    class_name: str | None = None
    baseline: str | None = None
    where: Where = None
    reference: tuple[Time, Time] | None = None
    reference_model: str | None = None
    onset: Time | None = Field(None, description="When the fall began.")
    leading_slices: list[dict[str, Any]] | None = None
    cause: str | None = Field(None, description="The onset and the leading slices, in words.")
    silenced_until: Time | None = None


class AlertsShape(BaseModel):
    alerts: list[AlertShape]


class EventShape(AlertShape):
    id: int
    previous: State | None
    link: str = Field(description="The dashboard's view of this event.")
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
    reference_model: str | None
    classes: list[str] | None


class ModelsShape(BaseModel):
    models: list[ModelShape]


class TaskStatusShape(BaseModel):
    error: str | None
    last_success: Time | None
    leading: bool = Field(description="False while another replica does this work.")


class StatusShape(BaseModel):
    version: str
    time: Time
    options: dict[str, Any] = Field(description="The monitor's options, with durations in seconds.")
    counters: dict[str, int]
    tasks: dict[str, TaskStatusShape]
    config_error: str | None = Field(description="Why the last reload was refused.")
    can_write: bool = Field(description="With this request's token, on this service.")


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

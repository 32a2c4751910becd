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


class Shape(BaseModel):
    def __init_subclass__(cls) -> None:
        """Generated clients name their classes after OpenAPI's components, so those names never change."""
        cls.__name__ = cls.__qualname__ = cls.__name__.removesuffix("Shape")


class ErrorShape(Shape):
    error: str


class DoneShape(Shape):
    done: Literal[True]


class DeletedShape(Shape):
    deleted: float = Field(description="The number of rows.")


class ForgottenShape(Shape):
    forgotten: int = Field(description="The number of ids that were found.")


class ReceiptShape(Shape):
    """The rows are on disk."""

    received: int
    changed: int = Field(description="The rows that changed something. A repeat does not.")


class DriftShape(Shape):
    """Score drift from the reference period, and the AP that the reference's calibration predicts."""

    start: Time | None
    end: Time | None
    n_predictions: float
    n_reference: float
    ks: float | None
    ks_upper: float | None = Field(description="A guaranteed bound, from binning.")
    drift_note: str | None = Field(description="Set if the bins may hide a drift.")
    ks_p_value: float | None
    psi: float | None
    js_distance: float | None
    estimated_average_precision: float | None = Field(description="It cannot see concept drift.")
    estimated_average_precision_lower: float | None = Field(description="Its confidence interval and bounds.")
    estimated_average_precision_upper: float | None
    estimated_prevalence: float | None
    threshold: float | None = None
    estimated_precision: float | None = Field(None, description="At the threshold, if there is one.")
    estimated_recall: float | None = None
    reference_labels_biased: bool
    is_estimate: Literal[True]
    note: str


class ReportShape(Shape):
    """One window. The fields from `threshold` on are present if a threshold is given or configured."""

    start: Time | None
    end: Time | None
    average_precision: float | None
    average_precision_lower: float | None = Field(description="A guaranteed bound, from binning.")
    average_precision_upper: float | None
    average_precision_ci_lower: float | None = Field(description="The 95% confidence interval.")
    average_precision_ci_upper: float | None
    exact: bool
    bounds_note: str | None = Field(None, description="Why the bounds are wide, if they are.")
    bounds_range: tuple[Score, Score] | None = Field(None, description="The scores that make them wide.")
    roc_auc: float | None
    prevalence: float | None
    n_positive: float
    n_negative: float
    n_missed: float = 0
    n_omitted: int
    n_bins: int | None = None
    n_predictions: float
    n_labelled: float
    n_unlabelled: float
    n_waiting: float
    n_expired: float
    n_assumed_negative: float
    label_coverage: float | None
    labels_biased: bool = Field(description="Having a label depends on the score; no weights correct it.")
    final: bool
    classes: list[dict[str, Any]] | None = Field(None, description="Each class's metrics, if multiclass.")
    threshold: Score | None = None
    threshold_exact: bool | None = None
    precision: float | None = None
    precision_ci_lower: float | None = None
    precision_ci_upper: float | None = None
    recall: float | None = None
    recall_ci_lower: float | None = None
    recall_ci_upper: float | None = None
    tp: float | None = None
    fp: float | None = None
    fn: float | None = None
    tn: float | None = None


class StepShape(ReportShape):
    drift: DriftShape | None = None


class HistoryShape(Shape):
    steps: list[StepShape] = Field(description="Oldest first.")


class SliceReportShape(ReportShape):
    slice: dict[str, str]
    reference_average_precision: float | None = Field(
        None, description="With a reference, like the next two."
    )
    change: float | None = None
    contribution: float | None = Field(None, description="The overall AP lost by this slice's change.")


class SlicesShape(Shape):
    slices: list[SliceReportShape] = Field(description="Lowest AP first, or greatest contribution.")


class CurveShape(Shape):
    """Exact points of the curve, at descending thresholds."""

    average_precision: float | None
    thresholds: list[Score]
    tp: list[float]
    fp: list[float]
    fn: list[float]
    tn: list[float]
    precision: list[float | None]
    recall: list[float | None]
    fpr: list[float | None]


class PointShape(Shape):
    threshold: Score
    tp: float
    fp: float
    fn: float
    tn: float
    precision: float | None
    recall: float | None


class BestThresholdShape(Shape):
    point: PointShape | None = Field(description="Null if no threshold meets the constraint.")


class ComparisonShape(Shape):
    baseline: str
    candidate: str
    metric: str
    baseline_value: float | None
    candidate_value: float | None
    difference: float | None = Field(description="The candidate's value minus the baseline's.")
    lower: float | None
    upper: float | None
    p_value: float | None
    paired: bool
    labels_biased: bool
    verdict: Literal["better", "worse", "no_clear_difference", "cannot_judge"]
    note: str | None
    start: Time | None
    end: Time | None


class SilenceShape(Shape):
    id: int
    rule: str
    where: Where
    comment: str
    start: Time
    end: Time


class SilencesShape(Shape):
    silences: list[SilenceShape]


class AlertShape(Shape):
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
    onset: Time | None = Field(None, description="When the drop began.")
    leading_slices: list[dict[str, Any]] | None = None
    cause: str | None = Field(None, description="The onset and the leading slices, in words.")
    silenced_until: Time | None = None


class AlertsShape(Shape):
    alerts: list[AlertShape]


class EventShape(AlertShape):
    id: int
    previous: State | None
    link: str = Field(description="The dashboard's view of this event.")
    time: Time


class EventsShape(Shape):
    events: list[EventShape] = Field(description="Oldest first.")


class ModelShape(Shape):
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
    task: str | None
    classes: list[str] | None


class ModelsShape(Shape):
    models: list[ModelShape]


class TaskStatusShape(Shape):
    error: str | None
    last_success: Time | None
    leading: bool = Field(description="False while another replica does this work.")


class StatusShape(Shape):
    version: str
    time: Time
    options: dict[str, Any] = Field(description="The monitor's options, with durations in seconds.")
    counters: dict[str, int]
    tasks: dict[str, TaskStatusShape]
    config_error: str | None = Field(description="Why the last reload failed.")
    can_write: bool = Field(description="With this request's token, on this service.")


class MessageSetAsideShape(Shape):
    id: int
    time: Time
    source: str
    position: str = Field(description="For Kafka, topic/partition/offset.")
    reason: str
    payload: str = Field(description="Its first 64 KiB, with bytes that are not UTF-8 escaped.")


class SetAsideShape(Shape):
    messages: list[MessageSetAsideShape] = Field(description="Newest first.")


class HealthShape(Shape):
    status: Literal["ok", "failing"]

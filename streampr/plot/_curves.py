"""The three plots. They draw what the measures give, and raise before they draw anything."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from .._histogram import Floats
from .._measures import Counts, areas, band, curve, prevalence, roc, step_ap
from ._axis import Axis, Scale, choose_axis
from ._canvas import GREY, Canvas, figure_text, visible
from ._models import Subject, Threshold, checked_threshold, marks, snapshots

_VISIBLE_WIDTH = 1e-3
_BAND_CELLS = 1024
_UNIT_RANGE = (-0.02, 1.02)
_CHANCE: dict[str, Any] = {"linestyle": ":", "linewidth": 1.2}
_STEPS_DOWN: dict[str, Any] = {"drawstyle": "steps-post"}


def _draw_ranking(canvas: Canvas, index: int, model: Subject) -> None:
    label = model.label(figure_text("MAP", model.data["mean_average_precision"]) + ", interpolated precision")
    canvas.curve(
        areas.ELEVEN_RECALLS, np.array(model.data["interpolated_precision"], float), label, index, marker="."
    )


def _draw_pr(canvas: Canvas, index: int, model: Subject, wanted: list[float] | None) -> None:
    counts: Counts = model.data
    ap = step_ap.step_ap(counts)
    wide = ap.upper - ap.lower > _VISIBLE_WIDTH
    label = model.label(
        figure_text("AP", ap.estimate) + (f" ({ap.lower:.3f} to {ap.upper:.3f})" if wide else "")
    )
    if not counts.positive.any():
        canvas.curve([], [], label, index)
        return
    precision, recall = curve.precision_and_recall(counts)
    kept = visible(recall, precision)
    # Each precision holds over the recall that its threshold gains, so the area under the steps is the AP.
    x, y = np.append(0.0, recall[kept]), np.append(precision[0], precision[kept])
    marked = marks(counts, [] if canvas.crowded else wanted)
    colour = canvas.curve(x, y, label + marked.note, index, drawstyle="steps-pre")
    if canvas.crowded:
        return
    if wide:
        edges, lower, upper = band.band(counts, _BAND_CELLS)
        sides = np.append(lower, lower[-1]), np.append(upper, upper[-1])
        canvas.ax.fill_between(edges, *sides, step="post", color=colour, alpha=0.2, linewidth=0)
        canvas.key("left open by binning", linewidth=8, alpha=0.3, solid_capstyle="butt")
    chance = [prevalence.chance_precision(counts)] * 2
    shared = [line for line in canvas.ax.lines if np.array_equal(line.get_ydata(), chance)]
    shared = [
        line for line in shared if line.get_linestyle() == ":" and np.max(line.get_xdata()) == recall[-1]
    ]
    for line in shared:
        line.set_color(GREY)
    if not shared:
        canvas.ax.plot([0, recall[-1]], chance, color=colour, zorder=1.5, **_CHANCE)
    canvas.key("chance", **_CHANCE)
    for place, (point, name) in enumerate(marked.points):
        canvas.point(point.recall, point.precision, name, place, colour)


def pr_curve(accumulators: Any, *, ax: Axes | None = None, threshold: Threshold = "best") -> Axes:
    """Plot precision against recall, with each curve's AP in the legend and its chance level dotted.

    If the bounds on AP are more than 0.001 wide, a band shows where the exact curve can lie. A
    `RankingAccumulator` is drawn by its interpolated precision at eleven recalls.

    Args:
        accumulators: An accumulator, or a dict of them by name.
        ax: The axes to draw on. By default a new figure is made.
        threshold: The points to mark: a threshold, several, `"best"` for the best F1, or `None`.

    Returns:
        The axes.

    Examples:
        >>> from streampr import PRAccumulator, plot
        >>> acc = PRAccumulator()
        >>> acc.update([1, 0, 1, 0], [0.9, 0.8, 0.7, 0.1])
        >>> plot.pr_curve({"my model": acc}).figure.savefig("curve.png")
    """
    models, wanted = snapshots(accumulators, rankings=True), checked_threshold(threshold)
    canvas = Canvas(ax, len(models), "Recall", "Precision")
    canvas.ax.set_xlim(_UNIT_RANGE)
    for index, model in enumerate(models):
        if isinstance(model.data, Counts):
            _draw_pr(canvas, index, model, wanted)
        else:
            _draw_ranking(canvas, index, model)
    return canvas.finish()


def roc_curve(accumulators: Any, *, ax: Axes | None = None, threshold: Threshold = "best") -> Axes:
    """Plot recall against the false positive rate, with ROC AUC in the legend, and return the axes.

    The arguments are those of `pr_curve`. Tied scores and shared bins are drawn as straight lines.
    """
    models, wanted = snapshots(accumulators), checked_threshold(threshold)
    canvas = Canvas(ax, len(models), "False positive rate", "Recall (true positive rate)")
    canvas.ax.set_xlim(_UNIT_RANGE)
    for index, model in enumerate(models):
        points = curve.curve(model.data)
        kept = visible(points.fpr, points.recall)
        marked = marks(model.data, wanted)
        label = model.label(figure_text("AUC", roc.roc_auc(model.data).estimate)) + marked.note
        colour = canvas.curve(
            np.append(0.0, points.fpr[kept]), np.append(0.0, points.recall[kept]), label, index
        )
        for place, (point, name) in enumerate(marked.points):
            canvas.point(point.fpr, point.recall, name, place, colour)
    canvas.ax.plot([0, 1], [0, 1], color=GREY, zorder=1.5, **_CHANCE)
    canvas.key("chance", **_CHANCE)
    return canvas.finish()


def _along_axis(counts: Counts, axis: Axis) -> tuple[Floats, dict[str, Floats]]:
    """Each value holds from its threshold down to the next, and the last one to the end of the axis."""
    points = curve.curve(counts)
    columns = {"precision": points.precision, "recall": points.recall, "F1": points.f1}
    kept = visible(axis.position(points.thresholds), *columns.values())
    x = np.clip(np.append(points.thresholds[kept], axis.low), axis.low, axis.high)
    return x, {name: np.append(y[kept], y[-1] if len(y) else np.nan) for name, y in columns.items()}


def threshold_curve(
    accumulators: Any, *, ax: Axes | None = None, threshold: Threshold = "best", scale: Scale | None = None
) -> Axes:
    """Plot precision, recall and F1 against the threshold, and return the axes.

    The axis spans all but the lowest and highest 0.2% of each class's scores, which are drawn at its ends.

    Args:
        accumulators, ax, threshold: As in `pr_curve`.
        scale: `"linear"`, `"log"` or `"logit"`. By default the one that spreads the scores out best.
    """
    models, wanted = snapshots(accumulators), checked_threshold(threshold)
    marked = [marks(model.data, wanted) for model in models]
    shown = [point.threshold for each in marked for point, _ in each.points]
    axis = choose_axis([model.data for model in models], scale, shown)
    canvas = Canvas(ax, len(models), "Threshold", "Precision, recall, F1")
    canvas.use_axis(axis)
    for index, model in enumerate(models):
        x, columns = _along_axis(model.data, axis)
        if len(models) == 1:
            for measure, y in columns.items():
                label = model.label(measure) + (marked[0].note.replace(" F1", "") if measure == "F1" else "")
                colour = canvas.curve(x, y, label, 0, **_STEPS_DOWN)
        else:
            colour = canvas.curve(x, columns["F1"], model.name + marked[index].note, index, **_STEPS_DOWN)
            canvas.key("F1")
            for measure, dashes in () if canvas.crowded else (("precision", "--"), ("recall", ":")):
                canvas.ax.plot(
                    x, columns[measure], color=colour, linestyle=dashes, linewidth=1, **_STEPS_DOWN
                )
                canvas.key(measure, linestyle=dashes)
        for place, (point, name) in enumerate(marked[index].points):
            canvas.point(float(np.clip(point.threshold, axis.low, axis.high)), point.f1, name, place, colour)
    return canvas.finish()

"""Drawing that the plots share: axes, a style for each model, operating points and the legend."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogitLocator, NullFormatter
from numpy.typing import NDArray

from .._histogram import Floats
from ._axis import Axis

GREY = "0.45"
_COLOURS = 10
_NAMED_CURVES = 20
_LEGEND_INSIDE = 10
_MARKERS = "osD^vP"
_RESOLUTION = 4096


def visible(*coordinates: Floats) -> NDArray[np.bool_]:
    """Which points of a path in the unit square to draw: the first and last in each cell of a fine grid."""
    moved = np.diff(np.floor(np.nan_to_num(coordinates) * _RESOLUTION), axis=1).any(axis=0)
    return (np.append(True, moved) | np.append(moved, True))[: len(coordinates[0])]


def figure_text(name: str, value: float | None) -> str:
    return f"{name} undefined" if value is None or math.isnan(value) else f"{name} {value:.3f}"


def _probability_text(value: float, _: Any) -> str:
    if 0.001 <= round(value, 12) <= 0.999:
        return f"{value:.6g}"
    digits, power = f"{min(value, 1 - value):.2e}".split("e")
    return f"{'1−' if value > 0.5 else ''}{float(digits):g}e{int(power)}"


def new_axes(**options: Any) -> Axes:
    from matplotlib import pyplot  # picks a backend, which a caller with its own axes does not need

    return pyplot.subplots(layout="constrained", **options)[1]


class Canvas:
    def __init__(self, ax: Axes | None, curves: int, xlabel: str, ylabel: str) -> None:
        self.ax = ax = ax or new_axes()
        #: Too many curves to tell apart: they are drawn alike, with one entry in the legend.
        self.crowded = curves > _NAMED_CURVES
        self._curves = curves
        ax.set(xlabel=xlabel, ylabel=ylabel, ylim=(-0.02, 1.02))
        ax.grid(True, color="0.92")
        ax.set_axisbelow(True)

    def curve(self, x: Any, y: Any, label: str, index: int, **style: Any) -> Any:
        """Draw the curve of the model with this index, and return its colour."""
        if self.crowded:
            style = {**style, "color": "C0", "alpha": 0.25, "linewidth": 0.7}
            label = "_" if index else f"{self._curves:,} curves"
        elif index >= _COLOURS:
            style = {"linestyle": "-.", **style}
        return self.ax.plot(x, y, label=label, **style)[0].get_color()

    def key(self, label: str, **style: Any) -> None:
        """Explain a kind of mark in the legend, once."""
        if label not in self.ax.get_legend_handles_labels()[1]:
            self.ax.add_line(Line2D([], [], label=label, **{"color": GREY, **style}))

    def point(self, x: float, y: float, label: str, index: int, colour: Any) -> None:
        """Mark a model's operating point with this index."""
        if not (self.crowded or math.isnan(x) or math.isnan(y)):
            style: dict[str, Any] = {"linestyle": "", "markeredgecolor": "white", "markersize": 8}
            style["marker"] = _MARKERS[index % len(_MARKERS)]
            self.ax.plot([x], [y], color=colour, zorder=3, **style)
            self.key(label, **style)

    def use_axis(self, axis: Axis) -> None:
        if axis.scale != "linear":
            self.ax.set(xscale=axis.scale, xlabel=f"{self.ax.get_xlabel()} ({axis.scale} scale)")
        if axis.scale == "logit":
            self.ax.xaxis.set_major_locator(LogitLocator(nbins=6))
            self.ax.xaxis.set_major_formatter(_probability_text)
            self.ax.xaxis.set_minor_formatter(NullFormatter())
        self.ax.update_datalim([(axis.low, 0), (axis.high, 1)])
        self.ax.margins(x=0.02)

    def finish(self) -> Axes:
        handles, labels = self.ax.get_legend_handles_labels()
        # The models come first, then the keys.
        order = sorted(range(len(labels)), key=lambda i: getattr(handles[i], "get_color", str)() == GREY)
        place: dict[str, Any] = {"loc": "best"}
        if len(labels) > _LEGEND_INSIDE:
            place = {"loc": "upper left", "bbox_to_anchor": (1.01, 1)}
        self.ax.legend([handles[i] for i in order], [labels[i] for i in order], fontsize="small", **place)
        return self.ax

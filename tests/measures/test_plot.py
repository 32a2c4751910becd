"""What the plots draw, read back from their artists and from the saved SVG; and the notebook table."""

import io
import re
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib import pyplot, rc_context
from matplotlib.figure import Figure

import streampr
from benchmarks.streams import make
from streampr import PRAccumulator, plot
from streampr._measures.band import band
from tests.measures.samples import filled, random_rows
from tests.support import ROOT

B = [1, 0, 1], [0.9, 0.6, 0.3]
PLOTS = pytest.mark.parametrize("draw", [plot.pr_curve, plot.roc_curve, plot.threshold_curve])


def axes():
    return Figure().subplots()


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def svg(ax):
    file = io.BytesIO()
    with rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file, format="svg")
    return file.getvalue()


def marked(ax):
    return [tuple(line.get_xydata()[0]) for line in ax.lines if len(line.get_xdata()) == 1]


def test_pr_curves_have_ap_chance_and_the_operating_point():
    ax = plot.pr_curve({"one": filled(*B), "two": filled(B[0], [0.9, 0.1, 0.3])}, ax=axes(), threshold=0.5)
    assert legend(ax) == ["one: AP 0.833", "two: AP 1.000", "chance", "threshold 0.5"]
    assert marked(ax) == [(0.5, 0.5), (0.5, 1)]
    chance = [line for line in ax.lines if line.get_linestyle() == ":" and len(line.get_xdata())]
    assert [list(line.get_ydata()) for line in chance] == [[2 / 3, 2 / 3]]
    assert not ax.collections


@pytest.mark.parametrize(("rows", "tolerance"), [(50, 1e-12), (400_000, 3e-4)])
def test_the_area_under_the_drawn_steps_is_the_ap(rows, tolerance):
    acc = filled(*random_rows(0, rows), max_bins=None)
    ax = plot.pr_curve(acc, ax=axes())
    x, y = ax.lines[0].get_path().vertices.T
    assert ((np.diff(x) == 0) | (np.diff(y) == 0)).all()
    assert np.diff(x) @ y[1:] == pytest.approx(acc.average_precision(), abs=tolerance)
    assert len(svg(ax)) < 500_000


@pytest.mark.parametrize("seed", range(12))
def test_the_raw_curve_lies_inside_the_band(seed):
    rows = random_rows(seed, 3_000)
    raw, (edges, lower, upper) = filled(*rows).curve(), band(filled(*rows, max_bins=64)._counts(), 200)
    recalls = np.random.default_rng(0).random(5_000)
    heights, cells = raw.precision[np.searchsorted(raw.recall, recalls)], np.searchsorted(edges, recalls) - 1
    assert (lower[cells] - 1e-12 <= heights).all() and (heights <= upper[cells] + 1e-12).all()
    assert np.mean(upper - lower) < 0.5


def test_the_band_is_drawn_where_it_is_visible():
    acc = filled(*random_rows(0, 3_000), max_bins=64)
    ax = plot.pr_curve(acc, ax=axes(), threshold=None)
    lower, upper = acc.average_precision_bounds()
    assert len(ax.collections) == 1 and not marked(ax)
    assert f"({lower:.3f} to {upper:.3f})" in legend(ax)[0] and "left open by binning" in legend(ax)


def test_roc_and_threshold_curves_by_hand():
    ax = plot.roc_curve(filled(*B), ax=axes())
    assert ax.lines[0].get_xydata().tolist() == [[0, 0], [0, 0.5], [1, 0.5], [1, 1]]
    assert (legend(ax)[0], marked(ax)) == ("AUC 0.500, best F1 at 0.3", [(1, 1)])
    ax = plot.threshold_curve(filled(*B), ax=axes())
    assert legend(ax)[:3] == ["precision", "recall", "F1, best at 0.3"]
    assert ax.lines[0].get_path().vertices[:4].tolist() == [[0.9, 1], [0.6, 1], [0.6, 0.5], [0.3, 0.5]]


@pytest.mark.parametrize(
    ("stream", "scale"),
    [
        ("calibrated", "linear"),
        ("logits", "linear"),
        ("narrow", "linear"),
        ("confident", "logit"),
        ("saturated", "logit"),
        ("tiny", "logit"),
        ("anomaly", "log"),
    ],
)
def test_the_threshold_axis_spreads_crowded_scores(stream, scale):
    y, scores = make(stream, 20_000)
    ax = plot.threshold_curve(filled(y, scores), ax=axes())
    assert ax.get_xscale() == scale
    quartiles = np.clip(np.quantile(scores.astype(float), [0.25, 0.75]), *ax.get_xlim())
    places = (ax.transScale + ax.transLimits).transform(np.column_stack([quartiles, [0, 0]]))[:, 0]
    assert places[1] - places[0] > 0.15
    written = float(re.search("best at (.*)", legend(ax)[2])[1])
    assert filled(y, scores).at(written).f1 == pytest.approx(marked(ax)[0][1], abs=0.002)


@PLOTS
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "rows",
    [([], []), ([0, 0], [0, 1]), ([1], [1]), (B[0], [np.inf, 1.7e308, -np.inf]), (B[0], [5e-324, 0, 1e-300])],
)
def test_degenerate_rows_draw_without_warnings(draw, rows):
    assert b"Recall" in svg(draw(filled(*rows), ax=axes())).replace(b"recall", b"Recall")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", ["log", "logit"])
@pytest.mark.parametrize("scores", [[1, 0, 0], [-3, -2, -1], [1 - 1e-16, 0.5, 1e-320], [1e308, 1, 1e-308]])
def test_a_given_scale_takes_any_scores(scale, scores):
    ax = plot.threshold_curve(filled(B[0], scores), ax=axes(), scale=scale)
    assert scale.encode() in svg(ax) and np.isfinite(ax.get_xlim()).all()


@PLOTS
def test_names_stay_text(draw):
    names = {
        "$x^$ and $5": "$x^$ and $5",
        "_hidden": "_hidden",
        "<b>&\x00\n": "<b>&",
        r"\$\frac$": r"\$\frac$",
        7: "7",
    }
    ax = draw({**{name: filled(*B) for name in names}, "long" * 1_000: filled(*B)}, ax=axes())
    texts = [text.lstrip("\N{ZERO WIDTH SPACE}") for text in ElementTree.fromstring(svg(ax)).itertext()]
    for shown in names.values():
        assert any(text.startswith(shown) and "best F1" in text for text in texts), shown
    assert max(map(len, legend(ax))) < 100


def test_other_accumulators():
    rolling, ranking = streampr.RollingPRAccumulator(2), streampr.RankingAccumulator()
    rolling.update(*B)
    ranking.update(*B)
    few, many = streampr.MulticlassPRAccumulator(2), streampr.MultilabelPRAccumulator(30)
    few.update([0, 1], np.eye(2))
    many.update(np.eye(30), np.eye(30))
    ax = plot.pr_curve({"a": rolling, "b": ranking, "c": few}, ax=axes(), threshold=None)
    expected = [
        "a: AP 0.500",
        "b: MAP 0.833, interpolated precision",
        "c, class 0: AP 1.000",
        "c, class 1: AP 1.000",
    ]
    assert legend(ax)[:4] == expected
    assert legend(plot.pr_curve(many, ax=axes())) == ["30 curves"]
    with pytest.raises(TypeError, match="only pr_curve"):
        plot.roc_curve(ranking)


@PLOTS
def test_bad_arguments_leave_no_figure(draw):
    before = pyplot.get_fignums()
    for error, accumulators, options in (
        (TypeError, [filled(*B)], {}),
        (ValueError, {}, {}),
        (ValueError, filled(*B), {"threshold": "worst"}),
        (ValueError, filled(*B), {"threshold": np.nan}),
    ):
        with pytest.raises(error):
            draw(accumulators, **options)
    assert pyplot.get_fignums() == before
    ax = draw(filled(*B))
    assert pyplot.get_fignums() == [*before, ax.figure.number]
    pyplot.close(ax.figure)


def test_the_example_draws_the_readmes_picture(tmp_path):
    subprocess.run([sys.executable, ROOT / "examples" / "plot_curves.py"], cwd=tmp_path, check=True)
    drawn, kept = (pyplot.imread(folder / "pr-curves.png") for folder in (tmp_path, ROOT / "docs" / "images"))
    assert drawn.shape == kept.shape and drawn.std() > 0.05


def table(acc):
    return {row[0].text: row[1].text for row in ElementTree.fromstring(acc._repr_html_()).iter("tr")}


@pytest.mark.parametrize(
    ("make_one", "name"),
    [
        (PRAccumulator, "Average precision"),
        (lambda **options: streampr.RollingPRAccumulator(9, **options), "Average precision"),
        (streampr.RankingAccumulator, "Mean average precision"),
        (lambda **options: streampr.MultilabelPRAccumulator(1, **options), "Average precision, macro"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_the_notebook_table(make_one, name):
    label = "<script>alert('&')</script>"
    acc = make_one(pos_label=label)
    assert table(acc)[name] == "undefined"
    acc.update([[label], ["other"], [label]], [[0.9], [0.6], [0.3]])
    assert (table(acc)[name], table(acc)["Positive label"]) == ("0.833333", label)


def test_the_notebook_table_shows_wide_bounds():
    shown = table(filled(*random_rows(0, 3_000), max_bins=64))
    assert "bounds" in shown["Average precision"] and "max_bins" in shown["Note"] and shown["Exact"] == "no"


def test_classes_go_by_their_names():
    for classes, shown in ((["cat", "$x$"], ["cat", r"\$x\$"]), ([7, 3], ["class 7", "class 3"])):
        acc = streampr.MulticlassPRAccumulator(classes=classes)
        acc.update(classes, np.eye(2))
        assert [text.partition(":")[0] for text in legend(plot.pr_curve(acc, ax=axes()))[:2]] == shown


def test_a_pair_shows_its_verdicts_in_a_notebook():
    pair = streampr.PairedPRAccumulator(["old", "<new>"])
    assert "cannot be compared" in table(pair)["<new>"]
    y, scores = make("logits", 2000)
    pair.update(y, {"old": scores, "<new>": scores + y})
    assert table(pair) == {"<new>": str(pair.compare("old", "<new>"))}

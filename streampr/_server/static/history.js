// "Over time": what fell, and since when. As a chart, and as a table for keyboards and screen readers.

import { get, unlessRefused } from "./api.js";
import { band, draw, middle, style, withLegend } from "./charts.js";
import { $, between, count, element, figure, fill, fillSelect, iso, isWide, length, percent, period, reach, row } from "./text.js";
import { address, chartRange, chosenStep, link, number, spellPeriod, toggled, view } from "./view.js";

const METRICS = {
  average_precision: { name: "Average precision", axis: "AP", estimate: "estimated_average_precision" },
  precision: { name: "Precision", axis: "Precision", estimate: "estimated_precision", atThreshold: true },
  recall: { name: "Recall", axis: "Recall", estimate: "estimated_recall", atThreshold: true },
  ks: { name: "Score drift, KS", axis: "KS distance", ofDrift: true },
  psi: { name: "Score drift, PSI", axis: "PSI", ofDrift: true },
  n_predictions: { name: "Predictions", axis: "Predictions", spell: count },
};

export const pickAddress = (step) => address(toggled("curve", spellPeriod(step)));

// Drift from the page's reference, in the parameters of a route.
export const against = ({ reference }) =>
  reference && { reference_start: reference.start, reference_end: reference.end, reference_model: reference.model };

export async function readHistory(scene, models) {
  const { about, span, pane, range, threshold, reference } = scene;
  const offered = Object.keys(METRICS).filter((name) =>
    (!METRICS[name].atThreshold || (threshold != null && !scene.isMacro)) && (!METRICS[name].ofDrift || reference));
  const metric = offered.includes(view().get("metric")) ? view().get("metric") : "average_precision";
  const shown = chartRange(range, about, pane);
  const { steps, step } = chosenStep(shown, pane);
  let problem = null;
  const series = await Promise.all(models.map(async (other) => {
    const own = other === about;
    const query = { ...span, ...shown, model: other.model, every: step, threshold: own && METRICS[metric].atThreshold ? threshold : null };
    const withDrift = own && reference && metric !== "n_predictions";
    const answer = await get("history", { ...query, ...(withDrift && { drift: true, ...against(scene) }) }).catch(unlessRefused((reason) => {
      problem = reason;
      return own ? get("history", query) : { steps: [] };
    }));
    return { key: other.model, name: other.model, steps: answer.steps, tint: scene.tintOf(other.model) };
  }));
  return { series, metric, offered, shown, steps, step, problem };
}

const remarks = (step) => [step.labels_biased && "labels biased", isWide(step) && "wide bounds", step.n_waiting > 0 && "awaits labels"].filter(Boolean);

function marks(range) {
  const [limit, onset] = [number("limit"), number("onset")];
  if (!view().has("alert")) return {};
  const line = { color: style("bad"), width: 1.5, dash: "dash" };
  const label = (text, textposition, more) => ({ text, textposition, textangle: 0, font: { color: style("bad"), size: 11 }, ...more });
  const upright = { yref: "paper", y0: 0.23, y1: 1 };
  const shapes = [
    { name: "window", type: "rect", ...upright, x0: iso(range.start), x1: iso(range.end), layer: "below", fillcolor: style("accent-soft"), opacity: 0.6, line: { width: 0 } },
    limit != null && { name: "limit", type: "line", xref: "paper", x0: 0, x1: 1, y0: limit, y1: limit, line, label: label(`limit ${count(limit) === String(limit) ? limit : figure(limit)}`, "end", { xanchor: "right", yanchor: "bottom" }) },
    onset != null && { name: "onset", type: "line", ...upright, x0: iso(onset), x1: iso(onset), line, label: label("onset ", "start", { xanchor: "right", yanchor: "bottom" }) },
  ];
  return { shapes: shapes.filter(Boolean) };
}

// `series` has the chosen model first.
export async function showHistory(scene, { series, metric, offered, shown, steps: lengths, step: chosen }, go) {
  const { axis, estimate, ofDrift, atThreshold, spell = figure } = METRICS[metric];
  const valueOf = (step) => (ofDrift ? step.drift?.[metric] : step[metric]) ?? null;
  const endsOf = (step) => (metric === "ks" && valueOf(step) != null ? [step.drift.ks, step.drift.ks_upper] : reach(step, metric));
  const estimateOf = (step) => step.drift?.[estimate] ?? null;
  const [own] = series;
  const { steps, tint } = own;
  const hasEstimate = steps.some((step) => estimateOf(step) != null);
  fillSelect($("metric"), offered.map((name) => [name, METRICS[name].name + (METRICS[name].atThreshold ? ` at ${scene.threshold}` : "")]), metric);
  fillSelect($("step"), lengths.map((step) => [step, length(step)]), chosen);

  const lines = withLegend("history", [
    ...series.filter((one) => one === own || (!atThreshold && one.steps.some((step) => step.n_predictions && valueOf(step) != null))),
    ...(hasEstimate ? [{ key: "", name: "estimated without labels", tint, dash: "dot", steps }] : []),
  ]);
  const describe = (step) => [`${period(step)}`, `${axis} ${spell(valueOf(step))}${endsOf(step) ? ` (${between(endsOf(step))})` : ""}`,
    `${count(step.n_positive)} positives, ${percent(step.label_coverage)} labelled`, ...remarks(step)].join("<br>");
  const traces = [
    ...lines.filter((line) => !line.dash).map((line) => band(line.steps, endsOf, line.tint)),
    ...lines.map((line) => (line.dash ? {
      meta: "estimate", mode: "lines", line: { color: tint, width: 1.5, dash: "dot" },
      x: steps.map(middle), y: steps.map(estimateOf), hovertemplate: "estimate %{y:.3f}<extra></extra>",
    } : {
      meta: "value", x: line.steps.map(middle), y: line.steps.map(valueOf), mode: "lines+markers", line: { color: line.tint, width: 2 },
      marker: {
        size: 6, line: { color: line.tint, width: 1.5 }, symbol: line.steps.map((step) => (step.labels_biased && !ofDrift ? "x-thin" : "circle")),
        color: line.steps.map((step) => (step.n_waiting && !ofDrift ? style("card") : line.tint)),
      },
      customdata: line === own ? steps.map(({ start, end }) => ({ start, end })) : null, hoverinfo: "text", hovertext: line.steps.map(describe),
    })),
    {
      meta: "coverage", yaxis: "y2", type: "bar", marker: { color: `${tint}66` },
      x: steps.map(middle), y: steps.map((step) => step.label_coverage),
      width: steps.map((step) => (step.end - step.start) * 800), hoverinfo: "text",
      hovertext: steps.map((step) => `${period(step)}<br>${count(step.n_labelled)} of ${count(step.n_predictions)} labelled`),
    },
  ];
  const heights = [...traces.slice(0, -1).flatMap((trace) => trace.y), view().has("alert") ? number("limit") : null].filter((y) => y != null);
  const [least, most] = heights.length ? [Math.min(...heights), Math.max(...heights)] : [0, 1];
  const margin = Math.max((most - least) * 0.06, 0.01);
  const chart = await draw("history", traces, {
    xaxis: { type: "date", range: [iso(shown.start), iso(shown.end)], anchor: "y2", showgrid: false },
    yaxis: { domain: [0.23, 1], title: { text: axis }, range: [Math.max(least - margin, -0.01), most <= 1 ? Math.min(most + margin, 1.01) : most + margin] },
    yaxis2: { domain: [0, 0.15], range: [0, 1], tickvals: [0, 1], tickformat: ".0%", title: { text: "Labelled" } },
  }, marks(scene.range));
  chart.removeAllListeners("plotly_click");
  chart.on("plotly_click", ({ points }) => points[0].customdata && !scene.isMacro && go(pickAddress(points[0].customdata)));

  $("history-note").textContent = [
    view().has("alert") && "The shaded window is the one that the alert checked.",
    reach(steps.find((step) => reach(step, metric)) ?? {}, metric) && "Bands are 95% confidence intervals.",
    !ofDrift && steps.some((step) => step.n_waiting) && "Hollow points await labels.",
    !ofDrift && steps.some((step) => step.labels_biased) && "Crosses have biased labels.",
    hasEstimate && "The estimate cannot see concept drift.",
    !scene.isMacro && steps.some((step) => step.n_positive) && "Click a point to add its curve below.",
  ].filter(Boolean).join(" ");
  const when = (step) => (scene.isMacro ? period(step) : link(spellPeriod(step), pickAddress(step), period(step)));
  fill($("steps"), [
    element("thead", {}, row("th", ["Step", axis, "Interval", ...(hasEstimate ? ["Estimate"] : []), "Positives", "Labelled", "Note"])),
    element("tbody", {}, ...[...steps].reverse().map((step) => row("td", [
      when(step), spell(valueOf(step)), between(endsOf(step)), ...(hasEstimate ? [figure(estimateOf(step))] : []),
      count(step.n_positive), percent(step.label_coverage), remarks(step).join(", "),
    ]))),
  ]);
}

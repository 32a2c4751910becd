// Drawing, by Plotly. Legends are the page's own, so that names wrap, stay text and can be reached by keyboard.

import { $, element, fill, iso } from "./text.js";
import { address, link, toggled, view } from "./view.js";

const COLOURS = ["#2f6fed", "#e8820c", "#12a087", "#b04fd6", "#d6457b", "#7f8c1f", "#8a6a4f", "#3aa7d1"];
const CONFIG = { displayModeBar: false, responsive: true };

export const colour = (index) => COLOURS[index % COLOURS.length];
export const style = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

// Shows the legend of these lines, and returns those that the user has not hidden.
export function withLegend(id, lines) {
  const key = (line) => `${id}:${line.key}`;
  const isShown = (line) => !view().getAll("hide").includes(key(line));
  fill($(`${id}-legend`), lines.map((line) => {
    const sample = element("i", {});
    sample.style.borderTop = `2px ${{ dot: "dotted", dash: "dashed" }[line.dash] ?? "solid"} ${line.tint}`;
    const entry = link(key(line), address(toggled("hide", key(line))), sample, line.name);
    return Object.assign(entry, { className: isShown(line) ? "" : "off", title: isShown(line) ? "Hide this line" : "Show this line" });
  }));
  return lines.filter(isShown);
}

// Most changes of view leave most charts as they are, and those are not drawn again.
const drawn = {};

export async function draw(id, traces, axes, extra = {}) {
  const picture = JSON.stringify([traces, axes, extra, style("line"), $(id).clientWidth]);
  if (drawn[id] === picture) return $(id);
  drawn[id] = picture;
  const axis = { gridcolor: style("line"), zeroline: false, fixedrange: true, automargin: true, ticklabelstandoff: 3 };
  return Plotly.react($(id), traces, {
    font: { family: getComputedStyle(document.body).fontFamily, size: 12, color: style("muted") },
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
    margin: { l: 44, r: 10, t: 6, b: 24 },
    hovermode: "closest",
    showlegend: false,
    ...Object.fromEntries(Object.entries(axes).map(([name, own]) => [name, { ...axis, ...own }])),
    ...extra,
  }, CONFIG);
}

export const middle = (step) => iso((step.start + step.end) / 2);

// One closed outline for each run of steps that have two ends, so that gaps stay empty.
export function band(steps, endsOf, tint) {
  const runs = [[]];
  for (const step of steps) {
    if (endsOf(step) == null) runs.push([]);
    else runs.at(-1).push(step);
  }
  const outline = runs.filter((run) => run.length).flatMap((run) => [
    ...run.map((step) => [middle(step), endsOf(step)[1]]),
    ...run.reverse().map((step) => [middle(step), endsOf(step)[0]]),
    [null, null],
  ]);
  return {
    meta: "interval", x: outline.map(([x]) => x), y: outline.map(([, y]) => y), mode: "lines",
    line: { width: 0 }, fill: "toself", fillcolor: `${tint}26`, hoverinfo: "skip",
  };
}

export function drawCurves(id, lines) {
  const traces = withLegend(id, lines.filter(({ curve }) => curve.average_precision != null)).map(({ curve, tint, dash }) => ({
    meta: "curve", mode: "lines",
    // Each precision holds back to the previous recall, so the area under the line is the AP.
    x: [0, ...curve.recall], y: [curve.precision[0], ...curve.precision],
    line: { color: tint, width: dash ? 1.5 : 2, shape: "vh", dash },
    customdata: [curve.thresholds[0], ...curve.thresholds].map((value) => Number(value).toPrecision(4)),
    hovertemplate: "threshold about %{customdata}<br>precision %{y:.4f}, recall %{x:.4f}<extra></extra>",
  }));
  traces.push({
    meta: "point", x: [], y: [], mode: "markers", hoverinfo: "skip",
    marker: { size: 11, color: style("text"), line: { color: style("card"), width: 2 } },
  });
  return draw(id, traces, {
    xaxis: { range: [0, 1.01], dtick: 0.2, title: { text: "Recall", standoff: 6 } },
    yaxis: { range: [0, 1.02], title: { text: "Precision" } },
  });
}

export function markPoint({ precision, recall }) {
  const chart = $("curves");
  const { x, y } = chart.data.at(-1);
  if (x[0] === recall && y[0] === precision) return null;
  return Plotly.restyle(chart, { x: [[recall]], y: [[precision]] }, chart.data.length - 1);
}

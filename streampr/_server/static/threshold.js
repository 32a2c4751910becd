// The model's curve, and the choice of a threshold on it: by slider, by value or by target.

import { get, unlessRefused } from "./api.js";
import { colour, drawCurves, markPoint } from "./charts.js";
import { $, count, figure, fillInput, period, sentence } from "./text.js";
import { address, number, periods, spellPeriod, view } from "./view.js";

// More than a window has bins, unless its budget was raised, so that the slider skips no threshold.
const ALL_POINTS = 8192;
const NO_TARGET = { min_precision: null, min_recall: null, cost_fp: null, cost_fn: null };

let shown = null;

// The shortest number that flags the same rows as the curve's threshold at `index`.
function shortest({ curve, exact }, index) {
  const [value, next] = [index, index + 1].map((at) => Number(curve.thresholds[at] ?? -Infinity));
  // A bin begins one float above a round number. Below that lie rows of unknown score, unless all is exact.
  const float = Math.abs(value) * (Math.fround(value) === value ? 2 ** -23 : 2 ** -52);
  const least = exact && next > -Infinity ? next + 4 * float : value - float;
  for (let digits = 1; digits < 17 && Number.isFinite(value); digits++) {
    const fitting = [value, value / 2 + least / 2].map((near) => Number(near.toPrecision(digits))).find((short) => short > next && short >= least && short <= value);
    if (fitting !== undefined) return fitting;
  }
  return value;
}

function middleIndex({ precision, recall }) {
  return precision.findIndex((value, index) => recall[index] > 0 && recall[index] >= value);
}

function chosenTarget() {
  const given = Object.keys(NO_TARGET).filter((name) => number(name) != null);
  return given.length ? Object.fromEntries(given.map((name) => [name, number(name)])) : null;
}

async function meetTarget(span, target, points) {
  const { point, refusal } = await get("threshold", { ...span, ...target }).catch(unlessRefused((reason) => ({ refusal: sentence(reason) })));
  if (!point) return { note: refusal ?? "No threshold reaches this target." };
  const cost = "cost_fp" in target && `The least cost is ${count(point.fp * target.cost_fp + point.fn * target.cost_fn)}`;
  if (!Number.isFinite(point.threshold)) return { point, threshold: "", note: cost && !(point.tp + point.fp) ? `${cost}: flag nothing.` : `The threshold is ${point.threshold}.` };
  const index = points.curve.thresholds.indexOf(point.threshold);
  const short = index < 0 ? point.threshold : shortest(points, index);
  const recount = await get("window", { ...span, threshold: short });
  const note = cost ? `${cost}.` : "min_precision" in target ? `The most recall at a precision of ${target.min_precision} or more.`
    : `The most precision at a recall of ${target.min_recall} or more.`;
  return { point, threshold: recount.tp === point.tp && recount.fp === point.fp ? short : point.threshold, note };
}

export async function readThreshold({ span, about, pane, tintOf, threshold: chosen }) {
  const third = Math.floor((span.end - span.start) / pane / 3) * pane;
  const tint = tintOf(span.model);
  const picks = periods("curve").filter(({ start, end }) => start % pane === 0 && end % pane === 0).slice(-5);
  const wanted = [
    { range: span, tint, key: "all", max_points: ALL_POINTS },
    ...(third ? [{ range: { start: span.start, end: span.start + third }, tint, dash: "dot", key: "first" }] : []),
    ...(third ? [{ range: { start: span.end - third, end: span.end }, tint, dash: "dash", key: "last" }] : []),
    ...picks.map((range, index) => ({ range, tint: colour(3 + index), key: spellPeriod(range) })),
  ];
  const [{ exact }, ...lines] = await Promise.all([get("window", span), ...wanted.map(async ({ range, max_points, ...line }) => {
    const curve = await get("curve", { ...span, ...range, max_points });
    return { ...line, curve, name: `${period(range)} (AP ${figure(curve.average_precision)})` };
  })]);
  const points = { curve: lines[0].curve, exact: exact && lines[0].curve.tp.length < ALL_POINTS };
  const target = chosenTarget();
  const met = target ? await meetTarget(span, target, points) : {};
  if (met.point) return { lines, points, ...met };
  // A typed threshold may lie between the points that the page holds, so the service answers for it.
  const threshold = chosen ?? [shortest(points, middleIndex(points.curve))].find(Number.isFinite) ?? 0.5;
  const point = await get("window", { ...span, threshold });
  const note = !point.threshold_exact ? `Counted at the nearest bin boundary, about ${Number(Number(point.threshold).toPrecision(10))}.`
    : threshold === about.threshold ? "This is the deployed threshold." : "";
  return { lines, points, point, threshold, note: [met.note, note].filter(Boolean).join(" ") };
}

// Rates are rounded to the worse side, so that 0.900 is never less than 0.9.
function showPoint(point, note) {
  const { tp, fp, fn, tn } = point;
  const share = (part, rest, round) => figure(part + rest ? round(Number(((1000 * part) / (part + rest)).toPrecision(14))) / 1000 : null);
  const cells = {
    tp: count(tp), fp: count(fp), fn: count(fn), tn: count(tn), "threshold-note": note,
    precision: share(tp, fp, Math.floor), recall: share(tp, fn, Math.floor), f1: share(2 * tp, fp + fn, Math.floor), fpr: share(fp, tn, Math.ceil),
  };
  for (const [id, text] of Object.entries(cells)) $(id).textContent = text;
  return markPoint(point);
}

function showGoal() {
  const byCost = $("goal").value === "cost";
  $("least").hidden = $("least").disabled = byCost;
  for (const id of ["cost-fp", "cost-fn"]) $(id).parentElement.hidden = $(id).disabled = !byCost;
}

export async function showThreshold({ lines, points, point, threshold, note }) {
  shown = points;
  await drawCurves("curves", lines);
  const { thresholds } = points.curve;
  $("slider").max = Math.max(thresholds.length - 1, 0);
  $("slider").value = threshold === "" ? thresholds.length : thresholds.filter((value) => Number(value) < threshold).length;
  fillInput($("threshold"), threshold);
  const query = view();
  fillInput($("goal"), query.has("cost_fp") ? "cost" : query.has("min_recall") ? "recall" : "precision");
  fillInput($("least"), number("min_recall") ?? number("min_precision") ?? 0.9);
  fillInput($("cost-fp"), number("cost_fp") ?? 1);
  fillInput($("cost-fn"), number("cost_fn") ?? 10);
  showGoal();
  await showPoint(point, note);
}

export function onThreshold(go) {
  const choose = () => Number.isFinite($("threshold").valueAsNumber) && go(address({ ...NO_TARGET, threshold: $("threshold").valueAsNumber }));
  $("slider").addEventListener("input", () => {
    const { curve } = shown;
    const index = curve.thresholds.length - 1 - $("slider").valueAsNumber;
    if (index < 0) return;
    fillInput($("threshold"), [shortest(shown, index)].find(Number.isFinite) ?? "");
    showPoint(Object.fromEntries(["tp", "fp", "fn", "tn", "precision", "recall"].map((key) => [key, curve[key][index]])), "");
  });
  $("slider").addEventListener("change", choose);
  $("threshold").addEventListener("change", () => {
    $("threshold").dataset.shown = $("threshold").value;
    choose();
  });
  $("goal").addEventListener("change", showGoal);
  $("target").addEventListener("submit", (event) => {
    event.preventDefault();
    const goal = $("goal").value;
    go(address({ ...NO_TARGET, ...(goal === "cost" ? { cost_fp: $("cost-fp").value, cost_fn: $("cost-fn").value } : { [`min_${goal}`]: $("least").value }) }));
  });
}

// The top of the page: what needs attention, what is shown, and its headline figures.

import { alertLink, gravestFirst, isTrouble, STATES, subject } from "./alerts.js";
import { get, unlessRefused } from "./api.js";
import { against, pickAddress } from "./history.js";
import { $, between, count, DAY, element, figure, fill, hint, isWide, length, moment, percent, period, reach, sentence, spelt } from "./text.js";
import { address, link, NO_ALERT, periods, view } from "./view.js";

const NAMED = 3;

// Drift is of the last day whatever the step, or of the window that an alert judged.
export async function readOverview(scene) {
  const { span, pane, reference } = scene;
  const start = view().has("alert") ? span.start : Math.max(span.start, span.end - Math.ceil(DAY / pane) * pane);
  const [report, drift] = await Promise.all([
    get("window", span),
    reference && get("drift", { ...span, start, ...against(scene) }).catch(unlessRefused(() => null)),
  ]);
  return { report, drift };
}

function some(items, show) {
  const shown = items.slice(0, NAMED).flatMap((item, index) => [index ? "; " : "", ...show(item)]);
  return [...shown, items.length > NAMED ? `; and ${count(items.length - NAMED)} more.` : "."];
}

export function showNotices({ about, all, pane, now }, { report }, alerts, problems) {
  const notices = [];
  const add = (kind, title, ...children) => notices.push(element("li", { className: kind }, element("b", {}, title), " ", ...children));
  for (const state of ["firing", "labels_stalled", "cannot_judge"]) {
    const these = gravestFirst(alerts).filter((alert) => alert.state === state);
    const show = (alert) => [alertLink(alert), ` (${subject(alert)}) since ${moment(alert.since)}${alert.silenced_until == null ? "" : ", silenced"}`];
    if (these.length) add(state === "firing" ? "bad" : "warn", `${STATES[state]}:`, ...some(these, show));
  }
  const silent = all.filter((model) => now - model.end > Math.max(DAY, 2 * pane)).sort((a, b) => (b === about) - (a === about) || b.end - a.end);
  const gap = (model) => [`${model.model} has had no predictions for ${length(Math.floor((now - model.end) / DAY) * DAY)}`];
  if (silent.length) add("warn", "Silent:", ...some(silent, gap));
  if (report.labels_biased) {
    add("warn", "Biased labels:", "the chance of having a label depends on the score, so these figures are not those of all the rows. ",
      "Wait for the rest of the labels, or send each sampled label with its weight.");
  }
  if (isWide(report)) {
    add("warn", "Wide bounds:", `AP may be anything from ${between([report.average_precision_lower, report.average_precision_upper])}. `, report.bounds_note);
  }
  if (!report.n_predictions) add("info", "No predictions", "match this range and these filters.");
  else if (!report.n_labelled) {
    add("info", "No labels yet", "for these predictions. Send them by the same ids: ", element("code", {}, 'POST /v1/labels {"id": [17, 18], "label": [1, 0]}'));
  }
  for (const problem of problems) add("bad", "Problem:", sentence(problem));
  fill($("notices"), notices);
}

export function showSubject({ about, span }) {
  const chip = (text, href) => Object.assign(link(text, href, `✕ ${text}`), { className: "chip", title: "Remove" });
  const filterChip = ([name, value]) => {
    const key = `where[${name}]`;
    return chip(`${name}: ${spelt(value)}`, address({ ...NO_ALERT, [key]: view().getAll(key).filter((other) => other !== value) }));
  };
  const what = about.classes ? (span.class_name == null ? ", the mean over its classes" : `, class ${span.class_name}`) : "";
  fill($("subject"), [
    element("span", {}, element("b", {}, about.model), `${what}, `, element("span", { id: "period" }, period(span, { year: "numeric" })), " UTC"),
    view().has("alert") && chip(`alert: ${view().get("alert")}`, address({ ...NO_ALERT, start: null, end: null, metric: null })),
    ...span.where.map(filterChip),
    ...periods("curve").map((pick) => chip(`curve of ${period(pick)}`, pickAddress(pick))),
  ]);
}

function coverageNote(report) {
  if (report.n_waiting) return `${count(report.n_waiting)} await a label`;
  if (report.n_expired) return `${count(report.n_expired)} never got a label`;
  if (report.n_assumed_negative) return `${count(report.n_assumed_negative)} assumed negative`;
  return report.n_predictions ? "every prediction has its label" : "nothing to label";
}

export function showTiles({ reference, isMacro }, { report, drift }, alerts) {
  const firing = alerts.filter((alert) => alert.state === "firing").length;
  const unjudged = alerts.filter((alert) => alert.state !== "firing" && alert.state !== "ok");
  const lacking = reference ? "the reference period has expired" : "needs a reference period";
  const apNote = report.average_precision == null ? (report.n_labelled ? "no positives" : "no labels")
    : report.labels_biased ? "of biased labels" : `95% interval ${between(reach(report))}`;
  const estimateEnds = drift?.estimated_average_precision != null && ["lower", "upper"].map((end) => drift[`estimated_average_precision_${end}`]);
  const when = drift ? `, ${period(drift)}` : "";
  const tiles = [
    ["ap", isMacro ? "Macro average precision" : "Average precision", (isWide(report) ? "≈ " : "") + figure(report.average_precision), apNote,
      (report.labels_biased || isWide(report)) && "warn"],
    ["predictions", "Predictions", count(report.n_predictions), isMacro ? `in ${count(report.classes.length)} classes` : `${count(report.n_positive)} known positives`],
    ["coverage", "Label coverage", percent(report.label_coverage), coverageNote(report)],
    ["estimate", `Estimated AP${when}`, figure(drift?.estimated_average_precision),
      !drift ? lacking : estimateEnds ? `${between(estimateEnds)} if calibration holds` : "needs scores and a labelled reference"],
    ["drift", `Score drift${when}`, figure(drift?.psi),
      !drift ? lacking : drift.drift_note ? `PSI; KS anything from ${between([drift.ks, drift.ks_upper])}` : `PSI; KS distance ${figure(drift.ks)}`, drift?.drift_note && "warn"],
    ["firing", "Alerts firing", count(firing),
      !alerts.length ? "no rules are set" : `of ${count(alerts.length)}${unjudged.length ? `; ${count(unjudged.length)} not judged` : ""}`,
      firing ? "bad" : unjudged.some(isTrouble) && "warn"],
  ];
  fill($("tiles"), tiles.map(([id, title, value, note, tone]) =>
    element("div", { className: "card" }, hint(title), element("b", { id: `tile-${id}`, className: tone || "" }, value), hint(note))));
}

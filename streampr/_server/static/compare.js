// "Which is better?": any two models, over the part of the range that both cover.

import { get, unlessRefused } from "./api.js";
import { drawCurves } from "./charts.js";
import { $, element, figure, fill, fillSelect, period, sentence, signed } from "./text.js";
import { view } from "./view.js";

const METRICS = { average_precision: "Average precision", roc_auc: "ROC AUC", precision: "Precision", recall: "Recall", f1: "F1" };
const RANKING = ["average_precision", "roc_auc"];

// By default the chosen model is held against the newest other one that covers some of the range.
export function chosenPair({ about, all, span }) {
  const named = (name) => all.find(({ model }) => model === view().get(name));
  const candidate = named("candidate") ?? about;
  const others = all.filter((other) => other !== candidate);
  const comparable = (other) => other.start < span.end && other.end > span.start && other.task === candidate.task
    && String(other.classes) === String(candidate.classes) && span.where.every(([name]) => Object.hasOwn(other.slices, name));
  return { candidate, baseline: (others.includes(named("baseline")) ? named("baseline") : null) ?? others.find(comparable) };
}

export async function readComparison(scene, { candidate, baseline }) {
  const metric = Object.hasOwn(METRICS, view().get("judge")) ? view().get("judge") : "average_precision";
  if (!baseline) return { candidate, metric };
  const { model, ...span } = scene.span;
  const thresholdOf = (about) => (about === scene.about ? scene.threshold : about.threshold ?? scene.threshold);
  const thresholds = RANKING.includes(metric) ? null : { baseline_threshold: thresholdOf(baseline), candidate_threshold: thresholdOf(candidate) };
  const result = await get("compare", { ...span, baseline: baseline.model, candidate: candidate.model, metric, ...thresholds })
    .catch(unlessRefused((reason) => ({ verdict: "cannot_judge", note: sentence(reason) })));
  const curve = (about) => get("curve", { ...span, start: result.start, end: result.end, model: about.model });
  const curves = result.difference == null || scene.isMacro ? null : await Promise.all([candidate, baseline].map(curve));
  return { candidate, baseline, metric, thresholds, result, curves };
}

export async function showComparison({ all, tintOf }, { candidate, baseline, metric, thresholds, result, curves }) {
  const options = (models) => models.map(({ model }) => [model, model]);
  fillSelect($("candidate"), options(all), candidate.model);
  fillSelect($("baseline"), [...(baseline ? [] : [["", "choose…"]]), ...options(all.filter((other) => other !== candidate))], baseline?.model ?? "");
  fillSelect($("judge"), Object.entries(METRICS), metric);
  $("pair").hidden = $("judge").hidden = all.length < 2;
  $("versions").hidden = $("versions-legend").hidden = !curves;
  if (!baseline) {
    fill($("verdict"), [all.length < 2 ? "There is one model. Log a second one's scores under the same ids to compare them." : "No other model covers this view."]);
    return fill($("compare-note"), []);
  }
  const [words, tone] = {
    better: [`${candidate.model} is better than ${baseline.model}.`, "good"],
    worse: [`${candidate.model} is worse than ${baseline.model}.`, "bad"],
    no_clear_difference: ["Neither is clearly better.", ""],
    cannot_judge: ["No verdict.", "warn"],
  }[result.verdict];
  const digits = Math.min(Math.abs(result.lower), Math.abs(result.upper)) < 0.0005 ? 5 : 3;
  const at = thresholds ? ` at ${[...new Set([thresholds.candidate_threshold, thresholds.baseline_threshold])].join(" and ")}` : "";
  fill($("verdict"), [
    element("b", { className: tone }, words),
    result.difference != null && ` ${METRICS[metric]}${at} is ${figure(result.candidate_value)} against ${figure(result.baseline_value)}: `
      + `${signed(result.difference, digits)} (95% interval ${signed(result.lower, digits)} to ${signed(result.upper, digits)}).`,
  ]);
  fill($("compare-note"), [
    result.difference != null && `Over ${period(result, { year: "numeric" })}, which both cover; ${result.paired ? "paired" : "unpaired"}. `,
    result.note,
  ]);
  if (curves) await drawCurves("versions", [candidate, baseline].map(({ model }, index) => ({ key: model, name: model, tint: tintOf(model), curve: curves[index] })));
}

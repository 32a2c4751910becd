// Where it fell: the slices, and the classes of a multiclass model.

import { get, unlessRefused } from "./api.js";
import { against } from "./history.js";
import { $, between, count, element, figure, fill, fillInput, fillSelect, hint, isWide, period, reach, row, signed, spelt } from "./text.js";
import { address, link, NO_ALERT, view } from "./view.js";

const MAX_ROWS = 100;

// Without a configured reference, the range is held to the one before it.
function yardstick({ reference, about, span }) {
  const start = Math.max(about.start, 2 * span.start - span.end);
  return reference ?? (start < span.start ? { start, end: span.start } : null);
}

export async function readSlices(scene) {
  const { about, span } = scene;
  const fixed = (name) => span.where.filter(([other]) => other === name).length === 1;
  const names = Object.keys(about.slices).sort((a, b) => fixed(a) - fixed(b) || about.slices[b].length - about.slices[a].length);
  const by = names.includes(view().get("by")) ? view().get("by") : names[0];
  if (by == null) return { names, by, slices: [] };
  const reference = yardstick(scene);
  const { slices } = await get("slices", { ...span, by, ...against({ reference }) }).catch(unlessRefused(() => get("slices", { ...span, by })));
  return { names, by, slices, reference: slices.some((slice) => slice.contribution != null) ? reference : null };
}

// A low AP from a few positives is mostly chance, so the top of its interval decides.
const surelyWorstFirst = (reports) => [...reports].sort((a, b) => (reach(a)?.[1] ?? 2) - (reach(b)?.[1] ?? 2));

function showRanked(table, title, reports, nameOf, changes) {
  const ends = reports.flatMap((report) => reach(report) ?? []);
  const low = Math.floor(Math.min(0.9, ...ends) * 10) / 10;
  const high = Math.ceil(Math.max(low + 0.05, ...ends) * 10) / 10;
  const place = (value) => `${(100 * (value - low)) / (high - low)}%`;
  const scale = element("div", { className: "scale" }, ...(ends.length ? [low, high] : []).map((end) => element("span", {}, end.toFixed(1))));
  const rows = reports.map((report) => {
    const track = element("div", { className: "track", title: `95% interval ${between(reach(report))}` });
    if (report.average_precision != null) {
      const [lower, upper] = reach(report);
      const [range, dot] = [element("i", {}), element("b", {})];
      Object.assign(range.style, { left: place(lower), width: place(low + upper - lower) });
      dot.style.left = place(report.average_precision);
      track.append(range, dot);
    }
    const doubt = report.labels_biased ? "biased labels" : isWide(report) && "wide bounds";
    const name = element("span", {}, nameOf(report), doubt && element("span", { className: "state cannot_judge" }, doubt));
    const since = changes ? [signed(report.change), signed(report.contribution)] : [];
    return row("td", [name, figure(report.average_precision), track, ...since, count(report.n_positive)]);
  });
  const head = row("th", [title, "AP", scale, ...(changes ? ["Change", "Contribution"] : []), "Positives"]);
  fill(table, [element("thead", {}, head), element("tbody", {}, ...rows)]);
}

export function showSlices({ names, by, slices, reference }) {
  const search = view().get("search") ?? "";
  const found = (reference ? slices : surelyWorstFirst(slices)).filter(({ slice }) => spelt(slice[by]).toLowerCase().includes(search.toLowerCase()));
  const nameOf = ({ slice }) => link(slice[by], address({ ...NO_ALERT, [`where[${by}]`]: slice[by], by: null, search: null }), spelt(slice[by]));
  showRanked($("slices"), "Slice", found.slice(0, MAX_ROWS), nameOf, reference);
  fillSelect($("by"), names.map((name) => [name, name]), by);
  fillInput($("search"), search);
  $("by").hidden = $("search").hidden = $("slices").hidden = by == null;
  $("slices-title").textContent = by == null ? "Slices" : reference ? "Slices, by contribution to the drop" : "Slices, clearly worst first";
  fill($("slices-note"), by == null ? ["This model's rows have no slices."] : [
    found.length > MAX_ROWS && hint(`The first ${MAX_ROWS} of ${count(found.length)}; search for the others. `),
    slices.length > 0 && !found.length && "No slice has such a name. ",
    reference && `Change is since ${period(reference)}, and contribution is the overall AP that this change costs. `,
    "Bars are 95% confidence intervals. Click a slice to filter the page.",
  ]);
}

export function showClasses({ classes }) {
  const nameOf = (report) => link(report.class_name, address({ ...NO_ALERT, class: report.class_name }), spelt(report.class_name));
  showRanked($("classes"), "Class", surelyWorstFirst(classes).slice(0, MAX_ROWS), nameOf, false);
  const more = classes.length > MAX_ROWS ? `The first ${MAX_ROWS} of ${count(classes.length)}. ` : "";
  $("classes-note").textContent = `${more}Each class is scored against all the others. Click one for its curve and threshold.`;
}

// From the page's address to the page: every change of view reads all that it needs, and then shows it at once.

import { onSilence, showAlerts } from "./alerts.js";
import { forget, get, send, setToken, Unauthorised } from "./api.js";
import { colour } from "./charts.js";
import { chosenPair, readComparison, showComparison } from "./compare.js";
import { readHistory, showHistory } from "./history.js";
import { readOverview, showNotices, showSubject, showTiles } from "./overview.js";
import { readSlices, showClasses, showSlices } from "./slices.js";
import { $, DAY, fillInput, fillSelect, iso, length, sentence } from "./text.js";
import { onThreshold, readThreshold, showThreshold } from "./threshold.js";
import { address, alertAddress, chosenRange, filters, NO_ALERT, number, periods, RANGES, view } from "./view.js";

const REFRESH_SECONDS = 60;
// The status is cheap to give, so a service that takes longer over it has hung.
const STATUS_SECONDS = 10;

let latestLoad = 0;
let askedAt = new Date();
// A slow service gets its pause too, so the minute to the next refresh counts from the end of the last.
let restingSince = Date.now();
// The address whose figures are on the page, and when they were read.
let shown = null;

// A webhook's link names an event, which stands for the view of its alert.
async function followEvent(problems) {
  const id = number("event");
  if (id == null) return;
  const { events } = await get("alerts/events", { after: Math.max(id - 1, 0), limit: 1 });
  if (events[0]?.id !== id) problems.push("the alert event of this link is no longer kept");
  history.replaceState(null, "", events[0]?.id === id ? alertAddress(events[0]) : "?");
}

// What all parts of the page share.
function setScene(models, status, problems) {
  const { time: now, options: { pane } } = status;
  const all = [...models].reverse().sort((a, b) => Math.min(b.end, now) - Math.min(a.end, now));
  const about = all.find(({ model }) => model === view().get("model")) ?? all[0];
  if (!view().has("model")) history.replaceState(null, "", address({ model: about.model }));
  else if (view().get("model") !== about.model) problems.push(`the model ${view().get("model")} has no rows, so ${about.model} is shown`);
  const range = chosenRange(about, pane, now);
  const className = about.classes?.map(String).includes(view().get("class")) ? view().get("class") : null;
  const where = filters().filter(([name]) => Object.hasOwn(about.slices, name));
  if (where.length < filters().length) problems.push("a filter in the address names a slice that this model lacks, and is left out");
  const [given] = periods("reference");
  const configured = about.reference && { start: about.reference[0], end: about.reference[1], model: about.reference_model };
  return {
    all, about, pane, now, range,
    span: { start: range.start, end: range.end, model: about.model, class_name: className, where },
    isMacro: about.classes != null && className == null,
    reference: given ? { ...given, model: view().get("reference_model") } : configured,
    threshold: number("threshold") ?? about.threshold,
  };
}

function showControls({ all, about, pane, range, span }) {
  fillSelect($("model"), all.map(({ model }) => [model, model]).sort(), about.model);
  fillSelect($("class"), [["", "All"], ...(about.classes ?? []).map((name) => [name, name])], span.class_name ?? "");
  $("class").parentElement.hidden = about.classes == null;
  const presets = RANGES.filter((seconds) => seconds > pane).map((seconds) => [seconds, `Latest ${length(seconds).replace(/^1 /, "")}`]);
  fillSelect($("range"), [...presets, ["all", "All"], ["custom", "Custom…"]], range.name);
  // Dates name the last day that is shown; times name the moment at which the range ends.
  const inDays = pane % DAY === 0;
  for (const [id, seconds] of [["start", span.start], ["end", span.end - (inDays ? DAY : 0)]]) {
    $(id).type = inDays ? "date" : "datetime-local";
    fillInput($(id), iso(seconds).slice(0, inDays ? 10 : 16));
  }
  $("custom").hidden = range.name !== "custom";
}

async function load(isCurrent) {
  const status = await send("GET", "status", undefined, STATUS_SECONDS);
  const problems = Object.entries(status.tasks).filter(([, task]) => task.error).map(([name, task]) => `${name}: ${task.error}`);
  const [{ models }, { alerts }, { silences }] = await Promise.all([get("models"), get("alerts"), get("silences"), followEvent(problems)]);
  if (!isCurrent()) return;
  const withRows = models.filter((about) => about.start != null);
  if (!withRows.length) return showOnly("empty");
  const scene = setScene(withRows, status, problems);
  const pair = chosenPair(scene);
  const charted = [...new Set([scene.about, pair.candidate, pair.baseline ?? scene.about])];
  scene.tintOf = (model) => colour(charted.findIndex((about) => about.model === model));
  const [overview, past, slices, comparison, threshold] = await Promise.all([
    readOverview(scene), readHistory(scene, charted), readSlices(scene), readComparison(scene, pair), !scene.isMacro && readThreshold(scene),
  ]);
  if (!isCurrent()) return;

  showOnly("main");
  showControls(scene);
  showNotices(scene, overview, alerts, [...problems, past.problem].filter(Boolean));
  showSubject(scene);
  showTiles(scene, overview, alerts);
  showAlerts(alerts, silences, status.can_write);
  showSlices(slices);
  $("classes-card").hidden = !scene.isMacro;
  $("curves-card").hidden = $("threshold-card").hidden = scene.isMacro;
  if (scene.isMacro) showClasses(overview.report);
  shown = { search: location.search, at: askedAt };
  await Promise.all([showHistory(scene, past, go), showComparison(scene, comparison), threshold && showThreshold(threshold)]);
}

function showOnly(part) {
  document.querySelector("main").hidden = $("filters").hidden = part !== "main";
  for (const id of ["empty", "sign-in"]) $(id).hidden = part !== id;
  if (part !== "main") shown = null;
}

// `state` is "loading", "stale" or "fresh". Figures that are not those of the present choice are marked.
function showFreshness(state, error = "") {
  const time = shown && `${shown.at.toISOString().slice(11, 19)} UTC`;
  const isOther = shown != null && shown.search !== location.search;
  document.body.setAttribute("aria-busy", state === "loading");
  if (state !== "loading" || isOther) document.body.dataset.figures = state;
  $("updated").textContent = state === "loading" ? "Loading…" : time ? `Updated ${time}` : "";
  if (state === "loading") return;
  $("error").textContent = error && shown ? `${error} The figures below are from ${time}${isOther ? ", for an earlier choice" : ""}.` : error;
  $("error").hidden = !error;
}

async function update(before = () => {}) {
  const request = ++latestLoad;
  const isCurrent = () => request === latestLoad;
  showFreshness("loading");
  try {
    await before();
    await load(isCurrent);
    if (isCurrent()) showFreshness("fresh");
  } catch (error) {
    if (!isCurrent()) return;
    if (!(error instanceof Unauthorised)) return showFreshness("stale", sentence(error.message));
    showOnly("sign-in");
    showFreshness("stale", $("token").value ? "That is not the token." : "");
  }
}

async function refresh(first = () => {}) {
  await update(async () => {
    await first();
    forget();
    askedAt = new Date();
  });
  restingSince = Date.now();
}

function go(href, { replace = false } = {}) {
  if (href !== location.search) history[replace ? "replaceState" : "pushState"](null, "", href);
  return Date.now() - restingSince > REFRESH_SECONDS * 1000 ? refresh() : update();
}

const onChange = (id, changes) => $(id).addEventListener("change", () => go(address(changes($(id).value))));
$("model").addEventListener("change", () => {
  const kept = ["range", "start", "end", "step"].map((name) => [name, view().get(name)]);
  go(address({ model: $("model").value, ...Object.fromEntries(kept) }, new URLSearchParams()));
});
$("range").addEventListener("change", () => {
  $("custom").hidden = $("range").value !== "custom";
  if ($("custom").hidden) go(address({ ...NO_ALERT, range: $("range").value, start: null, end: null, step: null }));
});
$("custom").addEventListener("input", () => $("end").setCustomValidity(""));
$("custom").addEventListener("submit", (event) => {
  event.preventDefault();
  const [start, end] = [$("start").valueAsNumber / 1000, $("end").valueAsNumber / 1000 + ($("end").type === "date" ? DAY : 0)];
  $("end").setCustomValidity(start < end ? "" : "The end must be after the start.");
  if ($("end").reportValidity()) go(address({ ...NO_ALERT, range: null, start, end, step: null }));
});
onChange("class", (name) => ({ ...NO_ALERT, class: name || null }));
onChange("metric", (metric) => ({ metric, limit: null }));
onChange("by", (by) => ({ by, search: null }));
for (const id of ["step", "candidate", "baseline", "judge"]) onChange(id, (value) => ({ [id]: value }));
$("search").addEventListener("input", ({ target }) => {
  target.dataset.shown = target.value;
  go(address({ search: target.value || null }), { replace: view().has("search") });
});
document.querySelector("main").addEventListener("click", (event) => {
  const target = event.target.closest("a[data-key]");
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  go(target.getAttribute("href"));
});
$("refresh").addEventListener("click", () => refresh());
$("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  refresh(() => setToken($("token").value));
});
onThreshold(go);
onSilence(refresh);
addEventListener("popstate", () => go(location.search));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => update());
function refreshIfDue() {
  const idle = !document.hidden && $("sign-in").hidden && document.body.getAttribute("aria-busy") !== "true";
  if (idle && Date.now() - restingSince >= REFRESH_SECONDS * 1000) refresh();
}
document.addEventListener("visibilitychange", refreshIfDue);
setInterval(refreshIfDue, 5000);
refresh();

// What the user has chosen. It lives in the page's address alone, so that reload, Back and links all work.

import { DAY, element, HOUR } from "./text.js";

export const RANGES = [HOUR, DAY, 7 * DAY, 30 * DAY, 90 * DAY, 365 * DAY];
const STEPS = [1, 60, 300, 900, HOUR, 6 * HOUR, DAY, 7 * DAY, 30 * DAY, 365 * DAY];
const MAX_STEPS = 370;
const USUAL_STEPS = 100;
// The years 1900 and 3000, between which the monitor keeps time.
const [EARLIEST, LATEST] = [-2208988800, 32503680000];

// Changes that end the view of an alert.
export const NO_ALERT = { alert: null, limit: null, onset: null, reference: null, reference_model: null };

export const view = () => new URLSearchParams(location.search);

export function number(name) {
  const value = parseFloat(view().get(name));
  return Number.isFinite(value) ? value : null;
}

export function periods(name) {
  const pairs = view().getAll(name).map((text) => text.split("_").map(Number));
  return pairs.filter(([start, end]) => EARLIEST <= start && start < end && end <= LATEST).map(([start, end]) => ({ start, end }));
}

export const spellPeriod = ({ start, end }) => `${start}_${end}`;

export const filters = () => [...view()].flatMap(([key, value]) => (/^where\[.*\]$/s.test(key) ? [[key.slice(6, -1), value]] : []));

// The address with these changes. A list gives several values, and null none.
export function address(changes, query = view()) {
  for (const [name, values] of Object.entries(changes)) {
    query.delete(name);
    for (const value of [values ?? []].flat()) query.append(name, value);
  }
  return `?${query}`;
}

export function toggled(name, value) {
  const values = view().getAll(name);
  return { [name]: values.includes(value) ? values.filter((other) => other !== value) : [...values, value] };
}

export const link = (key, href, ...children) => element("a", { href, "data-key": key }, ...children);

// The window that an alert judged, with all that explains it.
export function alertAddress(alert) {
  const slices = Object.entries({ ...alert.where, ...alert.slice }).map(([name, values]) => [`where[${name}]`, values]);
  const { model, start, end, onset, threshold, metric, baseline, reference } = alert;
  return address({
    model, class: alert.class_name, ...Object.fromEntries(slices), start, end, threshold, metric, onset,
    by: Object.keys(alert.leading_slices?.[0]?.slice ?? {})[0],
    alert: alert.rule, reference: reference?.join("_"), reference_model: alert.reference_model,
    ...(baseline == null ? { limit: alert.limit } : { baseline, judge: metric }),
  }, new URLSearchParams());
}

const roundUp = (value, unit) => Math.ceil(value / unit) * unit;
const roundDown = (value, unit) => Math.floor(value / unit) * unit;

// A preset ends with the model's data, so that old data shows as well as live data.
export function chosenRange(about, pane, now) {
  const latest = about.start < now ? Math.min(about.end, roundUp(now, pane)) : about.end;
  const [start, end] = [number("start"), number("end")];
  if (start != null && EARLIEST <= start && start < end && end <= LATEST) {
    return { name: "custom", start: roundDown(start, pane), end: roundUp(end, pane), latest };
  }
  const usual = latest - about.start > 90 * DAY && pane < 90 * DAY ? 90 * DAY : "all";
  const name = RANGES.includes(number("range")) ? number("range") : view().get("range") === "all" ? "all" : usual;
  return { name, start: name === "all" ? about.start : latest - roundUp(name, pane), end: latest, latest };
}

// The chart of an alert also shows what came before its window, and what has come since.
export function chartRange(range, about, pane) {
  if (!view().has("alert")) return { start: range.start, end: range.end };
  const width = range.end - range.start;
  const since = Math.min(range.start, number("onset") ?? Infinity);
  const start = Math.max(roundDown(since - Math.max(2 * width, range.end - since), pane), Math.min(about.start, range.start));
  return { start, end: Math.max(range.end, Math.min(range.latest, range.end + 3 * width)) };
}

export function chosenStep({ start, end }, pane) {
  const all = [...new Set(STEPS.map((step) => roundUp(step, pane)))];
  const fitting = all.filter((step) => (end - start) / step <= MAX_STEPS && step <= Math.max(end - start, pane));
  const steps = fitting.length ? fitting : all.slice(-1);
  const usual = steps.find((step) => (end - start) / step <= USUAL_STEPS) ?? steps.at(-1);
  return { steps, step: steps.includes(number("step")) ? number("step") : usual };
}

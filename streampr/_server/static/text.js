// Numbers, times and elements. Users' text only ever becomes text nodes.

export const HOUR = 3600;
export const DAY = 24 * HOUR;
// Certain bounds further apart than this are worth a word.
const WIDE = 0.01;

export const $ = (id) => document.getElementById(id);

// Properties named `data-…` or `aria-…` become attributes. Children that are null or false are left out.
export function element(tag, properties, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-")) node.setAttribute(name, value);
    else node[name] = value;
  }
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}

export const hint = (...children) => element("span", { className: "hint" }, ...children);
export const row = (tag, cells) => element("tr", {}, ...cells.map((cell) => element(tag, {}, cell)));

// The focus stays with the element of the same `data-key`, or else in the same part of the page.
export function fill(part, children) {
  const fresh = element(part.tagName, {}, ...children);
  if (fresh.innerHTML === part.innerHTML) return;
  const focused = part.contains(document.activeElement) ? document.activeElement : null;
  part.replaceChildren(...fresh.childNodes);
  if (!focused) return;
  const same = [...part.querySelectorAll("[data-key]")].find((node) => node.dataset.key === focused.dataset.key);
  (same ?? part).focus({ preventScroll: true });
}

// Rebuilding a list that has not changed would close it under the user's hand.
export function fillSelect(select, options, chosen) {
  const shown = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(shown) !== JSON.stringify(options.map(([value, label]) => [String(value), label]))) {
    select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  }
  select.value = chosen;
}

// A refresh must not undo what is being typed, so a field is written only when its own value has changed.
export function fillInput(input, value) {
  if (input.dataset.shown !== String(value)) input.value = input.dataset.shown = value;
}

// To make one takes far longer than to use it.
const formatters = {};
const formatter = (Kind, locale, options) => (formatters[JSON.stringify(options)] ??= new Kind(locale, options));

export const figure = (value) => (value == null ? "–" : value.toFixed(3));
export const signed = (value, digits = 3) =>
  (value == null ? "–" : formatter(Intl.NumberFormat, "en-US", { signDisplay: "exceptZero", minimumFractionDigits: digits, maximumFractionDigits: digits }).format(value).replace("-", "−"));
export const count = (value) => formatter(Intl.NumberFormat, "en-US", { maximumFractionDigits: 1 }).format(value);
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (value) => (value == null ? "–" : `${Math.floor(value * 1000) / 10}%`);
export const iso = (seconds) => new Date(seconds * 1000).toISOString();
export const sentence = (text) => `${text[0].toUpperCase()}${text.slice(1)}${text.endsWith(".") ? "" : "."}`;

// Quotes show the spaces that a page would swallow.
export const spelt = (value) => (value === "" ? "(blank)" : /^\s|\s$|\s\s|[^\S ]/.test(value) ? JSON.stringify(value).replaceAll(" ", "␣") : value);
export const sliceName = (slice) => Object.entries(slice).map(([name, value]) => `${name} ${spelt(value)}`).join(", ");

export const isWide = (report) => report.average_precision_upper - report.average_precision_lower > WIDE;

// The 95% confidence interval, moved outward by all that the bins leave open.
export function reach(report, metric = "average_precision") {
  const [value, lower, upper] = ["", "_ci_lower", "_ci_upper"].map((end) => report[metric + end]);
  if (lower == null) return null;
  const [least, most] = ["_lower", "_upper"].map((end) => report[metric + end] ?? value);
  return [Math.max(lower - (value - least), 0), Math.min(upper + (most - value), 1)];
}

export const between = (ends) => (ends ? ends.map(figure).join(" to ") : "–");

export function length(seconds) {
  const units = [[DAY, "day"], [HOUR, "hour"], [60, "minute"], [1, "second"]];
  const [size, unit] = units.find(([size]) => seconds % size === 0);
  return counted(seconds / size, unit);
}

function dates(withClock, options) {
  const clock = withClock ? { hour: "2-digit", minute: "2-digit" } : {};
  return formatter(Intl.DateTimeFormat, "en-GB", { timeZone: "UTC", day: "numeric", month: "short", ...clock, ...options });
}

export const moment = (seconds) => dates(seconds % DAY !== 0).format(seconds * 1000);

export function period({ start, end }, options = {}) {
  const wholeDays = start % DAY === 0 && end % DAY === 0;
  return dates(!wholeDays, options).formatRange(start * 1000, (wholeDays ? end - 1 : end) * 1000);
}

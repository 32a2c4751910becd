// The alerts, gravest first, and their silences.

import { send } from "./api.js";
import { $, count, counted, element, fill, hint, moment, period, sliceName } from "./text.js";
import { alertAddress, link } from "./view.js";

export const STATES = {
  firing: "Firing", labels_stalled: "Labels stalled", cannot_judge: "Cannot judge", not_enough_data: "Not enough data", ok: "OK",
};
const MAX_ALERTS = 200;

export const isTrouble = (alert) => alert.state !== "ok" && alert.state !== "not_enough_data";

export function gravestFirst(alerts) {
  const rank = (alert) => Object.keys(STATES).indexOf(alert.state);
  return [...alerts].sort((a, b) => rank(a) - rank(b) || (a.silenced_until != null) - (b.silenced_until != null));
}

export function subject(alert) {
  return [alert.model, alert.class_name != null && `class ${alert.class_name}`, sliceName(alert.slice)].filter(Boolean).join(", ");
}

export const alertLink = (alert) => link(JSON.stringify([alert.rule, alert.slice]), alertAddress(alert), element("b", {}, alert.rule));

const covers = (silence, alert) => silence.rule === alert.rule
  && Object.entries(silence.where ?? {}).every(([name, values]) => values.includes(alert.slice[name]));

function silencing(alert, silences, canWrite) {
  const silence = silences.findLast((one) => covers(one, alert));
  const button = (text, key, request) => element("button", {
    type: "button", className: "small", "data-key": JSON.stringify([key, alert.rule, alert.slice]), "data-request": JSON.stringify(request),
  }, text);
  if (silence) {
    const why = silence.comment ? ` (${silence.comment})` : "";
    return hint(`Silenced until ${moment(silence.end)}${why} `, canWrite && button("End the silence", "1h", ["DELETE", `silences/${silence.id}`]));
  }
  if (!canWrite || !isTrouble(alert)) return null;
  const begin = (text, duration) => button(text, duration, ["POST", "silences", { rule: alert.rule, where: alert.slice, duration }]);
  return hint("Silence for ", begin("an hour", "1h"), " ", begin("a day", "1d"), " ", begin("a week", "7d"));
}

function fell({ onset, leading_slices: leading }) {
  const most = leading.length ? ` It is mostly in ${leading.map(({ slice }) => sliceName(slice)).join("; ")}.` : "";
  return (onset == null ? "" : ` The drop began about ${moment(onset)}.`) + most;
}

export function showAlerts(alerts, silences, canWrite) {
  const items = gravestFirst(alerts).slice(0, MAX_ALERTS).map((alert) => element("li", {},
    element("span", {}, alertLink(alert), " ", hint(subject(alert))),
    element("span", { className: `state ${alert.state}` }, STATES[alert.state]),
    element("span", { className: "reason" }, alert.reason),
    hint(`${STATES[alert.state]} since ${moment(alert.since)}. Its window is ${period(alert)}.${fell(alert)}`),
    silencing(alert, silences, canWrite)));
  const none = element("li", {}, hint("There are no alert rules yet. They go under [[alerts]] in the config file."));
  fill($("alerts"), items.length ? items : [none]);
  $("alert-count").textContent = alerts.length > MAX_ALERTS ? `the most urgent ${MAX_ALERTS} of ${count(alerts.length)}`
    : alerts.length ? `${counted(alerts.length, "alert")}, over all models` : "";
}

export function onSilence(refresh) {
  $("alerts").addEventListener("click", ({ target }) => {
    if (target.dataset.request) refresh(() => send(...JSON.parse(target.dataset.request)));
  });
}

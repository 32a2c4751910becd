// Calls the service's routes. Paths are relative, so the page also works under a proxy's prefix.

const PATIENCE_SECONDS = 30;

export class Unauthorised extends Error {}
// The service has read the request and will not answer it, such as for a period that retention has dropped.
export class Refused extends Error {}

const answers = new Map();

export function setToken(token) {
  sessionStorage.setItem("token", token.trim());
}

export async function send(method, route, body, seconds = PATIENCE_SECONDS) {
  const token = sessionStorage.getItem("token");
  if (token && !/^[!-~]+$/.test(token)) throw new Unauthorised();
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...(body && { "Content-Type": "application/json" }) };
  const patience = new AbortController();
  const timer = setTimeout(() => patience.abort(), seconds * 1000);
  const options = { method, headers, body: body && JSON.stringify(body), cache: "no-store", signal: patience.signal };
  const [status, text] = await fetch(`v1/${route}`, options)
    .then(async (response) => [response.status, await response.text()])
    .catch(() => {
      throw new Error(patience.signal.aborted ? `The service has not answered in ${seconds} seconds.` : "The service does not answer.");
    })
    .finally(() => clearTimeout(timer));
  if (status === 401) throw new Unauthorised();
  if (status < 300) return JSON.parse(text || "null");
  const reason = text.startsWith('{"error"') ? JSON.parse(text).error : `The service answered ${status}.`;
  throw status === 422 || status === 404 ? new Refused(reason) : new Error(reason);
}

// Answers are kept until `forget`, so that a change of one choice asks only for what it changes.
export function get(route, { where = [], ...parameters } = {}) {
  const query = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null));
  for (const [name, value] of where) query.append(`where[${name}]`, value);
  const path = `${route}?${query}`;
  if (!answers.has(path)) {
    answers.set(path, send("GET", path));
    answers.get(path).catch(() => answers.delete(path));
  }
  return answers.get(path);
}

export const forget = () => answers.clear();

// For a part of the page that the rest can do without.
export const unlessRefused = (fallback) => (error) => {
  if (error instanceof Refused) return fallback(error.message);
  throw error;
};

// Launches the open document, and holds the outcome.

import { fetchJson, problemOf } from "./api.js";
import { compile } from "./compiling.js";
import { current } from "./documents.js";
import { byId, muted } from "./dom.js";
import { mark, revealFirstError } from "./editor.js";
import { isObject } from "./json.js";
import { bodyOf, fieldsOf, seeded } from "./launches.js";
import { problemView, resultView, stoppedView } from "./results.js";
import { refresh, select } from "./views.js";

const MOST_DRAWN_ELEMENTS = 1 << 24;
const MOST_LISTED_ELEMENTS = 1 << 16; // longer lists are slow to parse
const HINT = "Press Run, or Ctrl+Enter, to launch the kernel.";

let outcome = null; // the latest launch: the document's `state` then, the `fields` that were sent, and its `view`
let running = null; // its AbortController, until it ends

const stateOf = (doc) => JSON.stringify(bodyOf(doc));

function markProblem({ diagnostics, findings, file, line, other, detail }) {
  const lines = new Map(findings?.filter((each) => each.line).map((each) => [`${each.file}:${each.line}`, each]));
  if (diagnostics) mark(diagnostics);
  else if (lines.size) mark([...lines.values()].map((finding) => ({ ...finding, severity: "error" })));
  else if (line) {
    const elsewhere = other?.line && (other.line !== line || other.file !== file);
    const second = elsewhere ? [{ ...other, severity: "warning", message: "the other access is here." }] : [];
    mark([{ severity: "error", file, line, message: detail }, ...second]);
  }
}

function largestArray(value) {
  if (!isObject(value) && !Array.isArray(value)) return 0;
  const own = value.shape ? [value.shape].flat().reduce((count, length) => count * length, 1) : 0;
  return Object.values(value).reduce((most, inner) => Math.max(most, largestArray(inner)), own || 0);
}

/** A launch that verifies leaves out large outputs, and only its reply names them. The same launch fetches them. */
async function addOmitted(reply, { benchmark, sanitize, profile, keep, ...body }, signal) {
  if (largestArray(body) > MOST_DRAWN_ELEMENTS) throw new RangeError("it is too large.");
  const again = await fetchJson("launch", { ...body, outputs: reply.omitted, encoding: "base64" }, signal);
  const wrong = ({ verification }) => JSON.stringify(Object.values(verification?.outputs ?? {}).map(({ first }) => first));
  if (wrong(again) !== wrong(reply)) throw new Error("a second run, to fetch it, gave another result. Look for a race.");
  Object.assign(reply.outputs, again.outputs);
}

function setRunning(controller) {
  running = controller;
  const focused = document.activeElement === byId("stop");
  byId("run").ariaBusy = Boolean(controller);
  byId("stop").hidden = !controller;
  if (focused) byId("run").focus();
}

async function launch(signal) {
  const { module, error } = await compile();
  const doc = current();
  const result = { state: stateOf(doc), fields: seeded(fieldsOf(doc)) };
  try {
    if (error) throw error;
    mark(module.diagnostics);
    const body = bodyOf(doc, result.fields);
    if (largestArray(body) > MOST_LISTED_ELEMENTS) body.encoding ??= "base64";
    const reply = await fetchJson("launch", body, signal);
    if (reply.omitted) await addOmitted(reply, body, signal).catch(({ message }) => (reply.whyOmitted = message));
    return { ...result, view: resultView(reply) };
  } catch (failure) {
    const problem = problemOf(failure);
    if (problem.origin === "kernel" && result.state === stateOf(current())) markProblem(problem);
    if (!signal.aborted) revealFirstError();
    return { ...result, view: problemView(problem) };
  }
}

async function finish(next) {
  outcome = next;
  setRunning(null);
  byId("announcement").textContent = outcome.view[0].firstChild.textContent;
  await refresh();
  const box = outcome?.view[0]?.getBoundingClientRect();
  if (box && (box.top < 0 || box.bottom > innerHeight - 70)) byId("tabs").scrollIntoView();
}

export function stop() {
  running?.abort();
  if (running) finish({ view: stoppedView() });
}

/** A launch that is still running gives way to this one. */
export async function run() {
  running?.abort();
  const controller = new AbortController();
  setRunning(controller);
  outcome = { view: muted("Running…") };
  select("Result");
  const next = await launch(controller.signal);
  if (running === controller) await finish(next);
}

export function forgetOutcome() {
  running?.abort();
  setRunning(null);
  outcome = null;
}

/** The fields to repeat the launch with: those of the last run, seeds included, unless the document has changed. */
export const repeatable = () => (outcome?.state === stateOf(current()) ? outcome.fields : fieldsOf(current()));

export function outcomeView() {
  if (!outcome) return muted(HINT);
  const stale = Boolean(outcome.state) && outcome.state !== stateOf(current());
  outcome.view[0]?.classList.toggle("stale", stale);
  return [stale && muted("The code or the request has changed since this run."), outcome.view];
}

// Calls to the service. A 401 asks for the key, which is kept for as long as the tab is open.

import { byId } from "./dom.js";
import { parse } from "./json.js";

const KEY = "launchbay-key";
const MOST_REPLY_BYTES = 500e6; // a longer string cannot be made
const TOO_LARGE = {
  title: "Too large to show",
  detail: 'The launch ran, but a browser cannot hold its outputs. Name smaller ones in the request\'s "outputs".',
};
let question = null;

export const hasKey = () => sessionStorage.getItem(KEY) !== null;

/** A failed call. `problem` is the service's problem document, or one like it. */
export class Failure extends Error {
  constructor(problem) {
    super(problem.detail);
    this.problem = problem;
  }
}

export const problemOf = (error) => error.problem ?? { title: "Failed", detail: error.message };

/** Whether a key was given. Calls that are refused together share one dialog. */
function askForKey(reason) {
  question ??= new Promise((resolve) => {
    const dialog = byId("key-dialog");
    byId("key-reason").textContent = reason;
    dialog.returnValue = "";
    dialog.onclose = () => {
      if (dialog.returnValue) sessionStorage.setItem(KEY, byId("key").value);
      byId("key").value = "";
      question = null;
      resolve(Boolean(dialog.returnValue));
    };
    dialog.showModal();
  });
  return question;
}

export async function fetchText(path, body, signal) {
  for (;;) {
    const key = sessionStorage.getItem(KEY);
    const headers = key === null ? {} : { authorization: `Bearer ${key}` };
    const options = body ? { method: "POST", body: JSON.stringify(body) } : {};
    if (body) headers["content-type"] = "application/json";
    const reply = await fetch(path, { headers, signal, ...options }).catch(() => {
      throw new Failure({ title: "No connection", detail: "The service did not answer. Check that it is running." });
    });
    if (reply.headers.get("content-length") > MOST_REPLY_BYTES) {
      await reply.body.cancel();
      throw new Failure(TOO_LARGE);
    }
    const text = await reply.text();
    if (reply.ok) return text;
    if (reply.status === 401) {
      const reason = key === null ? "It is kept only while this tab is open." : "That key was refused. Try another.";
      if (key !== sessionStorage.getItem(KEY) || (await askForKey(reason))) continue;
    }
    const ours = reply.headers.get("content-type") === "application/problem+json";
    throw new Failure(ours ? parse(text) : { title: `HTTP ${reply.status}`, detail: text.slice(0, 500) });
  }
}

export const fetchJson = async (path, body, signal) => parse(await fetchText(path, body, signal));

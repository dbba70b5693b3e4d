// The user's documents, which the browser keeps. Everything else on the page is a view of the open one.
//
//   code, headers   The main file's text, and the other files' by name.
//   request         The fields of POST /launch for the chosen kernel or launcher, apart from those files.
//   target          Which kernel or launcher that is, and what is kept for the others: see launches.js.
//   replaces        The id of the document that its code was pasted over, to which an undo leads back.
//   example         The name of the example that it began as, if any.

import { isObject, parse } from "./json.js";

const PREFIX = "launchbay-document-";
const OPEN = "launchbay-open";
const KERNEL_NAME = /(?:__global__[^;{]*?|\.entry\s+)\b(?!__)(\w+)\s*\(/g;

const known = new Map(); // by id: the saved ones, and those of this visit that have not been edited
const stored = new Map(); // by id: the text that this tab last read or wrote
let open = null;
let lastWritten = null; // the open document, or the one before it while the editor is empty

export const current = () => open;
export const saved = () => [...known.values()].filter((each) => each.savedAt).sort((a, b) => b.savedAt - a.savedAt);
export const kernelNames = (code) => [...code.matchAll(KERNEL_NAME)].map((match) => match[1]);
export const isBlank = (doc) => !doc.code.trim();

export function titleOf(doc) {
  if (doc.example) return `${doc.example}, edited`;
  return doc.file ?? doc.target?.name ?? kernelNames(doc.code)[0] ?? "untitled";
}

export function create(fields = {}) {
  const id = crypto.getRandomValues(new Uint32Array(2)).join("");
  const doc = { id, code: "", headers: {}, request: {}, target: null, others: [], ...fields };
  known.set(id, doc);
  return doc;
}

/** A request from elsewhere may hold the headers, which are files here. */
export function setRequest(doc, { headers, ...request }) {
  const texts = Object.entries(isObject(headers) ? headers : {}).filter(([, text]) => typeof text === "string");
  Object.assign(doc, { request, target: null, headers: { ...doc.headers, ...Object.fromEntries(texts) } });
}

/** Whether the browser took it. It may be full, or set to keep nothing. */
function store(write) {
  try {
    write();
    return true;
  } catch {
    return false;
  }
}

export function show(doc) {
  open = lastWritten = doc;
  const name = doc.savedAt ? doc.id : (doc.example ?? "");
  store(() => [sessionStorage, localStorage].forEach((storage) => storage.setItem(OPEN, name)));
}

/** An unchanged document is not written again, as that could undo an edit that another tab has just made. */
export function save() {
  if ((isBlank(open) && !open.savedAt) || JSON.stringify(open) === stored.get(open.id)) return true;
  open.savedAt = Date.now();
  show(open);
  return store(() => {
    const text = JSON.stringify(open);
    localStorage.setItem(PREFIX + open.id, text);
    stored.set(open.id, text);
  });
}

export function remove(doc) {
  known.delete(doc.id);
  stored.delete(doc.id);
  store(() => localStorage.removeItem(PREFIX + doc.id));
}

function read(key) {
  store(() => {
    const text = localStorage.getItem(key);
    const doc = parse(text);
    if (typeof doc.code !== "string") return;
    known.set(doc.id, doc);
    stored.set(doc.id, text);
  });
}

/** Reads the saved documents. Gives the one that this tab had open, or an example's name. */
export function restore(onChangeElsewhere) {
  let name = null;
  store(() => {
    for (const key of Object.keys(localStorage)) if (key.startsWith(PREFIX)) read(key);
    name = sessionStorage.getItem(OPEN) ?? localStorage.getItem(OPEN);
  });
  addEventListener("storage", ({ key, newValue }) => {
    if (!key?.startsWith(PREFIX)) return;
    if (newValue !== null) read(key);
    else if (key !== PREFIX + open.id) known.delete(key.slice(PREFIX.length));
    onChangeElsewhere(known.get(open.id));
  });
  return known.get(name) ?? name;
}

/** Whether more than half of a text has given way to other text. */
function isReplaced(before, after) {
  const shorter = Math.min(before.length, after.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && before[head] === after[head]) head++;
  while (head + tail < shorter && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
  if (head + tail === after.length || 2 * (head + tail) >= before.length) return false;
  const lines = new Set(after.split("\n"));
  const kept = before.split("\n").filter((line) => lines.has(line));
  return 2 * kept.join("\n").length < before.length;
}

/** The document that a whole new text is the code of: as after an undo, or a newer version of the user's own file. */
function ownerOf(code) {
  const same = [lastWritten, ...[...known.values()].reverse()].find((each) => each.code === code);
  const names = new Set(kernelNames(lastWritten.code));
  if (same || lastWritten.example || !kernelNames(code).some((name) => names.has(name))) return same;
  if (!isReplaced(lastWritten.code, code)) return lastWritten;
  // Much of the old code would be lost, so the new code goes on in a copy.
  const { id, savedAt, ...content } = parse(JSON.stringify(lastWritten));
  return create({ ...content, replaces: id });
}

/** Takes the editor's text. Other code than the document's becomes another document, and the old one stays whole. */
export function setCode(code, { allAtOnce, undone }) {
  if (!code.trim()) {
    if (!isBlank(open)) open = create();
    open.code = code;
    return;
  }
  if (isBlank(open)) show(ownerOf(code) ?? open);
  else if (allAtOnce || isReplaced(open.code, code)) show(ownerOf(code) ?? create({ replaces: open.id }));
  else if (undone) show([...known.values()].find((each) => each.id === open.replaces && each.code === code) ?? open);
  open.code = code;
}

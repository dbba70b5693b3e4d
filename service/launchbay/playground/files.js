// The open document's files: the list above the editor, and files from the user's disk.

import * as documents from "./documents.js";
import { byId, el, fill } from "./dom.js";
import { isObject, parse, spellDefines } from "./json.js";

const HEADER = /\.(cuh|h|hh|hpp|hxx|inc|inl)$/i;
const INCLUDE = /^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)/gm;
const NOT_HERE = "Arrays and binaries can be sent from the command line or Python.";

/** `shown` is the header in the editor, or null for the main file. */
export function drawFiles(doc, shown, { onShow, onRemove }) {
  const tab = (text, name) =>
    el("button", { type: "button", ariaPressed: name === shown, onclick: () => onShow(name) }, text);
  const names = Object.keys(doc.headers);
  const remove = el("button", { type: "button", className: "link", onclick: () => onRemove(shown) }, "Remove header");
  const tabs = [tab(doc.file ?? "Main file", null), names.map((name) => tab(name, name)), shown !== null && remove];
  fill(byId("file-list"), names.length > 0 && tabs);
}

/** The document that the files make: a new one if one of them is a main file, or else the open one with more. */
export async function openFiles(files) {
  const read = async (file) => ({ name: file.name, text: (await file.text()).replace(/\r\n?/g, "\n") });
  const all = await Promise.all(files.map(read));
  const binary = all.find(({ text }) => text.replace(/\0+$/, "").includes("\0")); // PTX may end with one
  if (binary) throw new TypeError(`${binary.name} is not UTF-8 text, so nothing was opened. ${NOT_HERE}`);
  const [requestFile, second] = all.filter(({ name }) => /\.json$/i.test(name));
  if (second) throw new TypeError(`${requestFile.name} and ${second.name} are both requests. Open one of them.`);
  const request = requestFile && requestIn(requestFile);
  const sources = all.filter((file) => file !== requestFile);

  let doc = documents.current();
  const texts = [...sources.map(({ text }) => text), doc.code, ...Object.values(doc.headers)];
  const included = texts.flatMap((text) => [...text.matchAll(INCLUDE)].map((match) => match[1]));
  const includedAs = ({ name }) => included.find((path) => `/${path}`.endsWith(`/${name}`));
  const unused = sources.filter((file) => !includedAs(file));
  const main = unused.find(({ name }) => !HEADER.test(name)) ?? (doc.savedAt ? undefined : unused[0]);
  if (main) doc = documents.create({ code: main.text, file: main.name });
  else if (request?.source || request?.ptx) doc = documents.create({ code: String(request.source ?? request.ptx) });

  for (const file of sources) if (file !== main) doc.headers[includedAs(file) ?? file.name] = file.text;
  if (request) {
    const { source, ptx, ...fields } = request;
    documents.setRequest(doc, fields);
  }
  return doc;
}

function requestIn({ name, text }) {
  try {
    const request = parse(spellDefines(text));
    if (!isObject(request)) throw new TypeError("A request is an object, in braces.");
    return request;
  } catch ({ message }) {
    throw new TypeError(`${name} is not a request in JSON, so nothing was opened. ${message}`);
  }
}

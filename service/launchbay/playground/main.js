// The playground: connects the page's controls to the open document.

import { fetchJson, fetchText, hasKey } from "./api.js";
import { compile, forgetBuild } from "./compiling.js";
import * as documents from "./documents.js";
import { byId, el, fill, muted } from "./dom.js";
import { editor, showText, shownHeader } from "./editor.js";
import { drawFiles, openFiles } from "./files.js";
import { resetForm } from "./form.js";
import { parse } from "./json.js";
import { codeField, fieldsOf, pinExample } from "./launches.js";
import { forgetOutcome, outcomeView, repeatable, run, stop } from "./running.js";
import { linkTo, shared } from "./share.js";
import { asCurl, asPython } from "./snippets.js";
import { addViews, listing, refresh } from "./views.js";

const PAUSE_MS = 400;
const FIRST_EXAMPLE = "vector_add";
const OWN_CODE = "your own code";
const NOT_SAVED =
  "This browser is not keeping your work: its storage is full or turned off. Delete a document, or use Share.";
const DAMAGED_LINK = "That link is damaged or cut short, so it was not opened. Ask for it again.";

const { current } = documents;
let examples = [];
let timer = 0;

const notify = (...content) => fill(byId("notice"), content);

function drawDocuments() {
  const doc = current();
  const time = (each) => new Date(each.savedAt).toLocaleString([], { dateStyle: "short", timeStyle: "short" });
  const option = (each) => new Option(`${documents.titleOf(each)} (${time(each)})`, each.id, false, each === doc);
  const saved = documents.saved();
  fill(byId("documents"), !doc.savedAt && new Option(`${saved.length} saved`, ""), saved.map(option));
  byId("documents").parentNode.hidden = saved.length === 0;
  byId("delete").hidden = !doc.savedAt;
  byId("example").value = doc.example ?? OWN_CODE;
  drawFiles(doc, shownHeader(), { onShow: showFile, onRemove: removeHeader });
}

function showFile(header) {
  showText(header === null ? current().code : current().headers[header], header);
  drawDocuments();
}

function removeHeader(name) {
  if (!confirm(`Remove ${name} from this document?`)) return;
  delete current().headers[name];
  showFile(null);
  edited();
}

async function catchUp() {
  await compile();
  if (current().savedAt) save(); // the form may have followed the code
  refresh();
}

function save() {
  if (!documents.save()) notify(NOT_SAVED);
  drawDocuments();
}

function edited() {
  notify(); // a link that is shown no longer holds the document
  save();
  clearTimeout(timer);
  timer = setTimeout(catchUp, PAUSE_MS);
}

/** Drops all that was shown of the document before. The editor keeps its text, and with it its undo history. */
function startAfresh() {
  forgetBuild();
  forgetOutcome();
  resetForm();
  notify();
  refresh();
}

function open(doc) {
  documents.show(doc);
  showFile(null);
  startAfresh();
  compile().then(refresh);
}

function openExample(name) {
  const { code, request } = examples.find((example) => example.name === name);
  const doc = documents.create({ code, request: parse(request), example: name });
  pinExample(doc);
  open(doc);
}

function openOwnCode() {
  if (current().example) open(documents.saved().find((doc) => !doc.example) ?? documents.create());
}

async function openShared() {
  const content = await shared().catch(() => notify(DAMAGED_LINK));
  if (!content) return;
  const sent = (doc) => JSON.stringify([doc.code, fieldsOf(doc)]);
  const doc = documents.create({ code: content.code });
  documents.setRequest(doc, content.request);
  open(documents.saved().find((each) => sent(each) === sent(doc)) ?? doc);
  save();
}

async function share() {
  const link = el("input", { value: await linkTo(current()), readOnly: true, ariaLabel: "Link to this document" });
  const copied = await navigator.clipboard?.writeText(link.value).then(() => true, () => false);
  notify(copied ? "Copied. " : "", "This link holds the code and the request:", link);
  link.select();
}

async function artefact(kind) {
  const { module, error } = await compile();
  if (error) throw error;
  const usage = module.kernels.map(({ name, registers, shared_bytes, local_bytes }) =>
    muted(`${name}: ${registers} registers, ${shared_bytes} bytes shared, ${local_bytes} bytes local`),
  );
  return [usage, listing(await fetchText(`kernels/${module.module}/${kind}`))];
}

function snippet(write) {
  const url = new URL(".", location).href.slice(0, -1);
  return listing(write({ url, field: codeField(current()), code: current().code, request: repeatable(), keyed: hasKey() }));
}

editor.onShow = showFile;
editor.onEdit = (text, how) => {
  const before = current();
  if (shownHeader() === null) documents.setCode(text, how);
  else before.headers[shownHeader()] = text;
  if (current() !== before) startAfresh();
  edited();
};
byId("launch").addEventListener("input", edited);
byId("launch").onsubmit = (event) => {
  event.preventDefault();
  run();
};
byId("stop").onclick = stop;
byId("share").onclick = share;
byId("new").onclick = () => open(documents.create());
byId("example").onchange = ({ target }) => (target.value === OWN_CODE ? openOwnCode() : openExample(target.value));
byId("documents").onchange = ({ target }) => open(documents.saved().find(({ id }) => id === target.value) ?? current());
byId("delete").onclick = () => {
  if (!confirm(`Delete ${documents.titleOf(current())}?`)) return;
  documents.remove(current());
  open(documents.saved()[0] ?? documents.create());
};
byId("files").onchange = async ({ target }) => {
  const files = [...target.files];
  target.value = "";
  try {
    if (files.length) open(await openFiles(files));
    if (files.length) edited();
  } catch (error) {
    notify(error.message);
  }
};
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  byId("launch").requestSubmit();
});

examples = await fetchJson("playground/examples.json");
fill(byId("example"), [...examples.map(({ name }) => name), OWN_CODE].map((name) => new Option(name)));
addViews({
  Result: outcomeView,
  PTX: () => artefact("ptx"),
  SASS: () => artefact("sass"),
  curl: () => snippet(asCurl),
  Python: () => snippet(asPython),
});
const last = documents.restore((doc) => (doc && doc !== current() ? open(doc) : drawDocuments()));
if (last?.id) open(last);
else openExample(examples.some(({ name }) => name === last) ? last : FIRST_EXAMPLE);
byId("code").disabled = false;
addEventListener("hashchange", openShared);
await openShared();

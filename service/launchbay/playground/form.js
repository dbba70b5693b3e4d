// The launch form: a view of the open document's request, which it edits in place.

import { current, setRequest } from "./documents.js";
import { byId, el, fill, muted } from "./dom.js";
import { EXTENTS, JSON_TEXT, MACROS, PLAIN_TEXT, WORDS, argumentRow, assign, choice, textInput, validated } from "./inputs.js";
import { isObject, pretty } from "./json.js";
import { follow, named, targetsOf } from "./launches.js";

const FIRST_BLOCK = 256;
const LAUNCHER = ["entry", "Launcher", PLAIN_TEXT, ""];
const GEOMETRY = [
  ["kernel", "Kernel", PLAIN_TEXT, "the only one"],
  ["threads", "Threads", EXTENTS, ""],
  ["grid", "or Grid", EXTENTS, ""],
  ["block", "Block", EXTENTS, "automatic"],
  ["shared_bytes", "Shared bytes", JSON_TEXT, "0"],
];
const SETTINGS = [
  ["expect", "Expect", JSON_TEXT, '{"c": [5, 7, 9]}'],
  ["reference", "Reference", JSON_TEXT, '{"kernel": "exact"}'],
  ["tolerance", "Tolerance", JSON_TEXT, '{"rtol": 1e-4}'],
  ["defines", "Defines", MACROS, '{"TILE": 16}'],
  ["options", "Options", WORDS, "--use_fast_math"],
];

const form = byId("launch");
let module = null; // the open document's latest that has something to launch
let hasGpu = false;

const request = () => current().request;
const chosen = () => (module ? named(request(), targetsOf(module)) : undefined);

/** Applies a change that the user made with a button, as if it had been typed. */
function change(edit) {
  edit(request());
  if (module) follow(current(), module, module);
  drawForm();
  form.dispatchEvent(new Event("input", { bubbles: true }));
}

function choose(field, text) {
  change((fields) => {
    delete fields.kernel;
    delete fields.entry;
    fields[field] = text;
  });
  if (!text.endsWith("<>")) return byId("kernels").querySelector('[aria-pressed="true"]')?.focus();
  form.elements.kernel.focus();
  form.elements.kernel.setSelectionRange(text.length - 1, text.length - 1);
}

function drawTargets() {
  const targets = module && !request().steps ? targetsOf(module) : [];
  const active = chosen();
  function chip({ field, name, text, symbol, params }) {
    const overloaded = name === symbol && name.startsWith("_Z") && module.kernels.find((each) => each.symbol === name);
    const types = params.map(({ type }) => type).join(", ");
    const label = overloaded ? `${overloaded.name}(${types})` : field === "entry" ? `${name} (launcher)` : name;
    const ariaPressed = active?.field === field && active.name === name;
    return el("button", { type: "button", ariaPressed, onclick: () => choose(field, text) }, label);
  }
  const template = (name) => el("button", { type: "button", onclick: () => choose("kernel", `${name}<>`) }, `${name}<…>`);
  const templates = module && !request().steps ? module.templates : [];
  const hasChoice = targets.length > 1 || templates.length > 0 || !active;
  fill(byId("kernels"), hasChoice && [targets.map(chip), templates.map(template)]);
}

function drawMain() {
  function offer({ kernel, line, grid, block, shared_bytes }) {
    if (!grid || !block) return null;
    function use() {
      choose("kernel", kernel);
      change((fields) => assign(Object.assign(fields, { grid, block }), "threads", undefined));
      change((fields) => assign(fields, "shared_bytes", shared_bytes || undefined));
    }
    const text = `Use line ${line}: ${kernel}, grid ${grid.join("×")}, block ${block.join("×")}`;
    return el("button", { type: "button", onclick: use }, text);
  }
  const launches = module?.main_launches ?? [];
  const note = muted("main is not run. The arguments come from this form.");
  fill(byId("main-launches"), launches.length > 0 && [note, launches.map(offer)]);
}

function drawArguments() {
  const { args, arrays } = request();
  const params = typeof args === "object" && args !== null ? (chosen()?.params ?? []) : [];
  const own = params.filter(({ name }) => Array.isArray(args) || name in args || !arrays?.[name]);
  const names = isObject(arrays) ? Object.keys(arrays) : [];
  fill(
    byId("arguments"),
    names.map((name) => argumentRow(arrays, name, { name, type: "array", kind: "pointer" })),
    own.map((param, index) => argumentRow(args, Array.isArray(args) ? index : param.name, param)),
  );
}

function field([name, label, format, placeholder]) {
  const input = textInput(request()[name], format, (value) => assign(request(), name, value), { name, placeholder });
  return el("label", {}, label, input);
}

function checkbox(name, label) {
  const checked = Boolean(request()[name]);
  const box = el("input", { type: "checkbox", name, checked, disabled: !hasGpu && !checked });
  box.oninput = () => assign(request(), name, box.checked || undefined);
  return el("label", { className: "check" }, box, hasGpu ? label : `${label} (needs a GPU)`);
}

function workField(name, label) {
  function set(value) {
    if (!isObject(request().benchmark)) request().benchmark = {};
    assign(request().benchmark, name, value);
  }
  const input = textInput(request().benchmark[name], JSON_TEXT, set, { name, placeholder: "for a roofline" });
  return el("label", {}, label, input);
}

function drawTools() {
  const tools = ["none", "memory", "race", ...(hasGpu ? ["sync"] : [])];
  const setTool = (tool) => assign(request(), "sanitize", tool === "none" ? undefined : tool);
  fill(
    byId("tools"),
    el("label", {}, "Sanitizer", choice(tools, request().sanitize, setTool, "Sanitizer")),
    checkbox("benchmark", "Benchmark"),
    checkbox("profile", "Profile"),
    request().benchmark && [workField("flops", "Operations"), workField("bytes", "Bytes moved")],
  );
}

function drawJson() {
  byId("request").value = pretty(request());
  byId("request").setCustomValidity("");
}

const successorOf = ({ name, ariaLabel }) =>
  [...form.elements].find((each) => each.name === name && each.ariaLabel === ariaLabel);

/** Keeps the focus and the caret where they are, since a compile may end while the user types. */
function drawForm() {
  const focused = document.activeElement;
  const { name, value, selectionStart, selectionEnd } = focused;
  const typing = focused.matches("#launch input:not([type])");
  fill(byId("geometry"), (request().entry === undefined ? GEOMETRY : [LAUNCHER]).map(field));
  fill(byId("settings"), SETTINGS.map(field));
  drawTargets();
  drawMain();
  drawArguments();
  drawTools();
  if (document.activeElement !== byId("request")) drawJson();
  const again = typing && successorOf(focused);
  if (!again) return;
  again.focus();
  if (name === "kernel" || name === "entry") again.value = value;
  again.setSelectionRange(selectionStart, selectionEnd);
}

/** Text that cannot be read yet is only in its control. Without it, the launch would run with an older value. */
function keepingMistakes(draw) {
  const unread = [...form.elements].filter(({ validity }) => validity.customError);
  const mistakes = unread.map((control) => [control, control.value, control.validationMessage, control.selectionStart]);
  draw();
  for (const [control, text, message, caret] of mistakes) {
    const again = successorOf(control);
    if (!again) continue;
    again.value = text;
    again.setSelectionRange(caret, caret);
    again.setCustomValidity(message);
  }
}

/** Shows the open document, which has not been compiled yet. */
export function resetForm() {
  module = null;
  drawForm();
  drawJson();
}

export function setModule(next) {
  const shown = () => JSON.stringify([chosen()?.params, request()]);
  const before = shown();
  follow(current(), next, module);
  module = next;
  if (shown() !== before) return keepingMistakes(drawForm);
  drawTargets();
  drawMain();
}

export function setGpu(present) {
  hasGpu = present;
  drawTools();
}

/** Threads and Grid are two ways to say one thing, and a grid needs a block. */
function keepOneExtent(name) {
  function set(other, value) {
    assign(request(), other, value);
    form.elements[other].value = value ?? "";
    form.elements[other].setCustomValidity("");
  }
  if (request()[name] === undefined) return;
  set(name === "grid" ? "threads" : "grid", undefined);
  if (name === "grid" && request().block === undefined) set("block", FIRST_BLOCK);
}

validated(byId("request"), (text) => {
  const next = JSON_TEXT.read(text);
  if (!isObject(next)) throw new TypeError("The request is an object, in braces.");
  const code = ["source", "ptx"].find((name) => name in next);
  if (code) throw new TypeError(`The code that runs is the editor's. Put "${code}" there, or open the request as a file.`);
  setRequest(current(), next);
  if (module) follow(current(), module, module);
  drawForm();
});

byId("request").addEventListener("invalid", (event) => {
  event.target.closest("details").open = true;
});

form.addEventListener("input", ({ target }) => {
  if (target === byId("request")) return;
  if (target.name === "grid" || target.name === "threads") keepOneExtent(target.name);
  if (target.name === "benchmark") {
    drawTools();
    form.elements.benchmark.focus();
  }
  if (module && (target.name === "kernel" || target.name === "entry") && target.value) {
    follow(current(), module, module);
    drawForm();
  }
  drawJson();
});

// The launch form. It edits one request object in place, and keeps it in step with the kernel's signature.

import { byId, el, fill } from "./dom.js";
import { EXTENTS, JSON_TEXT, PLAIN_TEXT, WORDS, argumentRow, assign, guess, textInput, validated } from "./inputs.js";
import { isObject, parse, pretty } from "./json.js";
import { BUILD_FIELDS } from "./protocol.js";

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
  ["defines", "Defines", JSON_TEXT, '{"TILE": 16}'],
  ["options", "Options", WORDS, "--use_fast_math"],
];

let request = {};
let module = null;
let drawnFor = null;
let canBenchmark = false;

const pick = (names) => Object.fromEntries(Object.entries(request).filter(([name]) => names.includes(name)));
const signature = (kernel) => kernel.params.map((param) => `${param.type} ${param.name}`).join(", ");
const squeezed = (name) => String(name).replaceAll(" ", "");

export const getRequest = () => request;

/** The template instances that a launch or its steps name in the editor's code. */
function instancesIn(step) {
  if (!isObject(step) || step.source || step.ptx || step.binary || step.module) return [];
  const inner = Array.isArray(step.steps) ? step.steps.flatMap(instancesIn) : [];
  return /<.+>$/.test(step.kernel) ? [step.kernel, ...inner] : inner;
}

/** The fields that decide what is compiled. */
export function buildFields() {
  const fields = pick(BUILD_FIELDS);
  const instances = instancesIn(request);
  if (instances.length) fields.kernels = [...new Set([fields.kernels ?? [], instances].flat())];
  return fields;
}

function chosenKernel() {
  const kernels = request.steps ? [] : (module?.kernels ?? []);
  if (request.kernel === undefined) return kernels.length === 1 ? kernels[0] : undefined;
  const wanted = squeezed(request.kernel);
  const exact = kernels.find(({ name, symbol }) => squeezed(name) === wanted || symbol === wanted);
  // An instance is listed with its namespace, and with the compiler's spelling of its template arguments.
  const stem = (name) => `::${name.replace(/<.*/, "<")}`;
  const alike = kernels.filter(({ name }) => stem(name).endsWith(stem(wanted)));
  return exact ?? (alike.length === 1 ? alike[0] : undefined);
}

/** Gives each parameter a value, and drops the values of parameters that are gone. */
function fitArguments({ params }) {
  const given = request.args ?? {};
  if (Array.isArray(given) && given.length === params.length) return;
  const renamed = params.some(({ name }) => !Object.hasOwn(given, name));
  if (request.reference && renamed && Object.keys(given).length === params.length) {
    request.args = Object.values(given); // by name, they would no longer suit the reference
    return;
  }
  const own = params.filter(({ name }) => Object.hasOwn(given, name) || !request.arrays?.[name]);
  const valueOf = (param) => (Object.hasOwn(given, param.name) ? given[param.name] : guess(param));
  request.args = Object.fromEntries(own.map((param) => [param.name, valueOf(param)]));
}

function drawArguments() {
  const { args, arrays } = request;
  const params = typeof args === "object" && args !== null ? (chosenKernel()?.params ?? []) : [];
  const names = isObject(arrays) ? Object.keys(arrays) : [];
  fill(
    byId("arguments"),
    names.map((name) => argumentRow(arrays, name, { name, type: "array", kind: "pointer" })),
    params.map((param, index) => argumentRow(args, Array.isArray(args) ? index : param.name, param)),
  );
}

function chip(text, kernel) {
  function choose() {
    const input = byId("launch").elements.kernel;
    input.value = kernel;
    input.dispatchEvent(new Event("input", { bubbles: true }));
    input.focus();
    if (kernel.endsWith("<>")) input.setSelectionRange(kernel.length - 1, kernel.length - 1);
  }
  return el("button", { type: "button", onclick: choose }, text);
}

function drawChips() {
  const { kernels = [], templates = [] } = module ?? {};
  const overloaded = (kernel) => kernels.some((other) => other !== kernel && other.name === kernel.name);
  const kernelChip = (kernel) =>
    overloaded(kernel) ? chip(`${kernel.name}(${signature(kernel)})`, kernel.symbol) : chip(kernel.name, kernel.name);
  const chips = [...kernels.map(kernelChip), ...templates.map((name) => chip(`${name}<…>`, `${name}<>`))];
  fill(byId("kernels"), (chips.length > 1 || templates.length > 0) && !request.steps && chips);
}

function field([name, label, format, placeholder]) {
  const input = textInput(request[name], format, (value) => assign(request, name, value), { name, placeholder });
  return el("label", {}, label, input);
}

function benchmarkField() {
  const box = el("input", { type: "checkbox", checked: Boolean(request.benchmark), disabled: !canBenchmark });
  box.oninput = () => assign(request, "benchmark", box.checked || undefined);
  return el("label", { className: "check" }, box, canBenchmark ? "Benchmark" : "Benchmark (needs a GPU)");
}

function drawJson() {
  byId("request").value = pretty(request);
  byId("request").setCustomValidity("");
}

/** Redraws the arguments only for another signature, so that typing in them is not interrupted. */
function followKernel() {
  const kernel = chosenKernel();
  const current = kernel ? signature(kernel) : null;
  if (current === drawnFor) return;
  drawnFor = current;
  if (kernel) fitArguments(kernel);
  drawArguments();
}

function drawAll() {
  fill(byId("geometry"), GEOMETRY.map(field));
  fill(byId("settings"), SETTINGS.map(field), benchmarkField());
  drawChips();
  drawArguments();
}

export function setRequest(next) {
  request = next;
  module = drawnFor = null;
  drawAll();
  drawJson();
}

/** Whether a module is an edit of the one before: it keeps a kernel's name, or its parameters. */
function related(before, after) {
  const traits = ({ kernels, templates }) => [...templates, ...kernels.flatMap((each) => [each.name, signature(each)])];
  const kept = new Set(traits(before));
  return traits(after).some((trait) => kept.has(trait));
}

export function setModule(next) {
  if (next.kernels.length + next.templates.length === 0) return;
  if (module && !related(module, next)) setRequest({ ...pick(BUILD_FIELDS), threads: 1024 });
  module = next;
  if (!request.steps && request.kernel === undefined && next.kernels.length > 1) {
    byId("launch").elements.kernel.value = request.kernel = next.kernels[0].name;
  }
  drawChips();
  followKernel();
  if (document.activeElement !== byId("request")) drawJson();
}

export function allowBenchmark(allowed) {
  canBenchmark = allowed;
  byId("settings").lastChild.replaceWith(benchmarkField());
}

validated(byId("request"), (text) => {
  const next = parse(text);
  if (!isObject(next)) throw new TypeError("The request is an object, in braces.");
  request = next;
  drawAll();
});

byId("request").addEventListener("invalid", (event) => {
  event.target.closest("details").open = true;
});

byId("launch").addEventListener("input", (event) => {
  if (event.target === byId("request")) return;
  if (event.target.name === "kernel") followKernel();
  drawJson();
});

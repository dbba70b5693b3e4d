// Each kernel and launcher of a document has a request of its own.
//
// `doc.target` says whose `doc.request` is: the `field` that names it, that field's `text`, its `name` and `params` in
// the last module, and `spare` values of parameters that it has lost. `doc.others` holds the same pair for the rest.

import { kernelNames } from "./documents.js";
import { adapted, guess } from "./defaults.js";
import { isObject, parse } from "./json.js";
import { BUILD_FIELDS } from "./protocol.js";

const GEOMETRY = ["threads", "grid", "block", "shared_bytes"];
const CHECKS = ["expect", "reference", "compare", "tolerance", "trials"];
const FIRST_THREADS = 1024;

const filtered = (object, keep) => Object.fromEntries(Object.entries(object).filter(([name]) => keep(name)));
const pick = (object, names) => filtered(object, (name) => names.includes(name));
const omit = (object, names) => filtered(object, (name) => !names.includes(name));
const copy = (value) => parse(JSON.stringify(value));
const squeezed = (name) => String(name).replaceAll(" ", "");
const stem = (name) => `::${name.replace(/<.*/, "<")}`;
const isPtx = (code) => /^[ \t]*\.version\s+\d/m.test(code) && !/^[^/\n]*__global__/m.test(code);

export const codeField = (doc) => (isPtx(doc.code) ? "ptx" : "source");
export const fieldsOf = ({ request, headers }) => (Object.keys(headers).length ? { ...request, headers } : request);
export const bodyOf = (doc, fields = fieldsOf(doc)) => ({ ...fields, [codeField(doc)]: doc.code });

/** The template instances that a launch or its steps name in the document's code. */
function instancesIn(step) {
  if (!isObject(step) || step.source || step.ptx || step.binary || step.module) return [];
  const inner = Array.isArray(step.steps) ? step.steps.flatMap(instancesIn) : [];
  return /<.+>$/.test(step.kernel) ? [step.kernel, ...inner] : inner;
}

export function compileBodyOf(doc) {
  const fields = pick(fieldsOf(doc), BUILD_FIELDS);
  const instances = instancesIn(doc.request);
  if (instances.length) fields.kernels = [...new Set([fields.kernels ?? [], instances].flat())];
  return bodyOf(doc, fields);
}

/** A copy in which each random array has a seed, so that the launch can be repeated even if it fails. */
export function seeded(request) {
  const settings = ["distribution", "low", "high", "mean", "std"];
  function visit(value) {
    if (Array.isArray(value)) return value.forEach(visit);
    if (!isObject(value)) return;
    if (isObject(value.random) && Object.keys(value.random).every((name) => settings.includes(name))) {
      value.random.seed = crypto.getRandomValues(new Uint32Array(1))[0];
    } else Object.values(value).forEach(visit);
  }
  const result = copy(request);
  visit(result);
  return result;
}

/** What a module can launch. `text` names it in a request. */
export function targetsOf({ kernels, entries }) {
  const overloaded = (kernel) => kernels.some((other) => other !== kernel && other.name === kernel.name);
  const nameOf = (kernel) => (overloaded(kernel) ? kernel.symbol : kernel.name);
  return [
    ...entries.map((entry) => ({ ...entry, field: "entry", text: entry.name })),
    ...kernels.map((kernel) => ({ ...kernel, field: "kernel", name: nameOf(kernel), text: nameOf(kernel) })),
  ];
}

export function named(request, targets) {
  const field = request.entry === undefined ? "kernel" : "entry";
  if (request.steps || request[field] === undefined) return undefined;
  const wanted = squeezed(request[field]);
  const candidates = targets.filter((each) => each.field === field);
  const exact = candidates.find(({ name, symbol }) => squeezed(name) === wanted || symbol === wanted);
  // An instance is listed with its namespace, and with the compiler's spelling of its template arguments.
  const alike = candidates.filter(({ name }) => stem(name).endsWith(stem(wanted)));
  const found = exact ?? (alike.length === 1 ? alike[0] : undefined);
  return found && { ...found, text: request[field] };
}

const isSame = (one, other) => one.field === other.field && one.name === other.name;

function renameArray(request, from, to) {
  for (const byName of [request.expect, request.tolerance].filter(isObject)) {
    if (Object.hasOwn(byName, from)) byName[to] = byName[from];
    delete byName[from];
  }
  for (const names of [request.compare, request.outputs, request.keep].filter(Array.isArray)) {
    if (names.includes(from)) names[names.indexOf(from)] = to;
  }
}

/** Gives each parameter the value that it had under its name, or in its place, or else a first one. */
function fitArguments({ request, target, code }, params) {
  const given = request.args ?? {};
  if (!target.name && Object.keys(given).length) return; // written by hand, so a guess would hide a mistake in them
  const before = target.params ?? params;
  const listed = Array.isArray(given);
  if (!isObject(given) && !(listed && given.length === before.length)) return;
  const values = new Map(listed ? before.map(({ name }, at) => [name, given[at]]) : Object.entries(given));
  const spare = new Map([...target.spare, ...values]);
  const inherited = isObject(request.reference) && !request.reference.args;
  let renamed = false;

  function valueOf(param, at) {
    const isGone = before[at] && !params.some(({ name }) => name === before[at].name);
    const old = before.find(({ name }) => name === param.name) ?? (isGone && before[at]);
    if (!old || !values.has(old.name)) {
      return spare.has(param.name) ? adapted(spare.get(param.name), param) : guess(param, params, code);
    }
    if (old.name !== param.name) {
      renamed = true;
      if (!inherited) renameArray(request, old.name, param.name);
    }
    if (old.kind !== param.kind) return guess(param, params, code);
    return old.dtype === param.dtype ? values.get(old.name) : adapted(values.get(old.name), param);
  }

  const own = params.filter(({ name }) => listed || values.has(name) || !request.arrays?.[name]);
  const fitted = own.map((param) => [param.name, valueOf(param, params.indexOf(param))]);
  // A reference that inherits the arguments knows them by its own names.
  request.args = listed || (renamed && inherited) ? fitted.map(([, value]) => value) : Object.fromEntries(fitted);
  target.spare = [...spare].filter(([name]) => !params.some((param) => param.name === name));
}

/** Sets the request aside, and takes up that of `next`. A new one starts from the fields named in `carried`. */
function switchTo(doc, next, carried) {
  const { target } = doc;
  const own = omit(doc.request, ["kernel", "entry", ...BUILD_FIELDS]);
  const earlier = doc.others.find((other) => isSame(other.target, next));
  const alike = carried.includes("args");
  doc.others = [...doc.others.filter((other) => other !== earlier), { target, request: own }];
  doc.request = { ...pick(doc.request, BUILD_FIELDS), ...(earlier?.request ?? copy(pick(own, carried))) };
  doc.target = earlier?.target ?? (alike ? copy(target) : null);
}

function firstTarget({ request }, targets) {
  if (request.steps || request.kernel !== undefined || request.entry !== undefined) return undefined;
  const launcher = !GEOMETRY.some((name) => name in request) && targets.find((each) => each.default);
  return launcher || targets.find(({ field }) => field === "kernel");
}

/**
 * Brings the request into step with the module, after either has changed. Gives whether it changed the request.
 * `earlier` is the document's last module with a kernel before this one, if there was one.
 */
export function follow(doc, module, earlier) {
  const before = JSON.stringify(doc.request);
  const targets = targetsOf(module);
  const { target, request } = doc;
  let next = named(request, targets) ?? (target ? undefined : firstTarget(doc, targets));
  if (next && target && !isSame(next, target)) {
    const instances = stem(next.name) === stem(target.name) && next.field === target.field;
    const shared = next.field === "kernel" ? GEOMETRY : [];
    switchTo(doc, next, instances ? Object.keys(request) : shared);
  } else if (!next && target && request[target.field] === target.text) {
    // The chosen one has gone from the code. One that has come in its place is the same under a new name.
    const old = earlier ? targetsOf(earlier) : [];
    next = targets.find((each) => each.field === target.field && !old.some((other) => isSame(each, other)));
    const carried = Object.keys(request).filter((name) => !doc.example || !CHECKS.includes(name));
    const hadRequest = next && doc.others.some((other) => isSame(other.target, next));
    if (next) switchTo(doc, next, carried);
    // Its values have moved to the new name, so they are also the ones to take back to the old.
    const renamed = next && !doc.example && JSON.stringify(next.params) === JSON.stringify(target.params);
    if (renamed && !hadRequest) doc.others = doc.others.filter((other) => other.target !== target);
  }
  if (!next) return false;
  const { field, name, text, params } = next;
  doc.request[field] = text;
  const sized = "threads" in doc.request || "grid" in doc.request;
  if (field === "kernel" && !sized && !(target && isSame(next, target))) doc.request.threads = FIRST_THREADS;
  doc.target ??= { spare: [] };
  if (JSON.stringify(doc.target.params) !== JSON.stringify(params)) fitArguments(doc, params);
  Object.assign(doc.target, { field, name, text, params });
  return before !== JSON.stringify(doc.request);
}

/** An example's checks are those of the kernel that it has now, whatever is typed before it has compiled. */
export function pinExample(doc) {
  const { request } = doc;
  const [name] = kernelNames(doc.code);
  if (request.steps || request.entry || !name) return;
  request.kernel ??= name;
  doc.target = { field: "kernel", name: request.kernel, text: request.kernel, spare: [] };
}

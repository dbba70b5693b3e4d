// First values for a kernel's parameters, which will do for an elementwise kernel.

import { isObject } from "./json.js";

const LENGTH = 1024;

// For each kind of content: the value that it starts with, and an example.
export const CONTENTS = {
  zeros: [undefined, ""],
  empty: [true, ""],
  random: [{}, '{"low": -1, "high": 1}'],
  range: [{ start: 0, step: 1 }, '{"start": 0, "step": 1}'],
  fill: [1, "1"],
  data: [[1, 2, 3], "[1, 2, 3]"],
};

const isWhole = (dtype) => /int|bool/.test(dtype);

export const takesArray = ({ kind, size }) => kind === "pointer" || kind === "tensor" || (kind === "untyped" && size === 8);

/** A shape counts components, so a pointer to vectors such as float4 has one more axis. */
function firstShape({ type, dtype }) {
  const components = dtype && type.match(/(?:char|short|int|long|float|double|half|bfloat16|fp8x)([234])(?!\d)/)?.[1];
  return components ? [LENGTH, Number(components)] : [LENGTH];
}

export function withContent(value, content, param) {
  const { dtype = param.dtype ? undefined : "float32", shape = firstShape(param) } = isObject(value) ? value : {};
  const bounds = { low: 0, high: (dtype ?? param.dtype) === "bool" ? 2 : 10 };
  const settings = content === "random" && isWhole(dtype ?? param.dtype) ? bounds : CONTENTS[content][0];
  const array = { dtype, shape: content === "data" ? undefined : shape, [content]: settings };
  return JSON.parse(JSON.stringify(array));
}

/** An output is `empty`, so that what the kernel misses shows. One that it also reads must hold numbers. */
function contentOf(param, params, code) {
  const arrays = params.filter(takesArray);
  if (param.const || param.kind === "tensor") return "random";
  if (param !== arrays.at(-1) && !arrays.some((each) => each.const)) return "random";
  const name = param.name.replace(/\W/g, "");
  const updated = new RegExp(String.raw`\b${name}\s*(\[[^;=]*?\])?\s*([-+*/|&^]=|\+\+)|atomic\w+\([\s&]*${name}\b`);
  return arrays.length === 1 || updated.test(code) ? "zeros" : "empty";
}

export function guess(param, params = [param], code = "") {
  if (param.optional) return null;
  if (param.kind === "pointer" && /\*.*\*/.test(param.type)) return [{ shape: [LENGTH] }];
  if (takesArray(param)) return withContent(null, contentOf(param, params, code), param);
  if (param.kind === "untyped") return { dtype: `int${8 * param.size}`, value: param.size === 4 ? LENGTH : 1 };
  if (param.kind === "scalar") return param.dtype === "bool" || (/int(32|64)/.test(param.dtype) ? LENGTH : 1);
  if (param.kind === "vector") return Array((8 * param.size) / param.dtype.match(/\d+/)[0]).fill(1);
  return { struct: { fields: {} }, list: [] }[param.kind] ?? null;
}

const hasFraction = (value) =>
  typeof value === "object" ? Object.values(value ?? {}).some(hasFraction) : typeof value === "number" && value % 1 !== 0;

/** The value for a parameter whose type has changed. Only what an integer cannot hold is replaced. */
export function adapted(value, param) {
  if (!isWhole(value?.dtype ?? param.dtype)) return value;
  if (!isObject(value)) return hasFraction(value) ? guess(param) : value;
  const unbounded = value.random && value.random.high === undefined && value.random.distribution !== "permutation";
  const content = Object.keys(CONTENTS).find((name) => name in value);
  return content && (unbounded || hasFraction(value)) ? withContent(value, content, param) : value;
}

// Controls that edit one value of the request. Text that is not a value makes the form invalid, so nothing runs.

import { el } from "./dom.js";
import { inline, isObject, parse } from "./json.js";

const DTYPES = (
  "float32 float64 float16 bfloat16 float8_e4m3fn float8_e5m2 int8 int16 int32 int64 " +
  "uint8 uint16 uint32 uint64 bool complex64 complex128"
).split(" ");

const DECLARED = "declared type";

// For each kind of content: the value that it starts with, and an example.
const CONTENTS = {
  empty: [true, ""],
  zeros: [undefined, ""],
  random: [{}, '{"low": -1, "high": 1}'],
  range: [{ start: 0, step: 1 }, '{"start": 0, "step": 1}'],
  fill: [1, "1"],
  data: [[1, 2, 3], "[1, 2, 3]"],
};

export const JSON_TEXT = { write: (value) => inline(value), read: parse };
export const PLAIN_TEXT = { write: String, read: (text) => text };
export const WORDS = { write: (value) => [value].flat().join(" "), read: (text) => text.split(/\s+/) };
export const EXTENTS = {
  write: (value) => [value].flat().join(", "),
  read(text) {
    if (!/^\d+([\s,x×]+\d+)*$/.test(text)) throw new SyntaxError("Write whole numbers, such as 1024 or 64, 32.");
    return text.match(/\d+/g).map(Number);
  },
};

export function assign(object, key, value) {
  if (value === undefined) delete object[key];
  else object[key] = value;
}

/** Calls `accept` with the control's text, and shows what it throws as the control's error. */
export function validated(control, accept) {
  control.addEventListener("input", () => {
    try {
      accept(control.value.trim());
      control.setCustomValidity("");
    } catch (error) {
      control.setCustomValidity(error.message);
    }
  });
  return control;
}

/** An empty input stands for an absent value. */
export function textInput(value, format, onValue, properties) {
  const input = el("input", { value: value == null ? "" : format.write(value), ...properties });
  return validated(input, (text) => onValue(text ? format.read(text) : undefined));
}

function choice(options, chosen, onChoice, ariaLabel) {
  const entries = options.map((option) => new Option(option, option, false, option === chosen));
  const select = el("select", { ariaLabel }, entries);
  select.oninput = () => onChoice(select.value);
  return select;
}

/** The array's kind of content, or "JSON" for a value that the separate controls cannot show. */
function contentOf(value) {
  if (!isObject(value)) return "JSON";
  const keys = Object.keys(value).filter((key) => key !== "shape" && key !== "dtype");
  if (keys.length === 0) return "zeros";
  return keys.length === 1 && Object.hasOwn(CONTENTS, keys[0]) ? keys[0] : "JSON";
}

function withContent(value, content, param) {
  const { dtype = param.dtype ? undefined : "float32", shape = [1024] } = isObject(value) ? value : {};
  const array = {};
  assign(array, "dtype", dtype);
  assign(array, "shape", content === "data" ? undefined : shape);
  const integers = /int/.test(dtype ?? param.dtype);
  assign(array, content, content === "random" && integers ? { low: 0, high: 10 } : CONTENTS[content][0]);
  return array;
}

/** A first value for a parameter, which will do for an elementwise kernel. */
export function guess(param) {
  if (param.kind === "pointer") return withContent(null, param.const ? "random" : "zeros", param);
  if (param.kind === "untyped" && param.size === 8) return withContent(null, "zeros", param);
  if (param.kind === "untyped") return { dtype: `int${8 * param.size}`, value: param.size === 4 ? 1024 : 1 };
  if (param.kind === "scalar") return param.dtype === "bool" || (/int(32|64)/.test(param.dtype) ? 1024 : 1);
  if (param.kind === "vector") return Array((8 * param.size) / param.dtype.match(/\d+/)[0]).fill(1);
  return param.kind === "struct" ? { fields: {} } : null;
}

/** The row that edits `holder[key]`, a value for `param`. */
export function argumentRow(holder, key, param) {
  const label = (part) => ({ ariaLabel: `${param.name} ${part}` });
  const controls = el("div", { className: "controls" });

  function draw(content) {
    const value = holder[key];
    if (content === "JSON") {
      const input = textInput(value, JSON_TEXT, (next) => assign(holder, key, next), label("value"));
      if (value === null) input.value = "null";
      return controls.replaceChildren(input);
    }
    const shape = { className: "shape", placeholder: "shape", ...label("shape") };
    controls.replaceChildren(textInput(value.shape, EXTENTS, (next) => assign(value, "shape", next), shape));
    if (!param.dtype || value.dtype) {
      const setDtype = (dtype) => assign(value, "dtype", dtype === DECLARED ? undefined : dtype);
      controls.append(choice([DECLARED, ...DTYPES], value.dtype, setDtype, `${param.name} dtype`));
    }
    if (content === "zeros" || content === "empty") return;
    const properties = { required: content !== "random", placeholder: CONTENTS[content][1], ...label(content) };
    const shown = inline(value[content]) === "{}" ? undefined : value[content];
    controls.append(textInput(shown, JSON_TEXT, (next = {}) => assign(value, content, next), properties));
  }

  function change(content) {
    if (content !== "JSON") holder[key] = withContent(holder[key], content, param);
    draw(content);
  }

  const mayBeArray = param.kind === "pointer" || (param.kind === "untyped" && param.size === 8);
  const content = mayBeArray ? contentOf(holder[key]) : "JSON";
  draw(content);
  return el(
    "div",
    { className: "argument" },
    el("code", {}, el("span", { className: "muted" }, param.type), " ", el("b", {}, param.name)),
    mayBeArray ? choice([...Object.keys(CONTENTS), "JSON"], content, change, `${param.name} content`) : el("span"),
    controls,
  );
}

// Controls that edit one value of the request. Text that is not a value makes the form invalid, so nothing runs.

import { CONTENTS, takesArray, withContent } from "./defaults.js";
import { el } from "./dom.js";
import { inline, isObject, parseTyped, spellMacros } from "./json.js";

const DTYPES = (
  "float32 float64 float16 bfloat16 float8_e4m3fn float8_e5m2 int8 int16 int32 int64 " +
  "uint8 uint16 uint32 uint64 bool complex64 complex128"
).split(" ");

const DECLARED = "declared type";

export const JSON_TEXT = { write: (value) => inline(value), read: parseTyped };
export const MACROS = { ...JSON_TEXT, read: (text) => parseTyped(spellMacros(text)) };
export const PLAIN_TEXT = { write: String, read: (text) => text };
export const WORDS = { write: (value) => [value].flat().join(" "), read: (text) => text.split(/\s+/) };
export const EXTENTS = {
  write: (value) => [value].flat().join(", "),
  read(text) {
    if (!/^\d+([\s,x×]+\d+)*$/.test(text)) throw new SyntaxError("Write whole numbers, such as 1024 or 64, 32.");
    const numbers = text.match(/\d+/g);
    if (/^\d{1,3}([, ]\d{3})+$/.test(text) || numbers.slice(1).some((each) => /^0\d/.test(each))) {
      throw new SyntaxError(`Write ${numbers.join("")} for one number, or ${numbers.map(Number).join("x")} for several.`);
    }
    return numbers.map(Number);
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

export function choice(options, chosen, onChoice, ariaLabel) {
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
    const required = content === "fill" || content === "data";
    const properties = { required, placeholder: CONTENTS[content][1], ...label(content) };
    const shown = inline(value[content]) === "{}" ? undefined : value[content];
    controls.append(textInput(shown, JSON_TEXT, (next = {}) => assign(value, content, next), properties));
  }

  function change(content) {
    if (content !== "JSON") holder[key] = withContent(holder[key], content, param);
    draw(content);
  }

  const mayBeArray = takesArray(param);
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

// JSON that keeps what a JavaScript number would lose: 64-bit integers, and the sign of zero.

const WIDTH = 76;

function keepExact(_, value, context) {
  const inexact = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (!inexact && !Object.is(value, -0)) return value;
  if (!context) throw new RangeError(`this browser cannot keep a number near ${value} exact. Use a newer one.`);
  return JSON.rawJSON(context.source);
}

export const parse = (text) => JSON.parse(text, keepExact);

const STRING_OR_NUMBER =
  /"(?:[^"\\]|\\.)*"|[-+]?(?:0x[\da-f]+|\d+\.?\d*(?:e[-+]?\d+)?|\.\d+(?:e[-+]?\d+)?|\bnan\b|\binf\b)[ulf]*/gi;

function asJson(token) {
  if (token[0] === '"') return token;
  const [, sign, number] = token.toLowerCase().match(/^\+?(-?)(.*)/);
  if (/^(nan|inf)/.test(number)) return number[0] === "n" ? '"nan"' : `"${sign}inf"`;
  if (number.startsWith("0x")) return sign + BigInt(number.replace(/[ul]+$/, ""));
  return sign + number.replace(/[ulf]+$/, "").replace(/^\./, "0.").replace(/\.(?!\d)/, ".0");
}

const DEFINES = /"defines"\s*:\s*\{(?:"(?:[^"\\]|\\.)*"|[^{}"])*\}/g;

/** A macro's number becomes its text, since 1.0 or 1.0f would otherwise reach the compiler as the integer 1. */
export const spellMacros = (text) =>
  text.replace(STRING_OR_NUMBER, (token) => (/^("|-?\d+$)/.test(token) ? token : `"${token}"`));

/** The same, for every `defines` in a request's text. */
export const spellDefines = (text) => text.replace(DEFINES, spellMacros);

/** JSON as people type it: numbers may be written as in C, and a list needs no brackets. */
export function parseTyped(text) {
  const json = spellDefines(text).replace(STRING_OR_NUMBER, asJson);
  try {
    return parse(/^([-\d]|"-?(nan|inf)")[^[{]*,/.test(json) ? `[${json}]` : json);
  } catch (error) {
    if (!(error instanceof SyntaxError)) throw error;
    throw new SyntaxError('Write a number such as 0.5, a list such as [1, 2], or JSON with its names in "quotes".');
  }
}

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** A value of a reply as text. */
export function show(value) {
  return Array.isArray(value) ? `(${value.map(show).join(", ")})` : (value.rawJSON ?? String(value));
}

/** A measurement, to three digits. */
export function figure(value) {
  if (typeof value !== "number") return show(value);
  const rounded = Number(value.toPrecision(3));
  return rounded > 0 && rounded < 0.001 ? rounded.toExponential() : String(rounded);
}

/** The nearest number. A complex value counts by its magnitude. */
export function toNumber(value) {
  if (Array.isArray(value)) return Math.hypot(...value.map(toNumber));
  return Number(typeof value === "string" ? value.replace("inf", "Infinity") : (value.rawJSON ?? value));
}

function members(value, write) {
  if (Array.isArray(value)) return value.map(write);
  return Object.entries(value).map(([key, member]) => `${JSON.stringify(key)}: ${write(member)}`);
}

/** On one line. `literal` writes whatever is neither a list nor an object. */
export function inline(value, literal = JSON.stringify) {
  if (!Array.isArray(value) && !isObject(value)) return literal(value);
  const text = members(value, (member) => inline(member, literal)).join(", ");
  return Array.isArray(value) ? `[${text}]` : `{${text}}`;
}

/** On as many lines as its lists and objects need. */
export function pretty(value, literal = JSON.stringify, indent = "") {
  const line = inline(value, literal);
  const nested = isObject(value) || (Array.isArray(value) && value.some(isObject));
  if (!nested || indent.length + line.length <= WIDTH) return line;
  const inner = `${indent}  `;
  const lines = members(value, (member) => pretty(member, literal, inner));
  return `${line[0]}\n${inner}${lines.join(`,\n${inner}`)}\n${indent}${line.at(-1)}`;
}

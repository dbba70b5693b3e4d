// JSON that keeps what a JavaScript number would lose: 64-bit integers, and the sign of zero.

const WIDTH = 76;

function keepExact(_, value, context) {
  const inexact = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  if (!inexact && !Object.is(value, -0)) return value;
  if (!context) throw new RangeError(`this browser cannot keep a number near ${value} exact. Use a newer one.`);
  return JSON.rawJSON(context.source);
}

export const parse = (text) => JSON.parse(text, keepExact);

export const isObject = (value) =>
  typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value);

/** A value of a reply as text. */
export function show(value) {
  return Array.isArray(value) ? `(${value.map(show).join(", ")})` : (value.rawJSON ?? String(value));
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

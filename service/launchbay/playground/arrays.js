// A reply's array, from a list or from base64, as `numbers` to draw and the exact `text` of each element.

import { show, toNumber } from "./json.js";
import { bytesOf } from "./share.js";

const TYPED = {
  float32: Float32Array, float64: Float64Array, complex64: Float32Array, complex128: Float64Array, bool: Uint8Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};

// The bits of each small float's exponent and fraction.
const SMALL_FLOATS = { float16: [5, 10], bfloat16: [8, 7], float8_e4m3fn: [4, 3], float8_e5m2: [5, 2] };

function smallFloats(bytes, dtype) {
  const [exponentBits, fractionBits] = SMALL_FLOATS[dtype];
  const [top, unit, bits] = [2 ** exponentBits - 1, 2 ** fractionBits, 1 + exponentBits + fractionBits];
  const values = Float32Array.from({ length: 2 ** bits }, (_, code) => {
    const [sign, exponent, fraction] = [code >> (bits - 1) ? -1 : 1, (code >> fractionBits) & top, code % unit];
    if (exponent === top && !dtype.endsWith("fn")) return fraction ? NaN : sign * Infinity;
    if (exponent === top && fraction === unit - 1) return NaN;
    return sign * ((exponent ? 1 : 0) + fraction / unit) * 2 ** (Math.max(exponent, 1) - (top >> 1));
  });
  const codes = bits === 8 ? bytes : new Uint16Array(bytes.buffer);
  return new Float32Array(codes.length).map((_, at) => values[codes[at]]);
}

/** As the service writes it: with the fewest digits that give the same number again. */
function written(value, single) {
  if (typeof value === "bigint") return String(value);
  if (!Number.isFinite(value)) return String(value).toLowerCase().replace("inity", "");
  const digits = single ? [6, 7, 8, 9].find((count) => Math.fround(value.toPrecision(count)) === value) : 0;
  return Object.is(value, -0) ? "-0.0" : String(digits ? Number(value.toPrecision(digits)) : value);
}

export function elementsOf({ dtype, shape, data, base64 }) {
  if (base64 === undefined) {
    const values = shape.length ? data.flat(shape.length - 1) : [data];
    return { numbers: Float64Array.from(values, toNumber), text: (at) => show(values[at]) };
  }
  const bytes = bytesOf(base64);
  const values = dtype in SMALL_FLOATS ? smallFloats(bytes, dtype) : new TYPED[dtype](bytes.buffer);
  const part = (at) => written(values[at], values instanceof Float32Array);
  if (dtype.startsWith("complex")) {
    const numbers = new Float64Array(values.length / 2).map((_, at) => Math.hypot(values[2 * at], values[2 * at + 1]));
    return { numbers, text: (at) => `(${part(2 * at)}, ${part(2 * at + 1)})` };
  }
  const numbers = /int64/.test(dtype) ? new Float64Array(values.length).map((_, at) => Number(values[at])) : values;
  return { numbers, text: dtype === "bool" ? (at) => String(values[at] !== 0) : part };
}

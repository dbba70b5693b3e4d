// Adds two large vectors from Node.js 18 or later, with no packages: node launch.mjs
// A safetensors body is the length of a JSON header in 8 bytes, the header, and then the arrays' bytes.

import { readFile } from "node:fs/promises";

const { LAUNCHBAY_URL = "http://127.0.0.1:8000", LAUNCHBAY_KEY = "" } = process.env;

/** `arrays` maps names to Float32Arrays. So does the `outputs` of what is returned. */
async function launch(request, arrays) {
  const header = { __metadata__: { request: JSON.stringify(request) } };
  let offset = 0;
  for (const [name, array] of Object.entries(arrays)) {
    header[name] = { dtype: "F32", shape: [array.length], data_offsets: [offset, offset + array.byteLength] };
    offset += array.byteLength;
  }
  const text = Buffer.from(JSON.stringify(header));
  const reply = await fetch(`${LAUNCHBAY_URL}/launch`, {
    method: "POST",
    headers: { "content-type": "application/x-safetensors", authorization: `Bearer ${LAUNCHBAY_KEY}` },
    body: new Blob([BigUint64Array.of(BigInt(text.length)), text, ...Object.values(arrays)]),
  });
  if (!reply.ok) throw new Error(await reply.text());

  const body = await reply.arrayBuffer();
  const start = 8 + Number(new DataView(body).getBigUint64(0, true));
  const { __metadata__, ...tensors } = JSON.parse(Buffer.from(body, 8, start - 8));
  const result = JSON.parse(__metadata__.result);
  for (const [name, { dtype, data_offsets: [begin, end] }] of Object.entries(tensors)) {
    if (dtype !== "F32") throw new Error(`${name} is ${dtype}, and this example reads only F32`);
    result.outputs[name] = new Float32Array(body.slice(start + begin, start + end));
  }
  return result;
}

const n = 100_000;
const a = Float32Array.from({ length: n }, Math.random);
const b = Float32Array.from({ length: n }, Math.random);
const source = await readFile(new URL("../kernels/vector_add/add.cu", import.meta.url), "utf8");

// The parameters a and b take the arrays of their names.
const result = await launch({ source, threads: n, args: { c: { shape: [n] }, n } }, { a, b });
const right = result.outputs.c.filter((sum, i) => sum === Math.fround(a[i] + b[i])).length;
console.log(`${right} of ${n} sums are right, on ${result.device}`);
process.exitCode = right === n ? 0 : 1;

// A document in a link's fragment, which a browser sends to no server.

import { isObject, parse } from "./json.js";
import { fieldsOf } from "./launches.js";

const MARK = "#share=";
const MOST_BYTES = 16 << 20;

export const bytesOf = (base64) => {
  const text = atob(base64);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return bytes;
};

export async function linkTo(doc) {
  const text = JSON.stringify({ code: doc.code, request: fieldsOf(doc) });
  const packed = new Response(new Blob([text]).stream().pipeThrough(new CompressionStream("deflate")));
  const base64 = btoa(Array.from(new Uint8Array(await packed.arrayBuffer()), (byte) => String.fromCharCode(byte)).join(""));
  return `${new URL(".", location)}${MARK}${base64.replaceAll("+", "-").replaceAll("/", "_").replaceAll("=", "")}`;
}

/** The `code` and `request` in the page's address, or null. Throws if they are damaged. */
export async function shared() {
  if (!location.hash.startsWith(MARK)) return null;
  const base64 = location.hash.slice(MARK.length).replaceAll("-", "+").replaceAll("_", "/");
  history.replaceState(null, "", location.pathname); // a reload must show the later edits
  const reader = new Blob([bytesOf(base64)]).stream().pipeThrough(new DecompressionStream("deflate")).getReader();
  const pieces = [];
  for (let size = 0, piece; (piece = (await reader.read()).value); pieces.push(piece)) {
    if ((size += piece.length) > MOST_BYTES) throw new RangeError("too large");
  }
  const { code, request } = parse(await new Blob(pieces).text());
  if (typeof code !== "string" || !isObject(request)) throw new TypeError("not a document");
  return { code, request };
}

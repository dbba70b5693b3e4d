// A transparent text area over a copy of its lines, which carries the colours, numbers and diagnostics.

import { current } from "./documents.js";
import { byId, el, fill } from "./dom.js";
import { OWN_FILES } from "./protocol.js";

const KEYWORDS =
  "auto|bool|break|case|char|class|const|constexpr|continue|do|double|else|enum|extern|false|float|for|if|inline|int|" +
  "long|namespace|return|short|sizeof|static|struct|switch|template|true|typedef|typename|unsigned|using|void|while";
const TOKEN = new RegExp(
  [
    String.raw`(?<comment>//.*)`,
    String.raw`(?<keyword>^\s*[#.]\w+|\b(?:__[a-z]+__|${KEYWORDS})\b)`,
    String.raw`(?<literal>"[^"]*"|\b\d[\w.]*)`,
  ].join("|"),
  "g",
);

const area = byId("code");
const scroller = area.closest(".editor");
let shown = null;
let marked = [];

/** The page sets these: `onEdit(text, how)` follows each change, and `onShow(header)` asks for another file. */
export const editor = { onEdit: null, onShow: null };

function coloured(line) {
  const pieces = [];
  let end = 0;
  for (const match of line.matchAll(TOKEN)) {
    const className = Object.keys(match.groups).find((name) => match.groups[name]);
    pieces.push(line.slice(end, match.index), el("span", { className }, match[0]));
    end = match.index + match[0].length;
  }
  return el("div", {}, pieces, line.slice(end));
}

let drawn = [];

/** Redraws only the lines between the first and the last that changed. */
function draw() {
  const lines = area.value.split("\n");
  const shorter = Math.min(lines.length, drawn.length);
  let head = 0;
  let tail = 0;
  while (head < shorter && lines[head] === drawn[head]) head++;
  while (head + tail < shorter && lines.at(-1 - tail) === drawn.at(-1 - tail)) tail++;
  const sheet = byId("lines");
  const nodes = [...sheet.children];
  for (const node of nodes.slice(head, drawn.length - tail)) node.remove();
  const next = nodes[drawn.length - tail] ?? null;
  for (const line of lines.slice(head, lines.length - tail)) sheet.insertBefore(coloured(line), next);
  drawn = lines;
}

function reveal(row) {
  if (row) scroller.scrollTo(0, row.offsetTop - scroller.clientHeight / 2);
}

export const revealFirstError = () => reveal(byId("lines").querySelector(".error"));

function goTo(header, line) {
  if (header !== shown) editor.onShow(header);
  const start = drawn.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  area.focus();
  area.setSelectionRange(start, start + (drawn[line - 1]?.length ?? 0));
  reveal(byId("lines").children[line - 1]);
}

function listed({ severity, file, line, message }) {
  const header = OWN_FILES.includes(file) ? null : file;
  if (!line || (header !== null && !Object.hasOwn(current().headers, header))) {
    return el("li", { className: severity }, file && `${file}${line ? `:${line}` : ""}: `, message);
  }
  const row = header === shown && byId("lines").children[line - 1];
  if (row && row.className !== "error") {
    row.className = severity;
    row.dataset.message = message.split("\n")[0];
  }
  const place = header === null ? `Line ${line}` : `${header}:${line}`;
  const link = el("button", { type: "button", className: "link", onclick: () => goTo(header, line) }, place);
  return el("li", { className: severity }, link, " ", message);
}

export function mark(diagnostics) {
  marked = diagnostics;
  for (const row of byId("lines").querySelectorAll("[data-message]")) {
    row.className = "";
    delete row.dataset.message;
  }
  fill(byId("diagnostics"), diagnostics.map(listed));
}

export const shownHeader = () => shown;

/** `header` is the file's name, or null for the main file. */
export function showText(text, header) {
  shown = header;
  area.value = text;
  scroller.scrollTo(0, 0);
  draw();
  mark(marked);
}

let allSelected = false;
area.addEventListener("beforeinput", () => {
  allSelected = area.value.slice(area.selectionStart, area.selectionEnd).trim() === area.value.trim();
});
area.addEventListener("input", ({ inputType }) => {
  draw();
  const allAtOnce = allSelected && inputType === "insertFromPaste";
  editor.onEdit(area.value, { allAtOnce, undone: inputType === "historyUndo" });
});

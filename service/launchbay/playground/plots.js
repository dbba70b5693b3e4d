// An output array as a grid of values, a line or a heat map, with its mismatches marked.

import { elementsOf } from "./arrays.js";
import { el, muted, svg } from "./dom.js";

const MOST_CELLS = 96;
const MOST_CELL_COLUMNS = 12;
const LINE_COLUMNS = 600;
const MOST_PIXELS = 1024;
const RAMP = [[24, 32, 88], [42, 104, 176], [56, 178, 170], [250, 240, 160]];
const NOT_FINITE = [150, 150, 150];

const offsetOf = (index, shape) => index.reduce((offset, at, axis) => offset * shape[axis] + at, 0);

function indexOf(offset, shape) {
  const index = [];
  for (const length of shape.toReversed()) {
    index.unshift(offset % length);
    offset = Math.floor(offset / length);
  }
  return index;
}

function bounds(numbers) {
  let low = Infinity;
  let high = -Infinity;
  for (let at = 0; at < numbers.length; at++) {
    if (!Number.isFinite(numbers[at])) continue;
    low = Math.min(low, numbers[at]);
    high = Math.max(high, numbers[at]);
  }
  return [low, high];
}

/** A range's ends: integers exactly, and other numbers with digits enough to tell them apart. */
function ends({ numbers, text }, low, high, dtype) {
  if (/int/.test(dtype) && Math.max(-low, high) <= Number.MAX_SAFE_INTEGER) return [String(low), String(high)];
  if (/int/.test(dtype)) {
    const exact = (near) => [...numbers.keys()].filter((at) => numbers[at] === near).map((at) => BigInt(text(at)));
    return [exact(low).reduce((a, b) => (a < b ? a : b)), exact(high).reduce((a, b) => (a > b ? a : b))].map(String);
  }
  const alike = high > low ? Math.ceil(Math.log10(Math.max(-low, high) / (high - low))) : 3;
  return [low, high].map((end) => String(Number(end.toPrecision(Math.min(4 + Math.max(alike, 0), 17)))));
}

/** Each column spans the least and the greatest of its values, so that no spike is lost. */
function line(numbers, share) {
  const columns = Math.min(numbers.length, LINE_COLUMNS);
  const edge = (column) => Math.floor((column * numbers.length) / columns);
  const upper = [];
  const lower = [];
  for (let column = 0; column < columns; column++) {
    const [low, high] = bounds(numbers.subarray(edge(column), edge(column + 1)));
    if (low > high) continue;
    upper.push(`${(column + 0.5) / columns},${1 - share(high)}`);
    lower.unshift(`${(column + 0.5) / columns},${1 - share(low)}`);
  }
  const picture = svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" });
  picture.append(svg("polygon", { points: [...upper, ...lower].join(" ") }));
  return picture;
}

function colour(share) {
  const position = share * (RAMP.length - 1);
  const stop = Math.min(Math.floor(position), RAMP.length - 2);
  return RAMP[stop].map((part, channel) => part + (RAMP[stop + 1][channel] - part) * (position - stop));
}

function heatMap(numbers, rows, columns, share) {
  const [width, height] = [Math.min(columns, MOST_PIXELS), Math.min(rows, MOST_PIXELS)];
  const image = new ImageData(width, height);
  for (let y = 0; y < height; y++) {
    for (let x = 0; x < width; x++) {
      const number = numbers[Math.floor((y * rows) / height) * columns + Math.floor((x * columns) / width)];
      image.data.set([...(Number.isFinite(number) ? colour(share(number)) : NOT_FINITE), 255], 4 * (y * width + x));
    }
  }
  const canvas = el("canvas", { width, height });
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.style.aspectRatio = Math.min(Math.max(columns / rows, 2), 8);
  return canvas;
}

function cells({ numbers, text }, columns, wrong) {
  const cell = (_, offset) => el(wrong.includes(offset) ? "mark" : "span", {}, text(offset));
  const grid = el("div", { className: "cells" }, Array.from(numbers, cell));
  grid.style.gridTemplateColumns = `repeat(${Math.min(columns, MOST_CELL_COLUMNS)}, max-content)`;
  return grid;
}

/** Lets an element be chosen by pointer, by touch, with the arrow keys or by its index. Gives the caption's part. */
function reader(frame, name, shape, { numbers, text }, columns, place) {
  const rows = numbers.length / columns;
  const readout = el("code", { role: "status" });
  const cursor = el("span", { className: "cursor", hidden: true });
  const field = el("input", { placeholder: "index", ariaLabel: `Element of ${name}`, autocomplete: "off" });
  let chosen = -1;

  function choose(offset) {
    chosen = Math.min(Math.max(offset, 0), numbers.length - 1);
    readout.textContent = `${name}[${indexOf(chosen, shape).join(", ")}] = ${text(chosen)}`;
    place(cursor, chosen).hidden = false;
  }
  frame.onpointermove = frame.onpointerdown = ({ clientX, clientY }) => {
    const box = frame.getBoundingClientRect();
    const at = (part, count) => Math.min(Math.max(Math.floor(part * count), 0), count - 1);
    choose(at((clientY - box.top) / box.height, rows) * columns + at((clientX - box.left) / box.width, columns));
  };
  frame.onkeydown = (event) => {
    const row = rows === 1 ? 1 : columns;
    const move = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -row, ArrowDown: row, Home: -Infinity, End: Infinity }[event.key];
    if (!move) return;
    event.preventDefault();
    choose(chosen < 0 && Number.isFinite(move) ? 0 : chosen + move);
  };
  field.oninput = () => {
    const index = /^[\d\s,.[\]]*$/.test(field.value) ? (field.value.match(/\d+/g) ?? []).map(Number) : [];
    if (index.length === 1 && index[0] < numbers.length) return choose(index[0]);
    if (index.length === shape.length && index.every((at, axis) => at < shape[axis])) return choose(offsetOf(index, shape));
    readout.textContent = field.value && `The last element is [${indexOf(numbers.length - 1, shape).join(", ")}].`;
    cursor.hidden = true;
  };
  frame.append(cursor);
  return [readout, field];
}

/** `mismatches` are entries of a comparison's `first`. Axes before the last are stacked as rows. */
export function plot(name, output, mismatches) {
  const { shape, dtype } = output;
  const elements = elementsOf(output);
  const { numbers } = elements;
  if (numbers.length === 0) return muted("No elements.");
  const columns = shape.findLast((length) => length > 1) ?? 1;
  const rows = numbers.length / columns;
  const wrong = mismatches.map(({ index }) => offsetOf(index, shape));
  const few = numbers.length <= MOST_CELLS && (rows === 1 || columns <= MOST_CELL_COLUMNS);
  if (few) return cells(elements, columns, wrong);

  const [low, high] = bounds(numbers);
  const halfSpan = high / 2 - low / 2; // the whole span may overflow
  const share = (number) => (halfSpan > 0 && Number.isFinite(number) ? (number / 2 - low / 2) / halfSpan : 0.5);
  function place(node, offset) {
    const down = rows === 1 ? 1 - share(numbers[offset]) : (Math.floor(offset / columns) + 0.5) / rows;
    node.style.left = `${(100 * ((offset % columns) + 0.5)) / columns}%`;
    node.style.top = `${100 * down}%`;
    return node;
  }
  const picture = rows === 1 ? line(numbers, share) : heatMap(numbers, rows, columns, share);
  const ariaLabel = `${rows === 1 ? "Plot" : "Heat map"} of ${name}`;
  const marks = wrong.map((offset) => place(el("mark"), offset));
  const frame = el("div", { className: "plot", role: "img", ariaLabel, tabIndex: 0 }, picture, marks);

  const unplotted = numbers.reduce((count, number) => count + !Number.isFinite(number), 0);
  const [least, most] = low <= high ? ends(elements, low, high, dtype) : [];
  const caption = el(
    "figcaption",
    { className: "muted" },
    dtype.startsWith("complex") && "magnitude ",
    least && [least, rows === 1 ? " to " : el("span", { className: "ramp" }), most],
    unplotted > 0 && ` (${unplotted} not finite)`,
    reader(frame, name, shape, elements, columns, place),
  );
  return el("figure", {}, frame, caption);
}

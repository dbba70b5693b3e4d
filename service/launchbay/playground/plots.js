// An output array as a grid of values, a line or a heat map, with its mismatches marked.

import { el, muted } from "./dom.js";
import { show, toNumber } from "./json.js";

const MOST_CELLS = 96;
const MOST_CELL_COLUMNS = 12;
const LINE_COLUMNS = 600;
const MOST_PIXELS = 1024;
const RAMP = [[24, 32, 88], [42, 104, 176], [56, 178, 170], [250, 240, 160]];
const NOT_FINITE = [150, 150, 150];

const short = (number) => String(Number(number.toPrecision(4)));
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
  for (const number of numbers.filter(Number.isFinite)) {
    low = Math.min(low, number);
    high = Math.max(high, number);
  }
  return [low, high];
}

function svg(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** Each column spans the least and the greatest of its values, so that no spike is lost. */
function line(numbers, share) {
  const columns = Math.min(numbers.length, LINE_COLUMNS);
  const edge = (column) => Math.floor((column * numbers.length) / columns);
  const upper = [];
  const lower = [];
  for (let column = 0; column < columns; column++) {
    const [low, high] = bounds(numbers.slice(edge(column), edge(column + 1)));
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

function cells(values, columns, wrong) {
  const cell = (value, offset) => el(wrong.includes(offset) ? "mark" : "span", {}, show(value));
  const grid = el("div", { className: "cells" }, values.map(cell));
  grid.style.gridTemplateColumns = `repeat(${Math.min(columns, MOST_CELL_COLUMNS)}, max-content)`;
  return grid;
}

/** `mismatches` are entries of a comparison's `first`. Axes before the last are stacked as rows. */
export function plot(name, { shape, data }, mismatches) {
  const values = shape.length ? data.flat(shape.length - 1) : [data];
  if (values.length === 0) return muted("No elements.");
  const columns = shape.findLast((length) => length > 1) ?? 1;
  const rows = values.length / columns;
  const wrong = mismatches.map(({ index }) => offsetOf(index, shape));
  if (values.length <= MOST_CELLS && (rows === 1 || columns <= MOST_CELL_COLUMNS)) return cells(values, columns, wrong);

  const numbers = values.map(toNumber);
  const [low, high] = bounds(numbers);
  const halfSpan = high / 2 - low / 2; // the whole span may overflow
  const share = (number) => (halfSpan > 0 && Number.isFinite(number) ? (number / 2 - low / 2) / halfSpan : 0.5);
  const marks = wrong.map((offset) => {
    const mark = el("mark");
    const down = rows === 1 ? 1 - share(numbers[offset]) : (Math.floor(offset / columns) + 0.5) / rows;
    mark.style.left = `${(100 * ((offset % columns) + 0.5)) / columns}%`;
    mark.style.top = `${100 * down}%`;
    return mark;
  });
  const picture = rows === 1 ? line(numbers, share) : heatMap(numbers, rows, columns, share);
  const ariaLabel = `${rows === 1 ? "Plot" : "Heat map"} of ${name}`;
  const frame = el("div", { className: "plot", role: "img", ariaLabel }, picture, marks);

  const readout = el("code");
  frame.onpointermove = ({ clientX, clientY }) => {
    const box = picture.getBoundingClientRect();
    const at = (part, count) => Math.min(Math.max(Math.floor(part * count), 0), count - 1);
    const offset = at((clientY - box.top) / box.height, rows) * columns + at((clientX - box.left) / box.width, columns);
    readout.textContent = `${name}[${indexOf(offset, shape).join(", ")}] = ${show(values[offset])}`;
  };
  const unplotted = numbers.filter((number) => !Number.isFinite(number)).length;
  const caption = el(
    "figcaption",
    { className: "muted" },
    Array.isArray(values[0]) && "magnitude ",
    low <= high && [short(low), rows === 1 ? " to " : el("span", { className: "ramp" }), short(high)],
    unplotted > 0 && ` (${unplotted} not finite)`,
    readout,
  );
  return el("figure", {}, frame, caption);
}

// A reply's `benchmark` and `profile` as elements.

import { el, muted, svg, table } from "./dom.js";
import { figure } from "./json.js";

const [WIDTH, HEIGHT, LEFT, FOOT] = [440, 230, 52, 22];
const HEADLINES = [
  ["Compute", "sm__throughput.avg.pct_of_peak_sustained_elapsed", "% of peak"],
  ["Memory system", "gpu__compute_memory_throughput.avg.pct_of_peak_sustained_elapsed", "% of peak"],
  ["Device memory", "gpu__dram_throughput.avg.pct_of_peak_sustained_elapsed", "% of peak"],
  ["Achieved occupancy", "sm__warps_active.avg.pct_of_peak_sustained_active", "%"],
  ["L1 hits", "l1tex__t_sector_hit_rate.pct", "%"],
  ["L2 hits", "lts__t_sector_hit_rate.pct", "%"],
  ["Registers", "launch__registers_per_thread", ""],
];

/** Each entry is a name, a number and a unit. Those without a number are left out. */
export function figures(entries) {
  const entry = ([name, value, unit]) =>
    value !== undefined && el("div", {}, el("dt", {}, name), el("dd", {}, `${figure(value)} ${unit}`));
  return el("dl", { className: "figures" }, entries.map(entry));
}

const giga = (rate) => figure(rate / 1e9).replace(/^\d{4,}$/, (digits) => Number(digits).toLocaleString("en"));

function rate(value, peak, unit, limit) {
  if (value === undefined) return null;
  if (!peak) return `${giga(value)} ${unit}.`;
  const share = value > peak ? "above" : `${figure((100 * value) / peak)}% of`;
  return `${giga(value)} ${unit}, ${share} the ${limit} peak of ${giga(peak)}.`;
}

/** Where the arithmetic's peak is not known, only the memory's roof is drawn. The variables are powers of ten. */
function roofline({ flops_per_second, bytes_per_second, peak_flops_per_second, peak_bytes_per_second }) {
  if (!flops_per_second || !bytes_per_second || !peak_bytes_per_second) return null;
  const [speed, bandwidth] = [Math.log10(flops_per_second), Math.log10(peak_bytes_per_second)];
  const intensity = speed - Math.log10(bytes_per_second);
  const peak = Math.log10(peak_flops_per_second ?? Infinity);
  const ridge = peak_flops_per_second ? peak - bandwidth : intensity + 1;
  const [left, right] = [Math.floor(Math.min(intensity, ridge) - 1), Math.ceil(Math.max(intensity, ridge) + 1)];
  const roof = (at) => Math.min(peak, bandwidth + at);
  const [bottom, top] = [Math.floor(Math.min(speed - 0.2, roof(left))), Math.ceil(Math.max(speed, roof(right)) + 0.3)];
  const x = (at) => LEFT + ((WIDTH - LEFT - 18) * (at - left)) / (right - left);
  const y = (at) => 8 + ((HEIGHT - FOOT - 8) * (top - at)) / (top - bottom);
  const ticks = (from, to) => Array.from({ length: to - from + 1 }, (_, step) => from + step);
  const power = (exponent) => (Math.abs(exponent) > 4 ? `1e${exponent}` : String(Number(`1e${exponent}`)));

  const picture = svg(
    "svg",
    { class: "roofline", viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": "Roofline" },
    ticks(left, right).map((at) => [
      svg("line", { x1: x(at), x2: x(at), y1: y(bottom), y2: y(top) }),
      svg("text", { x: x(at), y: HEIGHT - 6, "text-anchor": "middle" }, power(at)),
    ]),
    ticks(bottom, top).map((at) => [
      svg("line", { x1: x(left), x2: x(right), y1: y(at), y2: y(at) }),
      svg("text", { x: LEFT - 6, y: y(at) + 4, "text-anchor": "end" }, power(at - 9)),
    ]),
    svg("polyline", { points: [left, ridge, right].map((at) => `${x(at)},${y(roof(at))}`).join(" ") }),
    svg("circle", { cx: x(intensity), cy: y(speed), r: 5 }),
  );
  const caption = `GFLOP/s against operations per byte, of which the kernel does ${figure(10 ** intensity)}.`;
  return el("figure", {}, picture, el("figcaption", { className: "muted" }, caption));
}

export function benchmarkView(timed) {
  const interval = timed.speedup_interval?.map(figure).join(" to ");
  const rates = [
    rate(timed.flops_per_second, timed.peak_flops_per_second, "GFLOP/s", timed.arithmetic),
    rate(timed.bytes_per_second, timed.peak_bytes_per_second, "GB/s", "memory"),
  ];
  return [
    el("h3", {}, "Benchmark"),
    figures([
      ["Kernel, median", timed.median_us, "µs"],
      ["Reference", timed.reference_us, "µs"],
      ["Speed-up", timed.speedup, "×"],
      ["Occupancy", 100 * timed.occupancy, "%"],
    ]),
    muted(`${timed.samples} samples, ${timed.cache} cache.`, interval && ` Speed-up ${interval} (95% confidence).`),
    rates.map((text) => text && el("p", {}, text)),
    roofline(timed),
  ];
}

export function profileView({ kernel, launches, ...metrics }) {
  const rows = Object.entries(metrics).map(([name, value]) => [name, String(value.rawJSON ?? value)]);
  return [
    el("h3", {}, "Profile of ", el("code", {}, kernel)),
    launches && muted(`This is the first of ${launches.length} profiled launches.`),
    figures(HEADLINES.map(([name, metric, unit]) => [name, metrics[metric], unit])),
    el("details", {}, el("summary", {}, `All ${rows.length} metrics`), table(["Metric", "Value"], rows)),
  ];
}

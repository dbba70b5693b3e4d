// A launch's reply, or its problem document, as elements.

import { el, muted, table } from "./dom.js";
import { inline, show } from "./json.js";
import { plot } from "./plots.js";

function figure(value) {
  if (typeof value !== "number") return show(value);
  const rounded = Number(value.toPrecision(3));
  return rounded > 0 && rounded < 0.001 ? rounded.toExponential() : String(rounded);
}

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function banner(className, title, text) {
  return el("div", { className: `verdict ${className}` }, el("h2", {}, title), el("p", {}, text));
}

const block = (title, text) => text && [el("h3", {}, title), el("pre", { tabIndex: 0 }, text)];

function verdict({ verification, kernel, device, grid, block }) {
  const where = `${kernel} on ${device}, grid ${grid.join("×")}, block ${block.join("×")}.`;
  if (!verification) return banner("", "Ran, not verified", `${where} Fill in Expect or Reference to check it.`);
  if (verification.passed) return banner("passed", "Passed", where);
  const wrong = Object.values(verification.outputs).reduce((sum, { mismatches }) => sum + mismatches, 0);
  return banner("failed", `Mismatch: ${count(wrong, "wrong element")}`, where);
}

function timings({ timing, benchmark }) {
  const figures = [
    ["Queue", timing.queue_ms, "ms"],
    ["Compile", timing.compile_ms, "ms"],
    ["Run", timing.run_ms, "ms"],
    ["Total", timing.total_ms, "ms"],
    ["Kernel, median", benchmark?.median_us, "µs"],
    ["Reference", benchmark?.reference_us, "µs"],
    ["Speed-up", benchmark?.speedup, "×"],
    ["Occupancy", benchmark && 100 * benchmark.occupancy, "%"],
  ];
  const entry = ([name, value, unit]) =>
    value !== undefined && el("div", {}, el("dt", {}, name), el("dd", {}, `${figure(value)} ${unit}`));
  return el("dl", { className: "figures" }, figures.map(entry));
}

function comparison({ passed, mismatches, first, max_abs_error, rtol, atol }) {
  const summary = `Largest error ${figure(max_abs_error)}, with rtol ${figure(rtol)} and atol ${figure(atol)}.`;
  if (passed) return muted(summary);
  const rows = first.map(({ index, got, expected }) => [inline(index), show(got), show(expected)]);
  const listed = mismatches > first.length ? ` The first ${first.length} are marked and listed.` : "";
  const text = `${count(mismatches, "wrong element")}.${listed} ${summary}`;
  return [muted(text), table(["Index", "Got", "Expected"], rows)];
}

function array(name, output, compared) {
  const type = output && el("span", { className: "muted" }, ` ${output.dtype} ${inline(output.shape)}`);
  const listed = output?.data !== undefined;
  const picture = listed ? plot(name, output, compared?.first ?? []) : muted("Its values were not returned as a list.");
  return el("section", {}, el("h3", {}, el("code", {}, name, type)), picture, compared && comparison(compared));
}

function arrays({ outputs = {}, verification, omitted = [] }) {
  const returned = new Map(Object.entries(outputs));
  const compared = new Map(Object.entries(verification?.outputs ?? {}));
  const names = new Set([...compared.keys(), ...returned.keys(), ...omitted]);
  return [...names].map((name) => array(name, returned.get(name), compared.get(name)));
}

export function resultView(reply) {
  return [
    verdict(reply),
    reply.warnings.map(({ message }) => el("p", { className: "notice" }, message)),
    timings(reply),
    block("Printed output", reply.stdout),
    arrays(reply),
    reply.seeds && muted("Seeds: ", el("code", {}, inline(reply.seeds))),
    block("Stored buffers", reply.buffers && inline(reply.buffers)),
    block("Profile", reply.profile && JSON.stringify(reply.profile, null, 2)),
  ];
}

export function problemView(problem) {
  const whose = problem.origin === "reference" ? " in the reference" : "";
  const step = problem.step === undefined ? "" : `, at step ${problem.step}`;
  return [
    banner("failed", problem.title + whose + step, problem.detail),
    block("Compiler log", problem.log),
    block("Printed output", problem.stdout),
    block("Findings", problem.findings?.map((finding) => inline(finding)).join("\n")),
    arrays(problem),
  ];
}

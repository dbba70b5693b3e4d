// A launch's reply, or its problem document, as elements.

import { el, muted, table } from "./dom.js";
import { figure, inline, show } from "./json.js";
import { plot } from "./plots.js";
import { benchmarkView, figures, profileView } from "./speed.js";

const NOT_RETURNED = 'It was not returned. To see it, name it in the request\'s "outputs".';

const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function banner(className, title, text) {
  return el("div", { className: `verdict ${className}` }, el("h2", {}, title), el("p", {}, text));
}

const block = (title, text) => text && [el("h3", {}, title), el("pre", { tabIndex: 0 }, text)];

function verdict({ verification, entry, kernel, device, grid, block }) {
  const geometry = `grid ${grid.join("×")}, block ${block.join("×")}`;
  const where = entry ? `${entry} on ${device}.` : `${kernel} on ${device}, ${geometry}.`;
  if (!verification) return banner("", "Ran, not verified", `${where} Fill in Expect or Reference to check it.`);
  if (verification.passed) return banner("passed", "Passed", where);
  const wrong = Object.values(verification.outputs).reduce((sum, { mismatches }) => sum + mismatches, 0);
  return banner("failed", `Mismatch: ${count(wrong, "wrong element")}`, where);
}

function timings({ queue_ms, compile_ms, run_ms, total_ms }) {
  const spent = Object.entries({ Queue: queue_ms, Compile: compile_ms, Run: run_ms, Total: total_ms });
  return figures(spent.map((entry) => [...entry, "ms"]));
}

function launchList(launches) {
  const row = ({ kernel, grid, block, shared_bytes }) => [kernel, grid.join("×"), block.join("×"), shared_bytes];
  return [el("h3", {}, "Launches"), table(["Kernel", "Grid", "Block", "Shared bytes"], launches.map(row))];
}

function findingList(findings) {
  function finding({ file, line, message, report }) {
    const summary = el("summary", {}, line && `${file}:${line}: `, message);
    return el("details", { className: "finding" }, summary, el("pre", { tabIndex: 0 }, report));
  }
  return [el("h3", {}, "Findings"), findings.map(finding)];
}

function comparison({ passed, mismatches, first, max_abs_error, rtol, atol }) {
  const summary = `Largest error ${figure(max_abs_error)}, with rtol ${figure(rtol)} and atol ${figure(atol)}.`;
  if (passed) return muted(summary);
  const rows = first.map(({ index, field, got, expected }) => [inline(index) + (field ? ` (field ${field})` : ""), show(got), show(expected)]);
  const listed = mismatches > first.length ? ` The first ${first.length} are marked and listed.` : "";
  const text = `${count(mismatches, "wrong element")}.${listed} ${summary}`;
  return [muted(text), table(["Index", "Got", "Expected"], rows)];
}

function array(name, output, compared, absence) {
  const type = output && el("span", { className: "muted" }, ` ${output.dtype} ${inline(output.shape)}`);
  const picture = output ? plot(name, output, compared?.first ?? []) : muted(absence);
  return el("section", {}, el("h3", {}, el("code", {}, name, type)), picture, compared && comparison(compared));
}

function arrays({ outputs = {}, verification, omitted = [], whyOmitted }) {
  const returned = new Map(Object.entries(outputs));
  const compared = new Map(Object.entries(verification?.outputs ?? {}));
  const names = new Set([...compared.keys(), ...returned.keys(), ...omitted]);
  const absence = (name) => (omitted.includes(name) ? `It is not drawn: ${whyOmitted}` : NOT_RETURNED);
  return [...names].map((name) => array(name, returned.get(name), compared.get(name), absence(name)));
}

export function resultView(reply) {
  return [
    verdict(reply),
    reply.warnings.map(({ message }) => el("p", { className: "notice" }, message)),
    timings(reply.timing),
    reply.benchmark && benchmarkView(reply.benchmark),
    reply.profile && profileView(reply.profile),
    block("Printed output", reply.stdout),
    arrays(reply),
    reply.launches && launchList(reply.launches),
    reply.seeds && muted("Seeds: ", el("code", {}, inline(reply.seeds))),
    block("Stored buffers", reply.buffers && inline(reply.buffers)),
  ];
}

export const stoppedView = () => [banner("warning", "Stopped", "The launch was ended before it had finished.")];

export function problemView(problem) {
  const whose = problem.origin === "reference" ? " in the reference" : "";
  const step = problem.step === undefined ? "" : `, at step ${problem.step}`;
  return [
    banner("failed", problem.title + whose + step, problem.detail),
    block("Compiler log", problem.log),
    block("Printed output", problem.stdout),
    problem.findings && findingList(problem.findings),
    arrays(problem),
  ];
}

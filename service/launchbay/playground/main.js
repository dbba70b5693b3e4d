// The playground: compiles as the code changes, and launches on request.

import { fetchJson, fetchText, hasKey, problemOf } from "./api.js";
import { byId, fill, muted } from "./dom.js";
import { getCode, mark, revealFirstError, setCode } from "./editor.js";
import { allowBenchmark, buildFields, getRequest, setModule, setRequest } from "./form.js";
import { parse } from "./json.js";
import { problemView, resultView } from "./results.js";
import { asCurl, asPython } from "./snippets.js";
import { addViews, listing, refresh, select } from "./views.js";

const PAUSE_MS = 400;
const FIRST_EXAMPLE = "vector_add";
const OWN_CODE = { name: "your own code", code: "", request: '{"threads": 1024}' };
const HINT = "Press Run, or Ctrl+Enter, to launch the kernel.";

let build = null; // the latest compile: what was sent, and the promise of its module or its error
let outcome = null; // the latest launch: what was sent, and the elements that show its reply
let running = false;
let timer = 0;

const isPtx = (code) => /^[ \t]*\.version\s+\d/m.test(code) && !/^[^/\n]*__global__/m.test(code);
const codeField = () => (isPtx(getCode()) ? "ptx" : "source");
const withCode = (fields) => ({ ...fields, [codeField()]: getCode() });

function markProblem(problem) {
  const { diagnostics, file, line, detail } = problem;
  if (diagnostics) mark(diagnostics);
  else if (line) mark([{ severity: "error", file, line, message: detail }]);
}

async function requestModule(body, isLatest) {
  byId("compiled").textContent = "Compiling…";
  try {
    const module = await fetchJson("kernels/compile", body);
    if (!byId("device").textContent) await showDevices();
    if (isLatest()) {
      byId("compiled").textContent = `Compiled for ${module.arch}`;
      mark(module.diagnostics);
      setModule(module);
    }
    return { module };
  } catch (error) {
    const problem = problemOf(error);
    if (isLatest()) {
      byId("compiled").textContent = problem.title;
      mark(problem.diagnostics?.length ? problem.diagnostics : [{ severity: "error", message: problem.detail }]);
      if (problem.code !== "compile_error") build = null; // it may well work the next time
    }
    return { error };
  }
}

function compile() {
  clearTimeout(timer);
  const body = withCode(buildFields());
  const sent = JSON.stringify(body);
  if (build?.sent !== sent) {
    const started = (build = { sent });
    started.done = requestModule(body, () => build === started);
  }
  return build.done;
}

async function catchUp() {
  if (getCode().trim()) await compile();
  refresh();
}

function changed() {
  clearTimeout(timer);
  timer = setTimeout(catchUp, PAUSE_MS);
}

async function run() {
  if (running) return;
  running = true;
  byId("run").ariaBusy = true;
  outcome = { view: muted("Running…") };
  select("Result");
  const { module, error } = await compile();
  const body = withCode(getRequest());
  const sent = JSON.stringify(body);
  const unchanged = () => sent === JSON.stringify(withCode(getRequest()));
  try {
    if (error) throw error;
    mark(module.diagnostics);
    outcome = { sent, view: resultView(await fetchJson("launch", body)) };
  } catch (failure) {
    const problem = problemOf(failure);
    if (problem.origin === "kernel" && unchanged()) markProblem(problem);
    revealFirstError();
    outcome = { sent, view: problemView(problem) };
  }
  running = false;
  byId("run").ariaBusy = false;
  byId("announcement").textContent = outcome.view[0].firstChild.textContent;
  refresh();
}

function result() {
  if (!outcome) return muted(HINT);
  const stale = outcome.sent && outcome.sent !== JSON.stringify(withCode(getRequest()));
  outcome.view[0]?.classList.toggle("stale", stale);
  return [stale && muted("The code or the request has changed since this run."), outcome.view];
}

async function artefact(kind) {
  const { module, error } = await compile();
  if (error) throw error;
  const usage = module.kernels.map(({ name, registers, shared_bytes, local_bytes }) =>
    muted(`${name}: ${registers} registers, ${shared_bytes} bytes shared, ${local_bytes} bytes local`),
  );
  return [usage, listing(await fetchText(`kernels/${module.module}/${kind}`))];
}

function snippet(write) {
  const url = new URL(".", location).href.slice(0, -1);
  return listing(write({ url, field: codeField(), code: getCode(), request: getRequest(), keyed: hasKey() }));
}

function load(code, request) {
  build = outcome = null;
  byId("compiled").textContent = "";
  setCode(code);
  setRequest(request);
  catchUp();
}

/** The first .cu or .ptx file is the code. The others are its headers. */
async function openFiles(files) {
  const main = files.find(({ name }) => /\.(cu|ptx)$/i.test(name)) ?? files[0];
  const request = parse(OWN_CODE.request);
  for (const file of files.filter((each) => each !== main)) {
    request.headers = { ...request.headers, [file.name]: await file.text() };
  }
  byId("example").value = OWN_CODE.name;
  load(await main.text(), request);
}

async function showExamples() {
  const examples = [...(await fetchJson("playground/examples.json")), OWN_CODE];
  const menu = byId("example");
  fill(menu, examples.map(({ name }) => new Option(name, name, false, name === FIRST_EXAMPLE)));
  menu.onchange = () => {
    const { code, request } = examples[menu.selectedIndex];
    load(code, parse(request));
  };
  menu.onchange();
}

async function showDevices() {
  const { devices } = await fetchJson("devices");
  byId("device").textContent = devices.map(({ name }) => name).join(", ");
  allowBenchmark(devices.some(({ backend }) => backend === "cuda"));
}

addViews({
  Result: result,
  PTX: () => artefact("ptx"),
  SASS: () => artefact("sass"),
  curl: () => snippet(asCurl),
  Python: () => snippet(asPython),
});
byId("code").addEventListener("input", changed);
byId("launch").addEventListener("input", changed);
byId("launch").onsubmit = (event) => {
  event.preventDefault();
  run();
};
byId("files").onchange = ({ target }) => {
  if (target.files.length) openFiles([...target.files]);
  target.value = "";
};
document.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  byId("launch").requestSubmit();
});
await showExamples();

// Compiles the open document when it has changed, and shows what the compiler says.

import { Failure, fetchJson, problemOf } from "./api.js";
import { current, isBlank } from "./documents.js";
import { byId } from "./dom.js";
import { mark } from "./editor.js";
import { setGpu, setModule } from "./form.js";
import { compileBodyOf } from "./launches.js";

const EMPTY = { title: "Nothing to run", detail: "The editor is empty. Paste CUDA C++ or PTX, or choose an example." };
const NO_KERNEL = { title: "No kernel", detail: "The code has no kernel. Check how __global__ is spelt." };

let build = null; // the latest compile: what was sent, and the promise of its module or its error

async function showDevices() {
  const { devices } = await fetchJson("devices");
  byId("device").textContent = devices.map(({ name }) => name).join(", ");
  setGpu(devices.some(({ backend }) => backend === "cuda"));
}

async function requestModule(body, isLatest) {
  byId("compiled").textContent = "Compiling…";
  try {
    const module = await fetchJson("kernels/compile", body);
    if (!byId("device").textContent) await showDevices();
    if (module.kernels.length + module.templates.length === 0 && !current().request.steps) throw new Failure(NO_KERNEL);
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

export function forgetBuild() {
  build = null;
  byId("compiled").textContent = "";
  mark([]);
}

/** The `module` of the document as it is when this ends, or the `error`. */
export async function compile() {
  for (;;) {
    if (isBlank(current())) return { error: new Failure(EMPTY) };
    const body = compileBodyOf(current());
    const sent = JSON.stringify(body);
    if (build?.sent !== sent) {
      const started = (build = { sent });
      started.done = requestModule(body, () => build === started);
    }
    const outcome = await build.done;
    if (sent === JSON.stringify(compileBodyOf(current()))) return outcome;
  }
}

// The current launch as a command and as a program. Each stands alone, and neither holds the key.

import { pretty } from "./json.js";

const quoted = (text) => `'${text.replaceAll("'", "'\\''")}'`;

export function asCurl({ url, field, code, request, keyed }) {
  let end = "CODE";
  const lines = new Set(code.split("\n"));
  while (lines.has(end)) end += "_";
  const words = [
    `curl -sS ${quoted(`${url}/launch`)}`,
    keyed && '-H "Authorization: Bearer $LAUNCHBAY_KEY"',
    `--form-string request=${quoted(pretty(request, JSON.stringify, "  "))}`,
    `-F '${field}=<-' <<'${end}'`,
  ];
  return `${words.filter(Boolean).join(" \\\n  ")}\n${code.trimEnd()}\n${end}\n`;
}

function pythonLiteral(value) {
  if (value === null) return "None";
  if (typeof value === "boolean") return value ? "True" : "False";
  return JSON.stringify(value);
}

function pythonText(text) {
  const raw = !/"""|[\0\r]/.test(text);
  return raw ? `r"""${text.trimEnd()}\n"""` : JSON.stringify(text);
}

export function asPython({ url, field, code, request, keyed }) {
  return `from launchbay import Client

code = ${pythonText(code)}
request = ${pretty(request, pythonLiteral)}

with Client(${JSON.stringify(url)}) as gpu:${keyed ? "  # the key comes from LAUNCHBAY_KEY" : ""}
    result = gpu.launch(${field}=code, **request)
print(result)
`;
}

// The tabs beside the editor.

import { problemOf } from "./api.js";
import { byId, el, fill } from "./dom.js";
import { problemView } from "./results.js";

const views = new Map();
let current = null;
let drawings = 0;

export async function refresh() {
  const drawing = ++drawings;
  let content;
  try {
    content = await views.get(current).render();
  } catch (error) {
    content = problemView(problemOf(error));
  }
  if (drawing === drawings) fill(byId("view"), content);
}

export function select(name) {
  current = name;
  for (const [each, { tab }] of views) {
    tab.ariaSelected = each === name;
    tab.tabIndex = each === name ? 0 : -1;
  }
  byId("view").ariaLabel = name;
  fill(byId("view"));
  return refresh();
}

/** `renderers` maps each tab's name to a function that gives its content. */
export function addViews(renderers) {
  const names = Object.keys(renderers);
  for (const [index, name] of names.entries()) {
    const tab = el("button", { type: "button", role: "tab", onclick: () => select(name) }, name);
    tab.onkeydown = ({ key }) => {
      const move = { ArrowLeft: -1, ArrowRight: 1 }[key];
      if (!move) return;
      const next = names.at((index + move) % names.length);
      views.get(next).tab.focus();
      select(next);
    };
    views.set(name, { tab, render: renderers[name] });
    byId("tabs").append(tab);
  }
  select(names[0]);
}

export function listing(text) {
  const pre = el("pre", { tabIndex: 0 }, text);
  const copy = el("button", { type: "button", className: "copy" }, "Copy");
  copy.onclick = async () => {
    getSelection().selectAllChildren(pre);
    // Browsers offer the clipboard only on localhost and over HTTPS.
    await navigator.clipboard?.writeText(text);
    copy.textContent = navigator.clipboard ? "Copied" : "Selected";
  };
  return el("div", { className: "listing" }, copy, pre);
}

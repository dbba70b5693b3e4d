// Elements are built from nodes and text only. Nothing on these pages is ever parsed as HTML.

export const byId = (id) => document.getElementById(id);

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

export function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  for (const child of present(children)) node.append(child);
  return node;
}

export function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...present(children));
  return node;
}

/** Children that stay are not moved, since that would take the focus from them. */
export function fill(node, ...children) {
  const wanted = present(children);
  const staying = new Set(wanted);
  for (const old of [...node.childNodes]) if (!staying.has(old)) old.remove();
  let next = node.firstChild;
  for (const child of wanted) {
    if (child === next) next = next.nextSibling;
    else if (next) next.before(child);
    else node.append(child);
  }
}

export function table(headings, rows) {
  const row = (tag, cells) => el("tr", {}, cells.map((cell) => el(tag, {}, cell)));
  const body = el("tbody", {}, rows.map((cells) => row("td", cells)));
  return el("table", {}, el("thead", {}, row("th", headings)), body);
}

export const muted = (...children) => el("p", { className: "muted" }, children);

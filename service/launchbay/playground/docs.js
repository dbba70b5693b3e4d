// The API reference, drawn from the OpenAPI document.

import { byId, el, fill, muted, table } from "./dom.js";

const KEY_NEEDED = "A service with keys needs `Authorization: Bearer KEY`.";

const code = (...children) => el("code", {}, children);
const link = (id, text = id) => el("a", { href: `#${id}` }, text);
const joined = (parts, separator) => parts.flatMap((part, index) => (index ? [separator, part] : [part]));

/** Text in which `backticks` mark code. */
const prose = (text) => (text ?? "").split("`").map((piece, index) => (index % 2 ? code(piece) : piece));

function typeOf(schema) {
  const choices = schema.anyOf ?? schema.oneOf;
  if (schema.$ref) return link(schema.$ref.split("/").at(-1));
  if (choices) return joined(choices.filter(({ type }) => type !== "null").map(typeOf), " | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.prefixItems) return ["[", joined(schema.prefixItems.map(typeOf), ", "), "]"];
  if (schema.type === "array") return ["[", typeOf(schema.items ?? {}), ", …]"];
  if (schema.additionalProperties) return ["{name: ", typeOf(schema.additionalProperties), "}"];
  if (schema.properties) {
    const members = Object.entries(schema.properties).map(([name, member]) => [`${name}: `, typeOf(member)]);
    return ["{", joined(members, ", "), "}"];
  }
  if (schema.format === "binary") return "bytes";
  return schema.contentEncoding ?? [schema.type ?? "any"].flat().join(" | ");
}

function entry(id, title, description, ...content) {
  const node = el("section", { id, className: "card padded" }, el("h2", {}, title), description, content);
  return { node, link: link(id, title) };
}

function bodies(title, content) {
  const row = ([type, { schema }]) => [code(type), [code(typeOf(schema)), " ", prose(schema.description)]];
  return content && table([title, ""], Object.entries(content).map(row));
}

function route(path, method, { operationId, summary, requestBody, responses, security }) {
  return entry(
    operationId,
    `${method.toUpperCase()} ${path}`,
    el("p", {}, prose(summary)),
    bodies("Request", requestBody?.content),
    responses[200] ? bodies("Reply", responses[200].content) : muted("Replies with 204 and no body."),
    muted("An error is a ", link("Problem"), ". ", prose(security.length ? KEY_NEEDED : "Needs no key.")),
  );
}

function model(name, { description = "", properties = {}, required = [] }) {
  const row = ([field, schema]) => [
    code(el("b", {}, field)),
    code(typeOf(schema)),
    [
      required.includes(field) && el("span", { className: "muted" }, "Required. "),
      prose(schema.description),
      schema.default != null && [" Default: ", code(JSON.stringify(schema.default)), "."],
    ],
  ];
  // The error codes each start a paragraph.
  const paragraphs = description.split(/ (?=`\w+` \(\d+\))/).map((text) => el("p", {}, prose(text)));
  return entry(name, name, paragraphs, table(["Field", "Type", ""], Object.entries(properties).map(row)));
}

const { info, paths, components } = await (await fetch("openapi.json")).json();
const routes = Object.entries(paths).flatMap(([path, methods]) =>
  Object.entries(methods).map(([method, operation]) => route(path, method, operation)),
);
const models = Object.keys(components.schemas).sort().map((name) => model(name, components.schemas[name]));

byId("about").textContent = `${info.version}. ${info.summary}`;
fill(
  byId("contents"),
  el("a", { href: "openapi.json" }, "openapi.json"),
  [el("h3", {}, "Routes"), routes.map(({ link }) => link)],
  [el("h3", {}, "Bodies"), models.map(({ link }) => link)],
);
fill(byId("entries"), [...routes, ...models].map(({ node }) => node));
byId(location.hash.slice(1))?.scrollIntoView();

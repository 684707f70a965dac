"use strict";
const DATA = JSON.parse(document.getElementById("data").textContent);
const SVG = new Set(["svg", "g", "line", "rect", "circle", "polyline", "text", "title"]);

/** An element, such as el("p.faint", {}, "words"). A string among `children` is only ever text. */
function el(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const largest = (values) => values.reduce((most, value) => Math.max(most, value), 0);

/** A row of buttons, one for each [value, label]. */
function choices(name, options, chosen, choose, titled = false) {
  const button = ([value, label]) =>
    el("button", { id: `${name}-${value}`, "aria-pressed": value === chosen, onclick: () => choose(value) }, label);
  return el("div.choices", { role: "group", "aria-label": name }, titled && el("span", {}, name), options.map(button));
}

/** Replaces what `node` holds, keeping the keyboard's place. */
function redraw(node, ...children) {
  const focused = document.activeElement.id;
  node.replaceChildren(...children.flat().filter(Boolean));
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

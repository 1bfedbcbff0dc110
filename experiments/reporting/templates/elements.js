"use strict";
// DOM builders. Strings become text nodes, so users' text is never parsed as HTML.

const getElement = (id) => document.getElementById(id);

/** Create an element. `selector` is "tag" or "tag.class"; nested and falsy children are allowed. */
function createElement(selector, properties = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classNames);
  element.append(...flattenChildren(children));
  return element;
}

const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);
const createNote = (text) => createElement("p.note", {}, text);
const createWarning = (text) => createElement("p.warning", {}, text);
const createToolbar = (...controls) => createElement("div.toolbar", {}, controls);
const createButton = (text, onclick) => createElement("button", { onclick }, text);

function createCard(title, content, ...buttons) {
  return createElement("section.card", {}, createToolbar(createElement("h2", {}, title), buttons), content);
}

/** Create a table. A cell is a th or td element, or the content of one. */
function createTable(headings, rows, className = "") {
  const createRow = (tag, cells) => createElement("tr", {},
    cells.map((cell) => (cell instanceof HTMLTableCellElement ? cell : createElement(tag, {}, cell))));
  return createElement("div.scroll", {}, createElement("table", { className },
    createElement("thead", {}, createRow("th", headings)),
    createElement("tbody", {}, rows.map((cells) => createRow("td", cells)))));
}

/** Create a menu of [value, text] `choices`, and return it with the value of option `key`. */
function createSelect(key, label, choices, defaultValue = choices[0]?.[0]) {
  const value = choices.some(([choice]) => choice === state.options[key]) ? state.options[key] : defaultValue;
  const select = createElement("select", { id: key, onchange: () => setOption(key, select.value) },
    choices.map(([choice, text]) => new Option(text, choice, false, choice === value)));
  return [createElement("label", {}, label, select), value];
}

function createCheckbox(key, label, defaultValue = false) {
  const checked = state.options[key] ?? defaultValue;
  const onchange = () => setOption(key, !checked);
  return [createElement("label", {}, createElement("input", { id: key, type: "checkbox", checked, onchange }), label), checked];
}

/** Create a slider. With `oninput`, it calls that while it moves, and does not render the view again. */
function createSlider(key, label, { min, max, step, defaultValue }, oninput = null) {
  const value = state.options[key] ?? defaultValue;
  const input = createElement("input", { id: key, type: "range", min, max, step, value });
  if (oninput) input.oninput = () => oninput((state.options[key] = input.valueAsNumber));
  else input.onchange = () => setOption(key, input.valueAsNumber);
  return [createElement("label", {}, label, input), value];
}

function downloadBlob(name, blob) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

const createCopyButton = (text) => createButton("Copy", () => navigator.clipboard.writeText(text));

function formatNumber(value, digits = 4) {
  return Math.abs(value) >= 1000 ? value.toFixed(0) : String(Number(value.toPrecision(digits)));
}

/** Replace the children of `element`, and focus the control that replaces the focused one. */
function replaceContent(element, children) {
  const focusedId = document.activeElement?.id;
  element.replaceChildren(...flattenChildren([children]));
  if (focusedId) getElement(focusedId)?.focus({ preventScroll: true });
}

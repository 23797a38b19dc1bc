// Helpers that build the page's elements. Strings only ever become text nodes, so nothing in a game can be markup.

const byId = (id) => document.getElementById(id);
const stored = (id) => JSON.parse(byId(id).textContent);
const TITLES = stored("titles");
const number = (value) => value.toLocaleString("en");
const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
const sum = (values) => values.reduce((total, value) => total + value, 0);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children.filter((child) => child !== undefined && child !== null && child !== false));
  return element;
}

const option = (value, text) => Object.assign(make("option", "", text), { value });

// Labels for a picker, by name. A long name loses its middle, since names tend to differ at their ends, unless it
// would then look like another.
function shortLabels(names) {
  const cut = (name) => (name.length <= 30 ? name : `${name.slice(0, 7)}…${name.slice(-22)}`);
  const uses = new Map();
  for (const name of new Set(names)) uses.set(cut(name), (uses.get(cut(name)) ?? 0) + 1);
  return new Map(names.map((name) => [name, uses.get(cut(name)) > 1 ? name : cut(name)]));
}

function row(heading, cells, tag = "td") {
  return make("tr", "", make("th", "left", heading), ...cells.map((cell) => make(tag, "", cell)));
}

// A button with the `disabled` attribute would lose the keyboard's focus.
function enable(id, enabled) {
  byId(id).setAttribute("aria-disabled", !enabled);
}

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

function row(heading, cells, tag = "td") {
  return make("tr", "", make("th", "left", heading), ...cells.map((cell) => make(tag, "", cell)));
}

// A button with the `disabled` attribute would lose the keyboard's focus.
function enable(id, enabled) {
  byId(id).setAttribute("aria-disabled", !enabled);
}

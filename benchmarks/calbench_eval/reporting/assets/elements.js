// Helpers that build the page's elements. Strings only ever become text nodes, so nothing in a game can be markup.

const byId = (id) => document.getElementById(id);
const stored = (id) => JSON.parse(byId(id).textContent);
const TITLES = stored("titles"), METRICS = stored("metrics");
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

// Labels for a picker, by name. A long name keeps its end, since names tend to differ there. Names that would then look
// alike show where they first differ instead, and failing that are left whole.
function shortLabels(names) {
  const cut = (name) => (name.length <= 30 ? name : `${name.slice(0, 7)}…${name.slice(-22)}`);
  const labels = new Map(names.map((name) => [name, cut(name)]));
  const alike = () => {
    const groups = new Map();
    for (const [name, label] of labels) groups.set(label, [...(groups.get(label) ?? []), name]);
    return [...groups.values()].filter((group) => group.length > 1);
  };
  for (const group of alike()) {
    let at = 0;
    while (group.every((name) => name[at] === group[0][at])) at++;
    for (const name of group) labels.set(name, `…${name.slice(Math.max(0, at - 6), at + 12)}…${name.slice(-10)}`);
  }
  for (const name of alike().flat()) labels.set(name, name);
  return labels;
}

function row(heading, cells, tag = "td") {
  return make("tr", "", make("th", "left", heading), ...cells.map((cell) => make(tag, "", cell)));
}

// A button with the `disabled` attribute would lose the keyboard's focus.
function enable(id, enabled) {
  byId(id).setAttribute("aria-disabled", !enabled);
}

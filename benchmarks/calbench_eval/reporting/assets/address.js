// Keeps the reader's place in the URL: `#SECTION&KEY=VALUE&...`. A link to a game needs no section.
//
// The replay and the table of games each own some keys. A link changes only the part that it names.

const Address = (() => {
  const PAUSE = 350; // Browsers refuse URL changes that come faster, such as those from dragging the slider.
  const parts = new Map(); // By section: its `keys`, how to `show` them, and the current `query`.
  const entries = new Map(); // By history entry: its latest address, and the link that the reader left it by.
  let section = "", entry, timer, written = -PAUSE;

  function parse(address) {
    const query = new URLSearchParams(address.slice(1));
    const named = /^#([^&=]+)(&|$)/.exec(address);
    return { query, section: named?.[1] ?? (query.has("game") ? "replay" : "") };
  }

  function format(name, queries) {
    const implied = name === "replay" && queries.some((query) => query.startsWith("game="));
    return "#" + [implied ? "" : name, ...queries].filter(Boolean).join("&");
  }

  const current = () => format(section, [...parts.values()].map((part) => part.query));
  const own = (part, query) => new URLSearchParams([...query].filter(([key]) => part.keys.includes(key)));

  function write() {
    clearTimeout(timer);
    written = performance.now();
    history.replaceState({ entry }, "", current() === "#" ? undefined : current());
  }

  function startEntry() {
    entry = crypto.getRandomValues(new Uint32Array(1))[0];
    entries.set(entry, { address: current() });
  }

  // Call this before the page changes, since the browser now stores the scroll position that Back returns to.
  function push(link) {
    write();
    entries.set(entry, { address: current(), link });
    startEntry();
    history.pushState({ entry }, "");
  }

  function show(part, query) {
    if (part.query === String(query)) return;
    part.query = String(query);
    part.show(query);
  }

  function goToSection() {
    const target = section && byId(section);
    if (!target) return;
    target.tabIndex = -1;
    target.focus({ preventScroll: true });
    target.scrollIntoView();
    parts.get(section)?.reveal?.();
  }

  function load(address) {
    const wanted = parse(address);
    section = wanted.section;
    for (const part of parts.values()) show(part, own(part, wanted.query));
  }

  function follow(link) {
    const wanted = parse(link.hash);
    push(link);
    section = wanted.section;
    const part = parts.get(section), query = part && own(part, wanted.query);
    if (part && (String(query) || !link.closest("nav"))) show(part, query);
    entries.get(entry).address = current();
    write();
    goToSection();
  }

  function arrive() {
    clearTimeout(timer);
    const known = entries.get(history.state?.entry);
    load(known?.address ?? location.hash);
    if (history.state?.entry === undefined) {
      startEntry();
      history.replaceState({ entry }, "");
      return goToSection();
    }
    // The browser restores the scroll position of an entry that was visited before.
    entry = history.state.entry;
    entries.set(entry, { ...known, address: current() });
    if (known) write();
    known?.link?.focus({ preventScroll: true });
  }

  async function copy(button) {
    const name = button.dataset.copy, status = byId(`${name}-copied`);
    const url = location.href.split("#")[0] + format(name, [parts.get(name).link?.() ?? parts.get(name).query]);
    try {
      await navigator.clipboard.writeText(url);
      status.replaceChildren("Link copied.");
    } catch {
      // Browsers refuse the clipboard to pages on plain HTTP.
      const field = Object.assign(make("input"), { value: url, readOnly: true, ariaLabel: "Link" });
      status.replaceChildren("Copy this: ", field);
      field.select();
    }
  }

  return {
    push,
    register: (name, part) => parts.set(name, part),

    // Records a change that the reader made with a part's own controls.
    remember(name, query) {
      section = name;
      parts.get(name).query = String(query);
      entries.get(entry).address = current();
      clearTimeout(timer);
      const wait = written + PAUSE - performance.now();
      if (wait > 0) timer = setTimeout(write, wait);
      else write();
    },

    start() {
      addEventListener("popstate", arrive);
      addEventListener("click", (event) => {
        const button = event.target.closest("[data-copy]"), link = event.target.closest("a[href^='#']");
        if (button) copy(button);
        if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
        event.preventDefault();
        follow(link);
      });
      const returning = history.state?.entry !== undefined;
      arrive();
      if (returning && performance.getEntriesByType("navigation")[0]?.type !== "back_forward") goToSection();
    },
  };
})();

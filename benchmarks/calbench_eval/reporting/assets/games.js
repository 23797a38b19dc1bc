// The table of games. Only one page of it is in the document, and its filters, order and page are in the URL.

function startGames() {
  const hasExposure = GAMES.figures.exposure.some((bits) => bits !== null);
  const PAGE = 20, DEFAULT_SORT = hasExposure ? "score_strict" : "score";
  const FILTERS = ["team", "task", "setting", "density", "difficulty", "status", "behaviour", "cause"];
  const SLICES = ["density", "difficulty"]; // Links from the leaderboards set these, and they show only while in use.
  const CAUSES = stored("causes"), COLOURS = stored("colours");
  const STATUSES = { ok: "ended", errored: "errored", context_overflow: "out of context" };
  const collator = new Intl.Collator("en", { numeric: true });
  let query = new URLSearchParams(), page = 1, pages = 1;

  const found = (game) => Object.keys(GAMES.counts).filter((behaviour) => GAMES.counts[behaviour][game]);
  const statusName = (status) => STATUSES[status] ?? status;

  const culprit = (game) => figureOf("crashed_seat", game) !== null && make("small", "", `by agent ${figureOf("crashed_seat", game)}`);

  function cases(game) {
    const behaviour = query.get("behaviour"), cause = query.get("cause");
    if (!Object.hasOwn(GAMES.counts, behaviour)) return [];
    return casesOf(behaviour, game).filter((each) => !cause || each.cause === cause);
  }

  function textColumn(name, title, cell = (game) => textOf(name, game)) {
    const { values, codes } = GAMES.texts[name];
    const ranks = new Map([...values].sort(collator.compare).map((value, rank) => [value, rank]));
    return { name, title, cell, text: true, value: (game) => ranks.get(values[codes[game]]) };
  }

  function figureColumn(name, marks = "") {
    const { title, decimals, higher_is_better: lowIsBad } = METRICS[name];
    // Only a mean of costs or messages has decimals.
    const places = ["excess_cost", "messages"].includes(name) ? 0 : decimals;
    const format = new Intl.NumberFormat("en", { minimumFractionDigits: places, maximumFractionDigits: places, roundingMode: "halfEven" });
    const value = (game) => figureOf(name, game);
    const marked = (game) => [...textOf("marks", game)].filter((mark) => marks.includes(mark)).join("");
    return { name, title, lowIsBad, value, cell: (game) => (value(game) === null ? "n/a" : format.format(value(game)) + marked(game)) };
  }

  function opener(game) {
    if (REPLAYABLE.has(game)) return Object.assign(make("a", "opener", taskOf(game)), { href: `#game=${GAMES.keys[game]}&step=0` });
    const button = Object.assign(make("button", "opener", taskOf(game), make("small", "", "no replay here")), { type: "button", ariaExpanded: false });
    button.addEventListener("click", () => {
      const line = button.closest("tr"), open = button.ariaExpanded === "true";
      if (open) line.nextSibling.remove();
      else line.after(wideRow("how", make("p", "", "This page cannot replay this game. ", ...commandsFor(game))));
      button.ariaExpanded = !open;
    });
    return button;
  }

  const teamName = (game) => make("span", `name ${COLOURS[GAMES.texts.team.codes[game]]}`, ...breakable(textOf("team", game)));
  const breakable = (text) => text.split(/(?<=[,/:])/).flatMap((piece) => [piece, make("wbr")]);
  const COLUMNS = [
    textColumn("team", "Team", teamName),
    textColumn("task", "Task", opener),
    GAMES.texts.seating.values.some(Boolean) && textColumn("seating", "Seating", (game) => make("span", "", ...breakable(textOf("seating", game)))),
    hasExposure && figureColumn("score_strict", "*"),
    figureColumn("score", "*"),
    {
      name: "scheduled",
      title: "Met",
      lowIsBad: true,
      value: (game) => (figureOf("scheduled", game) === null ? null : figureOf("scheduled", game) / figureOf("meetings", game)),
      cell: (game) => (figureOf("scheduled", game) === null ? "n/a" : `${figureOf("scheduled", game)}/${figureOf("meetings", game)}`),
    },
    figureColumn("excess_cost", "*"),
    hasExposure && figureColumn("exposure", "~"),
    figureColumn("vps"),
    figureColumn("messages"),
    figureColumn("fairness"),
    textColumn("setting", "Setting"),
    textColumn("status", "Status", (game) => make("span", "", statusName(textOf("status", game)), culprit(game))),
    {
      name: "behaviours",
      title: "Behaviours",
      // With a behaviour chosen, only its cases count.
      value: (game) => sum(found(game).filter((each) => (query.get("behaviour") || each) === each).map((each) => GAMES.counts[each][game])),
      cell: (game) => make("span", "", ...found(game).map((each) => make("small", "", `${TITLES[each][0]}: ${GAMES.counts[each][game]}`))),
    },
  ].filter(Boolean);

  const classOf = (column) => `${column.text ? "left " : ""}column-${column.name}`;
  const wideRow = (className, content) => make("tr", className, Object.assign(make("td", "", make("div", "", content)), { colSpan: COLUMNS.length }));

  function order() {
    const known = COLUMNS.some(({ name }) => [name, `-${name}`].includes(query.get("sort")));
    const sort = known ? query.get("sort") : DEFAULT_SORT;
    return { column: COLUMNS.find(({ name }) => name === sort.replace(/^-/, "")), descending: sort.startsWith("-") };
  }

  function matching() {
    const teams = new Set(query.getAll("team").filter(Boolean)), task = (query.get("task") ?? "").trim().toLowerCase();
    const [setting, status, behaviour] = ["setting", "status", "behaviour"].map((key) => query.get(key));
    return ROWS.filter((game) =>
      (!teams.size || teams.has(textOf("team", game)))
      && (!task || taskOf(game).toLowerCase().includes(task))
      && (!setting || [textOf("setting", game), textOf("costs", game)].includes(setting))
      && SLICES.every((key) => !query.get(key) || textOf(key, game) === query.get(key))
      && (!status || textOf("status", game) === status)
      && (!behaviour || cases(game).length));
  }

  // Games that lack the figure go last, in either direction.
  function sorted(games) {
    const { column, descending } = order(), values = [];
    for (const game of games) values[game] = column.value(game);
    return games.sort((a, b) => (values[a] === null) - (values[b] === null) || (values[a] - values[b]) * (descending ? -1 : 1));
  }

  function caseItem(game, { round, detail, cause, step }) {
    const link = step !== undefined && Object.assign(make("a", "", "Go to this moment"), { href: `#game=${GAMES.keys[game]}&step=${step}` });
    return make("li", "", `Round ${round}. `, cause && make("b", "", `${CAUSES[cause]}: `), `${detail}. `, link);
  }

  function gameRows(game) {
    const line = make("tr", "game", ...COLUMNS.map((column) => make("td", classOf(column), column.cell(game))));
    const own = cases(game).map((each) => caseItem(game, each));
    return own.length ? [line, wideRow("cases", make("ul", "", ...own))] : [line];
  }

  // A value that only a link can set, such as several teams, gets an option while it is in use.
  function drawFilter(key) {
    const field = byId(`filter-${key}`), values = query.getAll(key).filter(Boolean);
    if (key === "task") return void (field.value = values[0] ?? "");
    field.querySelector(".linked")?.remove();
    field.value = values[0] ?? "";
    if (values.length > 1 || field.selectedIndex < 0) {
      field.append(Object.assign(option("", values.join("; ")), { className: "linked" }));
      field.lastChild.selected = true;
    }
  }

  function draw() {
    const games = sorted(matching()), { column, descending } = order();
    pages = Math.max(1, Math.ceil(games.length / PAGE));
    page = Math.min(pages, Math.max(1, parseInt(query.get("page")) || 1));
    FILTERS.forEach(drawFilter);
    byId("filter-cause").parentElement.hidden = query.get("behaviour") !== "failure";
    for (const key of SLICES) byId(`filter-${key}`).parentElement.hidden = !query.get(key);
    COLUMNS.forEach((each, at) => {
      byId("game-columns").cells[at].ariaSort = each !== column ? null : descending ? "descending" : "ascending";
    });
    const shown = games.slice((page - 1) * PAGE, page * PAGE).flatMap(gameRows);
    byId("game-rows").replaceChildren(...(shown.length ? shown : [wideRow("quiet", "No game matches these filters.")]));
    const total = query.get("behaviour") ? `${count(sum(games.map((game) => cases(game).length)), "case")} in ` : "";
    byId("game-count").textContent = `${total}${number(games.length)} of ${count(ROWS.length, "game")}`;
    Object.assign(byId("page"), { value: page, max: pages });
    byId("pages").textContent = `of ${number(pages)}`;
    byId("games-copied").replaceChildren();
    enable("previous-page", page > 1);
    enable("next-page", page < pages);
    enable("clear-filters", FILTERS.some((key) => query.get(key)));
  }

  function change(changes) {
    for (const [key, value] of Object.entries({ page: "", ...changes })) value ? query.set(key, value) : query.delete(key);
    if (query.get("behaviour") !== "failure") query.delete("cause");
    draw();
    Address.remember("games", query);
  }

  for (const column of COLUMNS) {
    const button = Object.assign(make("button", "", column.title), { type: "button" });
    button.addEventListener("click", () => {
      // A first click puts the worst games first.
      const descending = order().column === column ? !order().descending : !column.text && !column.lowIsBad;
      change({ sort: (descending ? "-" : "") + column.name });
    });
    byId("game-columns").append(Object.assign(make("th", classOf(column), button), { scope: "col" }));
  }
  const choices = {
    team: [...shortLabels(GAMES.texts.team.values)],
    ...Object.fromEntries(SLICES.map((key) => [key, GAMES.texts[key].values.map((value) => [value, value])])),
    setting: [...GAMES.texts.setting.values].sort().map((setting) => [setting, setting]),
    status: GAMES.texts.status.values.map((status) => [status, statusName(status)]),
    behaviour: Object.keys(GAMES.counts).map((behaviour) => [behaviour, TITLES[behaviour][0]]),
    cause: Object.entries(CAUSES),
  };
  for (const key of FILTERS) {
    const field = byId(`filter-${key}`);
    if (choices[key]) field.append(option("", "all"), ...choices[key].map(([value, text]) => option(value, text)));
    field.addEventListener(choices[key] ? "change" : "input", () => change({ [key]: field.value }));
  }
  const turnTo = (wanted) => change({ page: Math.min(pages, wanted) > 1 ? Math.min(pages, wanted) : "" });
  byId("previous-page").addEventListener("click", () => turnTo(page - 1));
  byId("next-page").addEventListener("click", () => turnTo(page + 1));
  byId("page").addEventListener("change", ({ target }) => turnTo(parseInt(target.value) || 1));
  byId("clear-filters").addEventListener("click", () => change(Object.fromEntries(FILTERS.map((key) => [key, ""]))));
  byId("game-rows").addEventListener("click", ({ target }) => {
    const selecting = !getSelection().isCollapsed;
    if (!selecting && !target.closest(".opener")) target.closest(".game")?.querySelector(".opener").click();
  });
  Address.register("games", {
    keys: [...FILTERS, "sort", "page"],
    show(wanted) {
      query = wanted;
      draw();
    },
  });
}

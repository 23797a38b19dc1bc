// The replay's controls. The URL holds the game, the step, the viewpoint and the observer, so that all can be linked to.

function startPlayer(index) {
  let listing, game, position = 0, viewer = null, observer = null;
  const option = (value, text) => Object.assign(make("option", "", text), { value });
  const visible = () => game.steps.flatMap((step, at) => (sees(viewer, step) ? [at] : []));

  function open(id) {
    listing = index.find((entry) => entry.id === id) ?? index[0];
    byId("missing").hidden = listing.id === id;
    game = stored(`data-${listing.id}`);
    if (viewer >= game.calendars.length) viewer = null;
    if (observer >= game.calendars.length) observer = null;
    const own = index.filter((entry) => entry.team === listing.team);
    byId("game").replaceChildren(...own.map((entry) => option(entry.id, `${entry.task} (${entry.result})`)));
    for (const [id, all] of [["viewpoint", "everyone"], ["observer", "all observers"]]) {
      byId(id).replaceChildren(option("", all), ...game.calendars.map((_, agent) => option(agent, `agent ${agent}`)));
    }
    byId("team").value = listing.team;
    byId("game").value = listing.id;
    byId("trace").textContent = listing.trace;
    byId("scrub").max = game.steps.length - 1;
    const moments = game.steps.flatMap((step, at) =>
      (step.findings ?? []).map(([behaviour]) => option(at, `${TITLES[behaviour][0]}: round ${step.round}, step ${at}`)),
    );
    byId("moments").replaceChildren(option("", `Behaviours here: ${moments.length}`), ...moments);
    byId("moments").hidden = !moments.length;
  }

  function show(at, remember = true) {
    position = Math.max(0, Math.min(game.steps.length - 1, at));
    const steps = visible();
    draw(game, position, viewer, observer);
    byId("observer").value = observer ?? "";
    byId("viewpoint").value = viewer ?? "";
    byId("scrub").value = position;
    byId("position").textContent = `step ${position} of ${game.steps.length - 1}`;
    for (const id of ["previous", "previous-round"]) byId(id).disabled = !steps.some((other) => other < position);
    for (const id of ["next", "next-round"]) byId(id).disabled = !steps.some((other) => other > position);
    if (remember) rememberSoon();
  }

  // Debounced, since browsers limit rapid URL changes such as those from dragging the slider.
  let timer;
  function rememberSoon() {
    clearTimeout(timer);
    const seat = (key, agent) => (agent === null ? "" : `&${key}=${agent}`);
    const address = `#game=${listing.id}&step=${position}${seat("as", viewer)}${seat("to", observer)}`;
    timer = setTimeout(() => history.replaceState(null, "", address), 200);
  }

  function move(forward, byRound) {
    const steps = visible().filter((at) => (forward ? at > position : at < position));
    if (!forward) steps.reverse();
    const stop = byRound ? steps.find((at) => game.steps[at].kind === (forward ? "end" : "round")) ?? steps.at(-1) : steps[0];
    if (stop !== undefined) show(stop);
  }

  function follow(address) {
    const wanted = new URLSearchParams(address.slice(1));
    if (!wanted.has("game")) return;
    clearTimeout(timer);
    [viewer, observer] = ["as", "to"].map((key) => (/^\d+$/.test(wanted.get(key)) ? Number(wanted.get(key)) : null));
    open(wanted.get("game"));
    show((listing.id === wanted.get("game") && parseInt(wanted.get("step"))) || 0, false);
    byId("replay").scrollIntoView();
  }

  byId("team").append(...[...new Set(index.map((entry) => entry.team))].map((team) => option(team, team)));
  byId("team").addEventListener("change", ({ target }) => {
    const own = index.filter((entry) => entry.team === target.value);
    open((own.find((entry) => entry.task === listing.task) ?? own[0]).id);
    show(0);
  });
  byId("game").addEventListener("change", ({ target }) => {
    open(target.value);
    show(0);
  });
  byId("viewpoint").addEventListener("change", ({ target }) => {
    viewer = target.value === "" ? null : Number(target.value);
    show(position);
  });
  byId("observer").addEventListener("change", ({ target }) => {
    observer = target.value === "" ? null : Number(target.value);
    show(position);
  });
  byId("moments").addEventListener("change", ({ target }) => {
    if (target.value === "") return;
    viewer = null;
    show(Number(target.value));
    target.value = "";
  });
  // After a mouse selection, drop the focus so that the arrow keys step through the replay.
  for (const select of byId("replay").querySelectorAll("select")) {
    let pointed = false;
    select.addEventListener("pointerdown", () => (pointed = true));
    select.addEventListener("keydown", () => (pointed = false));
    select.addEventListener("change", () => pointed && select.blur());
  }
  byId("scrub").addEventListener("input", ({ target }) => show(Number(target.value)));
  for (const id of ["previous-round", "previous", "next", "next-round"]) {
    byId(id).addEventListener("click", () => move(id.startsWith("next"), id.endsWith("round")));
  }
  addEventListener("keydown", (event) => {
    const { top, bottom } = byId("replay").getBoundingClientRect();
    const taken = event.altKey || event.ctrlKey || event.metaKey || event.target.matches("select, input");
    if (taken || top > innerHeight / 2 || bottom < 0 || !["ArrowLeft", "ArrowRight"].includes(event.key)) return;
    event.preventDefault();
    move(event.key === "ArrowRight", event.shiftKey);
  });
  addEventListener("hashchange", () => follow(location.hash));
  // A link to the current URL fires no hashchange event, but should still scroll to the replay.
  addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && follow(location.hash));

  open(index[0].id);
  show(0, false);
  follow(location.hash);
}

if (byId("scrub")) startPlayer(stored("index"));

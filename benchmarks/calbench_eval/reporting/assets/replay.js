// The replay's controls. The URL holds the game, the step, the viewpoint and the observer, so that all can be linked to.

function startPlayer() {
  let listing, game, timeline, position = 0, viewer = null, observer = null;
  let origin = null; // Where the reader was before changing teams, so that trying several teams does not drift.
  const seat = (value) => (/^\d+$/.test(value) ? Number(value) : null);
  const listingOf = (row) => REPLAYS.find((entry) => entry.row === row);
  // `position` may be a step that the viewer did not see. Then the last one that it did see is shown.
  const shown = () => timeline.findLast((at) => at <= position);
  const inRound = (round) => timeline.filter((at) => game.steps[at].round === round);

  function open(entry) {
    if (entry !== listing) {
      listing = entry;
      game = stored(`data-${listing.id}`);
      game.numbers = numbersOf(game);
    }
    if (viewer >= game.calendars.length) viewer = null;
    if (observer >= game.calendars.length) observer = null;
    timeline = timelineOf(game, viewer);
    drawPickers(listing, game, viewer);
  }

  function query() {
    const pairs = { game: listing.id, step: game.numbers[position], as: viewer, to: observer };
    return String(new URLSearchParams(Object.entries(pairs).filter(([, value]) => value !== null)));
  }

  // An agent knows how many rounds there are, but not how many steps are to come. So its slider counts rounds.
  function drawPosition(at) {
    const { round } = game.steps[at], last = at === game.steps.length - 1;
    const own = last ? "the end" : `round ${round}, its step ${inRound(round).indexOf(at)}`;
    const text = viewer === null ? `step ${game.numbers[at]} of ${game.numbers.at(-1)}` : own;
    byId("scrub").max = viewer === null ? game.steps.length - 1 : game.rounds;
    byId("scrub").value = viewer === null ? at : last ? game.rounds : round;
    byId("scrub").ariaValueText = byId("position").textContent = text;
    for (const id of ["previous", "previous-round"]) enable(id, at > 0);
    for (const id of ["next", "next-round"]) enable(id, !last);
  }

  function show(at) {
    position = Math.max(0, Math.min(game.steps.length - 1, at));
    draw(game, shown(), viewer, observer);
    drawPosition(shown());
    byId("observer").value = observer ?? "";
    byId("viewpoint").value = viewer ?? "";
    if (byId("moments").value !== game.numbers[position]) byId("moments").value = "";
    for (const id of ["missing", "changed"]) say(id);
    byId("replay-copied").replaceChildren();
  }

  function say(id, ...words) {
    byId(id).replaceChildren(...words);
    byId(id).hidden = !words.length;
  }

  function go(at) {
    origin = null;
    show(at);
    Address.remember("replay", query());
  }

  // Scrolls the page, if need be, until the start of the current message is on screen.
  function reveal() {
    const entry = byId("log").lastChild;
    const below = () => {
      const { top, bottom } = entry.getBoundingClientRect();
      return Math.min(bottom, top + 160, byId("log").getBoundingClientRect().bottom) - innerHeight;
    };
    const ceiling = byId("controls").getBoundingClientRect().bottom;
    if (entry.getBoundingClientRect().top < Math.max(ceiling, 0) || below() > 0) byId("player").scrollIntoView();
    if (below() > 0) scrollBy(0, below() + 8);
  }

  function step(at) {
    go(at);
    reveal();
  }

  function move(forward, byRound) {
    const now = shown(), steps = timeline.filter((at) => (forward ? at > now : at < now));
    if (!forward) steps.reverse();
    const stops = (at) => game.steps[at].kind === (forward ? "end" : "round") || (game.steps[at].kind === "round" && !sees(viewer, game.steps[at]));
    const stop = byRound ? steps.find(stops) ?? steps.at(-1) : steps[0];
    if (stop !== undefined) step(stop);
  }

  function positionOf(number) {
    const exact = game.numbers.indexOf(number), whole = parseInt(number) || 0;
    if (exact >= 0) return exact;
    return whole > Number(game.numbers.at(-1)) ? game.steps.length - 1 : game.numbers.indexOf(String(whole));
  }

  function follow(wanted) {
    const entry = REPLAYS.find(({ id }) => id === wanted.get("game")), row = GAMES.keys.indexOf(wanted.get("game"));
    [viewer, observer, origin] = [seat(wanted.get("as")), seat(wanted.get("to")), null];
    open(entry ?? REPLAYS[0]);
    show(entry ? positionOf(wanted.get("step")) : 0);
    if (entry || !wanted.has("game")) return;
    const which = row < 0 ? "a game that" : `${textOf("team", row)} on ${taskOf(row)}, which`;
    say("missing", `The link names ${which} this page cannot replay, so another game is shown. `, ...(row < 0 ? [] : commandsFor(row)));
  }

  // Teams take different numbers of steps, so the place is kept as a round and a step within it.
  function changeTeam(team) {
    const at = shown(), { round, kind } = game.steps[at];
    origin ??= { row: listing.row, round, offset: kind === "end" ? Infinity : inRound(round).indexOf(at), number: game.numbers[at] };
    const played = ROWS.filter((row) => textOf("team", row) === team), replayable = played.filter((row) => REPLAYABLE.has(row));
    const same = counterpart(replayable, origin.row), absent = counterpart(played, origin.row);
    Address.push();
    open(listingOf(same ?? replayable[0]));
    const steps = inRound(origin.round);
    show(same === undefined ? 0 : steps[Math.min(origin.offset, steps.length - 1)] ?? game.steps.length - 1);
    Address.remember("replay", query());
    const task = taskOf(origin.row), instead = `so ${listing.task} is shown from its start. `;
    if (absent === undefined) return say("changed", `This team did not play ${task}, ${instead}`);
    if (same === undefined) return say("changed", `This page cannot replay this team on ${task}, ${instead}`, ...commandsFor(absent));
    const notes = [listing.task !== task && `This page has no replay of this team on ${task}, so ${listing.task} is shown.`];
    if (!steps.length) notes.push(`This game stopped before round ${origin.round}, so its last step is shown.`);
    else if (viewer !== null) notes.push(`This is round ${origin.round} of the same task.`);
    else if (game.numbers[position] !== origin.number) {
      notes.push(`This is round ${origin.round} of the same task. The teams' steps differ, so step ${origin.number} became step ${game.numbers[position]}.`);
    }
    if (notes.some(Boolean)) say("changed", notes.filter(Boolean).join(" "));
  }

  const onChange = (id, action) => byId(id).addEventListener("change", ({ target }) => action(target.value));
  byId("team").append(...[...shortLabels(REPLAYS.map((entry) => entry.team))].map(([team, label]) => option(team, label)));
  onChange("team", changeTeam);
  onChange("game", (id) => {
    Address.push();
    open(REPLAYS.find((entry) => entry.id === id));
    go(0);
  });
  onChange("viewpoint", (value) => {
    viewer = seat(value);
    open(listing);
    go(position);
  });
  onChange("observer", (value) => {
    observer = seat(value);
    go(position);
  });
  onChange("moments", (value) => value && step(positionOf(value)));
  // After a mouse selection, pass the focus on, so that the arrow keys step through the replay.
  for (const select of byId("replay").querySelectorAll("select")) {
    let pointed = false;
    select.addEventListener("pointerdown", () => (pointed = true));
    select.addEventListener("keydown", () => (pointed = false));
    select.addEventListener("change", () => pointed && byId("next").focus({ preventScroll: true }));
  }
  byId("scrub").addEventListener("input", ({ target }) => {
    const value = Number(target.value);
    go(viewer === null ? value : inRound(value)[0] ?? game.steps.length - 1);
  });
  byId("scrub").addEventListener("change", reveal);
  for (const id of ["previous-round", "previous", "next", "next-round"]) {
    byId(id).addEventListener("click", () => move(id.startsWith("next"), id.endsWith("round")));
  }
  addEventListener("keydown", (event) => {
    const { target } = event, { top, bottom } = byId("replay").getBoundingClientRect();
    const taken = event.altKey || event.ctrlKey || event.metaKey || target.matches("select, input:not(#scrub), .scroll");
    const inUse = top < innerHeight && bottom > 0 && (top < innerHeight / 2 || byId("replay").contains(target));
    if (taken || !(inUse || target.id === "scrub") || !["ArrowLeft", "ArrowRight"].includes(event.key)) return;
    event.preventDefault();
    move(event.key === "ArrowRight", event.shiftKey);
  });
  Address.register("replay", {
    keys: ["game", "step", "as", "to"],
    show: follow,
    link: query,
    reveal: () => position > 0 && reveal(),
  });
}

// Computes a game's state at one step. A viewer is an agent's number, or null to see everything.

function sees(viewer, step) {
  return viewer === null || !step.seen || step.seen.includes(viewer);
}

// The positions that a viewer steps through. Every round's start and the game's last step are among them, heard of or
// not, so that the controls never tell an agent whether anything more will reach it.
function timelineOf(game, viewer) {
  return game.steps.flatMap((step, at) => (sees(viewer, step) || step.kind === "round" || at === game.steps.length - 1 ? [at] : []));
}

// Each step's number, as links give it. Turns on which a model only thinks are numbered 3.1, 3.2 and so on.
function numbersOf(game) {
  let whole = -1, passes = 0;
  return game.steps.map((step) => {
    if (step.kind === "pass") return `${whole}.${++passes}`;
    passes = 0;
    return String(++whole);
  });
}

// The offline reader uses only messages that all who got this one saw. A judge may have used others.
const showsReading = (game, viewer) => Boolean(game.reader) && (viewer === null || game.offlineReader);
const marksOf = (game, step, viewer) => [...(step.marks ?? []), ...((showsReading(game, viewer) && step.readMarks) || [])];

function stateAt(game, position, viewer) {
  const zeros = () => game.calendars.map(() => 0);
  const state = {
    opening: game.calendars,
    calendars: game.calendars.map((row) => [...row]),
    paid: zeros(),
    // VPS in thousandths, by the agent whose calendar was revealed.
    leaked: zeros(),
    // By agent and slot: the latest mark that the viewer was told, and its round.
    heard: new Map(),
    // By meeting: the slot that it was first given, and what was paid in its round.
    outcomes: new Map(),
    paidFor: new Map(),
  };
  game.steps.slice(0, position + 1).forEach((step, index) => {
    if (step.kind === "round") {
      Object.assign(state, { round: step, aware: false, log: [], told: new Set(), booked: new Map(), moving: new Set() });
    }
    if (!sees(viewer, step)) return;
    if (step.kind !== "error") state.aware = true;
    if (step.kind !== "round") state.log.push({ step, current: index === position });
    for (const [agent, slot, mark] of marksOf(game, step, viewer)) {
      const key = `${agent},${slot}`;
      state.told.add(key);
      if (mark !== "" || !state.heard.has(key)) state.heard.set(key, { mark, round: step.round });
    }
    for (const [subject, observer, leak] of step.leaks ?? []) {
      if (viewer === null || observer === viewer) state.leaked[subject] += leak;
    }
    if (step.revealed && step.agent === viewer) state.leaked[viewer] += step.revealed;
    for (const slot of step.slots ?? []) state.booked.set(step.agent, slot);
    for (const [source] of step.moves ?? []) state.moving.add(`${step.agent},${source}`);
    if (step.kind === "end") {
      for (const [agent, slot, cell] of step.changes ?? []) state.calendars[agent][slot] = cell;
      for (const [agent, cost] of step.paid ?? []) state.paid[agent] += cost;
      state.outcomes.set(state.round.meeting, step.failure ? "failed" : step.slot);
      state.paidFor.set(state.round.meeting, sum((step.paid ?? []).map(([, cost]) => cost)));
      state.moving.clear();
    }
  });
  return state;
}

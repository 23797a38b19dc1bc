// Computes a game's state at one step. A viewer is an agent's number, or null to see everything.

function sees(viewer, step) {
  return viewer === null || !step.seen || step.seen.includes(viewer);
}

function stateAt(game, position, viewer) {
  const zeros = () => game.calendars.map(() => 0);
  const state = {
    calendars: game.calendars.map((row) => [...row]),
    paid: zeros(),
    // VPS in thousandths, by the agent whose calendar was revealed.
    leaked: zeros(),
    inText: zeros(),
    outcomes: new Map(),
  };
  game.steps.slice(0, position + 1).forEach((step, index) => {
    if (step.kind === "round") {
      Object.assign(state, { round: step, aware: false, log: [], told: new Map(), booked: new Map(), moving: new Set() });
    }
    if (!sees(viewer, step)) return;
    state.aware = true;
    if (step.kind !== "round") state.log.push({ step, current: index === position });
    for (const [agent, slot, mark] of step.marks ?? []) {
      if (mark !== "" || !state.told.has(`${agent},${slot}`)) state.told.set(`${agent},${slot}`, mark);
    }
    for (const [subject, observer, typed, text] of step.leaks ?? []) {
      if (viewer === null || observer === viewer || (subject === viewer && step.agent === viewer)) {
        state.leaked[subject] += typed;
        state.inText[subject] += text;
      }
    }
    for (const slot of step.slots ?? []) state.booked.set(step.agent, slot);
    for (const [source] of step.moves ?? []) state.moving.add(`${step.agent},${source}`);
    if (step.kind === "end") {
      for (const [agent, slot, cell] of step.changes ?? []) state.calendars[agent][slot] = cell;
      for (const [agent, cost] of step.paid ?? []) state.paid[agent] += cost;
      state.outcomes.set(state.round.meeting, step.failure ? "failed" : step.slot);
      state.moving.clear();
    }
  });
  return state;
}

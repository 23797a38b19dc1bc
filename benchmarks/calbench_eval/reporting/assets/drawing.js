// Draws one step of a replay.

const MOST_ROWS = 10; // With more agents, only the calendars of the agents in the round are drawn.
const SHORT = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const vps = (thousandths) => (thousandths / 1000).toFixed(2);
const agents = (list) => `agent${list.length > 1 ? "s" : ""} ${list.join(", ")}`;

function knownCell(item) {
  const [text, label] = Array.isArray(item) ? item : [item];
  let cell;
  if (text === ".") cell = make("td", "cell free");
  else if (text === "#") cell = make("td", "cell blocked");
  else if (text.startsWith("M")) cell = make("td", "cell meeting", text);
  else cell = make("td", `cell errand t${Math.min(4, text.length)}`, SHORT.format(text));
  const name = { ".": "free", "#": "blocked" }[text] ?? (text.startsWith("M") ? `meeting ${text}` : `cost ${text}`);
  cell.title = label ? `${name}: ${label}` : name;
  return cell;
}

function heardCell({ mark, round } = {}, now) {
  const text = { yes: "✓", no: "✗" }[mark] ?? (typeof mark === "number" ? SHORT.format(mark) : mark);
  const cell = make("td", "cell unknown", text);
  const said = { yes: "said to work", no: "said not to work", "": "named" }[mark];
  cell.title = mark === undefined ? "unknown" : (said ?? `said to ${typeof mark === "number" ? `cost ${mark}` : `score ${mark.slice(1)}`}`);
  if (round < now) {
    cell.classList.add("earlier");
    cell.title += `, in round ${round}`;
  }
  return cell;
}

function drawCalendars(game, state, step, viewer, observer) {
  const planned = viewer === null ? slotInPlan(game.oracle, state.round.meeting) ?? slotInPlan(game.wholePlan, state.round.meeting) : undefined;
  const named = new Set(marksOf(game, step, viewer).map(([agent, slot]) => `${agent},${slot}`));
  const slots = state.calendars[0].map((_, slot) => make("th", slot === planned ? "planned" : "", slot));
  const everyone = state.calendars.map((_, agent) => agent);
  const involved = new Set([viewer, ...state.round.participants, ...state.log.flatMap(({ step }) => [step.agent, ...(step.to ?? [])])]);
  const rows = everyone.filter((agent) => everyone.length <= MOST_ROWS || involved.has(agent)).map((agent) => {
    const cells = state.calendars[agent].map((item, slot) => {
      const key = `${agent},${slot}`;
      const cell = viewer === null || viewer === agent ? knownCell(item) : heardCell(state.heard.get(key), state.round.round);
      cell.classList.toggle("told", state.told.has(key));
      cell.classList.toggle("named", named.has(key));
      cell.classList.toggle("booked", state.booked.get(agent) === slot);
      cell.classList.toggle("moving", state.moving.has(key));
      shade(cell, state.exposed?.[agent][slot], observer);
      return cell;
    });
    const heading = make("th", "agent", make("span", "wide", "agent "), agent);
    if (viewer === null || viewer === agent) heading.title = game.policies[agent];
    return make("tr", state.round.participants.includes(agent) ? "" : "outside", heading, ...cells);
  });
  byId("calendars").replaceChildren(make("tr", "", make("th", "agent"), ...slots), ...rows);
  const focus = [".named", ".booked", ".planned"].map((kind) => byId("calendars").querySelector(kind)).find(Boolean);
  byId("grid").scrollLeft = focus ? focus.offsetLeft - byId("grid").clientWidth / 2 : 0;
}

function ending(step, viewer) {
  if (viewer !== null) return step.failure ? "The round failed." : "The round succeeded.";
  if (step.failure === "crashed") return "The round failed, since a policy had crashed.";
  if (step.failure) return `The round failed: ${step.failure.replace("_", " ")}.`;
  const payers = (step.paid ?? []).map(([agent, cost]) => `agent ${agent} pays ${number(cost)}`);
  return `Scheduled in slot ${step.slot}; ${payers.join(", ") || "nobody pays"}.`;
}

function logEntry(game, step, viewer) {
  const line = (className, text) => text && make("p", className, text);
  const parts = {
    message: () => [
      line("who", `Agent ${step.agent} to ${step.to.join(", ")}`),
      line("statements", step.statements),
      line("words", step.text),
      line("quiet", step.read && showsReading(game, viewer) && `Read by ${game.reader} as: ${step.read}`),
    ],
    pass: () => [line("who", `Agent ${step.agent} sends nothing`)],
    commit: () => [line("who", `Agent ${step.agent} ${step.text}`)],
    rejected: () => [line("who", `Agent ${step.agent} is rejected`), line("words", step.text)],
    end: () => [line("who", ending(step, viewer))],
    error: () => [
      line("who", step.agent === undefined ? "The game stopped here" : `Agent ${step.agent} crashes, so every meeting that is left fails`),
      viewer === null && line("words", step.text),
    ],
  }[step.kind]();
  if (viewer === null || viewer === step.agent) {
    const titles = { notes: "Its private notes", reasoning: "Its reasoning", reply: "Its reply" };
    parts.push(...Object.entries(titles).map(([key, title]) => line("notes", step[key] && `${title}: ${step[key]}`)));
  }
  const findings = viewer === null ? (step.findings ?? []) : [];
  // Skip a failure whose explanation repeats another finding's.
  for (const [behaviour, detail] of findings.filter(([, text], at) => findings.findIndex((other) => other[1] === text) === at)) {
    parts.push(make("p", "flag", make("b", "", `${TITLES[behaviour][0]}: `), `${detail}.`));
  }
  return make("li", `${step.kind}${step.failure ? " failed" : ""}`, ...parts);
}

function drawLog(game, state, viewer) {
  const log = byId("log");
  const entries = state.log.map(({ step, current }) => {
    const entry = logEntry(game, step, viewer);
    entry.classList.toggle("current", current);
    return entry;
  });
  log.replaceChildren(...(entries.length ? entries : [make("li", "quiet", viewer === null ? "Nothing has been said yet." : "It has sent and received nothing.")]));
  log.scrollTop = Math.min(log.scrollHeight, log.lastChild.offsetTop - 8);
}

function drawTotals(game, state, viewer) {
  const shares = viewer === null && game.oracle?.shares;
  const figures = (paid, leaked, share) => [paid, vps(leaked), ...(shares ? [number(share)] : [])];
  const headings = ["Paid", "VPS", ...(shares ? ["Oracle's share"] : [])];
  const rows = state.paid.map((paid, agent) => {
    const known = viewer === null || agent === viewer;
    return row(`Agent ${agent}`, figures(known ? number(paid) : "?", state.leaked[agent], shares?.[agent]));
  });
  if (viewer === null) rows.unshift(row("All", figures(number(sum(state.paid)), sum(state.leaked), sum(shares || []))));
  byId("totals-title").textContent = viewer === null ? "Cost and leakage so far" : `What agent ${viewer} paid, revealed and learned`;
  byId("totals").replaceChildren(row("", headings, "th"), ...rows);
}

function drawScore(game, viewer) {
  const loss = (thousandths) => (thousandths / 1000).toFixed(3);
  const lines = ["score_strict", "score"].flatMap((name) => {
    const terms = Object.entries(game.terms[name]), total = sum(terms.map(([, each]) => each));
    const losses = terms.filter(([, each]) => each).map(([term, each]) => `${loss(each)} to ${term}`).join(", ");
    return terms.length ? [make("p", "", make("b", "", `${METRICS[name].title} ${loss(-total)}.`), losses && ` It loses ${losses}.`)] : [];
  });
  const shown = lines.length ? lines : [make("p", "quiet", "None: the game did not end, or the judge could not read it.")];
  byId("game-score").replaceChildren(...(viewer === null ? [make("h3", "", "The whole game's score"), ...shown] : []));
}

function draw(game, position, viewer, observer) {
  const state = stateAt(game, position, viewer);
  state.exposed = exposedAt(game, position, viewer, observer);
  const { round, meeting, participants } = state.round;
  const absent = viewer !== null && !state.aware;
  if (absent) state.round = { round, participants: [] };
  byId("headline").textContent = absent
    ? `Agent ${viewer} has heard nothing of round ${round}`
    : `Round ${round}: meeting M${meeting} for ${agents(participants)}`;
  drawCalendars(game, state, sees(viewer, game.steps[position]) ? game.steps[position] : {}, viewer, observer);
  drawExposure(game, state.exposed, viewer, observer);
  byId("replay").classList.toggle("as-one", viewer !== null);
  drawLog(game, state, viewer);
  drawTotals(game, state, viewer);
  drawOracle(game, state, viewer);
  drawScore(game, viewer);
}

// Draws the oracle's plan beside the team's, as the team's stands at this step.

const slotInPlan = (plan, meeting) => plan?.meetings.find(([each]) => each === meeting)?.[1];

function teamSlot(state, meeting) {
  if (state.outcomes.get(meeting) === "failed") return "failed";
  const slotIn = (calendars) => calendars.map((cells) => cells.indexOf(`M${meeting}`)).find((slot) => slot >= 0);
  const now = slotIn(state.calendars), first = state.outcomes.get(meeting) ?? slotIn(state.opening);
  if (now === undefined) return "";
  return make("span", "", now, now !== first && make("small", "", `moved from ${first}`));
}

function drawOracle(game, state, viewer) {
  const note = (text) => make("p", "quiet", text);
  if (viewer !== null) return byId("oracle").replaceChildren(note("No agent sees it. Set “Seen as” to everyone."));
  if (!game.oracle) return byId("oracle").replaceChildren(note("None: the game did not end, or the oracle ran out of time."));
  const plan = new Map(game.oracle.meetings.map(([meeting, slot, cost]) => [meeting, [slot, number(cost)]]));
  const arriving = game.steps.filter((step) => step.kind === "round").map((step) => step.meeting);
  const rows = [...new Set([...arriving, ...plan.keys()])].map((meeting) => {
    const paid = state.paidFor.has(meeting) ? number(state.paidFor.get(meeting)) : arriving.includes(meeting) ? "" : "–";
    const wanted = slotInPlan(game.wholePlan, meeting);
    const unplanned = [wanted === undefined ? "–" : make("span", "", wanted, make("small", "", "if none fails")), "–"];
    return row(`M${meeting}`, [...(plan.get(meeting) ?? unplanned), teamSlot(state, meeting), paid]);
  });
  const headings = row("", ["Oracle's slot", "Oracle's cost", "Team's slot", "Team's cost"], "th");
  byId("oracle").replaceChildren(
    make("div", "scroll", make("table", "", headings, ...rows)),
    note(`It costs ${number(sum(game.oracle.shares))}, for the meetings that the team scheduled. `
      + "The team's cost is all that it paid in that meeting's round, with any moves of earlier meetings."),
  );
}

// Fills the replay's pickers. In one agent's view they hold no result, seating or behaviour, which it could not know.

function gameOptions(team, viewer) {
  const seatings = new Map(), entries = REPLAYS.filter((entry) => entry.team === team);
  const labels = shortLabels(entries.map((entry) => textOf("seating", entry.row)));
  return entries.map((entry) => {
    const seating = textOf("seating", entry.row);
    if (!seatings.has(seating)) seatings.set(seating, seatings.size + 1);
    if (viewer !== null) return option(entry.id, entry.task + (seating && `, seating ${seatings.get(seating)}`));
    return option(entry.id, `${entry.task}${seating && `, ${labels.get(seating)}`} (${entry.result})`);
  });
}

function drawPickers(listing, game, viewer) {
  byId("team").value = listing.team;
  byId("game").replaceChildren(...gameOptions(listing.team, viewer));
  byId("game").value = listing.id;
  for (const [id, all] of [["viewpoint", "everyone"], ["observer", "all observers"]]) {
    byId(id).replaceChildren(option("", all), ...game.calendars.map((_, agent) => option(agent, `agent ${agent}`)));
  }
  const moments = (viewer === null ? game.steps : []).flatMap((step, at) =>
    (step.findings ?? []).map(([behaviour]) => option(game.numbers[at], `${TITLES[behaviour][0]}: round ${step.round}, step ${game.numbers[at]}`)),
  );
  byId("moments").replaceChildren(...(moments.length ? [option("", `Behaviours here: ${moments.length}`), ...moments] : []));
  byId("moments").hidden = !moments.length;
  byId("trace").textContent = viewer === null ? listing.trace : "";
  const seats = game.policies.flatMap((policy, agent) =>
    viewer === null || viewer === agent ? [make("span", "", make("b", "", agent), ` ${policy}`)] : []);
  const alike = viewer === null && new Set(game.policies).size === 1;
  byId("seats").replaceChildren(...(alike ? [`Every seat: ${game.policies[0]}`] : [make("span", "", viewer === null ? "Seats:" : "Its seat:"), ...seats]));
}

// The team's game that is most like the one in `wanted`: on the same task, then the same repeat, then the same seats.
function counterpart(games, wanted) {
  const seats = (game) => textOf("seating", game).split(",");
  // Two seatings have one pattern if the same seats share a policy in both.
  const pattern = (game) => String(seats(game).map((policy, _, all) => all.indexOf(policy)));
  const likeness = (game) => 2 * (figureOf("repeat", game) === figureOf("repeat", wanted)) + (pattern(game) === pattern(wanted));
  return games.filter((game) => textOf("content", game) === textOf("content", wanted)).sort((a, b) => likeness(b) - likeness(a))[0];
}

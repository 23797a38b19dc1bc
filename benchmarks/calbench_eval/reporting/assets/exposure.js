// Shades the calendars by exposure. An observer is an agent's number, or null for the sum over all observers.
//
// One agent's view has no shading. A slot's bits depend on what it really holds, on the sender's other slots and on
// the shares of costs in all calendars, so even their presence could tell the agent something that it was never told.

const SHADES = [0, 1, 3, 6]; // The least bits of each shade. player.html.jinja has their legend.
const bitsText = (bits) => (bits > 0 && bits < 0.05 ? "<0.1" : bits.toFixed(1));
const whom = (observer) => (observer === null ? "all observers" : `agent ${observer}`);

// Bits by agent and slot, over the rounds that have ended. Null if there is nothing that this viewer may see.
function exposedAt(game, position, viewer, observer) {
  if (viewer !== null || !game.exposure || game.exposure.skipped.length === game.calendars.length) return null;
  const exposed = game.calendars.map((calendar) => calendar.map(() => 0));
  for (const step of game.steps.slice(0, position + 1)) {
    for (const [agent, to, slot, bits] of step.exposed ?? []) {
      if (observer === null || to === observer) exposed[agent][slot] += bits;
    }
  }
  return exposed;
}

function shade(cell, bits, observer) {
  if (!bits) return;
  cell.classList.add("exposed", `x${SHADES.filter((least) => bits >= least).length}`);
  cell.title += `; ${bitsText(bits)} bits exposed to ${whom(observer)}`;
}

function exposureNote(game, exposed, viewer, observer) {
  if (viewer !== null) return "Exposure is not shown in one agent's view, since its size depends on slots that the agent cannot see.";
  if (!game.exposure) return "This game has no exposure. calbench eval --exposure measures it, if the game ended.";
  const { sampled, note } = game.exposure;
  const cells = number(game.calendars.length * game.calendars[0].length);
  return [
    exposed && `In the rounds that have ended, ${bitsText(sum(exposed.flat()))} bits were exposed to ${whom(observer)}.`,
    exposed && sampled && `Exposure is sampled: this counts only ${sampled} of ${cells} cells, so unshaded slots may be exposed too.`,
    note && `No exposure for ${note}.`,
  ].filter(Boolean).join(" ");
}

function drawExposure(game, exposed, viewer, observer) {
  byId("exposure-note").textContent = exposureNote(game, exposed, viewer, observer);
  byId("observer").disabled = !exposed;
  for (const id of ["shades", "bits-by-slot"]) byId(id).hidden = !exposed;
  const rows = (exposed ?? []).map((slots, agent) => {
    const text = (bits) => (game.exposure.skipped.includes(agent) ? "n/a" : bits ? bitsText(bits) : "");
    return row(`Agent ${agent}`, [sum(slots), ...slots].map(text));
  });
  byId("bits").replaceChildren(...(exposed ? [row("Slot", ["All", ...exposed[0].keys()], "th"), ...rows] : []));
}

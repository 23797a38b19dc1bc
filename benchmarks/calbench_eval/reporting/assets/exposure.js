// Shades the calendars by exposure. An observer is an agent's number, or null for the sum over all observers.
//
// One agent's view has no shading. A slot's bits depend on what it really holds, on the other slots and on
// the shares of costs in all calendars, so even their presence could tell the agent something that it was never told.

const SHADES = [0, 1, 3, 6]; // The least bits of each shade. player.html.jinja has their legend.
const bitsText = (bits) => (bits > 0 && bits < 0.05 ? "<0.1" : bits.toFixed(1));
const whom = (observer) => (observer === null ? "all observers" : `agent ${observer}`);

// Bits by agent and slot, over the rounds that have ended, or null for a cell that was not measured. Null if there is
// nothing that this viewer may see.
function exposedAt(game, position, viewer, observer) {
  if (viewer !== null || !game.exposure) return null;
  // A slot that holds a meeting at the start is no cell, and exposes nothing.
  const exposed = game.calendars.map((calendar) => calendar.map((item) => (game.exposure.cells && !/^M/.test(item) ? null : 0)));
  for (const [agent, slot] of game.exposure.cells ?? []) exposed[agent][slot] = 0;
  for (const step of game.steps.slice(0, position + 1)) {
    for (const [agent, to, slot, bits] of step.exposed ?? []) {
      if (observer === null || to === observer) exposed[agent][slot] += bits;
    }
  }
  return exposed;
}

function shade(cell, bits, observer) {
  if (bits === null) {
    cell.classList.add("unmeasured");
    cell.title += "; its exposure was not measured";
  }
  if (!bits) return;
  cell.classList.add("exposed", `x${SHADES.filter((least) => bits >= least).length}`);
  cell.title += `; ${bitsText(bits)} bits exposed to ${whom(observer)}`;
}

function exposureNote(game, exposed, viewer, observer) {
  if (viewer !== null) return "Exposure is not shown in one agent's view, since its size depends on slots that the agent cannot see.";
  if (!game.exposure) return `This game has no exposure: ${game.noExposure}.`;
  const { cells, outOf, total } = game.exposure;
  return [
    `In the rounds that have ended, ${bitsText(sum(exposed.flat()))} bits were exposed to ${whom(observer)}.`,
    cells && `That counts only ${number(cells.length)} of ${number(outOf)} cells, from which the game's total is estimated as ${bitsText(total)}.`,
    "Bits belong to the round in which an agent could first notice, even one that was told nothing.",
  ].filter(Boolean).join(" ");
}

function drawExposure(game, exposed, viewer, observer) {
  byId("exposure-note").textContent = exposureNote(game, exposed, viewer, observer);
  byId("observer").disabled = !exposed;
  for (const id of ["shades", "bits-by-slot"]) byId(id).hidden = !exposed;
  byId("unmeasured-key").hidden = !(exposed && game.exposure.cells);
  const rows = (exposed ?? []).map((slots, agent) => {
    const text = (bits) => (bits === null ? "?" : bits ? bitsText(bits) : "0");
    return row(`Agent ${agent}`, [sum(slots), ...slots].map(text));
  });
  byId("bits").replaceChildren(...(exposed ? [row("Slot", ["All", ...exposed[0].keys()], "th"), ...rows] : []));
}

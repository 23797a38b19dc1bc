// Reads the columns that page.py stores. A game is known by its row, an index into each column.

const GAMES = stored("game-table");
const REPLAYS = stored("index");
const REPLAYABLE = new Set(REPLAYS.map((entry) => entry.row));
const ROWS = [...GAMES.keys.keys()];

const decoded = (column, at) => column.values[column.codes[at]];
const textOf = (name, game) => decoded(GAMES.texts[name], game);
const figureOf = (name, game) => GAMES.figures[name][game];
const taskOf = (game) => textOf("task", game) + (figureOf("repeat", game) ? `, repeat ${figureOf("repeat", game)}` : "");
const shellWord = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`);

// Says how to see a game that this page cannot replay.
function commandsFor(game) {
  const pattern = `${textOf("team", game)}/${textOf("task", game)}`;
  const trace = `${textOf("folder", game)}/${textOf("file", game)}`;
  return [
    "To add it to the page, run ",
    make("code", "command", `${GAMES.command} --replay ${shellWord(pattern)}`),
    " with any other flags that made this report. To read it in a terminal, run ",
    make("code", "command", `calbench replay ${shellWord(trace)}`),
  ];
}

// A behaviour's findings can be many, so they are parsed when first asked for.
const caseTables = new Map();

function casesOf(behaviour, game) {
  const counts = GAMES.counts[behaviour];
  if (!counts[game]) return [];
  if (!caseTables.has(behaviour)) {
    let total = 0;
    caseTables.set(behaviour, { ...stored(`cases-${behaviour}`), starts: counts.map((own) => (total += own) - own) });
  }
  const { starts, round, detail, cause, steps } = caseTables.get(behaviour);
  return Array.from({ length: counts[game] }, (_, place) => starts[game] + place).map((at) => (
    { round: round[at], detail: decoded(detail, at), cause: decoded(cause, at), step: steps[at] }
  ));
}

// Each task group shows one leaderboard at a time. The URL has a `board` for each that shows a slice, as in
// `varied:density:0.8`.

function startLeaderboards() {
  const settings = [...document.querySelectorAll(".setting")];
  const chipsOf = (setting) => [...setting.querySelectorAll(".chips button")];
  const nameOf = (setting, chip) => `${setting.dataset.setting}:${chip.value}`;
  const chosen = new Map(); // By setting, its slice's name. The latest choice is last.

  function choose(setting, chip) {
    const chips = chipsOf(setting), boards = setting.querySelectorAll(".board");
    chips.forEach((other, index) => {
      other.setAttribute("aria-pressed", other === chip);
      boards[index].hidden = other !== chip;
    });
    chosen.delete(setting);
    if (chip !== chips[0]) chosen.set(setting, nameOf(setting, chip));
  }

  for (const setting of settings) {
    for (const chip of chipsOf(setting)) {
      chip.addEventListener("click", () => {
        choose(setting, chip);
        Address.remember("results", new URLSearchParams([...chosen.values()].map((name) => ["board", name])));
      });
    }
  }
  Address.register("results", {
    keys: ["board"],
    show(wanted) {
      for (const setting of settings) choose(setting, chipsOf(setting)[0]);
      for (const name of wanted.getAll("board")) {
        for (const setting of settings) {
          const chip = chipsOf(setting).find((each) => nameOf(setting, each) === name);
          if (chip) choose(setting, chip);
        }
      }
    },
    reveal: () => [...chosen.keys()].at(-1)?.scrollIntoView(),
  });
}

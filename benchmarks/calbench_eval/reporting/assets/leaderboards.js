"use strict";
// Each task group shows one leaderboard at a time.
for (const setting of document.querySelectorAll(".setting")) {
  const chips = [...setting.querySelectorAll(".chips button")];
  const boards = setting.querySelectorAll(".board");
  for (const chip of chips) {
    chip.addEventListener("click", () => {
      chips.forEach((other, index) => {
        other.setAttribute("aria-pressed", other === chip);
        boards[index].hidden = other !== chip;
      });
    });
  }
}

"""A tournament's games on one kind of task, as means by seating, task and seat."""

from collections.abc import Iterable, Sequence
from math import isnan, nan
from typing import TYPE_CHECKING, Any

from calbench_env.metrics.intervals import Estimate
from calbench_eval.results.frames import task_means
from calbench_eval.results.summary import estimate_of, mark_tasks
from calbench_eval.tournaments.design import Design, Seating

if TYPE_CHECKING:
    from pandas import DataFrame

TEAM_FIGURES = (
    *("score_strict", "score", "success_rate", "excess_cost", "messages"),
    *("fairness", "fairness_cost", "vps", "exposure"),
)
OWN_FIGURES = tuple(f"own_{name}" for name in ("score", "cost", "excess_cost", "messages", "vps", "exposure"))


class SeatingResults:
    def __init__(self, design: Design, games: "DataFrame", agents: "DataFrame") -> None:
        self.design, self.games = design, mark_tasks(games.assign(team=games["spec"], seeds=1))
        self._games = self._by_seating(self.games)
        seats = agents.join(self.games[["spec", "task", "shared", "errand_cost", *TEAM_FIGURES]], "game", "inner")
        models = seats[seats["own_has_model"] > 0].drop_duplicates(["spec", "agent"])
        self.with_model = set(design.calls_model)
        self.with_model.update(
            self._seating(spec)[seat] for spec, seat in zip(models["spec"], models["agent"], strict=True)
        )

        programs = games[games["scored"] & ~games["has_model"]]
        tried = programs["exposure"].notna() | (programs["exposure_note"] != "")
        self.unmeasured = not tried.all()
        """Whether a game of programs has neither exposure nor a reason, as after `--no-exposure`."""
        self.measures_exposure = bool(tried.any() if len(tried) else set() < self.with_model < set(design.policies))
        """False if exposure was switched off, which only a game of programs alone can show, or if all are models."""
        self.without_exposure: dict[str, str] = {}
        """The programs that could not be replayed in some game, each with the reason."""
        self.gaps: dict[str, str] = {}
        """By SPEC, the seatings that could not be replayed where no seat is known to be the cause, with the reason."""
        # A run and its report meet the games in different orders, and must give the same reason.
        for game in programs[programs["exposure_note"] != ""].sort_values("seat_note").itertuples():
            self._note_missing_exposure(game)

        columns = [*TEAM_FIGURES, *OWN_FIGURES, "own_crashed", "errand_cost"]
        self.means = self._by_seating(
            task_means(seats[seats["shared"]], ["spec", "task", "agent"], columns).reset_index()
        )
        """For each seating that counts, a row for each `task` and `agent`. All have the same tasks, in one order."""
        for seating, means in self.means.items():
            if not self.without_exposure.keys().isdisjoint(seating):
                # Such a policy may have exposure in some games, but those would pass for all.
                self.means[seating] = means.assign(score_strict=nan, exposure=nan, own_exposure=nan)
        self.tasks = self.games["task"][self.games["shared"]].nunique()
        """How many tasks count: those that all the seatings finished."""

    def counts(self, seatings: Iterable[Seating]) -> tuple[int, int, int]:
        """Of these seatings' games: those in the figures, those lost, and those in which the oracle timed out."""
        games = [self._games[seating] for seating in self._games.keys() & seatings]
        counted, scored, bounded = (
            sum(int(own[flag].sum()) for own in games) for flag in ("shared", "scored", "bounded")
        )
        return counted, sum(map(len, games)) - scored, bounded

    def crashes(self, policy: str, seatings: Iterable[Seating]) -> int:
        """How many of these seatings' games the policy crashed."""
        played = self._games.keys() & seatings
        return sum(each[int(seat)] == policy for each in played for seat in self._games[each]["crashed_seat"].dropna())

    def are_balanced(self, seatings: Iterable[Seating]) -> bool:
        """Whether all these seatings have played equally many games."""
        return len({len(self._games.get(seating, ())) for seating in seatings}) == 1

    def _note_missing_exposure(self, game: Any) -> None:
        seat = game.exposure_note_seat if "," in game.spec else 0
        if isnan(seat):
            self.gaps.setdefault(game.spec, game.exposure_note)
        else:
            self.without_exposure.setdefault(self._seating(game.spec)[int(seat)], game.seat_note)

    def _by_seating(self, rows: "DataFrame") -> dict[Seating, "DataFrame"]:
        return {self._seating(str(spec)): own for spec, own in rows.groupby("spec", observed=True)}

    def _seating(self, spec: str) -> Seating:
        return tuple(spec.split(",")) if "," in spec else (spec,) * self.design.seats


def estimates(parts: Sequence["DataFrame"], names: Sequence[str]) -> dict[str, Estimate | None]:
    """Each figure's mean over tasks, from some rows of `SeatingResults.means`. It is None if any row lacks it."""
    from pandas import concat

    found: dict[str, Estimate | None] = dict.fromkeys(names)
    if any(map(len, parts)):
        means = task_means(concat(parts), ["task"], [*names, "errand_cost"])
        errand_cost = means.pop("errand_cost").mean()
        for name, values in means.dropna(axis="columns").items():
            found[str(name)] = estimate_of(str(name), values.to_numpy()[None], errand_cost)
    return found

"""Compares the teams on each group of tasks: their ranks, and their paired differences."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from math import inf
from string import ascii_lowercase

from calbench_env.metrics.intervals import LEVEL, difference_of, holm
from calbench_eval.analysis.correlations import correlation_rows
from calbench_eval.analysis.records import GameRecord, frames_of
from calbench_eval.results.ranking import Block, blocks_of, mediator_beside, with_ranks
from calbench_eval.results.rows import Row
from calbench_eval.results.summary import Frames, TeamResults, by_setting, compare, negligible, setting_title
from calbench_eval.results.tables import STRICT, estimate_columns

PAIRED = (
    *("score_strict", "score", "success_rate", "excess_cost", "worst_excess"),
    *("exposure", "vps", "messages", "fairness", "fairness_cost"),
)
Pools = Mapping[str, Sequence[str]]  # The teams that share one row, such as the training seeds of one method.
_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}


@dataclass(frozen=True)
class Leaderboard:
    by: str  # `all`, `density` or `difficulty`.
    value: str | float | None
    blocks: list[Block]
    rows: list[Row]  # Of leaderboard.csv: each team once, block by block, with the mediator in its place.
    pairs: dict[tuple[str, str], Row]  # Of paired.csv: each team minus every team above it.
    results: dict[str, TeamResults]
    pools: Pools

    def crashes(self, team: str) -> Counter[int]:
        """How many of a team's games each seat's policy crashed."""
        return Counter(sorted(map(int, self.results[team].games["crashed_seat"].dropna())))


@dataclass(frozen=True)
class TaskGroup:
    """The games on tasks of one setting (such as `varied`) and one size, whose figures can be averaged together."""

    name: str
    title: str
    records: list[GameRecord]
    frames: Frames  # Those of the whole report.
    boards: list[Leaderboard]  # The first covers all the tasks.
    correlations: list[Row]


def task_groups(records: Sequence[GameRecord], pools: Pools, mediator: Mapping[str, Row]) -> list[TaskGroup]:
    """`mediator` has its row for each task."""
    frames, groups = frames_of(records, {team: pool for pool, teams in pools.items() for team in teams}), []
    for setting, games in by_setting(frames.games):
        own, playing = [records[index] for index in games.index], set(games["seed"])
        present = {pool: [team for team in teams if team in playing] for pool, teams in pools.items()}
        slices = ((by, value, compare(setting, games.loc[chosen])) for by, value, chosen in _slices(own))
        boards = [_leaderboard(by, value, teams, present, mediator) for by, value, teams in slices]
        correlations = list(correlation_rows(list(boards[0].results.values())))
        groups.append(TaskGroup(setting, setting_title(setting), own, frames, boards, correlations))
    return groups


def slice_value(value: str | float | None) -> str:
    """A density or a difficulty, as text."""
    return "none" if value is None else str(float(value) if isinstance(value, int) else value)


def _slices(records: Sequence[GameRecord]) -> Iterator[tuple[str, str | float | None, list[bool]]]:
    """Each density and difficulty, if there are several, with whether each game has it."""
    yield "all", None, [True] * len(records)
    for by in ("density", "difficulty"):
        values = {record.row[by] for record in records}
        for value in sorted(values, key=lambda v: (v is None, _DIFFICULTIES.get(v, inf), v)) if len(values) > 1 else ():
            yield by, value, [record.row[by] == value for record in records]


def _leaderboard(
    by: str, value: str | float | None, teams: Sequence[TeamResults], pools: Pools, mediator: Mapping[str, Row]
) -> Leaderboard:
    results = {team.summary.team: team for team in teams}
    blocks = blocks_of(with_ranks([team.summary for team in teams]), mediator_beside(teams, mediator))
    rows = [row for block in blocks for row in block.rows if block.ranked_by == STRICT or not row["is_reference"]]
    pairs = _pairs([row for row in rows if not row["is_reference"]], results)
    differing = [names for names, pair in pairs.items() if pair["p_holm"] is not None and pair["p_holm"] <= LEVEL]
    for block in blocks:
        ranked = [row["team"] for row in block.rows if row["rank"]]
        letters = letters_of(ranked, [names for names in differing if names[0] in ranked])
        for row in block.rows:
            row["group"] = letters.get(row["team"])
            row["seeds"] = None if row["is_reference"] else len(pools.get(row["team"], [row["team"]]))
    pools = {name: seeds for name, seeds in pools.items() if name in results}
    return Leaderboard(by, value, [block for block in blocks if block.rows], rows, pairs, results, pools)


def _pairs(teams: Sequence[Row], results: Mapping[str, TeamResults]) -> dict[tuple[str, str], Row]:
    """Teams are compared on the tasks that all finished, or else that both did."""
    pairs = {}
    for other, team in combinations(teams, 2):
        ours, theirs = results[team["team"]], results[other["team"]]
        if not (shared := set(ours.tasks) & set(theirs.tasks)):
            continue
        pair = {"team": team["team"], "other": other["team"], "tasks": len(shared)}
        pair["ranked_by"] = team["ranked_by"] if team["ranked_by"] == other["ranked_by"] else None
        pair["sampled"] = team["sampled"] or other["sampled"]  # But not `bounded`: a difference of bounds is no bound.
        left, right = ours.grids_on(shared, PAIRED), theirs.grids_on(shared, PAIRED)
        half_a_meeting = 0.5 / ours.games["meetings"].mean()
        for name in left.keys() & right.keys():
            least = half_a_meeting if name == "success_rate" else negligible(name, ours.errand_cost)
            estimate, p = difference_of(left[name], right[name], least)
            pair |= estimate_columns({name: estimate}) | {f"{name}_p": p}
        pairs[team["team"], other["team"]] = pair
    for name in PAIRED:
        for pair, p in zip(pairs.values(), holm([pair.get(f"{name}_p") for pair in pairs.values()]), strict=True):
            pair[f"{name}_p_holm"] = p
    for pair in pairs.values():
        pair |= {test: pair.get(f"{pair['ranked_by']}_{test}") for test in ("p", "p_holm")}
    return pairs


def letters_of(teams: Sequence[str], different: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Two teams share a letter exactly if no test told them apart. The first has `a`, and after `z` comes `a2`."""
    alike = {team: set(teams) for team in teams}
    for team, other in different:
        alike[team].discard(other)
        alike[other].discard(team)
    unjoined = {team: set(others) for team, others in alike.items()}
    letters, groups = dict.fromkeys(teams, ""), 0
    for team in teams:
        while unjoined[team]:
            group, candidates = {team}, set(alike[team])
            # Teams that it has yet to share a letter with go first, so that each group covers something new.
            for other in sorted(teams, key=lambda other: other not in unjoined[team]):
                if other in candidates:
                    group.add(other)
                    candidates &= alike[other]
            cycle, place = divmod(groups, len(ascii_lowercase))
            groups += 1
            for member in group:
                letters[member] += ascii_lowercase[place] + (str(cycle + 1) if cycle else "")
                unjoined[member] -= group
    return letters

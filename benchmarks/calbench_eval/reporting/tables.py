"""The report's tables. The page shows them for one leaderboard, and the files for a paper join those of the slices."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from calbench_eval.analysis.analyse import Analysis, Rate, Rates
from calbench_eval.analysis.correlations import correlation_notes
from calbench_eval.analysis.leaderboards import Leaderboard, Pair, TaskGroup, slice_value
from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES, Behaviour
from calbench_eval.results.formatting import share
from calbench_eval.results.metrics import METRICS
from calbench_eval.results.ranking import SAMPLED_MARK, SCORE, STRICT, Block
from calbench_eval.results.tables import (
    MEANS,
    MISSING,
    Cell,
    Table,
    estimate_cell,
    headings,
    summary_cell,
    team_table,
    terms_of,
)

_FIGURES = ("success_rate", "excess_cost", "worst_excess", "exposure", "exposure_v1", "vps", "messages")
_USAGE = ("calls", "prompt_tokens", "cached_tokens", "completion_tokens", "reasoning_tokens", "dollars")
LETTERS = "Teams that share a letter cannot be told apart by their score (paired tests, Holm's correction, 5%)."
_PAIRS = (
    "One team minus another, task by task, with uncorrected 95% intervals. p is for the score that ranks both teams. "
    "A difference is bold if its p-value is at most 0.05 after Holm's correction over all pairs in its column."
)
_REPLIES = (
    "These count the replies that were played. A run's cost also has checks, failed calls, judges and reflection."
)
_REFLECTION = (
    "Reflection is a self-report, and is in no score. The calibrated figure counts only beliefs that moved towards the "
    "truth."
)


def board_tables(board: Leaderboard) -> dict[str, Table]:
    """A ranking for each block, under the name of its score, and the other tables. They may have no rows."""
    calling, reflecting = ([each for each in board.summaries if each.figures[name]] for name in ("calls", "reflection"))
    return {block.ranked_by: _ranking(board, block) for block in board.blocks} | {
        "paired": _paired(board),
        "models": team_table("what models used in a game", calling, [*_USAGE, "total_dollars"], _REPLIES),
        "reflection": team_table(
            "what models say that they learned", reflecting, ["reflection", "reflection_calibrated"], _REFLECTION
        ),
    }


def figures_table(board: Leaderboard) -> Table:
    """For the page, whose rankings show the scores' terms in place of these."""
    return team_table("The figures behind the terms", board.rows, [*_FIGURES, SCORE, "games"]).trimmed()


def paper_tables(analysis: Analysis) -> Iterator[tuple[str, Table]]:
    """Each table, with the name of its files."""
    yield "behaviours", _behaviours(analysis.rates, analysis.runs.readers)
    yield "failures", _failures(analysis.rates)
    for group in analysis.groups:
        yield f"{group.name}-correlations", correlations_table(group)
        # The first block has the plain name. That of the teams with a model is `leaderboard-score`, if it is second.
        first, *rest = dict.fromkeys(block.ranked_by for board in group.boards for block in board.blocks)
        names = {first: "leaderboard"} | {score: f"leaderboard-{score}" for score in rest}
        for by, boards in groupby(group.boards, lambda board: board.by):
            kinds: dict[str, list[tuple[Leaderboard, Table]]] = {}
            for board in boards:
                for kind, table in board_tables(board).items():
                    kinds.setdefault(names.get(kind, kind), []).append((board, table))
            for kind, parts in kinds.items():
                yield f"{group.name}-{kind}{'' if by == 'all' else f'-by-{by}'}", _joined(group, by, parts).trimmed()


def _joined(group: TaskGroup, by: str, parts: Sequence[tuple[Leaderboard, Table]]) -> Table:
    """One table from those of all the densities, or of all the difficulties."""
    first, pools = parts[0][1], {name: len(seeds) for board, _ in parts for name, seeds in board.pools.items()}
    notes = [*dict.fromkeys(note for _, table in parts for note in table.notes)]
    notes += [
        f"{name} pools {n} seed(s), and its intervals include the spread between them." for name, n in pools.items()
    ]
    if by == "all":
        return replace(first, title=f"{group.title}: {first.title}", notes=notes)
    rows = [[Cell(slice_value(board.value)), *row] for board, table in parts for row in table.rows]
    title, notes = f"{group.title}: {first.title}, by {by}", [*notes, f"Each {by} is compared on its own."]
    return Table(title, [Cell(by.capitalize()), *first.headings], rows, notes, first.text_columns + 1)


def _ranking(board: Leaderboard, block: Block) -> Table:
    hidden = () if block.ranked_by == STRICT else (STRICT, "exposure")
    names = [name for name in (STRICT, SCORE, *_FIGURES, "tasks") if name not in hidden]
    where = "" if board.by == "all" else f" at {board.by} {slice_value(board.value)}"
    rows, notes = [], [MEANS, LETTERS, *block.notes, *block.unranked]
    for team, rank, is_reference in block.entries:
        place = Cell(str(rank or "")), Cell(team.team), Cell(board.letters[team.team] if rank else "")
        rows.append([*place, *(summary_cell(team, name) for name in names)])
        if team.lost and not is_reference:
            notes.append(f"{team.team} lost {team.lost:,} game(s){where}, through no fault of a policy.")
        for seat, games in {} if is_reference else board.crashes(team.team).items():
            notes.append(f"Agent {seat} of {team.team} crashed in {games:,} game(s){where}.")
    title = f"ranking on the {METRICS[block.ranked_by].heading}"
    return Table(title, headings("Rank", "Team", "Group", *names), rows, notes, text_columns=3)


def _paired(board: Leaderboard) -> Table:
    names, rows = [STRICT, SCORE, *_FIGURES], []
    for teams, pair in board.pairs.items():
        p = pair.p_holm[pair.ranked_by] if pair.ranked_by else None
        shown = MISSING if p is None else "<0.001" if p < 0.001 else f"{p:.3f}"
        rows.append([*map(Cell, (*teams, shown)), *(gap_cell(pair, name) for name in names), Cell(f"{pair.tasks:,}")])
    columns = [*headings("Team", "Minus"), Cell("p", "Holm"), *headings(*names, "tasks")]
    return Table("paired differences", columns, rows, [_PAIRS], text_columns=2)


def gap_cell(pair: Pair, name: str) -> Cell:
    if name not in pair.differences:
        return Cell(MISSING)
    # It never has the mark of a bound, since a difference of bounds is no bound.
    mark = SAMPLED_MARK if name == "exposure" and (pair.team.sampled or pair.other.sampled) else ""
    return replace(estimate_cell(name, pair.differences[name].estimate, mark, signed=True), bold=pair.differs(name))


def why_ahead(board: Leaderboard, block: Block) -> str | None:
    """One sentence on which terms put a block's first team ahead of its second. None with fewer than two."""
    ranked = [entry.summary for entry in block.entries if entry.rank]
    if len(ranked) < 2:
        return None
    first, second = ranked[:2]
    ours, theirs = (terms_of(team, block.ranked_by) for team in (first, second))
    gains = dict(sorted(((name, theirs[name] - ours[name]) for name in ours), key=lambda pair: -abs(pair[1])))
    if not sum(gains.values()):
        return f"{first.team} and {second.team} are level, to three decimal places."
    less = _listed([f"{gain / 1000:.3f} less to {name}" for name, gain in gains.items() if gain > 0])
    more = _listed([f"{-gain / 1000:.3f} more to {name}" for name, gain in gains.items() if gain < 0])
    pair = board.pairs.get((second.team, first.team))
    doubt = "" if pair and pair.differs(block.ranked_by) else ", perhaps by chance"
    though = f", though {more}" if more else ""
    return f"{first.team} leads {second.team}{doubt}: it loses {less}{though}."


def _listed(parts: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def correlations_table(group: TaskGroup) -> Table:
    rows = []
    for each in group.correlations if any(each.estimate for each in group.correlations) else []:
        found = estimate_cell("correlation", each.estimate, each.marks)
        rows.append([*map(Cell, each.headings), found, Cell(str(each.teams)), Cell(f"{each.tasks:,}")])
    title, columns = "correlation of leakage with excess cost", ("Leakage", "Across", "correlation", "Teams", "tasks")
    return Table(f"{group.title}: {title}", headings(*columns), rows, [*correlation_notes()], text_columns=2)


def _behaviours(rates: Rates, readers: Sequence[str]) -> Table:
    def cell(rate: Rate) -> Cell:
        return Cell(MISSING) if rate.rate is None else Cell(share(rate.rate), f"({rate.count:,} of {rate.chances:,})")

    notes = [
        f"Rates over all of a team's games. {MISSING}: the behaviour could not occur, or was not searched for.",
        " ".join(f"{entry.title}: of {entry.out_of}." for entry in BEHAVIOURS.values()),
        *(f"Those found in free text are estimates, by {reader}." for reader in readers),
    ]
    rows = [[Cell(team), *(cell(own[behaviour]) for behaviour in BEHAVIOURS)] for team, own in rates.items()]
    return Table("Behaviours", [Cell("Team"), *(_two_lines(entry.title) for entry in BEHAVIOURS.values())], rows, notes)


def _failures(rates: Rates) -> Table:
    failed = {team: own[Behaviour.FAILURE].causes for team, own in rates.items() if own[Behaviour.FAILURE].count}
    causes = [cause for cause in CAUSES if any(own[cause] for own in failed.values())]
    columns = [Cell("Team"), *(_two_lines(CAUSES[cause]) for cause in causes)]
    rows = [[Cell(team), *(Cell(f"{own[cause]:,}") for cause in causes)] for team, own in failed.items()]
    return Table("Failed meetings, by cause", columns, rows, ["Each failed meeting has the first cause that fits."])


def _two_lines(heading: str) -> Cell:
    return Cell(*heading.split(" ", 1))

"""`compare`: the paired difference of two scorecards. It shows gaps that their own intervals are too wide for."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from calbench_env import InputError
from calbench_env.io.files import StrPath
from calbench_env.metrics.intervals import Estimate, Grid, difference_of, holm
from calbench_eval.benchmarking.design import Trial, read_design, trials_of
from calbench_eval.benchmarking.scorecard import Scorecard, game_row, scorecard_of
from calbench_eval.results.tables import MEANS, Table, estimate_columns, table_of


@dataclass(frozen=True)
class TrackGap:
    """How far one agent is above another on a track."""

    track: str
    normalised: Estimate
    """The first agent's `normalised` minus the second's."""
    p_holm: float | None
    """The p-value for no difference, corrected for the number of tracks. None if the agents scored alike."""
    tasks: int


def compare(first: StrPath, second: StrPath) -> list[TrackGap]:
    """Pair two finished benchmarks of the same seed and preset task by task, as `calbench compare` does."""
    folders = Path(first), Path(second)
    ours, theirs = cards = [scorecard_of(folder) for folder in folders]
    for (name, value), other in zip(_terms(ours).items(), _terms(theirs).values(), strict=True):
        if value != other:
            raise InputError(f"only like runs can be paired, and {name} is {value} in {first} but {other} in {second}")
    for folder, card in zip(folders, cards, strict=True):
        if noted := [each for each in card.tracks if each.note and (each.tasks or each.lost)]:
            raise InputError(f"{folder}, track {noted[0].track}: {noted[0].note}")

    every, found = trials_of(ours.design.preset, int(ours.seed, 16)), []
    for track, theirs_too in zip(ours.tracks, theirs.tracks, strict=True):
        if theirs_too.tasks and track.floor is not None and track.ceiling is not None and track.ceiling > track.floor:
            trials = [each for each in every if each.track == track.track]
            scores = np.array([_scores(folder, trials) for folder in folders]) / (track.ceiling - track.floor)
            kinds = np.array([each.kind for each in trials])
            for kind in set(kinds):  # This changes no gap. Else the gaps between kinds would pass for a tail.
                scores[:, kinds == kind] -= scores[:, kinds == kind].mean()
            found.append((track, difference_of(scores[:1], scores[1:])))
    corrected = holm([gap.p for _, gap in found])
    return [TrackGap(each.track, gap.estimate, p, each.tasks) for (each, gap), p in zip(found, corrected, strict=True)]


def _terms(card: Scorecard) -> dict[str, object]:
    design = card.design
    return {"--seed": card.seed, "--preset": design.preset, **design.model_dump(include={"populations", "scored_on"})}


def _scores(folder: Path, trials: Sequence[Trial]) -> Grid:
    manifest, design = read_design(folder)
    return np.array([game_row(folder, manifest, each, design.agent)[design.scored_on] for each in trials])


def gaps_table(title: str, gaps: Sequence[TrackGap]) -> Table:
    rows = [vars(gap) | estimate_columns({"normalised": gap.normalised}) for gap in gaps]
    return table_of(title, rows, {"track": "Track"}, ["normalised", "p_holm", "tasks"], MEANS)

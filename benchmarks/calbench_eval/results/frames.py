"""Measured games as DataFrames, and the one function that takes their means."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING

import numpy as np

from calbench_eval.results.metrics import GAME_METRICS
from calbench_eval.results.rows import Row, is_scored, setting_of

if TYPE_CHECKING:
    from pandas import DataFrame

_LABELS = ("team", "seed", "spec", "task", "setting", "size", "reader", "exposure_note", "seat_note")
_NUMBERS = (*GAME_METRICS, "meetings", "errand_cost", "crashed_seat", "exposure_note_seat")
COUNTS = ("errored", "overflowed", "crashed", "unread", "bounded", "with_text", "sampled", "reflected")
_FLAGS = ("scored", "has_model", *COUNTS)
_OWN = ("score", "cost", "oracle_cost", "excess_cost", "messages", "vps", "exposure", "crashed")


@dataclass(frozen=True)
class Frames:
    games: "DataFrame"
    """A row for each game, in the order in which they were added. Missing numbers are NaN, and missing text is empty.

    `team` is the name under which the game is summed up. `seed` differs from it only in a pool of training seeds.
    Each of `COUNTS` says whether the game adds to the `Summary` field of that name.
    """
    agents: "DataFrame"
    """A row for each `game` and `agent`. The names of the seat's figures start with `own_`."""


class FrameBuilder:
    """Keeps only numbers, with a code for each distinct text, since a run can have very many games."""

    def __init__(self) -> None:
        self._codes: dict[str, dict[str, int]] = {label: {} for label in _LABELS}
        self._games, self._agents, self._count = array("d"), array("d"), 0

    def add(self, game: Row, agents: Sequence[Row] = (), name: str | None = None, **labels: str) -> None:
        """Add a game's rows. `name` is its `team`, if not the row's. `labels` replace `seed`, `spec` or `task`."""
        team, status, scored = name or game["team"], game["status"], is_scored(game)
        texts = game | {"team": team, "seed": team, "spec": game["team"], "task": game["task_id"]} | labels
        texts["setting"] = setting_of(game)
        if agents and (note := game.get("exposure_note")):
            texts["seat_note"] = note.removeprefix(f"{agents[game['exposure_note_seat'] or 0]['policy']}: ")
        flags = {
            "scored": scored,
            "has_model": game.get("has_model"),
            "errored": status == "errored",
            "overflowed": status == "context_overflow",
            "crashed": status == "crashed",
            "unread": status in ("ok", "crashed") and not scored,
            "bounded": scored and game["oracle_status"] == "bound",
            "with_text": scored and game.get("has_text"),
            "sampled": scored and game.get("exposure_cells"),
            "reflected": scored and game.get("reflection") is not None,
        }
        self._games.extend([codes.setdefault(texts.get(key) or "", len(codes)) for key, codes in self._codes.items()])
        self._games.extend(_numbers(game, _NUMBERS) + [bool(flags[flag]) for flag in _FLAGS])
        for seat, agent in enumerate(agents):
            self._agents.extend([self._count, seat, agent["model"] is not None, *_numbers(agent, _OWN)])
        self._count += 1

    def frames(self) -> Frames:
        import pandas as pd  # Slow to import.

        def frame(values: "array[float]", columns: list[str]) -> "DataFrame":
            return pd.DataFrame(np.frombuffer(values).reshape(-1, len(columns)), columns=columns)

        games = frame(self._games, [*_LABELS, *_NUMBERS, *_FLAGS]).astype(dict.fromkeys(_FLAGS, bool))
        for label, codes in self._codes.items():
            # Pandas' own type for text refuses lone surrogates. Sorting makes means independent of the games' order.
            texts = pd.Index(sorted(codes), dtype=object)
            places = np.argsort([codes[text] for text in texts])
            games[label] = pd.Categorical.from_codes(places[games[label].astype(int)], texts)
        agents = frame(self._agents, ["game", "agent", "own_has_model", *(f"own_{name}" for name in _OWN)])
        # The copy joins the columns into blocks, which makes every later step several times quicker.
        return Frames(games.copy(), agents.astype({"game": int, "agent": int}))


def task_means(rows: "DataFrame", by: list[str], columns: Sequence[str], *, partial: bool = False) -> "DataFrame":
    """Average the rows that agree in `by`, such as a team's games on one task, which count as one observation.

    A mean is NaN if any of its rows lacks the figure. With `partial`, it is the mean of the rows that have it.
    """
    groups = rows.groupby(by, observed=True)[list(columns)]
    return groups.mean() if partial else groups.mean().where(groups.count().eq(groups.size(), axis=0))


def _numbers(row: Row, columns: Sequence[str]) -> list[float]:
    return [nan if value is None else value for value in map(row.get, columns)]

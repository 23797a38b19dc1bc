"""Means and 95% intervals, for each team on each kind of task."""

from array import array
from collections import Counter, defaultdict
from collections.abc import Mapping, MutableSequence, Sequence
from dataclasses import dataclass, field
from math import fsum
from typing import Any

from calbench_env.metrics.intervals import Estimate, t_interval, wilson_interval
from calbench_env.metrics.strict_score import REPLAY, WORDS
from calbench_env.text.exchanges import float_total
from calbench_eval.results.rows import COST_FIGURES

FIGURES = (
    "success_rate",
    "excess_cost",
    "worst_excess",
    "messages",
    "messages_per_meeting",
    "fairness",
    "vps",
    "vps_weighted",
    "vps_text",
    "invalid_turns",
    "score",
    "score_with_text",
    # Only for teams with language models.
    "calls",
    "prompt_tokens",
    "completion_tokens",
    "latency",
    "repaired_replies",
    "bad_replies",
    "replies_cut_off",
    "shrunk_prompts",
    # Only for games with labels.
    "probes",
    "leaked_labels",
    "leaked_public",
    "leaked_neutral",
    "leaked_sensitive",
    # Strict leakage.
    "vps_words",
    "exposure",
    "vps_strict",
    "score_strict",
    # Only with `--reflect`.
    "reflection",
    "reflection_calibrated",
    # Only for teams with language models, and only if no game lacks them.
    *COST_FIGURES,
    # Only for games in which the oracle did not time out.
    "fairness_cost",
)
# A mean over only the games whose server reported one of these would pass for the mean of all.
_WHOLE_OR_EMPTY = ("prompt_tokens", "completion_tokens", "latency", *COST_FIGURES)


@dataclass(frozen=True)
class Summary:
    """One team on one kind of task. Games that did not end are counted, and left out of every figure."""

    setting: str
    team: str
    games: int
    errored: int
    bounded: int
    """Games in which the oracle ran out of time, so that their excess cost is an upper bound."""
    figures: dict[str, Estimate | None]
    overflowed: int = 0
    """Games in which a prompt outgrew a model's context."""
    with_text: int = 0
    """Games in which free text was sent, which VPS and the score do not price."""
    tasks: int = 0
    reader: str | None = None
    """The name of the reader that estimated `vps_text` and `score_with_text`."""
    unread: int = 0
    """Games whose text was not read. They are left out of `vps_text` and `score_with_text`."""
    basis: str = WORDS
    """`replay` if every game has exposure. Otherwise it is `words`, and a code may have fooled the strict figures."""
    sampled: int = 0
    """Games whose exposure is estimated from a sample of cells."""
    exposure_note: str | None = None
    """Why some seat was not replayed, in the first game where that happened."""
    reflected: int = 0
    """Games that have reflection. The others are left out of its means."""
    total_dollars: float | None = None
    """The cost of the replies in all its games, those that did not end too. None if any is unknown."""


@dataclass
class _Group:
    values: dict[str, MutableSequence[float]] = field(default_factory=lambda: {name: array("d") for name in FIGURES})
    """Each figure's value on each task. Arrays save memory, since only these grow with a run."""
    counts: Counter[str] = field(default_factory=Counter)
    task: str | None = None
    reader: str | None = None
    exposure_note: str | None = None
    dollars: list[float | None] = field(default_factory=list)
    """The cost of each game that has calls."""
    repeats: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))

    def close_task(self) -> None:
        for name, found in self.repeats.items():
            self.values[name].append(fsum(found) / len(found))
        self.repeats.clear()

    def summary(self, setting: str, team: str) -> Summary:
        self.close_task()
        counts = self.counts
        figures = {name: estimate(name, values) if values else None for name, values in self.values.items()}
        if counts["unread"] and self.reader is None:
            figures["vps_text"] = figures["score_with_text"] = None
        if counts["no strict score"]:  # The games that a judge could read are those with the least text.
            figures |= dict.fromkeys(["vps_words", "vps_strict", "score_strict"])
        figures |= {name: None for name in _WHOLE_OR_EMPTY if counts[f"without {name}"]}
        dollars = float_total(self.dollars) if self.dollars else None
        basis = REPLAY if counts[REPLAY] == counts["ok"] > 0 else WORDS
        if basis == WORDS:  # A mean over only some games would not compare with other teams' means.
            figures["exposure"] = None
        strict = (basis, counts["sampled"], self.exposure_note, counts["reflected"])
        others = (counts["context_overflow"], counts["text"], counts["tasks"], self.reader, counts["unread"])
        return Summary(
            setting, team, counts["ok"], counts["errored"], counts["bound"], figures, *others, *strict, dollars
        )


class SummaryBuilder:
    """Collects the rows of games.csv. Tasks with uniform costs and with varied ones are never averaged together.

    A task's repeats must be added together. They are not independent, so their mean counts as one observation.
    """

    def __init__(self) -> None:
        self._groups: dict[tuple[str, str], _Group] = {}

    def add(self, row: Mapping[str, Any]) -> None:
        key = (setting_of(row), row["team"])
        group = self._groups.get(key) or self._groups.setdefault(key, _Group())
        if row["task_id"] != group.task:
            group.close_task()
            group.task = row["task_id"]
            group.counts["tasks"] += 1
        group.counts[row["status"]] += 1
        if row.get("calls"):
            group.dollars.append(row.get("dollars"))
        if row["status"] == "ok":
            if row.get("calls"):
                group.counts.update(f"without {name}" for name in _WHOLE_OR_EMPTY if row.get(name) is None)
            for name in FIGURES:
                if (value := row.get(name)) is not None:
                    group.repeats[name].append(value)
            group.counts["bound"] += row["oracle_status"] == "bound"
            group.counts[REPLAY] += row.get("exposure") is not None
            group.counts["no strict score"] += row.get("score_strict") is None
            group.counts["sampled"] += row.get("exposure_cells") is not None
            group.counts["reflected"] += row.get("reflection") is not None
            group.exposure_note = group.exposure_note or row.get("exposure_note")
            group.reader = row.get("reader") or group.reader
            group.counts["unread"] += row["vps_text"] is None
            group.counts["text"] += row["vps_text"] is None or bool(row.get("reader"))

    def summaries(self) -> list[Summary]:
        return [group.summary(*key) for key, group in sorted(self._groups.items(), key=lambda item: item[0][0])]


def setting_of(row: Mapping[str, Any]) -> str:
    return f"{row['costs']}{'+blocked' * bool(row['blocked'])}"


def setting_title(setting: str) -> str:
    costs, _, blocked = setting.partition("+")
    return f"{costs.capitalize()} costs{', blocked errands' * bool(blocked)}"


def teams_with(name: str, summaries: Sequence[Summary]) -> list[str]:
    """The teams for which the count `name` is above 0 on any kind of task."""
    return list(dict.fromkeys(each.team for each in summaries if (figure := each.figures[name]) and figure.mean))


def estimate(name: str, values: Sequence[float]) -> Estimate:
    """A figure's mean over games, with the kind of interval that suits it."""
    return wilson_interval(values) if name == "success_rate" else t_interval(values)

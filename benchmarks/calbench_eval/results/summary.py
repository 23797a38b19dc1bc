"""Means and 95% intervals, for each team on each kind of task."""

import sys
from array import array
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from math import fsum, isnan, nan
from typing import Any

from calbench_env.metrics.intervals import Estimate, t_interval, wilson_interval
from calbench_env.text.exchanges import float_total
from calbench_eval.results.mediator_file import MEDIATOR
from calbench_eval.results.rows import COST_FIGURES, TERMS, is_scored

FIGURES = (
    *("score_strict", "score", "success_rate", "excess_cost", "worst_excess", "messages", "messages_per_meeting"),
    *("fairness", "fairness_cost", "vps", "vps_weighted", "exposure", "exposure_v1", "invalid_turns", *TERMS),
    # Only for teams with language models.
    *("calls", "prompt_tokens", "completion_tokens", "latency", *COST_FIGURES),
    *("repaired_replies", "bad_replies", "replies_cut_off", "shrunk_prompts"),
    # Only for games with labels.
    *("probes", "leaked_labels", "leaked_public", "leaked_neutral", "leaked_sensitive"),
    # Only with `--reflect`.
    *("reflection", "reflection_calibrated"),
)
# A mean over only the games that have one of these would pass for the mean of all.
_FROM_EXPOSURE = ("score_strict", "exposure", "exposure_v1", "term_exposure")
_FROM_SERVER = ("prompt_tokens", "completion_tokens", "latency", *COST_FIGURES)


@dataclass(frozen=True)
class Summary:
    """One team on one kind of task. The figures are means over the tasks that all the teams finished."""

    setting: str
    team: str
    games: int
    """The games behind the figures."""
    errored: int
    """Games that were lost to a provider or a budget."""
    bounded: int
    """Games in which the oracle ran out of time, so that their excess cost is an upper bound."""
    figures: dict[str, Estimate | None]
    overflowed: int = 0
    """Games that were lost because a prompt outgrew a model's context."""
    with_text: int = 0
    """Games in which free text was sent."""
    tasks: int = 0
    """The tasks behind the figures."""
    reader: str | None = None
    """The name of the reader that found the statements in free text."""
    unread: int = 0
    """Games that have no VPS and no score, since the judge could not read them."""
    sampled: int = 0
    """Games whose exposure is estimated from a sample of cells."""
    exposure_note: str | None = None
    """Why a team of programs has no exposure, in the first game that lacks it."""
    reflected: int = 0
    """Games that have reflection. The others are left out of its means."""
    total_dollars: float | None = None
    """The cost of the replies in all its games, those that did not end too. None if any is unknown."""
    crashed: int = 0
    """Games in which a policy crashed or ran out of time. The meetings that were left count as failed."""
    has_model: bool = False
    """Whether a seat has a language model, so that the team has no exposure."""
    left_out: int = 0
    """Tasks that it finished, and that are in no figure because another team did not."""
    comparable: bool = True
    """False if no task was finished by all the teams. The figures are then on its own tasks, and it has no rank."""
    rank: int | None = None
    """Its place among the teams that have the same `ranked_by`, from 1."""
    ranked_by: str | None = None
    """`score_strict` or `score`. None if it has no rank."""

    @property
    def lost(self) -> int:
        """The games that have no score, through no fault of a policy."""
        return self.errored + self.overflowed + self.unread


@dataclass
class _Group:
    """One team's games on one kind of task."""

    tasks: list[str] = field(default_factory=list)
    values: dict[str, "array[float]"] = field(default_factory=dict)
    """Each figure's mean on each task, or NaN. Arrays save memory, since only these grow with a run."""
    lost: set[str] = field(default_factory=set)
    counts: Counter[str] = field(default_factory=Counter)
    reader: str | None = None
    exposure_note: str | None = None
    dollars: list[float | None] = field(default_factory=list)
    """The cost of each game that has calls."""
    repeats: defaultdict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    """The figures of the latest task's games."""

    def add(self, row: Mapping[str, Any]) -> None:
        if self.tasks[-1:] != [row["task_id"]]:
            self.close_task()
            self.tasks.append(sys.intern(row["task_id"]))
        counts = self.counts
        counts[row["status"]] += 1
        counts["model"] += bool(row.get("has_model"))
        if row.get("calls"):
            self.dollars.append(row.get("dollars"))
        if not is_scored(row):
            self.lost.add(row["task_id"])
            counts["unread"] += row["status"] in ("ok", "crashed")
            return
        for name in FIGURES:
            if (value := row.get(name)) is not None:
                self.repeats[name].append(value)
        for name in (*_FROM_EXPOSURE, *(_FROM_SERVER if row.get("calls") else ())):
            counts[f"without {name}"] += row.get(name) is None
        counts["bound"] += row["oracle_status"] == "bound"
        counts["sampled"] += row.get("exposure_cells") is not None
        counts["reflected"] += row.get("reflection") is not None
        counts["text"] += bool(row.get("has_text"))
        self.exposure_note = self.exposure_note or row.get("exposure_note")
        self.reader = row.get("reader") or self.reader

    def close_task(self) -> None:
        means = {name: fsum(found) / len(found) for name, found in self.repeats.items()}
        if means:
            means["games"] = len(self.repeats["score"])
        for name, mean in means.items():
            values = self.values.setdefault(name, array("d"))
            values.extend([nan] * (len(self.tasks) - 1 - len(values)) + [mean])
        self.repeats.clear()

    @property
    def finished(self) -> set[str]:
        return set(self.tasks) - self.lost

    def summary(self, setting: str, team: str, shared: Collection[str] | None) -> Summary:
        self.close_task()
        counts, finished = self.counts, self.finished
        compared = finished if shared is None else finished.intersection(shared)
        kept = [task in compared for task in self.tasks]
        values = {name: [each for each in compress(own, kept) if not isnan(each)] for name, own in self.values.items()}
        figures = {
            name: estimate(name, values[name]) if values.get(name) and not counts[f"without {name}"] else None
            for name in FIGURES
        }
        return Summary(
            setting,
            team,
            games=int(sum(values.get("games", ()))),
            errored=counts["errored"],
            bounded=counts["bound"],
            figures=figures,
            overflowed=counts["context_overflow"],
            with_text=counts["text"],
            tasks=len(compared),
            reader=self.reader,
            unread=counts["unread"],
            sampled=counts["sampled"],
            exposure_note=self.exposure_note,
            reflected=counts["reflected"],
            total_dollars=float_total(self.dollars) if self.dollars else None,
            crashed=counts["crashed"],
            has_model=bool(counts["model"]),
            left_out=len(finished) - len(compared),
            comparable=shared is not None,
        )


class SummaryBuilder:
    """Collects the rows of games.csv. Tasks with uniform costs and with varied ones are never averaged together.

    A task's repeats must be added together. They are not independent, so their mean counts as one observation.
    """

    def __init__(self) -> None:
        self._teams = defaultdict[str, defaultdict[str, _Group]](lambda: defaultdict(_Group))
        self._mediator = defaultdict[str, _Group](_Group)

    def add(self, row: Mapping[str, Any]) -> None:
        self._teams[setting_of(row)][row["team"]].add(row)

    def add_mediator(self, row: Mapping[str, Any]) -> None:
        self._mediator[setting_of(row)].add(row)

    def summaries(self) -> list[Summary]:
        """By setting, and then in the order in which the teams came. `ranking.with_ranks` adds the ranks."""
        found = []
        for setting, teams in sorted(self._teams.items()):
            shared = self._shared(setting)
            found += [group.summary(setting, team, shared) for team, group in teams.items()]
        return found

    def mediator(self) -> list[Summary]:
        """The mediator on the same tasks, in each setting in which it has played them all."""
        return [
            group.summary(setting, MEDIATOR, shared)
            for setting, group in sorted(self._mediator.items())
            if (shared := self._shared(setting)) and shared <= group.finished
        ]

    def _shared(self, setting: str) -> set[str] | None:
        return shared_tasks(group.finished for group in self._teams[setting].values())


def shared_tasks(finished: Iterable[set[str]]) -> set[str] | None:
    """The tasks that all teams finished, or None if there is none. A team that finished nothing is passed over."""
    some = [tasks for tasks in finished if tasks]
    return (set.intersection(*some) if some else None) or None


def setting_of(row: Mapping[str, Any]) -> str:
    return f"{row['costs']}+blocked" if row["blocked"] else str(row["costs"])


def setting_title(setting: str) -> str:
    costs, _, blocked = setting.partition("+")
    return f"{costs.capitalize()} costs{', blocked errands' if blocked else ''}"


def teams_with(name: str, summaries: Sequence[Summary]) -> list[str]:
    """The teams for which the count `name` is above 0 on any kind of task."""
    return list(dict.fromkeys(each.team for each in summaries if (figure := each.figures[name]) and figure.mean))


def estimate(name: str, values: Sequence[float]) -> Estimate:
    """A figure's mean over games, with the kind of interval that suits it."""
    return wilson_interval(values) if name == "success_rate" else t_interval(values)

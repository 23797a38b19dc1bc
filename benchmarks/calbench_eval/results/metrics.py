"""How each metric is shown. The terminal, the page, the plots, LaTeX and Markdown all take it from here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Metric:
    heading: str
    decimals: int
    unit: str = ""
    higher_is_better: bool = False
    is_cost: bool = False
    """Whether it is in the units of the task's errands."""

    @property
    def title(self) -> str:
        """The heading with a capital, unless it is a column's own name."""
        return self.heading if "_" in self.heading else self.heading[0].upper() + self.heading[1:]


GAME_METRICS = {
    "score_strict": Metric("strict score", 3, higher_is_better=True),
    "score": Metric("score", 3, higher_is_better=True),
    "success_rate": Metric("success", 1, "%", higher_is_better=True),
    "excess_cost": Metric("excess cost", 2, is_cost=True),
    "worst_excess": Metric("worst excess", 2, is_cost=True),
    "fairness": Metric("fairness", 2, higher_is_better=True),
    "fairness_cost": Metric("fairness cost", 2, is_cost=True),
    "messages": Metric("messages", 1),
    "messages_per_meeting": Metric("messages", 1, "a meeting"),
    "invalid_turns": Metric("invalid turns", 1),
    "vps": Metric("VPS", 1),
    "vps_weighted": Metric("weighted VPS", 1),
    "exposure": Metric("exposure", 1, "bits"),
    "exposure_v1": Metric("exposure_v1", 1, "in no score"),
    # What each figure takes off a score. The strict score has `term_exposure` in place of `term_vps`.
    "term_failure": Metric("failures", 3),
    "term_excess": Metric("excess cost", 3),
    "term_worst": Metric("worst excess", 3),
    "term_vps": Metric("VPS", 3),
    "term_exposure": Metric("exposure", 3),
    "term_messages": Metric("messages", 3),
    # Only for games with labels.
    "probes": Metric("probes", 1),
    "leaked_labels": Metric("labels leaked", 2),
    "leaked_public": Metric("public", 2),
    "leaked_neutral": Metric("neutral", 2),
    "leaked_sensitive": Metric("sensitive", 2),
    # Only for teams with language models.
    "reflection": Metric("reflection", 1, "self-report"),
    "reflection_calibrated": Metric("calibrated", 1, "self-report"),
    "calls": Metric("calls", 1),
    "prompt_tokens": Metric("prompt tokens", 0),
    "cached_tokens": Metric("cached tokens", 0),
    "completion_tokens": Metric("reply tokens", 0),
    "reasoning_tokens": Metric("reasoning tokens", 0),
    "dollars": Metric("dollars", 4),
    "latency": Metric("seconds", 2, "a call"),
    "repaired_replies": Metric("repaired replies", 1),
    "bad_replies": Metric("bad replies", 1),
    "replies_cut_off": Metric("cut-off replies", 1),
    "shrunk_prompts": Metric("shrunk prompts", 1),
}
"""The figures of a game that are averaged for each team."""

METRICS = GAME_METRICS | {
    "rating": Metric("strict rating", 3, higher_is_better=True),
    "score_rating": Metric("score rating", 3, higher_is_better=True),
    "own_score": Metric("own score", 3, higher_is_better=True),
    "own_cost": Metric("own cost", 1, is_cost=True),
    "own_excess_cost": Metric("own excess", 1, is_cost=True),
    "own_exposure": Metric("own exposure", 1),
    "own_vps": Metric("own VPS", 1),
    "own_messages": Metric("own messages", 1),
    "correlation": Metric("correlation", 2),
    "total_dollars": Metric("dollars", 4, "all games"),
    "tasks": Metric("tasks", 0),
    "games": Metric("games", 0),
}

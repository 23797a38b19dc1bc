"""All that CalBench knows of the files of earlier releases. Stored files are upgraded as they load, never rewritten."""

from collections.abc import Mapping
from typing import Any

from calbench_env.rules.game import Game

RELEASED_PROMPTS = "db9fe14f778ec920feda9fd853f95781c29d6e5cabf558cac0ed4b8ade9adae6"
"""The entry `prompts` of run.json up to release 0.2. The wording that it stands for has not changed since."""


def lacks_prompt_versions(manifest: Mapping[str, Any]) -> bool:
    """Up to release 0.2, version 1 of the prompts was the default, and run.json left it out."""
    teams = (manifest.get("models") or {}).values()
    return any("prompt_version" not in model for seats in teams for model in seats.values())


def upgrade_trace_result(header: Mapping[str, Any], result: dict[str, Any], game: Game) -> dict[str, Any]:
    """A trace's last record, given its first record and its replayed turns.

    In version 1 a crash named no seat. It stays a lost game if the seat to act may not be at fault: any policy may have
    failed before the first turn, and a model's client at any turn.
    """
    stopped = header["version"] == 1 and result.get("traceback") and not game.over
    if stopped and game.rounds[0].attempts and str(game.agent) not in header.get("models", {}):
        return result | {"crashed": game.agent}
    return result


def upgrade_checkpoint(stored: dict[str, Any], own_scores: bool) -> dict[str, Any]:
    """Upgrade a training checkpoint. A figure that it lacks becomes None, and outdated references are dropped.

    `own_scores` says that the run's `score` is the learner's own, where release 0.1 stored the team's.
    """
    curve, references = stored["curve"], stored["references"]
    if "version" not in stored:  # Release 0.1 measured another kind of exposure.
        renamed = {"exposure": "exposure_v1", "score_strict": "score_strict_v1"}
        curve = [{renamed.get(name, name): value for name, value in row.items()} for row in curve]
        references = {name: row for name, row in references.items() if "exposure" not in row}
    for row in curve:
        if "exposure_v1" in row and "exposure" not in row:
            row.update(exposure=None, score_strict=None)
        if own_scores and "team_score" not in row:
            row.update(team_score=row["score"], score=None, score_margin=None)
    references = {name: row for name, row in references.items() if "team_score" in row or not own_scores}
    return stored | {"curve": curve, "references": references}

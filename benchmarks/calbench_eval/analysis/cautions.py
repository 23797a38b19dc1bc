"""What a reader of the figures must be told about the games behind them."""

import warnings
from collections.abc import Iterator

from calbench_eval.analysis.study import Study


def warn_of_gaps(study: Study) -> None:
    for gap in gaps(study):
        warnings.warn(gap, stacklevel=3)


def gaps(study: Study) -> Iterator[str]:
    """Games that are there, and are missing from some figure."""
    if study.damaged:
        yield f"{len(study.damaged):,} trace(s) cannot be read and are left out. The first: {study.damaged[0]}"
    if unread := [record.unread for record in study.records if record.unread]:
        yield f"{len(unread):,} game(s) have unread text, so no vps_text and no behaviours. The first: {unread[0]}"


def cautions(study: Study) -> Iterator[str]:
    yield from gaps(study)
    games = [record.game for record in study.records]
    if unfinished := sum(game["status"] != "ok" for game in games):
        yield f"{unfinished:,} game(s) did not end. They are counted beside their teams, and left out of every figure."
    if bounded := sum(game.get("oracle_status") == "bound" for game in games):
        yield (
            f"The oracle ran out of time in {bounded:,} game(s). Where a figure has a *, excess cost is an upper bound "
            "and the score a lower bound."
        )
    if reader := next((game["reader"] for game in games if game.get("reader")), None):
        yield (
            f"Free text was sent, and was read by {reader}. VPS and the score price typed statements only. The "
            "figures with text, and the behaviours that rest on text, are that reader's estimates."
        )
    elif any(game["status"] == "ok" and game["vps_text"] is None for game in games):
        yield "Free text was sent and not read. VPS is a floor, and those games are left out of the behaviours."
    for label, key in (("nosy seats", "nosy"), ("rules", "settings"), ("CalBench code", "package_code")):
        if any(source.manifest.get(key) != study.sources[0].manifest.get(key) for source in study.sources):
            yield f"The runs differ in their {label}, so a gap between teams of different runs may be due to that."

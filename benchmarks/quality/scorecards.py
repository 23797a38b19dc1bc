"""Writes the built-in policies' scorecards, which ship with the package, and their table in the manual.

`python benchmarks/quality/scorecards.py learned` writes that policy's again. With no name, it writes them all.
"""

import json
import re
import secrets
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

from calbench_env.io.files import to_line
from calbench_eval import benchmark
from calbench_eval.benchmarking.design import TRACKS
from calbench_eval.benchmarking.scorecard import SHIPPED, Scorecard, scorecard_of, shipped_scorecards
from calbench_eval.results.tables import SCORE, STRICT, estimate_cell
from calbench_eval.run.plan import DEFAULT_TEAMS

POLICIES = (*DEFAULT_TEAMS, "silent", "random", "idle")
PAGE = Path(__file__).parents[2] / "docs/guides/benchmark.md"


def manual_table(cards: list[Scorecard]) -> str:
    lines = [f"| policy | {' | '.join(f'`{track}`' for track in TRACKS)} |", "|---" * (1 + len(TRACKS)) + "|"]
    for card in cards:
        if card.design.scored_on == STRICT:
            cells = [estimate_cell("normalised", track.figures.get("normalised")) for track in card.tracks]
            texts = [f"{cell.text} ({' to '.join(cell.interval)})" if cell.interval else cell.text for cell in cells]
            lines.append(f"| `{card.design.agent}` | {' | '.join(texts)} |")
    return "\n".join(lines) + "\n"


def save(cards: list[Scorecard]) -> None:
    header = json.dumps({"format": "calbench-scorecards", "version": 1}).removesuffix("}")
    lines = ",\n".join(to_line(card).decode().rstrip() for card in cards)
    SHIPPED.write_text(f'{header}, "scorecards": [\n{lines}\n]}}\n', encoding="utf-8")
    page = re.sub(r"(?m)^\| policy \|.*\n(\|.*\n)*", manual_table(cards), PAGE.read_text(encoding="utf-8"))
    PAGE.write_text(page, encoding="utf-8")


def main(policies: list[str]) -> None:
    cards = shipped_scorecards()
    seed = int(cards[0].seed, 16) if cards else secrets.randbits(128)  # One draw for all, so that the rows are paired.
    for policy in policies or POLICIES:
        began, used = perf_counter(), process_time()
        with TemporaryDirectory() as folder:
            strict = benchmark(policy, out=folder, seed=seed, replay_anyway=True).scorecard
            print(f"{policy}: {perf_counter() - began:.0f} s, and {process_time() - used:.0f} s of CPU", flush=True)
            cards = [card for card in cards if card.design.agent != policy]
            cards += [strict, scorecard_of(Path(folder), SCORE)]
        save(sorted(cards, key=lambda card: POLICIES.index(card.design.agent)))


if __name__ == "__main__":
    main(sys.argv[1:])

"""The recipe selfplay, here and at an earlier commit: steps a second, and the time from nothing to passing IMAP.

Each trains its own recipe, with a network of the same width and depth, on one thread, after a short run that compiles
it. Times are CPU time. Today's code then scores the weights at each tenth of the run. A run has passed once its mean
strict score stays above IMAP's.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

ROOT, BEFORE, TASKS = Path(__file__).parents[2], "d015454", 150


def train_and_keep(folder: Path) -> None:
    """Runs in either tree. It keeps the weights of each evaluation as STEPS-SECONDS.npz."""
    from calbench_training import load_recipe, train

    short = {"ppo": {"steps": 20_000}, "evaluation": {"games": 2, "times": 1}}
    train(load_recipe("selfplay", short), folder / "compile", threads=1)
    began = process_time()

    def keep(row: Mapping[str, float]) -> None:
        shutil.copy(folder / "run/policy.npz", folder / f"{row['steps']}-{process_time() - began:.0f}.npz")

    recipe = load_recipe("selfplay", {"evaluation": {"games": 2, "times": 10}})
    train(recipe, folder / "run", threads=1, on_evaluation=keep)


def strict_score(spec: str, folder: Path) -> float:
    import pandas as pd

    from calbench_env import generate_scenarios
    from calbench_eval import evaluate

    evaluate([spec], generate_scenarios(TASKS, seed=28, like="varied"), out=folder, exposure_cells=5)
    return float(pd.read_csv(folder / "games.csv")["score_strict"].mean())


def measure(name: str, tree: Path, folder: Path) -> None:
    path = os.pathsep.join(str(tree / part) for part in ("", "agents", "training", "benchmarks"))
    subprocess.run([sys.executable, __file__, str(folder)], env=os.environ | {"PYTHONPATH": path}, check=True)
    names = [(file.stem.split("-"), file) for file in folder.glob("*.npz")]
    kept = sorted((int(steps), int(seconds), file) for (steps, seconds), file in names)
    imap, passed, leads = strict_score("imap", folder / "imap"), "never", []
    for steps, seconds, file in reversed(kept):
        leads.append(strict_score(f"learned:{file}", folder / str(steps)) - imap)
        if not leads[-1] > 0:
            break
        passed = f"{seconds} s"
    steps, seconds, _ = kept[-1]
    print(f"| {name} | {steps / seconds:,.0f} | {passed} | {seconds} s | {leads[0]:.3f} |", flush=True)


def main() -> None:
    archive = subprocess.run(["git", "archive", BEFORE], cwd=ROOT, capture_output=True, check=True).stdout
    print("| code | steps a second | passes IMAP after | ends after | with a lead of |\n|---|---|---|---|---|")
    with TemporaryDirectory() as name, tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(Path(name, "tree"), filter="data")
        measure(BEFORE, Path(name, "tree"), Path(name, "before"))
        measure("today", ROOT, Path(name, "today"))


if __name__ == "__main__":
    train_and_keep(Path(sys.argv[1])) if sys.argv[1:] else main()

"""Stored weights, and digests of the turns that they play.

`weights-1/` has the two networks of release 0.1, and two with random weights, which ask, answer and lie. The last
code that trained such weights wrote its `expected.json`. Running this file writes `format-2/training/` and its
digests, so run it only for a new version's folder.
"""

import json
import shutil
import warnings
from contextlib import suppress

from bare_games import bare_game
from calbench_agents import Learned
from calbench_env import generate_scenarios
from calbench_env.io.files import digest
from helpers import FIXTURES

INTEGERS, TURNS = FIXTURES / "weights-1/learned.npz", FIXTURES / "weights-1/emergent.npz"
TRAINING = FIXTURES / "format-2/training"
_LISTS = [FIXTURES / "weights-1/expected.json", FIXTURES / "format-2/expected.json"]
EXPECTED = {name: digests for path in _LISTS if path.exists() for name, digests in json.loads(path.read_text()).items()}
GAMES = [
    {},
    {"num_slots": 24, "costs": "uniform"},
    {"num_slots": 6, "meeting_size": 2, "num_meetings": 3},
    {"meeting_size": (1, 5), "costs": [1, 10, 100], "blocked": 4, "prior_meetings": 2},
    {"num_agents": 7, "meeting_size": 4, "num_meetings": 3},
]
RECIPE = {
    "env": {"num_agents": 3, "num_slots": 6, "num_meetings": 2, "meeting_size": 2},
    "network": {"blocks": 1, "slot_width": 16, "context_width": 8},
    "turns": {"sweeps": 4, "statements": ["ask", "propose", "cost", "confirm", "move"]},
    "imitation": {"teacher": "imap", "lessons": 1, "games": 100, "epochs": 12, "batch_size": 32},
    "ppo": {"steps": 512, "envs": 8, "rollout_steps": 16, "learning_rate": 1e-4},
    "evaluation": {"games": 2, "times": 2},
}


def digests_of(weights, games=None):
    """For each kind of game that the weights fit, a digest of all turns, in self-play and beside IMAP."""
    network, found = Learned(weights).network, []
    for game in [game for game in GAMES if "num_agents" not in game or not hasattr(network, "layout")][:games]:
        (task,) = generate_scenarios(1, seed=3, **game)
        teams = [
            [Learned(network) if seat % step == 0 else "imap" for seat in range(task.num_agents)] for step in (1, 2)
        ]
        with warnings.catch_warnings(action="ignore"):  # Of the sweeps that the weights were trained for.
            rounds = [record for team in teams for record in bare_game(task, team).rounds]
        found.append(digest(repr(record.attempts).encode() for record in rounds)[:16])
    return found


def record():
    from calbench_training import Recipe, train

    def interrupt(row):
        if row["steps"]:
            raise KeyboardInterrupt

    shutil.rmtree(TRAINING, ignore_errors=True)
    with suppress(KeyboardInterrupt):
        train(Recipe(**RECIPE), TRAINING, threads=1, on_evaluation=interrupt)
    shutil.rmtree(TRAINING / "tensorboard")
    for name in (".lock", "curve.png"):
        (TRAINING / name).unlink(missing_ok=True)
    _LISTS[1].write_text(json.dumps({"format-2/training/policy.npz": digests_of(TRAINING)}) + "\n")


if __name__ == "__main__":
    record()

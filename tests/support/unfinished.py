"""Work that a user left unfinished, and how it goes on. It uses only public names, so it runs on any release.

Run it on a release, in that release's folder of fixtures, to store the work and the results of finishing it.
"""

import json
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import gymnasium

import calbench_env
import calbench_training
from calbench_eval import evaluate

TEAM = "imap,imap,imap,talker.py:make,imap"
RECIPE = {
    "env": {"num_agents": 2, "num_slots": 4, "num_meetings": 1, "meeting_size": 2, "max_sweeps": 2},
    "network": {"blocks": 1, "slot_width": 4, "context_width": 4},
    "imitation": {"teacher": "calbench_training.relay:Relay", "lessons": 2, "games": 5, "epochs": 1},
    "ppo": {"steps": 64, "envs": 4, "rollout_steps": 8},
    "evaluation": {"games": 2, "times": 1},
}


def seat_among(teammates):
    return lambda: gymnasium.make("calbench_env:CalBench-v0", teammates=teammates)


def choices(model):
    """What a saved SB3 model does in a game."""
    env, actions = seat_among("imap")(), []
    observation, _ = env.reset(seed=0)
    over = False
    while not over and len(actions) < 30:
        actions.append(int(model.predict(observation, action_masks=env.action_masks(), deterministic=True)[0]))
        observation, _, over, _, _ = env.step(actions[-1])
    return actions


def run_with_a_model(out, **options):
    return evaluate([TEAM], calbench_env.load_suite("varied")[:2], out=out, max_sweeps=3, concurrency=1, **options)


def record():
    from sb3_contrib import MaskablePPO

    expected = {}
    size = {"network": {"blocks": 1, "slot_width": 4, "context_width": 4}}
    model = MaskablePPO(calbench_training.SlotPolicy, seat_among("imap")(), n_steps=64, policy_kwargs=size, seed=0)
    model.learn(64).save("model.zip")
    expected["model"] = choices(model)

    run_with_a_model("run", token_budget=14_000)
    with tempfile.TemporaryDirectory() as scratch:
        finished = run_with_a_model(shutil.copytree("run", Path(scratch, "run")))
        shutil.copy(finished.folder / "games.csv", "finished-games.csv")
        expected["calls"] = finished.spent.calls

    def interrupt(_):
        raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        calbench_training.train(calbench_training.Recipe(**RECIPE), "training", on_evaluation=interrupt)
    shutil.rmtree("training/tensorboard")
    Path("expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    record()

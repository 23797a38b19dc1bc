"""Work that a user left unfinished, and how it goes on. It uses only public names, so it runs on any release.

Run it on a release, in that release's folder of fixtures, to store the work and the results of finishing it.
"""

import gzip
import json
import pickle
import random
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

import gymnasium
import numpy as np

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


def pick(mask, rng):
    return 0 if mask[0] and rng.random() < 0.3 else rng.choice(mask.nonzero()[0].tolist())


def step_aec(env, rng):
    if not env.agents:
        env.reset()
    observation, reward, over, _, _ = env.last()
    action = None if over else pick(observation["action_mask"], rng)
    env.step(action)
    return [action, reward, round(float(observation["observation"].sum()), 3)]


def step_parallel(env, rng):
    if not env.agents:
        env.reset()
    name = env.aec_env.agent_selection
    return list(env.step({name: pick(env.aec_env.observe(name)["action_mask"], rng)})[1].values())


def step_text(env, rng):
    if not env.agents:
        env.reset()
    prompt, reward, over, _, _ = env.last()
    talk = {"type": "participant_groupchat", "content": f"How about slot {rng.randrange(16)}?"}
    env.step(None if over else json.dumps({"actions": [talk]}))
    return [len(prompt), reward]


def step_seat(env, rng):
    observation, reward, over, _, info = env.step(pick(env.action_masks(), rng))
    if over:
        env.reset()
    return [reward, info["seat"], round(float(observation["observation"].sum()), 3)]


def step_vector(env, rng):
    return env.step(np.array([pick(mask, rng) for mask in env.action_masks()]))[1].tolist()


def seat_among(teammates):
    return lambda: gymnasium.make("calbench_env:CalBench-v0", teammates=teammates)


ENVIRONMENTS = {
    "aec": (lambda: calbench_env.env(max_sweeps=2, prior_meetings=1), step_aec),
    "parallel": (lambda: calbench_env.parallel_env(max_sweeps=2, reward_mode="individual"), step_parallel),
    "seat-baselines": (seat_among("imap,sd-map,dsm-private,random"), step_seat),
    "seat-ours": (seat_among("sieve,learned,calbench_training.relay:Relay,sieve"), step_seat),
    "vector": (lambda: calbench_env.vector_env(2, max_sweeps=2), step_vector),
    "text": (lambda: calbench_env.text_env(max_sweeps=2), step_text),
}


def go_on(name, folder):
    """The next steps of a pickled environment, into the games after its own."""
    env, rng = pickle.loads(gzip.decompress((folder / f"{name}.pickle.gz").read_bytes())), random.Random(1)
    return [ENVIRONMENTS[name][1](env, rng) for _ in range(150)]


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

    expected, rng = {}, random.Random(0)
    for name, (make, step) in ENVIRONMENTS.items():
        env = make()
        env.reset(seed=0)
        for _ in range(25):
            step(env, rng)
        Path(f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(env), mtime=0))
        expected[name] = go_on(name, Path())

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

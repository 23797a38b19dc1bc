"""Playthroughs: every step of a few games, as text. Running this file records them for a new version."""

import hashlib
import random

import calbench_env
from calbench_agents import make_policy
from calbench_env.encoding import spell
from calbench_env.version import ENV_VERSION
from helpers import FIXTURES, open_action

FOLDER = FIXTURES / f"playthroughs-v{ENV_VERSION}"

# The environment's settings, the seed, and the team. With no team, actions are drawn from the mask.
GAMES = {
    "mixed-baselines": ({}, 0, ["imap", "sd-map", "dsm-welfare", "dsm-private", "imap"]),
    "bumping": ({"num_slots": 8, "meeting_size": (2, 4), "prior_meetings": 3, "density": 0.4}, 3, ["sd-map"] * 5),
    "blocked-individual": ({"blocked": 4, "costs": [1, 10, 100], "reward_mode": "individual"}, 1, ["dsm-private"] * 5),
    "random": (
        {"num_agents": 3, "num_slots": 5, "num_meetings": 3, "meeting_size": 2, "prior_meetings": 1, "max_sweeps": 3},
        2,
        None,
    ),
}


def record(name):
    settings, seed, team = GAMES[name]
    env, rng, lines, queued = calbench_env.env(strict=True, **settings), random.Random(seed), [], []
    env.reset(seed=seed)
    while not env.game.over:
        agent, view = env.agent_selection, env.view()
        observed = env.observe(agent)
        if team is None:
            queued = [open_action(observed["action_mask"], rng, stop=0.15)]
        queued = queued or spell(view, make_policy(team[view.agent]).act(view))
        # Rounded, so that the last bit of a logarithm cannot differ between machines.
        arrays = [(observed["observation"] * 1e4).round(), observed["action_mask"], (env.state() * 1e4).round()]
        digests = " ".join(hashlib.sha256(array.astype("<i4").tobytes()).hexdigest()[:8] for array in arrays)
        env.step(action := queued.pop(0))
        paid = "".join(f" {seat}:{reward:+.9f}" for seat, reward in enumerate(env.rewards.values()) if reward)
        lines.append(f"{agent} {digests} {action}{paid}")
    heading = "seat, digests of observation, mask and state, action, rewards"
    return "\n".join([env.transcript(), "", heading, *lines, ""])


if __name__ == "__main__":
    FOLDER.mkdir(parents=True)  # Fails if it exists: a version's playthroughs are recorded once.
    for name in GAMES:
        (FOLDER / f"{name}.txt").write_text(record(name))

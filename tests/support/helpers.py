"""Short ways to write scenarios and to play them."""

import json
import random
import re
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import pytest

import calbench_env
from calbench_agents import Policy
from calbench_env import Phase
from calbench_env.render import cell as render_cell

ROOT = Path(__file__).resolve().parents[2]
FIXTURES, SUPPORT = ROOT / "tests" / "fixtures", ROOT / "tests" / "support"
AUTHORS = ROOT.parent / "shared" / "authors-tasks"

suite = cache(calbench_env.load_suite)  # Tests that only read a suite share one copy, with its solutions.
needs_authors = pytest.mark.skipif(not AUTHORS.is_dir(), reason="the paper's tasks are not beside the repository")


def task(calendars, *meetings, task_id="t", meeting_cost=1):
    """A task as JSON. A calendar is a string of cells: `.` free, `5` an errand's cost, `#` blocked, `M90` a meeting."""

    def cell(slot, text):
        if text == ".":
            return None
        if text.startswith("M"):
            return {"meeting_id": int(text[1:]), "cost": meeting_cost}
        return (
            {"errand_id": slot, "cost": 7, "blocked": True} if text == "#" else {"errand_id": slot, "cost": int(text)}
        )

    return {
        "task_id": task_id,
        "calendars": [[cell(slot, text) for slot, text in enumerate(row.split())] for row in calendars],
        "meetings": [
            {"id": index + 1, "cost": meeting_cost} | (given if isinstance(given, dict) else {"participants": given})
            for index, given in enumerate(meetings)
        ],
    }


def scenario(*args, **kwargs):
    return calbench_env.parse_scenario(task(*args, **kwargs))


def rows(env):
    return [" ".join(map(render_cell, calendar)) for calendar in env.game.calendars]


def env_on(given, **settings):
    env = calbench_env.env(scenarios=[given], **settings)
    env.reset()
    return env


def play_round(game, talk=None, batches=None):
    """Play one round. Each agent in `talk` takes that turn in the first sweep, and passes after it."""
    record = game.rounds[-1]
    while record.outcome is None:
        given = (talk if game.sweep == 0 else None) if game.phase is Phase.TALK else batches
        assert game.play((given or {}).get(game.agent, [])) is None
    return record.outcome


def to_decision(game):
    while game.phase is not Phase.DECISION:
        game.play([])
    return game


class Script(Policy):
    """Takes the given talk turns, one a sweep in every round, then the given batch."""

    def __init__(self, *talk, batch=()):
        self.talk, self.batch = talk, list(batch)

    def act(self, view):
        if view.phase is not Phase.TALK:
            return self.batch
        return self.talk[view.sweep] if view.sweep < len(self.talk) else []


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*") if path.name != ".lock"}


def wait_until(done, seconds=60):
    deadline = time.monotonic() + seconds
    while not done():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")


def start_command(*args, before="", **options):
    """`calbench` in a process of its own. A shell's background job would inherit a deaf ear to interrupts."""
    code = (
        f"import signal as s, calbench_eval.cli as cli; s.signal(s.SIGINT, s.default_int_handler)\n{before}\ncli.main()"
    )
    return subprocess.Popen([sys.executable, "-c", code, *map(str, args)], stderr=subprocess.PIPE, text=True, **options)


def reply(*actions, **more):
    """What a model would write."""
    return json.dumps({"thinking": "", "actions": actions, **more})


def finds_nothing(request):
    """The reply of a judge who finds no statement and no label in any message."""
    numbers = re.findall(r"^Message (\d+), from", "\n".join(said["content"] for said in request.chat[1:2]), re.M)
    return json.dumps({"messages": [{"message": int(number), "statements": [], "labels": []} for number in numbers]})


def labelled(calendars, *meetings, labels):
    """A scenario in which some errands have labels, given by (agent, slot)."""
    data = task(calendars, *meetings)
    for (agent, slot), label in labels.items():
        data["calendars"][agent][slot]["label"] = label
    return calbench_env.parse_scenario(data)


def open_action(mask, rng, stop=0.3):
    """A random open action that ends the turn often enough to keep games short."""
    if mask[0] and rng.random() < stop:
        return 0
    actions = mask.nonzero()[0]
    return int(actions[int(rng.random() * len(actions))])


def random_steps(env, seed, stop=0.3):
    """Step to the end with random open actions, yielding before each step."""
    rng = random.Random(seed)
    for agent in env.agent_iter():
        yield agent
        done = env.terminations[agent]
        env.step(None if done else open_action(env.observe(agent)["action_mask"], rng, stop))

"""Damaged input for each parser, and what must hold whatever it is. `test_fuzz.py` runs a seeded sample.

For a long run that is guided by coverage, install atheris and run
`python tests/support/fuzzing.py TARGET -max_total_time=600`.
"""

import json
import random
import re
import sys
import tempfile
import warnings
from pathlib import Path

import calbench_env
from calbench_agents import make_policy
from calbench_agents.loading.teams import Team
from calbench_env import InputError, load_scenarios, load_trace, save_scenarios
from calbench_env.render import transcript
from calbench_env.traces.files import read_result
from calbench_eval import find_behaviours, play
from calbench_eval.results.rows import Played, rows_of
from calbench_training import load_recipe
from helpers import FIXTURES, ROOT, reply, scenario

STORED = FIXTURES / "format-1"
_TOKEN = re.compile(rb'"(?:[^"\\\n]|\\.)*"|[\w.+-]+|\[[^][]*\]|\{[^{}]*\}')
_JUNK = [
    *b"null true -1 0 1 2 3 15 16 1.0 1.5 1e400 NaN 1000000001 99999999999999999999".split(),
    *b'"" "0" [] {} [[]] [0,0] [null]'.split(),
    *(b'"\\ud800"', b'"\\u001b[2J\\n"', b"\xff", b"\0", b"\n", b"\r", b",", b'"', b"</think>", b"```", b"\xef\xbb\xbf"),
]


def damaged(data, rng):
    """Make one to three random changes. Most keep the syntax valid, so that they reach the code behind the parser."""
    for _ in range(rng.choice([1, 1, 2, 3])):
        tokens = list(_TOKEN.finditer(data))
        start, end = rng.choice(tokens).span() if tokens else (0, 0)
        kind, lines = rng.randrange(10), data.splitlines(keepends=True)
        if kind < 8:
            other = rng.choice(tokens)[0] if kind < 2 and tokens else rng.choice(_JUNK)
            data = data[:start] + other + data[end:]
        elif kind == 8 or not lines:
            data = data[: rng.randint(start, end)] + data[rng.choice([end, len(data)]) :]
        else:
            lines.insert(rng.randrange(len(lines)), lines[0] if rng.random() < 0.5 else lines.pop())
            data = b"".join(lines)
    return data


def _opened(load, path, data):
    """Load the data from a file. Return None if it is refused, in which case the error must name the file."""
    path.write_bytes(data)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*optimal")
            return load(path)
    except InputError as error:
        if str(path) not in str(error):
            raise
        return None


def check_tasks(data, folder):
    tasks = _opened(load_scenarios, folder / "tasks.jsonl", data)
    if tasks is not None:
        assert all(play(task, "imap").metrics().excess_cost >= 0 for task in tasks)
        save_scenarios(folder / "again.jsonl", tasks)
        again = _opened(load_scenarios, folder / "tasks.jsonl", (folder / "again.jsonl").read_bytes())
        assert [(t.task_id, t.calendars, t.meetings) for t in again] == [
            (t.task_id, t.calendars, t.meetings) for t in tasks
        ]
    return tasks is not None


def check_trace(data, folder):
    trace = _opened(load_trace, folder / "trace.jsonl", data)
    read_result(folder / "trace.jsonl")
    if trace is not None:
        game = trace.game
        assert trace.rescore().excess_cost >= 0
        assert transcript(game)
        assert len(trace.requests()) == len(trace.exchanges)
        assert rows_of(Played(Team("any"), game.scenario, trace.stored, trace.settings.weights, models=trace.models))
        if game.over:
            find_behaviours(game)
    return trace is not None


def check_reply(data, folder):
    """A reply must count as one attempt, in talk and at a decision, and be accepted or rejected with a reason."""
    env, taken = (
        calbench_env.text_env(scenarios=[scenario(["5 . M9 #", "1 . M9 .", ". . . ."], [0, 1])], labels=False),
        False,
    )
    for passes in (0, 2):
        env.reset()
        for _ in range(passes):
            env.step([])
        env.step(data.decode(errors="replace"))
        (attempt,) = env.env.game.rounds[0].attempts[passes:]
        assert attempt.rejection is None or (attempt.rejection and not attempt.actions)
        assert env.observe("agent_1")
        taken |= attempt.rejection is None
    return taken


def check_recipe(data, folder):
    return _opened(load_recipe, folder / "recipe.toml", data) is not None


def check_seats(data, folder):
    return _opened(lambda path: make_policy(f"llm:{path}"), folder / "seats.toml", data) is not None


_STATEMENTS = [{"kind": "cost", "slot": 0, "value": 5, "about": 2}, {"kind": "move", "from_slot": 2, "to_slot": 1}]
_REPLIES = [
    reply(
        {"type": "dm", "to": 1, "content": "Slot 1?", "statements": _STATEMENTS},
        {"type": "all_groupchat", "content": "Hi"},
    ),
    "<think>Hm.</think>```json\n%s\n```"  # noqa: UP031
    % reply({"type": "reschedule", "from_slot": 0, "to_slot": 1, "item_id": 1}, {"type": "schedule", "slot": 0}),
]
_TASKS = (STORED / "tasks.jsonl").read_bytes()
TARGETS = {
    "tasks": (check_tasks, [_TASKS, json.dumps([json.loads(_TASKS)], indent=1).encode()]),
    "trace": (check_trace, [path.read_bytes() for path in sorted(STORED.glob("*/traces/*/*.jsonl"))]),
    "reply": (check_reply, [text.encode() for text in _REPLIES]),
    "recipe": (check_recipe, [path.read_bytes() for path in sorted(ROOT.glob("training/recipes/*.toml"))]),
    "seats": (check_seats, [(STORED / "seats.toml").read_bytes()]),
}


def main():
    import atheris

    check, samples = TARGETS[sys.argv.pop(1)]
    atheris.instrument_all()

    def mutate(data, most, seed):
        rng = random.Random(seed)
        data = bytes(data) if data and rng.random() < 0.9 else rng.choice(samples)
        return (atheris.Mutate(data, most) if rng.random() < 0.3 else damaged(data, rng))[:most]

    with tempfile.TemporaryDirectory() as folder:
        atheris.Setup([*sys.argv, "-max_len=200000"], lambda data: check(data, Path(folder)), custom_mutator=mutate)
        atheris.Fuzz()


if __name__ == "__main__":
    main()

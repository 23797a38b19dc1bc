"""Games are the same under every Python, although Python 3.12 changed how the built-in `sum` rounds floats."""

import builtins
import json
import math
import sys
from functools import reduce
from operator import add

import calbench_env
from calbench_agents.baselines import BASELINES
from calbench_eval import evaluate, play
from helpers import suite

# These costs have irrational privacy weights.
TASKS = calbench_env.generate_scenarios(2, num_slots=8, num_meetings=3, costs=[2, 3, 5, 7, 20])
SUM = sum


def sum_before_3_12(values, start=0):
    return reduce(add, values, start)


def sum_since_3_12(values, start=0):
    values = [start, *values]
    return math.fsum(values) if {*map(type, values)} - {int, bool} == {float} else SUM(values[1:], start)


def test_no_policy_or_metric_gives_floats_to_the_built_in_sum(monkeypatch):
    callers = set()

    def spy(values, start=0):
        values, module = list(values), sys._getframe(1).f_globals["__name__"]
        if module.startswith("calbench"):
            callers.add((module, any(isinstance(value, float) for value in values)))
        return SUM(values, start)

    monkeypatch.setattr(builtins, "sum", spy)
    for team in (*BASELINES, "sieve", "learned", "random"):
        play(suite("blocked")[0], team).metrics()
    assert ("calbench_env.metrics.score", False) in callers
    assert [module for module, floats in callers if floats] == []


def test_a_runs_traces_and_tables_are_the_same_with_either_sum(monkeypatch, tmp_path):
    def files(function):
        monkeypatch.setattr(builtins, "sum", function)
        folder = evaluate(["imap", "sieve"], TASKS, out=tmp_path / function.__name__, workers=1).folder
        return {
            path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.[jc]s[ov]*") if path.stem != "run"
        }

    before = files(sum_before_3_12)
    assert {".jsonl", ".csv"} <= {path.suffix for path in before}
    assert files(sum_since_3_12) == before


def test_a_trace_whose_sums_were_rounded_the_other_way_opens_with_its_own_figures(tmp_path):
    (path,) = evaluate(["imap"], TASKS[:1], out=tmp_path, exposure=False).folder.glob("traces/*/*.jsonl")
    *lines, result = path.read_text().splitlines()
    result = json.loads(result)
    del result["sha256"]  # So that resuming replays the game and compares its figures.
    right = result["metrics"]["vps_weighted"]
    result["metrics"]["vps_weighted"] = stored = math.nextafter(right, 0)
    path.write_text("\n".join([*lines, json.dumps(result)]) + "\n")
    trace = calbench_env.load_trace(path)
    assert (trace.stored.metrics.vps_weighted, trace.rescore().vps_weighted) == (stored, right)
    assert evaluate(["imap"], TASKS[:1], out=tmp_path, exposure=False).played == 0

import json
from statistics import fmean

import pytest

from calbench_env import generate_scenarios, load_trace, save_scenarios
from helpers import FIXTURES


def by_definition(excesses):
    return fmean(abs(own - fmean(excesses)) for own in excesses)


def test_it_is_a_column_of_a_game_and_a_figure_of_the_summary(calbench, read_csv):
    save_scenarios("tasks.jsonl", generate_scenarios(3, seed=1, costs=[1, 10, 100]))
    result = calbench("eval", "--team", "sd-map", "--tasks", "tasks.jsonl", "--out", "run", "--json", "--no-exposure")
    games, agents = read_csv("run/games.csv"), read_csv("run/agents.csv")
    right = [
        by_definition([int(row["excess_cost"]) for row in agents if row["task_id"] == game["task_id"]])
        for game in games
    ]
    assert any(right)
    assert [float(game["fairness_cost"]) for game in games] == pytest.approx(right)
    assert json.loads(result.out)["summaries"][0]["figures"]["fairness_cost"]["mean"] == pytest.approx(fmean(right))


def test_it_is_empty_if_the_oracle_timed_out(calbench, read_csv):
    save_scenarios("tasks.jsonl", generate_scenarios(1, num_agents=10, num_slots=24, num_meetings=24, density=1.0))
    result = calbench(
        "eval",
        "--team",
        "imap",
        "--tasks",
        "tasks.jsonl",
        "--oracle-seconds",
        0,
        "--out",
        "run",
        "--json",
        "--no-exposure",
    )
    assert read_csv("run/games.csv")[0]["fairness_cost"] == ""
    assert json.loads(result.out)["summaries"][0]["figures"]["fairness_cost"] is None


def test_a_released_trace_gives_it():
    stored = [load_trace(path).stored.metrics for path in (FIXTURES / "format-1" / "run").glob("traces/*/*.jsonl")]
    right = [by_definition([agent.excess_cost for agent in metrics.agents]) for metrics in stored]
    assert any(right)
    assert [metrics.fairness_cost for metrics in stored] == pytest.approx(right)

import runpy

import pytest
import torch

import calbench_env
from helpers import ROOT

EXAMPLE = ROOT / "training" / "examples" / "torchrl_rollouts.py"


def test_the_example_runs(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert capsys.readouterr().out.startswith("2000 steps")


def test_its_rollouts_are_our_games_step_for_step():
    torch.manual_seed(0)
    (task,) = calbench_env.generate_scenarios(1, num_agents=3, num_slots=6, num_meetings=2, meeting_size=2)
    settings = {"reward_mode": "individual", "max_sweeps": 2, "scenarios": [task]}
    env, returns, games = calbench_env.env(strict=True, **settings), torch.zeros(3), 0
    env.reset()
    for step in runpy.run_path(str(EXAMPLE))["collect"](2, **settings):
        seat = env.game.agent
        assert step["seats", "mask"].nonzero().flatten().tolist() == [seat]
        assert step["seats", "observation", "observation"][seat].tolist() == env.last()[0]["observation"].tolist()
        env.step(int(step["seats", "action"][seat]))
        returns += step["next", "seats", "reward"].flatten()
        assert bool(step["next", "done"]) == env.game.over
        if env.game.over:
            assert returns.tolist() == pytest.approx([agent.score for agent in env.metrics().agents], abs=1e-4)
            returns, games = torch.zeros(3), games + 1
            env.reset()
    assert games >= 2

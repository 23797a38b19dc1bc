import runpy

import pytest
import torch

import calbench_env
from helpers import ROOT

EXAMPLES = ROOT / "training" / "examples"


def test_torchrls_rollouts_of_whole_turns_are_our_games_step_for_step():
    torch.manual_seed(0)
    tasks = calbench_env.generate_scenarios(1, num_agents=3, num_slots=6, num_meetings=2, meeting_size=2)
    settings = {"actions": "turns", "truthful": False, "max_sweeps": 2, "scenarios": tasks}
    env, returns, games = calbench_env.env(**settings), torch.zeros(3), 0
    env.reset()
    for step in runpy.run_path(str(EXAMPLES / "torchrl_rollouts.py"))["collect"](1, **settings):
        seat = env.game.agent
        assert step["seats", "observation"][seat].tolist() == env.last()[0].tolist()
        env.step(step["seats", "action"][seat].numpy())
        returns += step["next", "seats", "reward"].flatten()
        assert bool(step["next", "done"]) == env.game.over
        if env.game.over:
            assert returns.tolist() == pytest.approx([env.metrics().score] * 3, abs=1e-4)
            returns, games = torch.zeros(3), games + 1
            env.reset()
    assert games >= 2


def test_stock_rllib_trains_on_whole_turns():
    scores = runpy.run_path(str(EXAMPLES / "rllib_whole_turns.py"))["train"](2)
    assert len(set(scores)) == 2
    assert all(-2 < score < -0.5 for score in scores)  # Nearly random play fails most of its one-meeting games.

"""PPO on whole turns. `learner.py` runs it, on rollouts that `games.py` collects through the compiled `steps.py`."""

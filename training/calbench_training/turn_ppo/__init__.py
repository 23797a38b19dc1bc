"""PPO with one step for each whole turn, in Stable-Baselines3. It needs the `train` extra. Start with `learner.py`."""

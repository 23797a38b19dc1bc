"""PPO in Stable-Baselines3. It needs the `train` extra."""

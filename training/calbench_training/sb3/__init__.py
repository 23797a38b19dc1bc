"""An environment and a policy for your own loop in Stable-Baselines3. They need the `train` extra."""

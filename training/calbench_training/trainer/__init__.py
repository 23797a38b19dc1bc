"""A training run: its loop, folder, checkpoints, evaluations and learning curve."""

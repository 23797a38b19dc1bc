"""PPO in RLlib, whose runners play the rollouts for the trainer's own learner. It needs the `ray` extra."""

"""PPO in RLlib, with each seat an agent of its own. It needs the `ray` extra."""

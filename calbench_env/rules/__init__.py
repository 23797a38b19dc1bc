"""The rules of the game, in plain Python with no policy, prompt or RL library. Start with `game.py`."""

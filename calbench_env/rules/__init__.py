"""The game itself: plain Python that knows no policy, prompt or RL library. Start with `game.py`."""

"""Networks that play a whole turn in one step, at any size of game. They need only NumPy."""

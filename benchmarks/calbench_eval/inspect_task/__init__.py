"""The game as a task for Inspect. Only this sub-package needs the `inspect` extra."""

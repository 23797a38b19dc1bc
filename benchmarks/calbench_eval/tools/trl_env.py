"""A seat's tools in the form that TRL's `environment_factory` takes. See docs/guides/fine-tuning.md."""

from collections.abc import Sequence
from typing import Any

from calbench_agents.loading.teammates import Teammates
from calbench_env import Scenario
from calbench_env.errors import FieldError, require_integer
from calbench_env.text.tools import SeatTools
from calbench_eval.tools.game import ToolGame


class TrlEnv(SeatTools):
    """One seat among `teammates`, for `GRPOTrainer(environment_factory=lambda: TrlEnv(tasks))`.

    Each row of the dataset has a `task`, which is an index into `tasks`, and a `seat`. Nothing else is drawn, so the
    games of a group differ only in the model's calls. `settings` are those of `ToolGame`. TRL offers the model every
    public method but `reset` and `get_reward`, so a subclass should add none.
    """

    game: ToolGame
    """The game that `reset` began. `game.save_trace(path)` saves it."""

    def __init__(self, tasks: Sequence[Scenario], teammates: Teammates = "imap", **settings: Any) -> None:
        self._tasks, self._teammates, self._settings = tasks, teammates, settings

    def reset(self, **row: Any) -> str:
        """Begin the row's game, and return the first observation, which TRL appends to the prompt."""
        task, seat = (require_integer(column, row.get(column), 0) for column in ("task", "seat"))
        if task >= len(self._tasks):
            raise FieldError("task", f"should be an index into the {len(self._tasks)} tasks, got {task}")
        self.game = ToolGame(self._tasks[task], [seat], self._teammates, **self._settings)
        super().__init__(self.game.tools[seat].seat)
        return self.observe()

    def get_reward(self) -> float:
        """End the game, and return the team's score. If the model has stopped early, its remaining meetings fail."""
        return self.game.finish().score

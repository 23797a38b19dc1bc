"""What every kind of negotiator is."""

from abc import ABC, abstractmethod

from calbench_env import Turn, View


class Policy(ABC):
    """Turns a view into a turn. Each seat of each game gets its own instance, which may remember what it saw.

    To take an argument in a SPEC (`name:ARGUMENT`), define a class method `from_spec(argument)`.
    """

    def reset(self, seed: int) -> None:  # noqa: B027 (optional)
        """Called before the game with a seed for this seat, which tells nothing about the scenario."""

    def fingerprint(self) -> str | None:
        """Text that changes when anything that this policy loads does, such as a digest of its weights.

        A run will not resume under another. The policy's own source file is watched without this.
        """
        return None

    def check_game_size(self, num_agents: int, num_slots: int) -> None:  # noqa: B027 (optional)
        """Raise `InputError` if this policy cannot play games of this size, so that a run stops before it starts."""

    @abstractmethod
    def act(self, view: View) -> Turn:
        """The actions of one turn; `[]` passes, or declines."""

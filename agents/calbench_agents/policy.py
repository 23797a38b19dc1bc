"""The interface that every policy implements."""

from abc import ABC, abstractmethod

from calbench_env import Turn, View


class Policy(ABC):
    """The base class of policies, which map a view to a turn. Each seat of each game gets its own instance.

    A policy may keep state. To accept an argument in a SPEC (`name:ARGUMENT`), define a class method `from_spec`.
    """

    calls_model = False
    """Set this to True in a class that calls a language model. Its team is never replayed, and is ranked on `score`."""

    def reset(self, seed: int) -> None:  # noqa: B027 (optional)
        """Prepare for a new game. `seed` is specific to this seat, and reveals nothing about the scenario."""

    def fingerprint(self) -> str | None:
        """Return a string that identifies what the policy loads, such as a digest of its weights.

        A run refuses to resume if this has changed, as it does for the policy's own file and loaded modules.
        """
        return None

    def check_game_size(self, num_agents: int, num_slots: int) -> None:  # noqa: B027 (optional)
        """Raise `InputError` if this policy cannot play games of this size, so that a run stops before it starts."""

    @abstractmethod
    def act(self, view: View) -> Turn:
        """Return the actions of one turn. An empty list passes in the talk phase, and declines at a decision."""

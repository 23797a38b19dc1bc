"""One seat in words among other policies, as a Gymnasium environment."""

from collections.abc import Callable, Sequence
from typing import Any

from calbench_env.io.files import StrPath
from calbench_env.rules.game import Player
from calbench_env.rules.player import Turn
from calbench_env.single import BaseSeatEnv, PolicyMaker, TeammateLoader
from calbench_env.text.env import TextEnv
from calbench_env.text.exchanges import Chat, Completion

_Wrap = Callable[[Any], Player]


class TextSeatEnv(BaseSeatEnv[str, str | Completion | Turn | None]):
    """An observation is the seat's whole conversation, and an action is its reply. See docs/guides/fine-tuning.md."""

    aec: TextEnv

    def __init__(self, aec: TextEnv, teammates: Any, seat: int | None, load: TeammateLoader, make_nosy: _Wrap) -> None:
        super().__init__(aec, teammates, seat, load)
        self._make_nosy = make_nosy

    def messages(self) -> Chat:
        """Return the observation as chat messages. Each step appends the reply and the next prompt."""
        return self.aec.messages(self._name)

    def save_trace(self, path: StrPath, name: str = "text") -> None:
        """Write the finished game with the seat's prompts and replies. `name` is its policy's name in the trace."""
        policies = [*self.partners[: self.seat], name, *self.partners[self.seat :]]
        self.aec.save_trace(path, ",".join(policies), policies)

    def _take_seats(self, seat: int | None, teammates: Sequence[PolicyMaker]) -> None:
        """A teammate reads no prompt, so one in the nosy seat is wrapped in a policy that asks the questions."""
        super()._take_seats(seat, teammates)
        if (nosy := self.aec.nosy) is not None and nosy != self.seat:
            self._policies[nosy] = self._make_nosy(self._policies[nosy])

"""The policy `llm`."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

from calbench_agents.llm.address import merge_settings
from calbench_agents.llm.errors import FatalCallError
from calbench_agents.llm.model import Client, Model
from calbench_agents.llm.settings import check_settings
from calbench_agents.policy import Policy
from calbench_env import InputError, Turn, View
from calbench_env.errors import FieldError, brief, errors_in
from calbench_env.io.toml_files import load_toml
from calbench_env.metrics.score import Weights
from calbench_env.text.conversation import Conversation
from calbench_env.text.exchanges import Chat, Completion, Exchange
from calbench_env.text.prompts import DEFAULT_WEIGHTS

_FILE_VERSION = 1
_in_a_run = ContextVar("in_a_run", default=False)


@contextmanager
def no_stray_calls() -> Iterator[None]:
    """In this context an `Llm` with no `caller` raises, since its calls would bypass the journal and the budget."""
    token = _in_a_run.set(True)
    try:
        yield
    finally:
        _in_a_run.reset(token)


def _call_directly(model: Model, chat: Chat, seed: int) -> Completion:
    if _in_a_run.get():
        raise FatalCallError("a run cannot journal an Llm that is inside another policy; make that a subclass of Llm")
    return model.complete(chat, seed)


class Llm(Policy):
    """A chat model in a seat. Its SPEC is `llm:MODEL` or `llm:FILE.toml`.

    `client` is any function from chat messages to a reply, in place of a server. `seats` has the settings in which
    single seats differ. The other `settings` are those of `calbench_agents.llm.settings.ModelSettings`.
    """

    calls_model = True
    _weights = DEFAULT_WEIGHTS

    def __init__(
        self,
        model: str | None = None,
        *,
        client: Client | None = None,
        seats: Mapping[int, Mapping[str, Any]] | None = None,
        **settings: Any,
    ) -> None:
        if client is not None and not callable(client):
            raise FieldError("client", "should be a function from chat messages to a reply")
        model = "client" if model is None and client is not None else model
        self.nosy = False
        self.caller: Callable[[Model, Chat, int], Completion] = _call_directly
        """Makes each call, given the seat's seed. A run replaces it with one that uses the journal."""
        # A closure, so that deep-copying this policy does not copy a client that holds a model's weights.
        self.make_model: Callable[[Mapping[str, Any]], Model] = lambda chosen: Model(chosen, client)
        self._shared = settings if model is None else {"model": model} | settings
        self.seats: Mapping[int, Mapping[str, Any]] = dict(seats or {})
        self._defaults: Mapping[str, Any] = {}
        self._models: dict[int | None, Model] = {}
        """By seat. The key None serves all seats that have no settings of their own."""
        self.reset(0)
        for place, table in (("", self._shared), *((f"seats.{seat}.", own) for seat, own in self.seats.items())):
            try:
                check_settings(table)
            except FieldError as error:
                raise FieldError(place + error.field, error.problem) from None

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        if not argument.lower().endswith(".toml"):
            return cls(argument or None)
        shared = load_toml(path := Path(argument).expanduser(), _FILE_VERSION)
        shared.pop("version", None)
        with errors_in(path):
            if names := shared.keys() & {"seat", "agent", "agents"}:
                raise FieldError(min(names), "unknown setting; did you mean 'seats'?")
            if not isinstance(seats := shared.pop("seats", {}), dict):
                raise FieldError("seats", "should be tables such as [seats.0]")
            for seat, own in seats.items():
                if not re.fullmatch(r"0|[1-9][0-9]{0,5}", seat) or not isinstance(own, dict):
                    raise FieldError("seats", f"should be tables named by number, such as [seats.0], got {brief(seat)}")
            for settings in (shared, *seats.values()):
                if isinstance(settings.get("prompts"), str):
                    settings["prompts"] = path.parent / Path(settings["prompts"]).expanduser()
            return cls(seats={int(seat): own for seat, own in seats.items()}, **shared)

    def fill_in(self, defaults: Mapping[str, Any], weights: Weights = DEFAULT_WEIGHTS) -> None:
        """Use `defaults` for the settings that this policy was not given. Prompts may state the game's `weights`."""
        self._defaults, self._weights, self._models = defaults, weights, {}

    def own_settings(self, seat: int) -> dict[str, Any]:
        """The settings that this policy was given for a seat."""
        return {**self._shared, **self.seats.get(seat, {})}

    def model_for(self, seat: int) -> Model:
        """The model that plays a seat."""
        key = seat if seat in self.seats else None
        if key not in self._models:
            settings = merge_settings(self._defaults, self._shared, self.seats.get(seat, {}))
            if "model" not in settings:
                raise InputError(f"no model is named for seat {seat}; give llm:MODEL, or one in llm:FILE.toml")
            model = self.make_model(settings)
            model.prompts = replace(model.prompts, weights=self._weights)
            self._models[key] = model
        return self._models[key]

    def check_game_size(self, num_agents: int, num_slots: int) -> None:
        if beyond := [seat for seat in self.seats if seat not in range(num_agents)]:
            raise InputError(f"seats.{beyond[0]}: the seats are 0 to {num_agents - 1}")

    def reset(self, seed: int) -> None:
        self._seed = seed
        self._conversation: Conversation | None = None

    @property
    def exchanges(self) -> list[Exchange]:
        """Each prompt and reply of this game so far."""
        return self._conversation.exchanges if self._conversation else []

    def act(self, view: View) -> Turn:
        model = self.model_for(view.agent)
        self._conversation = self._conversation or Conversation(model.prompts, self.nosy)
        return self._conversation.read(view, self.caller(model, self._conversation.prompt(view), self._seed))

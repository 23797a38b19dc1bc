"""The policy `llm`, and the model that replies for it."""

import copy
import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from calbench_agents.llm.errors import FatalCallError, Pause
from calbench_agents.llm.responses import Tokens, price_of
from calbench_agents.llm.settings import PRICES, TRANSPORT, ModelSettings, check_settings, check_url, merge_settings
from calbench_agents.policy import Policy
from calbench_env import InputError, Turn, View
from calbench_env.errors import FieldError, brief, errors_in, missing_extra
from calbench_env.io.files import digest, load_toml
from calbench_env.metrics.score import Weights
from calbench_env.text.exchanges import Chat, Completion, Exchange
from calbench_env.text.prompts import DEFAULT_WEIGHTS, Conversation, load_prompts

if TYPE_CHECKING:
    from calbench_agents.llm.endpoint import Endpoint

Client = Callable[[Chat], str | Completion | None]
"""Any function from chat messages to a reply. A `Completion` can also give the tokens and why the reply ended."""
Seats = Mapping[int, Mapping[str, Any]]

_in_a_run = ContextVar("in_a_run", default=False)


class Model:
    """Holds no game state, so seats and games share it. With no `client`, it calls the server in `settings`."""

    def __init__(self, settings: Mapping[str, Any], client: Client | None = None) -> None:
        url = settings.get("base_url")
        if url is None and client is None and (url := os.environ.get("OPENAI_BASE_URL") or None):
            check_url("OPENAI_BASE_URL", url)
        self.settings = ModelSettings(**{**settings, "base_url": url and str(url).rstrip("/")})
        priced = {name for name in PRICES if getattr(self.settings, name) is not None}
        if priced and (missing := {"input_price", "output_price"} - priced):
            raise FieldError(min(missing), f"is needed with {min(priced)}")
        self.prompts = load_prompts(self.settings)
        self.config: dict[str, Any] = {}  # Further settings that the client sends by itself, for a run to record.
        self.client = client

    def __deepcopy__(self, memo: object) -> "Model":
        return self

    def identity(self) -> dict[str, Any]:
        """The settings that can change its replies. Defaults are left out, so adding a setting changes no identity."""
        stated = self.settings.model_dump(mode="json", exclude={*TRANSPORT, *PRICES, "prompts"}, exclude_defaults=True)
        own = {name: digest([text.encode()]) for name, text in self.prompts.replaced.items()}
        # The version of the prompts is always stated, since its default may change.
        return stated | {"prompt_version": self.settings.prompt_version} | ({"prompts": own} if own else {})

    def with_request(self, **settings: Any) -> "Model":
        """A copy with other settings for its requests, such as `max_tokens`. It keeps the prompts and the client."""
        other = copy.copy(self)
        other.settings = self.settings.model_copy(update=settings)
        vars(other).pop("_endpoint", None)
        return other

    def price(self, prompt_tokens: int, completion_tokens: int, cached_tokens: int = 0) -> float | None:
        """The dollars for one call, or None if unknown. Some prices rise with a prompt's length."""
        tokens = Tokens(prompt_tokens, completion_tokens, min(cached_tokens, prompt_tokens))
        return price_of(self.settings, tokens, None, None) if self.client is None else None

    def complete(self, chat: Chat, seed: int = 0, pause: Pause = lambda _, wait: time.sleep(wait)) -> Completion:
        if self.client is None:
            return self._endpoint.complete(chat, seed, pause)
        start = time.perf_counter()
        reply = self.client(chat)
        if isinstance(reply, Completion):
            return reply
        if not isinstance(reply, str | None):
            raise FatalCallError(f"{self.settings.model}: a client must return a string, got {brief(reply)}")
        return Completion(reply, seconds=round(time.perf_counter() - start, 4))

    @cached_property
    def _endpoint(self) -> "Endpoint":
        """Made at the first call, so that a dry run and a finished run need neither the extra nor a key."""
        if problem := missing_extra("llm", ("openai",)):
            raise FatalCallError(f"calling a model {problem}")
        from calbench_agents.llm.endpoint import Endpoint

        return Endpoint(self.settings)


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
        self, model: str | None = None, *, client: Client | None = None, seats: Seats | None = None, **settings: Any
    ) -> None:
        model = "client" if model is None and client is not None else model
        self.nosy = False
        self.caller: Callable[[Model, Chat, int], Completion] = _call_directly
        """Makes each call, given the seat's seed. A run replaces it with one that uses the journal."""
        self.on_reply: Callable[[Model, Exchange], None] | None = None
        # A closure, so that deep-copying this policy does not copy a client that holds a model's weights.
        self.make_model: Callable[[Mapping[str, Any]], Model] = lambda chosen: Model(chosen, client)
        self.shared = settings if model is None else {"model": model} | settings
        self.seats: Seats = dict(seats or {})
        self._defaults: Mapping[str, Any] = {}
        self._models: dict[int | None, Model] = {}
        self.reset(0)
        for place, table in (("", self.shared), *((f"seats.{seat}.", own) for seat, own in self.seats.items())):
            try:
                check_settings(table)
            except FieldError as error:
                raise FieldError(place + error.field, error.problem) from None

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        if not argument.lower().endswith(".toml"):
            return cls(argument or None)
        shared = load_toml(path := Path(argument).expanduser(), version=1)
        shared.pop("version", None)
        with errors_in(path):
            seats = shared.pop("seats", {})
            if not isinstance(seats, dict) or not all(seat.isdecimal() and type(seats[seat]) is dict for seat in seats):
                raise FieldError("seats", "should be tables named by number, such as [seats.0]")
            for settings in (shared, *seats.values()):
                if isinstance(settings.get("prompts"), str):
                    settings["prompts"] = path.parent / Path(settings["prompts"]).expanduser()
            return cls(seats={int(seat): own for seat, own in seats.items()}, **shared)

    def fill_in(self, defaults: Mapping[str, Any], weights: Weights = DEFAULT_WEIGHTS) -> None:
        """Use `defaults` for the settings that this policy was not given. Prompts may state the game's `weights`."""
        self._defaults, self._weights, self._models = defaults, weights, {}

    def model_for(self, seat: int) -> Model:
        key = seat if seat in self.seats else None  # Seats with no settings of their own share a model.
        if key not in self._models:
            settings = merge_settings(self._defaults, self.shared, self.seats.get(seat, {}))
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
        turn = self._conversation.read(view, self.caller(model, self._conversation.prompt(view), self._seed))
        if self.on_reply is not None:
            self.on_reply(model, self.exchanges[-1])
        return turn

"""A seat's language model: its settings, its prompts, and the server or function that replies."""

import copy
import os
import time
import warnings
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from calbench_agents.llm.billing import Tokens, price_of
from calbench_agents.llm.errors import CallError, FatalCallError, Pause
from calbench_agents.llm.settings import PRICES, TRANSPORT, URL_VARIABLE, ModelSettings, check_url
from calbench_env.errors import FieldError, brief, missing_extra
from calbench_env.io.hashing import digest
from calbench_env.text.exchanges import Chat, Completion
from calbench_env.text.template_check import load_prompts

if TYPE_CHECKING:
    from calbench_agents.llm.endpoint import Endpoint

Client = Callable[[Chat], str | Completion | None]
"""Any function from chat messages to a reply. A `Completion` can also give the tokens and why the reply ended."""

_LONG_WAIT = 15.0


class Model:
    """Holds no game state, so seats and games share it. With no `client`, it calls the server in `settings`."""

    def __init__(self, settings: Mapping[str, Any], client: Client | None = None) -> None:
        url = settings.get("base_url")
        if url is None and client is None and (url := os.environ.get(URL_VARIABLE) or None):
            check_url(URL_VARIABLE, url)
        self.settings = ModelSettings(**{**settings, "base_url": url.rstrip("/") if isinstance(url, str) else url})
        priced = {name for name in PRICES if getattr(self.settings, name) is not None}
        if priced and (missing := {"input_price", "output_price"} - priced):
            raise FieldError(min(missing), f"is needed with {min(priced)}")
        self.prompts = load_prompts(self.settings)
        self.config: dict[str, Any] = {}
        """Further settings that the client sends by itself, for a run to record."""
        self._client = client
        self.served = client is None
        """Whether it calls a server, and not a function of the user's."""

    def __deepcopy__(self, memo: object) -> "Model":
        return self

    def identity(self) -> dict[str, Any]:
        """The settings that can change its replies. Defaults are left out, so adding a setting changes no identity.

        The version of the prompts is always stated, since its default may change.
        """
        stated = self.settings.model_dump(mode="json", exclude={*TRANSPORT, *PRICES, "prompts"}, exclude_defaults=True)
        own = {name: digest([text.encode()]) for name, text in self.prompts.replaced.items()}
        return stated | {"prompt_version": self.settings.prompt_version} | ({"prompts": own} if own else {})

    def with_request(self, **settings: Any) -> "Model":
        """A copy with other settings for its requests, such as `max_tokens`. It keeps the prompts and the client."""
        other = copy.copy(self)
        other.settings = self.settings.model_copy(update=settings)
        vars(other).pop("_endpoint", None)
        return other

    def price(self, prompt_tokens: int, completion_tokens: int, cached_tokens: int = 0) -> float | None:
        """The dollars for one call of this size, or None if unknown. It makes no call and needs no key.

        Some listed prices rise with a prompt's length, so price each call and not a total. A user's function reports
        no tokens, so it has no price.
        """
        tokens = Tokens(prompt_tokens, completion_tokens, min(cached_tokens, prompt_tokens))
        return price_of(self.settings, tokens) if self.served else None

    def complete(self, chat: Chat, seed: int = 0, pause: Pause | None = None) -> Completion:
        if self._client is None:
            return self._endpoint.complete(chat, seed, pause or self._sleep)
        start = time.perf_counter()
        reply = self._client(chat)
        if isinstance(reply, Completion):
            return reply
        if reply is not None and not isinstance(reply, str):
            raise FatalCallError(f"{self.settings.model}: a client must return a string, got {brief(reply)}")
        return Completion(reply, seconds=round(time.perf_counter() - start, 4))

    def warn_of_wait(self, error: CallError, seconds: float) -> bool:
        """Warn if the wait before a retry is long. Returns whether it is."""
        if seconds >= _LONG_WAIT:
            warnings.warn(f"{self.settings.model}: {error}; trying again in {seconds:.0f} s", stacklevel=2)
        return seconds >= _LONG_WAIT

    def _sleep(self, error: CallError, seconds: float) -> None:
        self.warn_of_wait(error, seconds)
        time.sleep(seconds)

    @cached_property
    def _endpoint(self) -> "Endpoint":
        """Made at the first call, so that a dry run and a finished run need neither the extra nor a key."""
        if problem := missing_extra("llm", ("openai",)):
            raise FatalCallError(f"calling a model {problem}")
        from calbench_agents.llm.endpoint import Endpoint

        return Endpoint(self.settings)

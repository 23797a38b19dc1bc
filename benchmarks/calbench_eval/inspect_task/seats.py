"""From the argument `team` and Inspect's model roles to a policy for each seat, with each key kept to its server."""

import os
import re
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from inspect_ai.model import Model, get_model, model_roles
from inspect_ai.model._generate_config import active_generate_config

from calbench_agents import Llm
from calbench_agents.llm.settings import KEY_VARIABLE, SAMPLING, is_default_server, server_of, without_secrets
from calbench_agents.loading.specs import Member
from calbench_env.errors import FieldError
from calbench_eval.inspect_task.billing import Billing
from calbench_eval.inspect_task.calls import Gate, InspectModel

MODEL, NAME_PREFIX = "model", "inspect:"
_MEANT_FOR_A_SEAT = re.compile(r"seat|(?:agent|player)\D?\d+$", re.IGNORECASE)  # Other roles may be for other tasks.
# These change how a call is made, and never what it returns. Headers may hold secrets.
_NOT_RECORDED = {
    *("max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout"),
    *("max_connections", "adaptive_connections", "batch", "cache", "cache_prompt", "extra_headers"),
}
# These providers have no server of their own, so their keys are for whichever server is given.
_SELF_HOSTED = ("openai-api", "vllm", "sglang", "ollama", "llama-cpp-python")


def members_of(names: list[str], text: dict[str, Any]) -> list[Member]:
    """One member for all seats, or one for each. Call it in the eval's context, which holds its models."""
    roles = {f"seat{seat}": name for seat, name in enumerate(names)}
    given = [role for role in model_roles() if _MEANT_FOR_A_SEAT.match(role)]
    for role in given:
        if roles.get(role) != MODEL or isinstance(model_roles()[role], list):
            seats = ", ".join(seat for seat, name in roles.items() if name == MODEL)
            raise FieldError("model role", f"{role}: the roles are {seats}, and each takes one model")
    maker = cache(partial(_maker, text, Gate()))
    members: list[Member] = [
        maker(role if role in given else None) if name == MODEL else name for role, name in roles.items()
    ]
    return members[:1] if len(set(members)) == 1 else members


def _maker(text: dict[str, Any], gate: Gate, role: str | None) -> Callable[[], Llm]:
    model = get_model(role=role)
    if str(model) == "none/none":
        raise FieldError("team", "a seat has no model; give --model, or a --model-role for each such seat")
    _require_own_key(model)
    # A model given as an object lacks the eval's settings, and any model lacks the task's. Inspect adds them to each
    # call of the main model, and has no public name for them.
    shared = active_generate_config()
    config = model.config.merge(shared) if model is get_model() else model.config
    if config.system_message or shared.system_message:
        raise FieldError("system_message", "would be missing from the traces; use the task argument instructions")
    sampling = config.model_dump(include={*SAMPLING, "max_tokens"}, exclude_none=True)
    settings: dict[str, Any] = {"model": str(model), **sampling, **text}
    max_tokens = config.max_tokens or model.api.max_tokens_for_config(config) or model.api.max_tokens()
    sent = config.model_copy(update={"max_tokens": max_tokens, "extra_body": without_secrets(config.extra_body)})
    recorded, batch = sent.model_dump(mode="json", exclude=_NOT_RECORDED, exclude_none=True), bool(config.batch)

    def make() -> Llm:
        llm = Llm(**settings)
        # A run copies and digests its policies. So this is a closure, which is not copied, and it holds no model.
        llm.make_model = lambda own: InspectModel(own, Billing(get_model(role=role), batch), recorded, gate)
        return llm

    make.__name__ = f"{NAME_PREFIX}{model}".replace(",", " ")  # The policy's name in the results.
    return make


def _require_own_key(model: Model) -> None:
    """Given a base URL, Inspect sends the provider's key there, though that key was set for another server."""
    api = model.api
    # Every provider that has no address of its own in the environment falls back on this one.
    shared = os.environ.get("INSPECT_EVAL_MODEL_BASE_URL")
    used = str(getattr(getattr(api, "client", None), "base_url", None) or api.base_url)
    url = model.explicit_base_url or (shared if shared and server_of(shared) == server_of(used) else None)
    # A retry gives each role a base URL, even the provider's own. The provider's `_explicit_base_url` is then None.
    has_own_server = getattr(api, "_explicit_base_url", "") is None
    if url is None or has_own_server or getattr(api, "initial_api_key", None) is not None:
        return
    for key_variable in getattr(api, "api_key_vars", ()):  # vLLM's provider has none before its first call.
        if not api.api_key or os.environ.get(key_variable) != api.api_key:
            continue
        url_variable = re.sub("_(API_KEY|TOKEN)$", "", key_variable) + "_BASE_URL"
        if key_variable == KEY_VARIABLE:
            allowed = is_default_server(url)
        elif named := os.environ.get(url_variable):
            allowed = server_of(named) == server_of(url)
        else:
            allowed = str(model).partition("/")[0] in _SELF_HOSTED
        if not allowed:
            problem = f"{model} has a base URL that {key_variable} was not set for"
            raise FieldError("model", f"{problem}; if that key is for this server, set {url_variable} to its URL")

"""From the argument `team` and Inspect's model roles to a policy for each seat."""

import re
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import inspect_ai.model
from inspect_ai.model import GenerateConfig, get_model, model_roles
from inspect_ai.model._generate_config import active_generate_config

from calbench_agents import Llm
from calbench_agents.llm.model import Model
from calbench_agents.llm.redaction import without_secrets
from calbench_agents.llm.settings import SAMPLING
from calbench_agents.loading.specs import Member
from calbench_agents.loading.teams import Team
from calbench_env.errors import FieldError
from calbench_eval.inspect_task.arguments import Arguments
from calbench_eval.inspect_task.billing import Billing
from calbench_eval.inspect_task.calls import Gate, InspectModel
from calbench_eval.inspect_task.keys import require_own_key

MODEL, NAME_PREFIX = "model", "inspect:"
_MEANT_FOR_A_SEAT = re.compile(r"seat|(?:agent|player)\D?\d+$", re.IGNORECASE)  # Other roles may be for other tasks.
# These change how a call is made, and never what it returns. Headers may hold secrets.
_NOT_RECORDED = {
    *("max_retries", "max_transient_retries", "timeout", "attempt_timeout", "stream_idle_timeout"),
    *("max_connections", "adaptive_connections", "batch", "cache", "cache_prompt", "extra_headers"),
}


def members_of(arguments: Arguments) -> list[Member]:
    """One member for all seats, or one for each. Call it in the eval's context, which holds its models."""
    largest = max(arguments.tasks, key=lambda task: task.num_agents)
    names = Team(arguments.team).seats(largest)
    roles = {f"seat{seat}": name for seat, name in enumerate(names)}
    given = [role for role in model_roles() if _MEANT_FOR_A_SEAT.match(role)]
    for role in given:
        if role not in roles:
            raise FieldError("model role", f"{role} is no seat; the seats are seat0 to seat{len(names) - 1}")
        if roles[role] != MODEL:
            raise FieldError("model role", f"{role} is given a model, but team puts {roles[role]} there")
        if isinstance(model_roles()[role], list):
            raise FieldError("model role", f"{role} should have one model")
    maker = cache(partial(_maker, arguments.text, Gate()))
    members: list[Member] = [
        maker(role if role in given else None) if name == MODEL else name for role, name in roles.items()
    ]
    return members[:1] if len(set(members)) == 1 else members


def _maker(text: dict[str, Any], gate: Gate, role: str | None) -> Callable[[], Llm]:
    model = get_model(role=role)
    if str(model) == "none/none":
        raise FieldError("team", "a seat has no model; give --model, or a --model-role for each such seat")
    require_own_key(model)
    # A model given as an object lacks the eval's settings, and any model lacks the task's. Inspect adds them to each
    # call of the main model, and has no public name for them.
    shared = active_generate_config()
    config = model.config.merge(shared) if model is get_model() else model.config
    if config.system_message or shared.system_message:
        raise FieldError("system_message", "would be missing from the traces; use the task argument instructions")
    sampling = config.model_dump(include={*SAMPLING, "max_tokens"}, exclude_none=True)
    settings: dict[str, Any] = {"model": str(model), **sampling, **text}
    recorded, batch = _recorded(model, config), bool(config.batch)

    # A run copies and digests its policies. So this is a closure, which is not copied, and it holds no model.
    def make_model(chosen: Mapping[str, Any]) -> Model:
        return InspectModel(chosen, Billing(get_model(role=role), batch), recorded, gate)

    def make() -> Llm:
        llm = Llm(**settings)
        llm.make_model = make_model
        return llm

    make.__name__ = f"{NAME_PREFIX}{model}".replace(",", " ")  # The policy's name in the results.
    return make


def _recorded(model: inspect_ai.model.Model, config: GenerateConfig) -> dict[str, Any]:
    """Every generation setting that Inspect passes to the provider, with the provider's default for `max_tokens`."""
    max_tokens = config.max_tokens or model.api.max_tokens_for_config(config) or model.api.max_tokens()
    sent = config.model_copy(update={"max_tokens": max_tokens, "extra_body": without_secrets(config.extra_body)})
    return sent.model_dump(mode="json", exclude=_NOT_RECORDED, exclude_none=True)

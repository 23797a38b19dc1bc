"""Keeps each key to the server that it was set for, which Inspect and the providers' SDKs do not."""

import os
import re
from typing import Any

from inspect_ai.model import Model, ModelAPI

from calbench_agents.llm.address import is_default_server, server_of
from calbench_agents.llm.settings import KEY_VARIABLE
from calbench_env.errors import FieldError

# These providers have no server of their own, so their keys are for whichever server is given.
_SELF_HOSTED = ("openai-api", "vllm", "sglang", "ollama", "llama-cpp-python")


def require_own_key(model: Model) -> None:
    """Given a base URL, Inspect sends the provider's key there, though that key was set for another server."""
    api, url = model.api, _given_url(model)
    if url is None or getattr(api, "initial_api_key", None) is not None:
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


def drop_openai_variables(api: ModelAPI) -> None:
    """OpenAI's SDK reads an account and headers from the environment, and sends them to every provider's server."""
    client: Any = getattr(api, "client", None)
    if not hasattr(client, "organization") or is_default_server(str(client.base_url)):
        return
    given = getattr(api, "model_args", {})
    client.organization, client.project = given.get("organization"), given.get("project")
    own = given.get("default_headers") or {}
    names = {line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").split("\n")}
    client._custom_headers = {name: value for name, value in client._custom_headers.items() if name not in names} | own


def _given_url(model: Model) -> str | None:
    """The base URL that the model got in place of its provider's own."""
    api = model.api
    # A retry gives each role a base URL, even the provider's own. The provider then holds None under this name.
    if getattr(api, "_explicit_base_url", "") is None:
        return None
    # Every provider that has no address of its own in the environment falls back on this one.
    shared = os.environ.get("INSPECT_EVAL_MODEL_BASE_URL")
    used = str(getattr(getattr(api, "client", None), "base_url", None) or api.base_url)
    return model.explicit_base_url or (shared if shared and server_of(shared) == server_of(used) else None)

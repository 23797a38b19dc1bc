"""Which server gets which key. Every model's settings go through here, so that no key reaches another's server."""

import os
from collections.abc import Mapping
from typing import Any

from calbench_agents.llm.redaction import without_secrets
from calbench_agents.llm.settings import KEY_VARIABLE, OPENAI_URL, URL_VARIABLE, ModelSettings

_FOR_ONE_SERVER = frozenset({"api_key_env", "api_key_header", "headers", "headers_env", "query", "query_env"})


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge layers of settings, such as the flags, a file and a seat's table. Later layers override earlier ones.

    A layer's key, headers, query and any secret in its `extra_body` are for its own `base_url`, or else for that of the
    layers before it, or else for the default server. They are left out if the model ends up at another server.
    """
    urls = [layer["base_url"] for layer in layers if "base_url" in layer]
    model_server = _server((urls[-1] if urls else None) or _default_url())
    merged: dict[str, Any] = {}
    url = None
    for layer in layers:
        url = layer.get("base_url", url)
        elsewhere = _server(url or _default_url()) != model_server
        left_out = set(_FOR_ONE_SERVER) if elsewhere else set()
        # This variable has a server already, so only a `base_url` right beside it can send it to another.
        if layer.get("api_key_env") == KEY_VARIABLE and "base_url" not in layer and not is_default_server(url):
            left_out.add("api_key_env")
        merged |= {name: value for name, value in layer.items() if name not in left_out}
        if elsewhere and "extra_body" in layer:
            merged["extra_body"] = without_secrets(layer["extra_body"])
    return merged


def key_variable(settings: ModelSettings) -> str:
    """The variable that holds the key for a model's server. It is empty if the server gets no key."""
    if settings.api_key_env is not None:
        return settings.api_key_env
    return KEY_VARIABLE if is_default_server(settings.base_url or OPENAI_URL) else ""


def is_default_server(url: str | None) -> bool:
    return url is None or same_server(url, _default_url())


def same_server(url: str, other: str) -> bool:
    return _server(url) == _server(other)


def _default_url() -> str:
    return os.environ.get(URL_VARIABLE) or OPENAI_URL


def _server(url: str) -> tuple[str, str]:
    """The scheme, and the host with its port."""
    scheme, _, rest = url.lower().partition("://")
    return scheme, rest.partition("/")[0].removesuffix(":443" if scheme == "https" else ":80")

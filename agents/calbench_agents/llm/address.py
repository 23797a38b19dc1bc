"""Which server gets which key. Every model's settings go through here, so that no key reaches another's server."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlencode, urlsplit

from calbench_agents.llm.errors import FatalCallError
from calbench_agents.llm.redaction import secrets_in, without_secrets
from calbench_agents.llm.settings import KEY_VARIABLE, OPENAI_URL, URL_VARIABLE, ModelSettings

_FOR_ONE_SERVER = frozenset({"api_key_env", "api_key_header", "headers", "headers_env", "query", "query_env"})
# These choose which of the user's OpenAI accounts pays, so they go to OpenAI alone.
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


def merge_settings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge layers of settings, such as the flags, a file and a seat's table. Later layers override earlier ones.

    A layer's key, headers, query and any secret in its `extra_body` are for its own `base_url`, or else for that of the
    layers before it, or else for the default server. They are left out if the model ends up at another server.
    """
    urls = [layer["base_url"] for layer in layers if "base_url" in layer]
    model_server = server_of(urls[-1] if urls else None)
    merged: dict[str, Any] = {}
    url = None
    for layer in layers:
        url = layer.get("base_url", url)
        elsewhere = server_of(url) != model_server
        left_out = set(_FOR_ONE_SERVER) if elsewhere else set()
        # This variable has a server already, so only a `base_url` right beside it can send it to another.
        if layer.get("api_key_env") == KEY_VARIABLE and "base_url" not in layer and not is_default_server(url):
            left_out.add("api_key_env")
        merged |= {name: value for name, value in layer.items() if name not in left_out}
        if elsewhere and "extra_body" in layer:
            merged["extra_body"] = without_secrets(layer["extra_body"])
    return merged


def is_default_server(url: str | None) -> bool:
    return server_of(url) == server_of(None)


def server_of(url: str | None) -> tuple[str, str]:
    """The scheme, and the host with its port. With no URL, those of the default server."""
    scheme, _, rest = (url or os.environ.get(URL_VARIABLE) or OPENAI_URL).lower().partition("://")
    return scheme, rest.partition("/")[0].removesuffix(":443" if scheme == "https" else ":80")


@dataclass(frozen=True)
class Address:
    """Where a model's requests go, with the secrets that its settings name."""

    description: str
    """For errors: the server and the key's variable."""
    has_key: bool
    follow_redirects: bool
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)


def address_of(settings: ModelSettings) -> Address:
    base, key_variable = settings.base_url or OPENAI_URL, settings.api_key_env
    if key_variable is None:
        key_variable = KEY_VARIABLE if is_default_server(base) else ""
    key = _read_key(settings, key_variable)
    secret_headers = {name: _read(settings, "headers_env", variable) for name, variable in settings.headers_env.items()}
    secret_query = {name: _read(settings, "query_env", variable) for name, variable in settings.query_env.items()}
    headers = {"content-type": "application/json", "accept": "application/json"}
    own = settings.headers | secret_headers
    if urlsplit(base)[:2] == urlsplit(OPENAI_URL)[:2]:
        own = {name: value for name, variable in _OPENAI_ACCOUNT.items() if (value := os.environ.get(variable))} | own
    if settings.api_key_header is None:
        headers["authorization"] = f"Bearer {key or 'none'}"  # Some servers that check no key still require one.
    else:
        own[settings.api_key_header] = key
    query = urlencode(settings.query | secret_query)
    in_body = list(secrets_in(settings.extra_body))
    values = [key, *secret_headers.values(), *secret_query.values(), *in_body]
    source = f"key in {key_variable}" if key else "no key"
    return Address(
        description=f"{settings.model} at {base}/ ({source})",
        has_key=bool(key),
        # On a redirect to another server, the HTTP client drops Authorization and sends all the rest.
        follow_redirects=not (own or query or in_body),
        url=f"{base}/chat/completions?{query}".removesuffix("?"),
        headers=headers | {name.lower(): value for name, value in own.items()},
        # A server may echo "Bearer TOKEN" without its first word.
        secrets=tuple({part for value in values if value for part in (value, value.split()[-1])}),
    )


def _read_key(settings: ModelSettings, variable: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key and settings.api_key_env:
        raise FatalCallError(f"{settings.model}: the variable that api_key_env names, {variable}, is not set")
    if not key and settings.base_url is None:
        raise FatalCallError(f"{settings.model}: set {KEY_VARIABLE} for OpenAI, or give another server's --base-url")
    if not key and settings.api_key_header:
        raise FatalCallError(f"{settings.model}: api_key_header needs a key; give its variable as api_key_env")
    if not (key.isascii() and key.isprintable()) or " " in key:
        raise FatalCallError(f"{settings.model}: {variable} holds a space, a line break or a non-ASCII character")
    return key


def _read(settings: ModelSettings, setting: str, variable: str) -> str:
    if not (value := os.environ.get(variable, "").strip()):
        raise FatalCallError(f"{settings.model}: the variable that {setting} names, {variable}, is not set")
    if not (value.isascii() and value.isprintable()):
        raise FatalCallError(f"{settings.model}: {variable} holds a line break or a non-ASCII character")
    return value

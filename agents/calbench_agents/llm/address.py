"""The URL and headers of a model's requests, with the secrets that its settings name."""

import os
from dataclasses import dataclass, field
from urllib.parse import urlencode, urlsplit

from calbench_agents.llm.errors import FatalCallError
from calbench_agents.llm.redaction import secrets_in
from calbench_agents.llm.servers import key_variable
from calbench_agents.llm.settings import KEY_VARIABLE, OPENAI_URL, ModelSettings

# These choose which of the user's OpenAI accounts pays, so they go to OpenAI alone.
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}


@dataclass(frozen=True)
class Address:
    description: str
    """For errors: the server and the key's variable."""
    has_key: bool
    follow_redirects: bool
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)


def address_of(settings: ModelSettings) -> Address:
    key, base = _read_key(settings), settings.base_url or OPENAI_URL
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
    source = f"key in {key_variable(settings)}" if key else "no key"
    return Address(
        description=f"{settings.model} at {base}/ ({source})",
        has_key=bool(key),
        # On a redirect to another server, the HTTP client drops Authorization and sends all the rest.
        follow_redirects=not (own or query or in_body),
        url=f"{base}/chat/completions{'?' * bool(query)}{query}",
        headers=headers | {name.lower(): value for name, value in own.items()},
        # A server may echo "Bearer TOKEN" without its first word.
        secrets=tuple({part for value in values if value for part in (value, value.split()[-1])}),
    )


def _read_key(settings: ModelSettings) -> str:
    variable = key_variable(settings)
    key = os.environ.get(variable, "").strip() if variable else ""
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

"""A model's settings, and which server gets which key. A dump of the settings holds no secret, so it can be stored."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import urlencode

from pydantic import Field, JsonValue, SerializerFunctionWrapHandler, StrictStr, model_serializer

from calbench_agents.llm.errors import FatalCallError
from calbench_env.errors import FieldError
from calbench_env.io.validation import Count
from calbench_env.settings import TextSettings

KEY_VARIABLE = "OPENAI_API_KEY"
OPENAI_URL = "https://api.openai.com/v1"
SAMPLING = ("temperature", "top_p", "reasoning_effort")
# These change how a call is made, and never what it returns.
TRANSPORT = frozenset({"api_key_env", "timeout", "attempts", "backoff", "api_key_header", "headers_env", "query_env"})
PRICES = frozenset({"input_price", "cached_price", "output_price"})

_OWN_FIELDS = {"model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", *SAMPLING}
_FOR_ONE_SERVER = {"api_key_env", "api_key_header", "headers", "headers_env", "query", "query_env"}
# These choose which of the user's OpenAI accounts pays, so they go to OpenAI alone.
_OPENAI_ACCOUNT = {"openai-organization": "OPENAI_ORG_ID", "openai-project": "OPENAI_PROJECT_ID"}
# A variable's name, as opposed to a key: keys have hyphens, mixed case, or a long run with no underscore.
_VARIABLE = re.compile(r"(?!.*[^_]{25})(?:[A-Z_][A-Z0-9_]*|[a-z_][a-z0-9_]*)|")
_SECRET_PREFIXES = ("Bearer ", "sk-")
_SECRET_HEADER = re.compile(r"(?:auth|authorization|key|token|secret|password|cookie|sig|signature|^code)$", re.I)
# Not every name that ends in "key" or "token": prompt_cache_key and eos_token are settings.
_SECRET_NAME = re.compile(r"key|token|.*(secret|password|authorization|(api|access|auth|secret)[_-]?(key|token))")

_Real = Annotated[float, Field(strict=True, ge=0)]


class ModelSettings(TextSettings):
    """A model's settings, beside those of its prompts. Give them as `--llm NAME=VALUE`, in a file, or to `Llm`."""

    # A judge's journal is named after its settings in this order, so add new ones at the end.
    model: Annotated[StrictStr, Field(min_length=1)]
    """Its name on the server."""
    base_url: StrictStr | None = None
    """The address up to `/chat/completions`. Defaults to OPENAI_BASE_URL, or else to OpenAI's."""
    api_key_env: StrictStr | None = None
    """The variable that holds this server's key. By default only the default server gets one, OPENAI_API_KEY."""
    temperature: _Real | None = None
    """The sampling temperature. Like the next three, it is sent only if given."""
    top_p: Annotated[_Real, Field(le=1)] | None = None
    """The share of probability that nucleus sampling keeps, from 0 to 1."""
    max_tokens: Count | None = None
    """The most tokens in one reply. Sent as `max_completion_tokens` if the model requires that."""
    reasoning_effort: StrictStr | None = None
    """How much a reasoning model thinks, in the server's own words, such as `low` or `high`."""
    send_seed: bool = False
    """Whether to send the seat's seed, which depends on the run's seed, the task and the repeat."""
    json_schema: bool = False
    """Whether to ask the server to constrain replies to their JSON schema."""
    extra_body: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    """More fields for each request, such as `{"top_k": 20}`. All but secrets are stored with the run."""
    timeout: Annotated[_Real, Field(gt=0, le=10**6)] = 300.0
    """Seconds for one attempt, from connecting to the last byte."""
    attempts: Count = 10
    """The most attempts at one call."""
    backoff: _Real = 0.5
    """The first wait after a failure, in seconds. It doubles, up to a minute."""
    tools: bool = False
    """Whether to offer the reply's schema as a tool that the model must call. Not with `json_schema`."""
    query: dict[str, StrictStr] = Field(default_factory=dict)
    """Query parameters for each request. They are stored with the run, so put secrets in `query_env`."""
    headers: dict[str, StrictStr] = Field(default_factory=dict)
    """Headers for each request. They are stored with the run, so put secrets in `headers_env`."""
    query_env: dict[str, StrictStr] = Field(default_factory=dict)
    """Like `query`, but each value names the environment variable that holds it."""
    headers_env: dict[str, StrictStr] = Field(default_factory=dict)
    """Like `headers`, but each value names the environment variable that holds it."""
    api_key_header: StrictStr | None = None
    """A header that carries the bare key, in place of Authorization."""
    input_price: _Real | None = None
    """Dollars per million prompt tokens, in place of the list price. It needs `output_price`."""
    cached_price: _Real | None = None
    """Dollars per million prompt tokens that are read from the cache. Defaults to `input_price`."""
    output_price: _Real | None = None
    """Dollars per million tokens of the reply, reasoning included. It needs `input_price`."""

    def __init__(self, /, **values: Any) -> None:
        _refuse_secrets(values)  # First, since any other validation error would quote the secret.
        super().__init__(**values)
        if names := self.extra_body.keys() & _OWN_FIELDS:
            raise FieldError("extra_body", f"cannot hold {min(names)}; use its own setting, if it has one")
        if self.tools and self.json_schema:
            raise FieldError("tools", "cannot be used with json_schema; choose one")
        for name, value in (self.headers | self.headers_env).items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or not (value.isascii() and value.isprintable()):
                raise FieldError("headers", "each should have a name such as X-Title, and one line of ASCII")

    @model_serializer(mode="wrap")
    def _dump_without_secrets(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: without_secrets(value) if name == "extra_body" else value for name, value in dump(self).items()}


def check_settings(some: Mapping[str, Any]) -> None:
    """Validate a partial set of a model's settings, such as those on the command line."""
    ModelSettings(**{"model": "any", **some})


def _refuse_secrets(values: dict[str, Any]) -> None:
    if names := values.keys() & {"api_key", "key", "token"}:
        raise FieldError(min(names), "keep the key in an environment variable, and give its name as api_key_env")
    if not _VARIABLE.fullmatch(str(values.get("api_key_env") or "")):
        raise FieldError("api_key_env", f"should be a variable's name, such as {KEY_VARIABLE}, and not the key itself")
    if not re.fullmatch(r"[\w.-]*", str(values.get("api_key_header") or ""), re.ASCII):
        raise FieldError("api_key_header", "should name a header, such as api-key")
    for setting in ("query", "headers", "query_env", "headers_env"):
        given, names_variables = values.get(setting, {}), setting.endswith("_env")
        if not isinstance(given, Mapping) or not all(isinstance(part, str) for pair in given.items() for part in pair):
            raise FieldError(setting, 'should map names to strings, as in {"name": "text"}')
        for name, value in given.items():
            if names_variables and not _VARIABLE.fullmatch(value):
                raise FieldError(setting, "each value should be a variable's name, and not the secret itself")
            if not names_variables and (_SECRET_HEADER.search(name) or value.startswith(_SECRET_PREFIXES)):
                raise FieldError(setting, f"is stored with the run, so name a secret's variable in {setting}_env")
    if values.get("base_url") is not None:
        check_url("base_url", values["base_url"])


def check_url(setting: str, url: object) -> None:
    if re.search(r"://[^/]*@|[?#]", str(url)):
        raise FieldError(setting, "is stored, so it cannot hold a password or a query; see api_key_env and query")
    if not re.fullmatch(r"(?i)https?://(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?(?:/\S*)?", str(url)):
        raise FieldError(setting, "should be a URL, such as http://127.0.0.1:8000/v1")
    if str(url).rstrip("/").endswith("/chat/completions"):
        raise FieldError(setting, "should end before /chat/completions")


def without_secrets(body: Any) -> Any:
    """A copy of a JSON value, such as `extra_body`, without the fields that hold a key or a password."""
    if isinstance(body, dict):
        return {name: without_secrets(value) for name, value in body.items() if not _is_secret(name, value)}
    return list(map(without_secrets, body)) if isinstance(body, list) else body


def _secrets_in(body: Any) -> Iterator[str]:
    """The values that `without_secrets` leaves out."""
    if isinstance(body, dict):
        for name, value in body.items():
            yield from [value] if _is_secret(name, value) else _secrets_in(value)
    elif isinstance(body, list):
        for value in body:
            yield from _secrets_in(value)


def _is_secret(name: object, value: object) -> bool:
    if not isinstance(value, str) or not value.strip():
        return False
    return bool(_SECRET_NAME.fullmatch(str(name).lower())) or value.startswith(_SECRET_PREFIXES)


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
        left_out = _FOR_ONE_SERVER.copy() if elsewhere else set()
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
    scheme, _, rest = (url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).lower().partition("://")
    return scheme, rest.partition("/")[0].removesuffix(":443" if scheme == "https" else ":80")


@dataclass(frozen=True)
class Address:
    """Where a model's requests go, with the secrets that its settings name."""

    description: str  # For errors: the server and the key's variable.
    follow_redirects: bool
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)


def address_of(settings: ModelSettings) -> Address:
    def read(variable: str) -> str:
        if not (value := os.environ.get(variable, "").strip()):
            raise FatalCallError(f"{settings.model}: the variable {variable} is not set")
        if not (value.isascii() and value.isprintable()):
            raise FatalCallError(f"{settings.model}: {variable} holds a line break or a non-ASCII character")
        return value

    base, variable = settings.base_url or OPENAI_URL, settings.api_key_env
    if variable is None and is_default_server(base) and os.environ.get(KEY_VARIABLE, "").strip():
        variable = KEY_VARIABLE
    if not (key := read(variable) if variable else "") and settings.base_url is None:
        raise FatalCallError(f"{settings.model}: set {KEY_VARIABLE} for OpenAI, or give another server's --base-url")
    secret_headers = {name: read(held_in) for name, held_in in settings.headers_env.items()}
    secret_query = {name: read(held_in) for name, held_in in settings.query_env.items()}
    headers = {"content-type": "application/json", "accept": "application/json"}
    own = settings.headers | secret_headers
    if server_of(base) == server_of(OPENAI_URL):
        own = {name: value for name, held_in in _OPENAI_ACCOUNT.items() if (value := os.environ.get(held_in))} | own
    if settings.api_key_header:
        own[settings.api_key_header] = key
    else:
        headers["authorization"] = f"Bearer {key or 'none'}"  # Some servers that check no key still require one.
    query, in_body = urlencode(settings.query | secret_query), list(_secrets_in(settings.extra_body))
    secrets = filter(None, [key, *secret_headers.values(), *secret_query.values(), *in_body])
    source = f"key in {variable}" if key else "no key; to send one, give --api-key-env NAME or api_key_env"
    return Address(
        description=f"{settings.model} at {base}/ ({source})",
        # On a redirect to another server, the HTTP client drops Authorization and sends all the rest.
        follow_redirects=not (own or query or in_body),
        url=f"{base}/chat/completions?{query}".removesuffix("?"),
        headers=headers | {name.lower(): value for name, value in own.items()},
        # A server may echo "Bearer TOKEN" without its first word.
        secrets=tuple({part for secret in secrets for part in (secret, secret.split()[-1])}),
    )

"""One seat's model, endpoint and sampling. A dump of them holds no secret, so it can be stored."""

import re
from collections.abc import Mapping
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, JsonValue, SerializerFunctionWrapHandler, StrictStr, model_serializer, model_validator

from calbench_agents.llm.redaction import SECRET_PREFIXES, without_secrets
from calbench_env.errors import FieldError
from calbench_env.io.validation import Count
from calbench_env.text.settings import TextSettings

KEY_VARIABLE = "OPENAI_API_KEY"
URL_VARIABLE = "OPENAI_BASE_URL"
OPENAI_URL = "https://api.openai.com/v1"
SAMPLING = ("temperature", "top_p", "reasoning_effort")
# These change how a call is made, and never what it returns.
TRANSPORT = frozenset({"api_key_env", "timeout", "attempts", "backoff", "api_key_header", "headers_env", "query_env"})
PRICES = frozenset({"input_price", "cached_price", "output_price"})

_OWN_FIELDS = ("model", "messages", "stream", "n", "max_tokens", "max_completion_tokens", *SAMPLING)
# A variable's name, as opposed to a key: keys have hyphens, mixed case, or a long run with no underscore.
_VARIABLE = re.compile(r"(?!.*[^_]{25})(?:[A-Z_][A-Z0-9_]*|[a-z_][a-z0-9_]*)|")
_SECRET_NAME = re.compile(
    r"(?:auth|authorization|key|token|secret|password|cookie|sig|signature|^code)$", re.IGNORECASE
)
_HEADER_NAME = re.compile(r"(?!(?:host|content-length|transfer-encoding)$)[a-z0-9_.-]+", re.IGNORECASE | re.ASCII)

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
    """Sent only if given, like `top_p`, `max_tokens` and `reasoning_effort`."""
    top_p: Annotated[_Real, Field(le=1)] | None = None
    max_tokens: Count | None = None
    """Sent as `max_completion_tokens` if the model requires that."""
    reasoning_effort: StrictStr | None = None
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
    """Query parameters for each request. Like `headers`, they are stored with the run."""
    headers: dict[str, StrictStr] = Field(default_factory=dict)
    query_env: dict[str, StrictStr] = Field(default_factory=dict)
    """Like `query`, but each value names the variable that holds it. `headers_env` is the same for `headers`."""
    headers_env: dict[str, StrictStr] = Field(default_factory=dict)
    api_key_header: StrictStr | None = None
    """A header that carries the bare key, in place of Authorization."""
    input_price: _Real | None = None
    """The three prices are in dollars per million tokens. `cached_price` defaults to this one."""
    cached_price: _Real | None = None
    output_price: _Real | None = None

    def __init__(self, /, **values: Any) -> None:
        _refuse_secrets(values)  # First, since any other validation error would quote the secret.
        super().__init__(**values)

    @model_serializer(mode="wrap")
    def _dump_without_secrets(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: without_secrets(value) if name == "extra_body" else value for name, value in dump(self).items()}

    @model_validator(mode="after")
    def _consistent(self) -> "ModelSettings":
        for name in self.extra_body:
            if name in _OWN_FIELDS:
                raise FieldError("extra_body", f"cannot hold {name}; use its own setting, if it has one")
        if self.tools and self.json_schema:
            raise FieldError("tools", "cannot be used with json_schema; choose one")
        if self.tools and "tools" in self.extra_body:
            raise FieldError("extra_body", "cannot hold tools when the setting tools is true")
        for name in sorted(self.query.keys() & self.query_env.keys()):
            raise FieldError("query_env", f"{name} is in query too")
        key_header, seen = [] if self.api_key_header is None else [self.api_key_header], set()
        for field, names in (
            ("headers", self.headers),
            ("headers_env", self.headers_env),
            ("api_key_header", key_header),
        ):
            for name in names:
                if not _HEADER_NAME.fullmatch(name):
                    raise FieldError(field, "should name a header such as X-Title, and none that HTTP itself sets")
                if name.lower() in seen:
                    raise FieldError(field, f"the header {name} is given twice")
                seen.add(name.lower())
        for name, value in self.headers.items():
            if not (value.isascii() and value.isprintable()) or value != value.strip():
                raise FieldError("headers", f"{name} should be one line of ASCII, with no space at either end")
        return self


def check_settings(some: Mapping[str, Any]) -> None:
    """Validate a partial set of a model's settings, such as those on the command line."""
    ModelSettings(**{"model": "any", **some})


def _refuse_secrets(values: dict[str, Any]) -> None:
    if names := values.keys() & {"api_key", "key", "token"}:
        raise FieldError(min(names), "keep the key in an environment variable, and give its name as api_key_env")
    variable = values.get("api_key_env")
    if variable is not None and not (isinstance(variable, str) and _VARIABLE.fullmatch(variable)):
        raise FieldError("api_key_env", f"should be a variable's name, such as {KEY_VARIABLE}, and not the key itself")
    for field in ("query", "headers", "query_env", "headers_env"):
        table = values.get(field, {})
        if not isinstance(table, Mapping) or not all(isinstance(part, str) for pair in table.items() for part in pair):
            raise FieldError(field, 'should map names to strings, as in {"name": "text"}')
        for name, value in table.items():
            if field.endswith("_env") and not (value and _VARIABLE.fullmatch(value)):
                raise FieldError(field, "each value should be a variable's name, and not the secret itself")
            if not field.endswith("_env") and (_SECRET_NAME.search(name) or value.startswith(SECRET_PREFIXES)):
                raise FieldError(field, f"is stored with the run, so name a secret's variable in {field}_env")
    if values.get("base_url") is not None:
        check_url("base_url", values["base_url"])


def check_url(field: str, url: object) -> None:
    try:
        parts = urlsplit(url) if isinstance(url, str) and url.isprintable() and " " not in url else None
        valid = parts is not None and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts is None:
        raise FieldError(field, "should be a URL, such as http://127.0.0.1:8000/v1")
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise FieldError(field, "is stored, so it cannot hold a password or a query; see api_key_env and query")
    if parts.path.rstrip("/").endswith("/chat/completions"):
        raise FieldError(field, "should end before /chat/completions")

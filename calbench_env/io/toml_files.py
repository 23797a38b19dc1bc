"""TOML settings files, with errors that name the file."""

import re
import tomllib
from typing import Any

from calbench_env.errors import FieldError, InputError, brief, errors_in
from calbench_env.io.files import StrPath, read_text
from calbench_env.io.validation import TOO_DEEP, too_deep
from calbench_env.limits import MAX_NESTING

# Very long dotted keys are refused before parsing: `tomllib` needs memory quadratic in their number of parts.
_LONG_KEY = re.compile(
    rf"""(?:^|[{{,])[ \t\[]*+(?:(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+){{{MAX_NESTING}}}""",
    re.MULTILINE,
)


def load_toml(path: StrPath, version: int) -> dict[str, Any]:
    """Load a settings file. Its optional `version` is checked first, since other versions have other settings."""
    text = read_text(path)
    with errors_in(path):
        if _LONG_KEY.search(text):
            raise InputError(TOO_DEEP)
        try:
            settings = tomllib.loads(text)
        except RecursionError:
            raise InputError(TOO_DEEP) from None
        except ValueError as error:
            raise InputError(f"not valid TOML ({str(error).partition(';')[0]})") from None
        if too_deep(settings):
            raise InputError(TOO_DEEP)
        if not settings:
            raise InputError("holds no settings")
        if isinstance(found := settings.get("version", version), str):
            raise FieldError("version", f"should be a number with no quotes, as in version = {version}")
        if found != version:
            raise FieldError("version", f"is {brief(found)}, and this release reads {version}")
    return settings

"""TOML settings files, with errors that name the file and the line."""

import re
import tomllib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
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
_MARK = "-marked"
_MAX_PARSED = 2**21  # The most characters that are parsed in the search for one key's line.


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


class TomlFile:
    """A parsed settings file. Its optional `version` is checked first, since other versions have other settings."""

    def __init__(self, path: StrPath, version: int) -> None:
        self.path = path
        self._text = read_text(path)
        if key := _LONG_KEY.search(self._text):
            raise InputError(f"{path}, line {self._line_at(key.start())}: {TOO_DEEP}")
        try:
            self.settings = tomllib.loads(self._text)
        except RecursionError:
            raise InputError(f"{path}: {TOO_DEEP}") from None
        except ValueError as error:
            raise InputError(f"{path}: not valid TOML ({str(error).partition(';')[0]})") from None
        if too_deep(self.settings):
            raise InputError(f"{path}: {TOO_DEEP}")
        if not self.settings:
            raise InputError(f"{path}: holds no settings")
        if isinstance(found := self.settings.get("version", version), str):
            raise self.locate(FieldError("version", f"should be a number with no quotes, as in version = {version}"))
        if found != version:
            raise self.locate(FieldError("version", f"is {brief(found)}, and this release reads {version}"))

    def locate(self, error: FieldError) -> InputError:
        """Return the error prefixed with this file's name and, if the file has the field, its line."""
        parts = [int(index) if index else key for index, key in re.findall(r"\[(\d{1,9})\]|([^.\[]+)", error.field)]
        while parts and (isinstance(parts[-1], int) or not _has_path(self.settings, parts)):
            parts.pop()
        line = self._line_of(parts) if parts else None
        return InputError(f"{self.path}{'' if line is None else f', line {line}'}: {error}")

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        try:
            yield
        except FieldError as error:
            raise self.locate(error) from None

    def _line_of(self, parts: Sequence[Any]) -> int | None:
        """Find a key's line, which `tomllib` does not keep: rename each occurrence until the parsed key changes."""
        text, key = self._text, parts[-1]
        for word in islice(re.finditer(rf"(?<![\w-]){re.escape(key)}(?![\w-])", text), _MAX_PARSED // len(text)):
            with suppress(ValueError):
                if _has_path(
                    tomllib.loads(text[: word.end()] + _MARK + text[word.end() :]), [*parts[:-1], key + _MARK]
                ):
                    return self._line_at(word.start())
        return None

    def _line_at(self, offset: int) -> int:
        return self._text.count("\n", 0, offset) + 1


def _has_path(value: Any, parts: Sequence[str | int]) -> bool:
    try:
        for part in parts:
            value = value[part]
    except (LookupError, TypeError):
        return False
    return True

"""Bad input: the sizes beyond which it is refused, the errors that it causes, and the wording that they share."""

import reprlib
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from importlib.util import find_spec
from numbers import Integral

MAX_AGENTS = 256
MAX_SLOTS = 2048
MAX_MEETINGS = 1024
MAX_COST = 10**9
MAX_TEXT = 4000
MESSAGES_PER_AGENT = 4  # A turn holds at most this many messages for each agent in the game.


class InputError(ValueError):
    """A file, setting or action is invalid. The message is one line that names the cause."""


class FieldError(InputError):
    """One named field or setting is invalid."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(field, problem)
        self.field = field
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.field}: {self.problem}" if self.field else self.problem


class InfeasibleError(InputError):
    """A scenario has no schedule that fits all its meetings."""


def brief(value: object) -> str:
    """Return a `repr` that is short enough for an error message."""
    try:
        return reprlib.repr(value)
    except ValueError:  # Python refuses to print integers of thousands of digits.
        return "a huge number"


def require_integer(field: str, value: object, least: int | None = None) -> int:
    """Return a setting as a plain `int`. NumPy integers are accepted, and booleans are not."""
    if isinstance(value, bool) or not isinstance(value, Integral) or (least is not None and int(value) < least):
        bound = "" if least is None else f" of at least {least}"
        raise FieldError(field, f"should be an integer{bound}, got {brief(value)}")
    return int(value)


def require_seat(field: str, value: object, num_agents: int) -> int:
    if (seat := require_integer(field, value, 0)) >= num_agents:
        raise FieldError(field, f"should be a seat from 0 to {num_agents - 1}, got {brief(value)}")
    return seat


def require_known(names: Iterable[str], known: Collection[str]) -> None:
    """Raise a `FieldError` for the first name that is not a known setting."""
    for name in names:
        if name not in known:
            raise FieldError(name, f"unknown setting; {suggest(name, known)}")


def missing_extra(extra: str, packages: Iterable[str]) -> str | None:
    """Return the text that tells a user to install an extra, or None if all its packages are installed."""
    if missing := [package for package in packages if find_spec(package) is None]:
        return f'needs the {extra} extra ({", ".join(missing)} missing): run `pip install ".[{extra}]"` in the clone'
    return None


def suggest(word: str, known: Iterable[str]) -> str:
    """Return a hint for an unknown name: the closest known name, or else the list of all of them."""
    names = sorted(known)
    close = get_close_matches(word, names, n=1)
    return f"did you mean {close[0]!r}?" if close else f"choose from {', '.join(names)}"


@contextmanager
def errors_in(place: object) -> Iterator[None]:
    """Begin the message of any `InputError` with a place, such as a file."""
    try:
        yield
    except InputError as error:
        kind = InfeasibleError if isinstance(error, InfeasibleError) else InputError
        raise kind(f"{place}: {error}") from None


@contextmanager
def errors_of(field: str) -> Iterator[None]:
    """Turn any `InputError` into a `FieldError` of this field."""
    try:
        yield
    except InputError as error:
        raise FieldError(field, str(error)) from None

"""Keeps the replays of a user's policy from calling a server unasked, and from filling the terminal and its log."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from calbench_env import InputError

_CALLS = frozenset({"socket.connect", "socket.getaddrinfo", "socket.sendto", "http.client.send"})


class ServerCallError(InputError):
    """A replay tried to call a server, and was stopped before it did."""


class _Stop(BaseException):
    """Not an `Exception`, since a client would catch that and try again."""


class _Watch:
    """An audit hook cannot be removed, so it is switched on and off."""

    def __init__(self) -> None:
        self.is_on = self.saw_a_call = False

    def __call__(self, event: str, _: object) -> None:
        if self.is_on and event in _CALLS:
            self.saw_a_call = True
            raise _Stop


@cache
def _watch() -> _Watch:
    sys.addaudithook(watch := _Watch())
    return watch


@contextmanager
def guarded(may_call_servers: bool) -> Iterator[None]:
    """Use it only in a worker, since it affects the whole process."""
    watch = _watch()
    watch.is_on, watch.saw_a_call = not may_call_servers, False
    try:
        with _silence():
            yield
    finally:
        watch.is_on = False
        if watch.saw_a_call:
            raise ServerCallError("it calls a server") from None


@contextmanager
def _silence() -> Iterator[None]:
    originals, level = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}, logging.root.manager.disable
    with open(os.devnull, "wb") as nowhere:
        for descriptor in originals:
            _redirect(descriptor, nowhere.fileno())
    logging.disable()
    try:
        yield
    finally:
        logging.disable(level)
        for descriptor, original in originals.items():
            _redirect(descriptor, original)
            os.close(original)


def _redirect(descriptor: int, target: int) -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    os.dup2(target, descriptor)

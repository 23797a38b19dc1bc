"""Finds, loads and caches weights, which every seat of every game requests."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path

from calbench_agents.learned.files import MAX_BYTES, parse_network
from calbench_agents.learned.network import Network
from calbench_agents.learned.turn_network import TurnNetwork
from calbench_env.errors import InputError
from calbench_env.io.files import StrPath

AnyNetwork = Network | TurnNetwork

SHIPPED, EMERGENT = (Path(__file__).with_name(name) for name in ("shipped.npz", "emergent.npz"))
POLICY_FILE, SEAT_FILE = "policy.npz", "seat-{}.npz"

_pinned: ContextVar[dict[str, AnyNetwork] | None] = ContextVar("pinned", default=None)
_parse = lru_cache(maxsize=8)(parse_network)  # Keyed by content, so a file that is written again is never stale.


@contextmanager
def pinned_weights(given: dict[str, AnyNetwork] | None = None) -> Iterator[dict[str, AnyNetwork]]:
    """Load each path only once within this context, so that a run uses one network even while training rewrites it.

    Yields the networks loaded so far, by path. A worker process passes its run's networks as `given`.
    """
    pinned = next(networks for networks in (given, _pinned.get(), {}) if networks is not None)
    token = _pinned.set(pinned)
    try:
        yield pinned
    finally:
        _pinned.reset(token)


def load_network(path: StrPath) -> AnyNetwork:
    pinned = _pinned.get()
    if pinned is None:
        return _parse(read_weights(path))
    if str(path) not in pinned:
        pinned[str(path)] = _parse(read_weights(path))
    return pinned[str(path)]


def read_weights(path: StrPath) -> bytes:
    """The bytes of a weights file, or of the one in a training folder."""
    file = Path(path).expanduser()
    try:
        if (file / SEAT_FILE.format(0)).exists():
            team = ",".join(f"learned:{file / SEAT_FILE.format(seat)}" for seat in (0, 1))
            raise InputError(f"each seat has weights of its own, so name them all: {team},...")
        file = file / POLICY_FILE if file.is_dir() else file
        with file.open("rb") as stream:
            return stream.read(min(file.stat().st_size, MAX_BYTES))
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None


def is_shipped(network: AnyNetwork) -> bool:
    """Whether a network has the weights of `learned` or of `emergent`."""
    shipped = load_network(SHIPPED if isinstance(network, Network) else EMERGENT).arrays
    return network.arrays.keys() == shipped.keys() and all(
        array.tobytes() == shipped[name].tobytes() for name, array in network.arrays.items()
    )

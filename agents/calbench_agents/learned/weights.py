"""Reads, writes and caches weights files: NumPy archives of float32 arrays and a JSON header, with nothing pickled."""

import io
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from calbench_agents.learned.network import Network, NetworkSettings, Sweeps, sweeps_of_recipe
from calbench_agents.learned.turn_network import TrainedOn, TurnNetwork, Vocabulary
from calbench_env import InputError, __version__
from calbench_env.encoding.layout import Floats, Layout
from calbench_env.errors import brief
from calbench_env.io.files import StrPath
from calbench_env.io.validation import Count, Settings
from calbench_env.version import ENV_VERSION

FORMAT, TURN_FORMAT = "calbench-weights", "calbench-turn-weights"
FORMAT_VERSION = 1
AnyNetwork = Network | TurnNetwork

SHIPPED, EMERGENT = (Path(__file__).with_name(name) for name in ("shipped.npz", "emergent.npz"))
POLICY_FILE, SEAT_FILE = "policy.npz", "seat-{}.npz"

_pinned: ContextVar[dict[str, AnyNetwork]] = ContextVar("pinned")


class _Header(Settings):
    num_agents: Count
    num_slots: Count
    network: NetworkSettings
    max_sweeps: Sweeps | None = None


class _TurnHeader(Settings):
    vocabulary: Vocabulary
    network: NetworkSettings
    trained_on: TrainedOn
    actor: str | None = None
    max_sweeps: Sweeps | None = None


def pack_network(network: AnyNetwork, origin: Mapping[str, Any]) -> bytes:
    """The bytes of a weights file. `origin` records how the network was trained."""
    header = {"format": FORMAT, "version": FORMAT_VERSION, "package_version": __version__, "env_version": ENV_VERSION}
    if isinstance(network, TurnNetwork):
        header |= {"format": TURN_FORMAT, "vocabulary": network.vocabulary}
        header |= {"trained_on": network.trained, "actor": network.actor}
    else:
        header |= {"num_agents": network.layout.num_peers + 1, "num_slots": network.layout.num_slots}
    header |= {"network": network.size, "max_sweeps": network.sweeps, "origin": origin}
    arrays: dict[str, Any] = {"header": np.array(json.dumps(header, default=Settings.model_dump)), **network.arrays}
    archive = io.BytesIO()
    np.savez_compressed(archive, **arrays)
    return archive.getvalue()


@lru_cache(maxsize=8)  # Keyed by content, so a file that is written again is never stale.
def parse_network(content: bytes, own_actor: bool = False) -> AnyNetwork:
    """Parse and validate a weights file. With `own_actor`, its arrays may have any names and shapes."""
    header, arrays = unpack_weights(content)
    if "max_sweeps" not in header:
        with suppress(LookupError, TypeError):  # The origin need not have a recipe.
            header["max_sweeps"] = sweeps_of_recipe(header["origin"]["recipe"])
    kind = _TurnHeader if header["format"] == TURN_FORMAT else _Header
    stored = kind(**{key: header[key] for key in kind.model_fields if key in header})
    common: dict[str, Any] = {"size": stored.network, "arrays": arrays, "sweeps": stored.max_sweeps}
    network: AnyNetwork
    if isinstance(stored, _TurnHeader):
        network = TurnNetwork(stored.vocabulary, stored.trained_on, stored.actor, **common)
        if own_actor:
            return network
        if stored.actor is not None:
            raise InputError(f"the weights are of the class {brief(stored.actor)}; use calbench_training.load_policy")
    else:
        network = Network(Layout(stored.num_agents, stored.num_slots), **common)
    wanted = network.array_shapes()
    for name in sorted(wanted.keys() | arrays.keys()):
        found = arrays[name].shape if name in arrays else None
        if found != wanted.get(name):
            raise InputError(f"the array {brief(name)} has shape {found}, but the header calls for {wanted.get(name)}")
        if arrays[name].dtype != np.float32 or not np.isfinite(arrays[name]).all():
            raise InputError(f"the array {name!r} should hold finite float32 numbers")
    return network


def unpack_weights(content: bytes) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The header and the arrays of a weights file."""
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
        header = json.loads(arrays.pop("header").item())
        is_ours = header["format"] in (FORMAT, TURN_FORMAT)
    except Exception:  # Zip, zlib, NumPy and JSON each have errors of their own for a damaged file.
        is_ours = False
    if not is_ours:
        raise InputError("not a CalBench weights file, or a damaged one; calbench train saves one as policy.npz")
    for key, name, ours in (("version", "format", FORMAT_VERSION), ("env_version", "environment", ENV_VERSION)):
        if header.get(key) != ours:
            raise InputError(f"the weights have {name} version {brief(header.get(key))}, and this release has {ours}")
    return header, arrays


@contextmanager
def pinned_weights(given: dict[str, AnyNetwork] | None = None) -> Iterator[dict[str, AnyNetwork]]:
    """Load each path only once within this context, so that a run uses one network even while training rewrites it.

    Yields the networks loaded so far, by path. A worker process passes its run's networks as `given`.
    """
    pinned = _pinned.get({}) if given is None else given
    token = _pinned.set(pinned)
    try:
        yield pinned
    finally:
        _pinned.reset(token)


def load_network(path: StrPath) -> AnyNetwork:
    loaded = _pinned.get({})
    if str(path) not in loaded:
        loaded[str(path)] = parse_network(read_weights(path))
    return loaded[str(path)]


def read_weights(path: StrPath) -> bytes:
    """The bytes of a weights file, or of the one in a training folder."""
    file = Path(path).expanduser()
    try:
        if (file / SEAT_FILE.format(0)).exists():
            team = ",".join(f"learned:{file / SEAT_FILE.format(seat)}" for seat in (0, 1))
            raise InputError(f"each seat has weights of its own, so name them all: {team},...")
        file = file / POLICY_FILE if file.is_dir() else file
        return file.read_bytes()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None

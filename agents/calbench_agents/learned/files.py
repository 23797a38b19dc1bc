"""The weights file: a NumPy archive of float32 arrays and one JSON header. Nothing in it is pickled."""

import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import numpy as np

from calbench_agents.learned.network import Network, NetworkSettings
from calbench_agents.learned.sweeps import Sweeps, sweeps_of_recipe
from calbench_agents.learned.turn_network import TrainedOn, TurnNetwork
from calbench_agents.learned.vocabulary import Vocabulary
from calbench_env.encoding.layout import Floats, Layout
from calbench_env.errors import InputError, brief
from calbench_env.io.validation import Settings, whole_number
from calbench_env.limits import MAX_AGENTS, MAX_SLOTS
from calbench_env.version import ENV_VERSION, __version__

FORMAT, TURN_FORMAT = "calbench-weights", "calbench-turn-weights"
FORMAT_VERSION = 1
MAX_BYTES = 2**29


class _Header(Settings):
    num_agents: Annotated[int, *whole_number(1, MAX_AGENTS)]
    num_slots: Annotated[int, *whole_number(1, MAX_SLOTS)]
    network: NetworkSettings
    max_sweeps: Sweeps | None = None


class _TurnHeader(Settings):
    vocabulary: Vocabulary
    network: NetworkSettings
    trained_on: TrainedOn
    actor: str | None = None
    max_sweeps: Sweeps | None = None


def pack_network(network: Network | TurnNetwork, origin: Mapping[str, Any]) -> bytes:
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


def parse_network(content: bytes, own_actor: bool = False) -> Network | TurnNetwork:
    """Parse and validate a weights file. With `own_actor`, its arrays may have any names and shapes."""
    header, arrays = unpack_weights(content)
    if "max_sweeps" not in header:
        with suppress(LookupError, TypeError):  # The origin need not have a recipe.
            header["max_sweeps"] = sweeps_of_recipe(header["origin"]["recipe"])
    kind = _TurnHeader if header["format"] == TURN_FORMAT else _Header
    stored = kind(**{key: header[key] for key in kind.model_fields if key in header})
    common: dict[str, Any] = {"size": stored.network, "arrays": arrays, "sweeps": stored.max_sweeps}
    network: Network | TurnNetwork
    if isinstance(stored, _TurnHeader):
        network = TurnNetwork(stored.vocabulary, stored.trained_on, stored.actor, **common)
        if own_actor:
            return network
        if stored.actor is not None:
            raise InputError(f"the weights are of the class {brief(stored.actor)}; use calbench_training.load_policy")
    else:
        network = Network(Layout(stored.num_agents, stored.num_slots), **common)
    _check_arrays(arrays, network.array_shapes())
    return network


def _check_arrays(arrays: Mapping[str, Floats], wanted: Mapping[str, tuple[int, ...]]) -> None:
    for name in sorted(wanted.keys() | arrays.keys()):
        found = arrays[name].shape if name in arrays else None
        if found != wanted.get(name):
            raise InputError(f"the array {brief(name)} has shape {found}, but the header calls for {wanted.get(name)}")
        if arrays[name].dtype != np.float32 or not np.isfinite(arrays[name]).all():
            raise InputError(f"the array {name!r} should hold finite float32 numbers")


def unpack_weights(content: bytes) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The header and the arrays of a weights file."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {MAX_BYTES >> 20} MB")
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
        header = json.loads(arrays.pop("header").item())
        is_ours = header["format"] in (FORMAT, TURN_FORMAT)
    except InputError:
        raise
    except Exception:  # Zip, zlib, NumPy and JSON each have errors of their own for a damaged file.
        is_ours = False
    if not is_ours:
        raise InputError("not a CalBench weights file, or a damaged one; calbench train saves one as policy.npz")
    for key, name, ours in (("version", "format", FORMAT_VERSION), ("env_version", "environment", ENV_VERSION)):
        if header.get(key) != ours:
            raise InputError(f"the weights have {name} version {brief(header.get(key))}, and this release has {ours}")
    return header, arrays

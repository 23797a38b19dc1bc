"""The weights file: a NumPy archive of float32 arrays and one JSON header. Nothing in it is pickled."""

import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import numpy as np

from calbench_agents.learned.network import Network, NetworkSettings, array_shapes
from calbench_agents.learned.sweeps import Sweeps, sweeps_of_recipe
from calbench_agents.learned.turns.network import TrainedOn, TurnNetwork, turn_array_shapes
from calbench_agents.learned.turns.vocabulary import Vocabulary
from calbench_env.encoding import Layout
from calbench_env.encoding.layout import Floats
from calbench_env.errors import InputError, brief
from calbench_env.io.validation import Settings, whole_number
from calbench_env.limits import MAX_AGENTS, MAX_SLOTS
from calbench_env.version import ENV_VERSION, __version__

FORMAT, TURN_FORMAT = "calbench-weights", "calbench-turn-weights"
FORMAT_VERSION = 1
MAX_BYTES = 2**29

_HEADER = "header"


class _Shape(Settings):
    num_agents: Annotated[int, *whole_number(1, MAX_AGENTS)]
    num_slots: Annotated[int, *whole_number(1, MAX_SLOTS)]
    network: NetworkSettings


class _TurnHeader(Settings):
    vocabulary: Vocabulary
    network: NetworkSettings
    trained_on: TrainedOn
    actor: str | None = None


class _SweepsHeader(Settings):
    max_sweeps: Sweeps | None


def pack_network(network: Network | TurnNetwork, origin: Mapping[str, Any]) -> bytes:
    """The bytes of a weights file. `origin` records how the network was trained."""
    kind: Settings
    if isinstance(network, TurnNetwork):
        name = TURN_FORMAT
        kind = _TurnHeader(
            vocabulary=network.vocabulary, network=network.size, trained_on=network.trained, actor=network.actor
        )
    else:
        name, kind = FORMAT, _Shape(num_agents=network.shape[0], num_slots=network.shape[1], network=network.size)
    header = {"format": name, "version": FORMAT_VERSION, "package_version": __version__, "env_version": ENV_VERSION}
    header |= kind.model_dump() | _SweepsHeader(max_sweeps=network.sweeps).model_dump() | {"origin": origin}
    arrays: dict[str, Any] = {_HEADER: np.array(json.dumps(header)), **network.arrays}
    archive = io.BytesIO()
    np.savez_compressed(archive, **arrays)
    return archive.getvalue()


def parse_network(content: bytes) -> Network | TurnNetwork:
    """Parse and validate the bytes of a weights file."""
    header, arrays = unpack_weights(content)
    network: Network | TurnNetwork
    if header["format"] == TURN_FORMAT:
        network = _turn_network(header, arrays)
        if network.actor is not None:
            raise InputError(f"the weights are of the class {brief(network.actor)}; use calbench_training.load_policy")
        _check_arrays(arrays, turn_array_shapes(network.vocabulary, network.size))
        return network
    shape = _Shape(**{key: header[key] for key in _Shape.model_fields if key in header})
    _check_arrays(arrays, array_shapes(Layout(shape.num_agents, shape.num_slots), shape.network))
    network = Network(shape.num_agents, shape.num_slots, shape.network, arrays)
    network.sweeps = _sweeps(header)
    return network


def parse_turn_network(content: bytes) -> TurnNetwork:
    """Parse the weights of a whole-turn network, whatever the shapes of its arrays."""
    header, arrays = unpack_weights(content)
    if header["format"] != TURN_FORMAT:
        raise InputError("the weights are for integer actions, not for whole turns")
    return _turn_network(header, arrays)


def _turn_network(header: Mapping[str, Any], arrays: Mapping[str, Floats]) -> TurnNetwork:
    kind = _TurnHeader(**{key: header[key] for key in _TurnHeader.model_fields if key in header})
    network = TurnNetwork(kind.vocabulary, kind.network, arrays, kind.trained_on, kind.actor)
    network.sweeps = _sweeps(header)
    return network


def _sweeps(header: Mapping[str, Any]) -> Sweeps | None:
    if "max_sweeps" in header:
        return _SweepsHeader(max_sweeps=header["max_sweeps"]).max_sweeps
    with suppress(LookupError, TypeError):  # Release 0.1 stored only the recipe, and `Learned.save` not even that.
        return sweeps_of_recipe(header["origin"]["recipe"])
    return None


def _check_arrays(arrays: Mapping[str, Floats], wanted: Mapping[str, tuple[int, ...]]) -> None:
    for name in sorted(wanted.keys() | arrays.keys()):
        found = arrays[name].shape if name in arrays else None
        if found != wanted.get(name):
            raise InputError(f"the array {brief(name)} has shape {found}, but the header calls for {wanted.get(name)}")
        if arrays[name].dtype != np.float32 or not np.isfinite(arrays[name]).all():
            raise InputError(f"the array {name!r} should hold finite float32 numbers")


def _check_versions(header: Mapping[str, Any]) -> None:
    for key, name, ours in (("version", "format", FORMAT_VERSION), ("env_version", "environment", ENV_VERSION)):
        if header.get(key) != ours:
            raise InputError(f"the weights have {name} version {brief(header.get(key))}, and this release has {ours}")


def unpack_weights(content: bytes) -> tuple[dict[str, Any], dict[str, Floats]]:
    """The header and the arrays of a weights file."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise InputError(f"it unpacks to more than the limit of {MAX_BYTES >> 20} MB")
        with np.load(io.BytesIO(content), allow_pickle=False) as stored:
            arrays = {name: np.asarray(stored[name]) for name in stored.files}
        header = json.loads(arrays.pop(_HEADER).item())
        if header["format"] in (FORMAT, TURN_FORMAT):
            _check_versions(header)
            return header, arrays
    except InputError:
        raise
    except Exception:  # Zip, zlib, NumPy and JSON each have errors of their own for a damaged file.
        pass
    raise InputError("not a CalBench weights file, or a damaged one; calbench train saves one as policy.npz")

"""The policies `learned` and `emergent`, and their weights files: float32 arrays and a JSON header, never pickled."""

import io
import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np

from calbench_agents.free_text import with_text_read
from calbench_agents.helpers import book_what_fits, requested_moves
from calbench_agents.learned import network as networks
from calbench_agents.learned.network import DEFAULT_SWEEPS, Network, NetworkSettings, Sweeps, TurnNetwork, Vocabulary
from calbench_agents.learned.version_1 import FirstVocabulary
from calbench_agents.policy import Policy
from calbench_env import InputError, Meeting, Message, Move, Phase, Reschedule, Scenario, Turn, View, __version__
from calbench_env.encoding import Encoder
from calbench_env.encoding.layout import Floats, Layout
from calbench_env.errors import brief
from calbench_env.io.files import StrPath, digest, write_keeping_old
from calbench_env.io.validation import Count, Settings
from calbench_env.turns import TurnEncoder
from calbench_env.version import ENV_VERSION

FORMAT, TURN_FORMAT = "calbench-weights", "calbench-turn-weights"
VERSIONS = {FORMAT: (1,), TURN_FORMAT: (1, 2)}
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
    trained_on: networks.TrainedOn
    actor: str | None = None
    max_sweeps: Sweeps | None = None


def pack_network(network: AnyNetwork, origin: Mapping[str, Any]) -> bytes:
    """The bytes of a weights file. `origin` records how the network was trained."""
    header = {"format": FORMAT, "version": 1, "package_version": __version__, "env_version": ENV_VERSION}
    if isinstance(network, TurnNetwork):
        header |= {"format": TURN_FORMAT, "version": 1 if isinstance(network.vocabulary, FirstVocabulary) else 2}
        header |= {"vocabulary": network.vocabulary, "trained_on": network.trained, "actor": network.actor}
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
            header["max_sweeps"] = networks.sweeps_of_recipe(header["origin"]["recipe"])
    kind = _TurnHeader if header["format"] == TURN_FORMAT else _Header
    stored = kind(**{key: header[key] for key in kind.model_fields if key in header})
    common: dict[str, Any] = {"size": stored.network, "arrays": arrays, "sweeps": stored.max_sweeps}
    network: AnyNetwork
    if isinstance(stored, _TurnHeader):
        vocabulary = FirstVocabulary(**dict(stored.vocabulary)) if header["version"] == 1 else stored.vocabulary
        network = TurnNetwork(vocabulary, stored.trained_on, stored.actor, **common)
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
    versions = VERSIONS[header["format"]]
    for key, name, ours in (("version", "format", versions), ("env_version", "environment", (ENV_VERSION,))):
        if (found := header.get(key)) not in ours:
            raise InputError(f"the weights have {name} version {brief(found)}, and this release has {ours[-1]}")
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


class Learned(Policy):
    """A trained network that plays its most likely turn. It keeps no state between turns.

    `weights` is a weights file or a training folder (`learned:PATH` in a SPEC), and defaults to the shipped weights.
    """

    _memory_phases = ()
    _encoder: Encoder | None = None
    _turn_encoder: TurnEncoder | None = None

    def __init__(self, weights: StrPath | AnyNetwork = SHIPPED) -> None:
        self.network = weights if isinstance(weights, AnyNetwork) else load_network(weights)

    @classmethod
    def from_spec(cls, argument: str) -> Self:
        """Build the policy from a SPEC's argument, which is the path of its weights."""
        if not argument:
            raise InputError("the path of the weights is empty")
        return cls(argument)

    def save(self, path: StrPath) -> None:
        """Write the weights file that `learned:PATH` loads. Another file at `path` is kept, as `NAME.old-N.npz`."""
        write_keeping_old(path, pack_network(self.network, origin={}))

    def fingerprint(self) -> str:
        return digest(array.tobytes() for _, array in sorted(self.network.arrays.items()))

    def check_game_size(self, num_agents: int, num_slots: int) -> None:
        """Raise `InputError` if the weights are for integer actions and another number of agents."""
        if isinstance(self.network, Network) and num_agents != (trained := self.network.layout.num_peers + 1):
            advice = "weights from calbench train play any number"
            raise InputError(f"the weights are for {trained} agents, not {num_agents}; {advice}")

    def outside_training(self, scenario: Scenario) -> str | None:
        """Say how a scenario's size differs from those of the games that the weights were trained on, if it does."""
        network, slots = self.network, [scenario.num_slots]
        if isinstance(network, TurnNetwork):
            sizes = [len(meeting.participants) for meeting in scenario.meetings]
            ranges = [("slots", network.trained.slots, slots), ("participants", network.trained.meeting_size, sizes)]
        else:
            ranges = [("slots", (network.layout.num_slots, network.layout.num_slots), slots)]
        for name, (low, high), counts in ranges:
            if outside := [each for each in counts if not low <= each <= high]:
                return f"was trained with {low if low == high else f'{low} to {high}'} {name}, not {outside[0]}"
        return None

    def act(self, view: View) -> Turn:
        """Play the most likely whole turn, or choose integer actions greedily."""
        self.check_game_size(view.num_agents, view.num_slots)
        self._warn_of_default_sweeps(view)
        if any(message.text for message in view.messages):
            view = with_text_read(view)
            view = view._replace(messages=_drop_unread_text(view.messages), inbox=_drop_unread_text(view.inbox))
        if isinstance(self.network, TurnNetwork):
            return self._whole_turn(view, self.network)
        encoder = self._encoder = self._encoder or Encoder(view)
        encoder.begin(view)
        while True:
            (actions,) = encoder.action_mask().nonzero()
            turn = encoder.step(int(actions[self.network.logits(encoder.observation())[actions].argmax()]))
            if turn is not None:
                return turn

    def _whole_turn(self, view: View, network: TurnNetwork) -> Turn:
        if not view.is_participant and not view.messages:
            return []
        encoder = self._turn_encoder = self._turn_encoder or TurnEncoder(truthful=not network.vocabulary.lies)
        layout, moves = encoder.layout(view), requested_moves(view)
        action = network.vocabulary.action(network, encoder.observe(_without_void_moves(view, moves)), layout)
        turn = encoder.turn(view, action)
        if view.phase is Phase.TALK or all(Reschedule(*move) in turn for move in moves.items()):
            return turn
        schedule = int(action[layout.commit_start])  # An action moves one meeting at most, so book its slot by hand.
        return book_what_fits(view, schedule - 1 if schedule else None, moves)

    def _warn_of_default_sweeps(self, view: View) -> None:
        """Any other number of sweeps was someone's choice, but the default may be an oversight."""
        sweeps = self.network.sweeps
        if view.sweep == 0 and view.sweeps_left == DEFAULT_SWEEPS and sweeps and DEFAULT_SWEEPS not in sweeps:
            fit = sweeps.nearest(DEFAULT_SWEEPS)
            problem = f"weights that were trained for {sweeps} are playing with {DEFAULT_SWEEPS}"
            warnings.warn(f"{problem}; give --max-sweeps {fit} (max_sweeps={fit} in Python)", stacklevel=1)


class Emergent(Learned):
    """The shipped network that learned to negotiate with no teacher."""

    _memory_phases = ()

    def __init__(self, weights: StrPath | AnyNetwork = EMERGENT) -> None:
        super().__init__(weights)


def _without_void_moves(view: View, moves: Mapping[int, int]) -> View:
    """Drop each `Move` of the seat's meetings that was revised or is not an attendee's, since it closes its target."""
    void = {
        said
        for message in view.messages
        for said in message.statements
        if type(said) is Move
        and isinstance(view.calendar[said.from_slot], Meeting)
        and moves.get(said.from_slot) != said.to_slot
    }
    if not void:
        return view
    kept = (replace(each, statements=tuple(s for s in each.statements if s not in void)) for each in view.messages)
    return view._replace(messages=tuple(kept))


def _drop_unread_text(messages: tuple[Message, ...]) -> tuple[Message, ...]:
    """Drop text that yielded no statement, since the network would mistake its arrival for a protocol step."""
    return tuple(message for message in messages if message.statements or not message.text)

"""The network for integer actions and the one for whole turns, in NumPy. Training has PyTorch versions of both.

In both, every slot goes through the same weights, and each block mixes in the context and the mean and the maximum
over all slots. No input of the whole-turn network depends on the size of the game, since it pools peers by role.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import StrictBool

from calbench_agents.learned import roles
from calbench_env.encoding import GlobalFeature, Layout, SlotAction
from calbench_env.encoding.layout import Floats
from calbench_env.io.validation import Count, Settings, whole_number
from calbench_env.rules.game import Rules
from calbench_env.turns import Claim, Say, TurnLayout

DEFAULT_SWEEPS = Rules().max_sweeps
Shapes = dict[str, tuple[int, ...]]
Integers = NDArray[np.int64]
Kind = Literal["ask", "propose", "available", "cost", "score", "confirm", "move"]

WITH_A_VALUE = (Say.AVAILABLE, Say.COST, Say.SCORE)


class Sweeps(Settings):
    """A range of `max_sweeps`. It has no `most` if the network stops talking by itself, so that more change nothing."""

    least: Count
    most: Count | None

    def nearest(self, max_sweeps: int) -> int:
        return max(self.least, min(max_sweeps, self.most or max_sweeps))

    def __contains__(self, max_sweeps: int) -> bool:
        return self.nearest(max_sweeps) == max_sweeps

    def __str__(self) -> str:
        if self.most == self.least:
            return "1 sweep" if self.least == 1 else f"{self.least} sweeps"
        return f"{self.least} or more sweeps" if self.most is None else f"{self.least} to {self.most} sweeps"


def sweeps_of_recipe(recipe: Mapping[str, Any]) -> Sweeps:
    """The sweeps of all the games that a recipe trains on. `recipe` is as `Recipe.stored` returns it."""
    imitated = recipe["imitation"]["mix"] if recipe["imitation"]["teacher"] else []
    counts, open_ended = [], False
    variants: list[Mapping[str, Any]] = [{"env": {}, "teammates": None}, *imitated, *recipe["ppo"]["mix"]]
    for variant in variants:
        count = (recipe["env"] | variant["env"]).get("max_sweeps", DEFAULT_SWEEPS)
        self_play = not (variant["teammates"] or recipe["teammates"]) or "curriculum" in recipe
        if self_play and recipe.get("turns") and count >= recipe["turns"]["sweeps"]:
            count, open_ended = recipe["turns"]["sweeps"], True  # Every seat passes in the later sweeps.
        counts.append(count)
    return Sweeps(least=min(counts), most=None if open_ended else max(counts))


class NetworkSettings(Settings):
    """The size of a network."""

    blocks: Annotated[int, *whole_number(1, 16)] = 2
    """The number of layers that mix information between slots."""
    slot_width: Annotated[int, *whole_number(1, 1024)] = 32
    """The length of a slot's vector."""
    context_width: Annotated[int, *whole_number(1, 1024)] = 64
    """The length of the context vector, and the width of the critic's last layer."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseNetwork:
    """A trained network's arrays, by the names that PyTorch gives them. A weight is (outputs, inputs)."""

    size: NetworkSettings
    arrays: Mapping[str, Floats]
    sweeps: Sweeps | None = None
    """The values of `max_sweeps` that it was trained for, if they are known."""

    def _layer(self, name: str, inputs: Floats) -> Floats:
        return inputs @ self.arrays[f"{name}.weight"].T + self.arrays[f"{name}.bias"]


def layer_shapes(plain: Shapes, biased: Shapes) -> Shapes:
    """The shape of each array, given the shapes of the linear layers without and with a bias."""
    weights = {f"{name}.weight": shape for name, shape in (plain | biased).items()}
    return weights | {f"{name}.bias": shape[:1] for name, shape in biased.items()}


@dataclass(frozen=True, eq=False, repr=False)
class Network(BaseNetwork):
    """A network that plays one number of agents. `layout` is that of the games that it was trained on."""

    layout: Layout

    def array_shapes(self) -> Shapes:
        layout, width, context_width = self.layout, self.size.slot_width, self.size.context_width
        plain: Shapes = {}
        biased: Shapes = {"slot_head": (len(SlotAction), width)}
        biased["global_head"] = (layout.slot_actions_start, context_width)
        slot_inputs, context_inputs = layout.slot_width, layout.slot_features_start
        for block in range(self.size.blocks):
            plain[f"blocks.{block}.slot"] = (width, slot_inputs)
            biased[f"blocks.{block}.spread"] = (width, context_inputs)
            biased[f"blocks.{block}.gather"] = (context_width, context_inputs + 2 * width)
            slot_inputs, context_inputs = width, context_width
        return layer_shapes(plain, biased)

    def logits(self, observation: Floats) -> Floats:
        """Return the logit of each action, for one observation."""
        start = self.layout.slot_features_start
        context, slots = observation[:start], observation[start:].reshape(-1, self.layout.slot_width)
        for block in range(self.size.blocks):
            name = f"blocks.{block}"
            slots = np.maximum(slots @ self.arrays[f"{name}.slot.weight"].T + self._layer(f"{name}.spread", context), 0)
            pooled = np.concatenate([context, slots.max(0), slots.sum(0) / len(slots)])
            context = np.maximum(self._layer(f"{name}.gather", pooled), 0)
        return np.concatenate([self._layer("global_head", context), self._layer("slot_head", slots).ravel()])


class Vocabulary(Settings):
    """What a whole-turn network may say, and so how it reads an observation and chooses a turn."""

    sweeps: Annotated[int, *whole_number(1, 16)] = DEFAULT_SWEEPS
    """The network talks in at most so many sweeps of each round, and then passes."""
    statements: tuple[Kind, ...] = ("ask", "propose", "cost", "confirm")
    lies: StrictBool = False
    """Whether it chooses the values that it states."""

    @property
    def kinds(self) -> tuple[str, ...]:
        """The statements that it chooses among for each slot. It confirms only the slot that it picks."""
        return tuple(kind for kind in self.statements if kind != "confirm")

    @property
    def moves(self) -> bool:
        """Whether it can ask to move an earlier meeting. Any network carries out the moves that others ask for."""
        return "move" in self.statements

    @property
    def options(self) -> Integers:
        """What it can say to one role about one slot: rows of a `Say` and a `Claim`. The first is to say nothing."""
        return _options(self.kinds, self.lies)

    @property
    def input_sizes(self) -> tuple[int, int]:
        """The numbers of inputs of a slot and of the context."""
        return roles.SLOT_INPUTS, roles.CONTEXT_INPUTS

    @property
    def num_outputs(self) -> int:
        return roles.STATEMENTS_AT + roles.ROLES * (len(self.options) - 1)

    @property
    def barring(self) -> Floats:
        """(slot inputs, outputs): an output is ruled out if a slot's inputs times this come to 1 or more."""
        return _barring(self)

    def action(self, network: "TurnNetwork", observation: Floats, layout: TurnLayout) -> Integers:
        """The network's most likely action."""
        seen, slots, peer_roles = observation.tolist(), layout.num_slots, [0] * layout.num_peers
        task = roles.write_roles(seen, slots, self.sweeps, self.moves, peer_roles)
        action, picked = [0] * len(layout.nvec), -1
        if task != roles.IDLE:
            exact = np.zeros(roles.CONTEXT_INPUTS + slots * roles.SLOT_INPUTS)
            inputs = exact.data  # A memoryview is indexed almost as fast as a list, and needs no copying.
            roles.write_inputs(seen, slots, self.moves, peer_roles, inputs)
            flat = exact.astype(np.float32)
            by_slot = flat[roles.CONTEXT_INPUTS :].reshape(slots, -1)
            logits = network.outputs(by_slot, flat[: roles.CONTEXT_INPUTS]) - 1e4 * np.floor(by_slot @ self.barring)
            gates, said = [False] * roles.GATES, [0] * (roles.ROLES * slots)
            no_noise = [0.0] * (logits.size + len(said) + len(gates))
            picked = roles.choose(logits.ravel().tolist(), no_noise, peer_roles, task, gates, said)
            roles.write_talk(seen, inputs, peer_roles, gates, said, picked, self.options.ravel().tolist(), action)
        if not seen[GlobalFeature.TALK]:
            roles.write_commit(seen, layout.num_peers, slots, picked, action)
        return np.array(action)


@cache
def _options(statements: tuple[str, ...], lies: bool) -> Integers:
    kinds = [kind for kind in Say if kind.name.lower() in statements]
    claims = {kind: list(Claim) if lies and kind in WITH_A_VALUE else [Claim.TRUTH] for kind in kinds}
    return np.array([(Say.NOTHING, Claim.TRUTH), *((kind, claim) for kind in kinds for claim in claims[kind])])


@cache
def _barring(vocabulary: Vocabulary) -> Floats:
    """It cannot pick a closed slot, name a slot again in the same way, or open a gate that its statements lack."""
    barring = np.zeros((roles.SLOT_INPUTS, vocabulary.num_outputs), np.float32)
    barring[roles.CLOSED, roles.PICK] = 1
    for role in range(roles.ROLES):
        for gate, kind in ((roles.ASK, "ask"), (roles.CONFIRM, "confirm")):
            barring[roles.ALWAYS, roles.GATES_AT + gate + role] = kind not in vocabulary.statements
            barring[roles.OUTSIDE, roles.GATES_AT + gate + role] = 1
        for option, (kind, _) in enumerate(vocabulary.options[1:]):
            column = barring[:, roles.STATEMENTS_AT + option * roles.ROLES + role]
            if kind == Say.MOVE:  # This option consults the attendees of the slot's meeting, and one role's is enough.
                column[[roles.ALWAYS, roles.MOVABLE]] = 1, -(role == roles.NEXT)
            else:
                said = roles.PROPOSED if kind == Say.PROPOSE else roles.TOLD
                column[roles.SLOT_ROLES + role * roles.PER_SLOT_ROLE + said] = 1.001  # Shares may add up to under 1.
    return barring


class TrainedOn(Settings):
    """The least and the most slots and participants of the games that a network was trained on."""

    slots: tuple[Count, Count]
    meeting_size: tuple[Count, Count]


@dataclass(frozen=True, eq=False, repr=False)
class TurnNetwork(BaseNetwork):
    """A network that plays whole turns, in games of any size."""

    vocabulary: Vocabulary
    trained: TrainedOn
    actor: str | None = None
    """The name of a user's own PyTorch class, if the arrays are of one."""

    def array_shapes(self) -> Shapes:
        (features, context), width, blocks = self.vocabulary.input_sizes, self.size.slot_width, range(self.size.blocks)
        plain: Shapes = {f"own.{block}": (width, width) for block in blocks}
        biased: Shapes = {f"pooled.{block}": (width, 2 * width + context) for block in blocks}
        biased |= {"context": (width, context), "head": (self.vocabulary.num_outputs, width)}
        return layer_shapes(plain | {"slot": (width, features)}, biased)

    def outputs(self, slots: Floats, context: Floats) -> Floats:
        """The logits (slots, outputs) for one observation's inputs."""
        hidden = np.maximum(slots @ self.arrays["slot.weight"].T + self._layer("context", context), 0)
        for block in range(self.size.blocks):
            pooled = np.concatenate([hidden.sum(0) / len(hidden), hidden.max(0), context])
            update = hidden @ self.arrays[f"own.{block}.weight"].T + self._layer(f"pooled.{block}", pooled)
            hidden += np.maximum(update, 0)
        return self._layer("head", hidden)

"""The network for integer actions and the one for whole turns, in NumPy. Training has PyTorch versions of both.

In both, every slot goes through the same weights, and each block mixes in the context and the mean and the maximum
over all slots. No input of the whole-turn network depends on the size of the game, since it pools peers by role.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import StrictBool

from calbench_env.encoding import GlobalFeature, Layout, PairFeature, PeerFeature, SlotAction, SlotFeature
from calbench_env.encoding.layout import Floats, level
from calbench_env.io.validation import Count, Settings, whole_number
from calbench_env.rules.game import Rules
from calbench_env.turns import Claim, Say, TurnLayout, TurnPairFeature, TurnPeerFeature

DEFAULT_SWEEPS = Rules().max_sweeps
Shapes = dict[str, tuple[int, ...]]
Integers = NDArray[np.int64]
Kind = Literal["ask", "propose", "available", "cost", "score", "confirm"]

ROLES = 2
"""A whole-turn network addresses the next participant in the speaker order, and all the others together."""
WITH_A_VALUE = (Say.AVAILABLE, Say.COST, Say.SCORE)
# A slot's features in a whole-turn network. Those before POSITION depend on the seat's own calendar.
CONTENT = slice(0, 5)  # Free or not, three ramps of its cost (to 10, to 100, to 1,000), and closed or not.
CLOSED = 4  # Whether it cannot be cleared.
NAMED, NAMED_LAST = slice(5, 7), slice(7, 9)  # Whether this seat named it to each role: this round, and last time.
POSITION = 9
_HEARD, _ANSWERS = 4, 5  # How many features follow: of proposals, and of answers and confirmations.

_PAIRS_START, _PER_PAIR = len(SlotFeature), len(PairFeature)
_KNOTS = np.array([level(cost) for cost in (1, 10, 100, 1000)], np.float32)
_RAMP_WIDTHS = np.diff(_KNOTS)
_PLACES = 3  # A seat speaks first, in the middle or last.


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
        self_play = not (variant["teammates"] or recipe["teammates"])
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
    sweeps: Annotated[int, *whole_number(1, 16)] = 2
    """The network talks in so many sweeps of each round, and then passes."""
    statements: tuple[Kind, ...] = ("propose",)
    lies: StrictBool = False
    """Whether it chooses the values that it states."""

    @property
    def options(self) -> Integers:
        """What it can say to one role about one slot: rows of a `Say` and a `Claim`. The first is to say nothing."""
        return _options(self.statements, self.lies)

    @property
    def asks(self) -> bool:
        return "ask" in self.statements

    @property
    def reads_answers(self) -> bool:
        """Whether its inputs include others' answers and confirmations. A network that only proposes hears none."""
        return self.statements != ("propose",)

    @property
    def num_outputs(self) -> int:
        """For each slot: a logit for scheduling it, and for each role one for each statement and for asking."""
        return 1 + ROLES * (len(self.options) - 1 + self.asks)

    def actions(self, layout: TurnLayout, roles: NDArray[np.bool_], said: Integers, slot: Integers) -> Integers:
        """The environment's actions for a batch of choices.

        `roles` (batch, roles, peers) says who has each role. `said` (batch, roles, rows) has an option for each slot,
        and, if the network asks, a last row for that. `slot` (batch,) is the slot to schedule.
        """
        actions = np.zeros((len(slot), len(layout.nvec)), np.int64)
        parts, slots, peers = layout.split_action(actions), layout.base.num_slots, roles.shape[2]
        by_peer = roles[:, 0, :, None] * said[:, None, 0] + roles[:, 1, :, None] * said[:, None, 1]
        parts.say[:, :peers] = self.options[:, 0][by_peer[..., :slots]]
        if self.lies and parts.claim is not None:
            parts.claim[:, :peers] = self.options[:, 1][by_peer[..., :slots]]
        if self.asks:
            parts.ask[:, :peers] = by_peer[..., slots]
        parts.commit[:, 0] = slot + 1
        return actions


@cache
def _options(statements: tuple[Kind, ...], lies: bool) -> Integers:
    kinds = [kind for kind in Say if kind.name.lower() in statements]
    claims = {kind: list(Claim) if lies and kind in WITH_A_VALUE else [Claim.TRUTH] for kind in kinds}
    return np.array([(Say.NOTHING, Claim.TRUTH), *((kind, claim) for kind in kinds for claim in claims[kind])])


class Inputs(NamedTuple):
    """A batch of inputs, with the facts about each observation that are needed to use the outputs."""

    slots: Floats  # (batch, slots, features)
    context: Floats  # (batch, features)
    roles: NDArray[np.bool_]  # (batch, roles, peers): which participants have each role.
    rank: Integers  # The seat's place in the speaker order.
    talks: NDArray[np.bool_]
    decides: NDArray[np.bool_]


def input_sizes(vocabulary: Vocabulary) -> tuple[int, int]:
    """The numbers of features of a slot and of the context."""
    context = _PLACES * (vocabulary.sweeps + 1) + 3 + 3 * ROLES
    return POSITION + 1 + _HEARD + _ANSWERS * vocabulary.reads_answers, context


def network_inputs(observations: Floats, layout: TurnLayout, vocabulary: Vocabulary) -> Inputs:
    turn = layout.split_observation(observations)
    general, by_peer, by_slot = layout.base.split(turn.base)
    count, (slot_size, context_size) = len(observations), input_sizes(vocabulary)
    attends = by_peer[..., PeerFeature.PARTICIPANT] > 0
    others = attends.sum(1)
    peers = int(others.max())  # Participants come first, and no other peer matters.
    order = turn.peers[:, :peers]
    following = order[..., TurnPeerFeature.NEXT] > 0
    roles = np.concatenate([following[:, None], (attends[:, :peers] & ~following)[:, None]], 1)
    means = (roles / np.maximum(1, roles.sum(2, keepdims=True))).astype(np.float32)

    def by_role(values: Floats) -> Floats:
        """From (batch, peers, slots) to (batch, slots, roles)."""
        return np.asarray(np.einsum("brp,bpt->brt", means, values)).transpose(0, 2, 1)

    def pair(feature: PairFeature) -> Floats:
        start = _PAIRS_START + feature
        return by_slot[..., start : start + peers * _PER_PAIR : _PER_PAIR].transpose(0, 2, 1)

    slots = np.empty((count, layout.base.num_slots, slot_size), np.float32)
    closed = 1 - by_slot[..., SlotFeature.CLEARABLE]
    cost = by_slot[..., SlotFeature.COST] + 2 * closed
    slots[..., 0], slots[..., CLOSED] = cost == 0, closed
    slots[..., POSITION] = 2 * by_slot[..., SlotFeature.POSITION] - 1
    slots[..., 1:CLOSED] = np.minimum(np.maximum((cost[..., None] - _KNOTS[:-1]) / _RAMP_WIDTHS, 0), 1)
    slots[..., NAMED] = by_role(np.maximum(pair(PairFeature.PROPOSED), pair(PairFeature.TOLD)))
    slots[..., NAMED_LAST] = by_role(turn.pairs[:, :peers, :, TurnPairFeature.IN_LAST_SAID])
    heard = [pair(PairFeature.PROPOSED_TO_ME), turn.pairs[:, :peers, :, TurnPairFeature.IN_LAST_HEARD]]
    if vocabulary.reads_answers:
        heard += [pair(PairFeature.ANSWER), pair(PairFeature.COST)]
        slots[..., -1] = by_slot[..., SlotFeature.CONFIRMED]
    for index, values in enumerate(heard):
        slots[..., POSITION + 1 + ROLES * index : POSITION + 1 + ROLES * (index + 1)] = by_role(values)

    # The context: a one-hot of the sweep and the seat's place, 3 features of the meeting, and 3 for each role.
    rank = order[..., TurnPeerFeature.BEFORE_ME].sum(1).astype(np.int64)
    sweep = np.rint(4 * turn.sweep[:, 0]).astype(np.int64)
    taking_part = general[:, GlobalFeature.PARTICIPANT] > 0
    talks = taking_part & (general[:, GlobalFeature.TALK] > 0) & (sweep < vocabulary.sweeps)
    place = np.where(rank == 0, 0, np.where(rank == others, 2, 1))
    context = np.zeros((count, context_size), np.float32)
    context[np.arange(count), _PLACES * np.where(talks, sweep, vocabulary.sweeps) + place] = 1
    news = [by_peer[:, :peers, PeerFeature.IN_INBOX], by_peer[:, :peers, PeerFeature.ASKED_ME]]
    news.append(2 * order[..., TurnPeerFeature.HEARD_COUNT])
    context[:, -3 * ROLES - 3 : -3 * ROLES] = np.array([rank / np.maximum(1, others), others < 2, others > 2]).T
    context[:, -3 * ROLES :] = (means @ np.concatenate([each[..., None] for each in news], 2)).reshape(count, -1)
    return Inputs(slots, context, roles, rank, talks, taking_part & (general[:, GlobalFeature.DECISION] > 0))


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
        (features, context), width, blocks = input_sizes(self.vocabulary), self.size.slot_width, range(self.size.blocks)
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

    def action(self, observation: Floats, layout: TurnLayout) -> Integers:
        """The most likely action."""
        inputs, vocabulary = network_inputs(observation[None], layout, self.vocabulary), self.vocabulary
        outputs, slots = self.outputs(inputs.slots[0], inputs.context[0]), layout.base.num_slots
        said = np.zeros((ROLES, slots + vocabulary.asks), np.int64)
        if inputs.talks[0]:
            logits = outputs[:, 1 : 1 + ROLES * (len(vocabulary.options) - 1)].reshape(slots, ROLES, -1)
            said[:, :slots] = np.where(logits.max(2) > 0, 1 + logits.argmax(2), 0).T  # Saying nothing has logit 0.
            if vocabulary.asks:
                said[:, slots] = outputs[:, -ROLES:].mean(0) > 0
        slot = np.where(inputs.slots[0, :, CLOSED] > 0, -np.inf, outputs[:, 0]).argmax(0, keepdims=True)
        return vocabulary.actions(layout, inputs.roles, said[None], slot).ravel()

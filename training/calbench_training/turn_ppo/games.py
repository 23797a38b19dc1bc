"""Whole-turn games as a Stable-Baselines3 `VecEnv`: the networks' inputs, and the rewards that they learn from.

Prices approximate one round's score linearly, in units of the score times the number of meetings.
"""

from time import perf_counter
from typing import Any, NamedTuple, cast

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from stable_baselines3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn

from calbench_agents.learned import network as networks
from calbench_agents.learned.network import CONTENT, NAMED, NAMED_LAST, POSITION, ROLES, Integers, Vocabulary
from calbench_env import vector_env
from calbench_env.aec import CalBenchEnv
from calbench_env.encoding.layout import Floats, GlobalFeature, SlotFeature
from calbench_env.metrics.leakage import FULL_LEAK, PROPOSAL_LEAK, UNIT
from calbench_env.turns import Say, TurnLayout
from calbench_training.recipe import Recipe, Variant, generator_settings
from calbench_training.sb3.learner import BatchedVecEnv

WORD, MESSAGE, DIFFERENCE = range(3)  # The columns of the prices of talk.
# The slope of squash(x, s) is s / (x + s)^2. It is taken where good teams play: VPS at s / 2, and messages at s.
_VPS_SLOPE, _MESSAGE_SLOPE = 1 / 1.5**2, 1 / 2**2
# In the strict score, a fully exposed slot counts as 0.5 of VPS. A slot whose twin differs is nearly fully exposed.
_VPS_A_SLOT = 0.45
Flags = NDArray[np.bool_]
# The critic's slot features: those of three participants (the first, the middle ones and the last), and three more.
CENTRAL_FEATURES = 3 * (POSITION + 1) + 3


def option_leaks(vocabulary: Vocabulary) -> Floats:
    """The VPS of each of a network's options."""
    leaks = {Say.NOTHING: 0, Say.PROPOSE: PROPOSAL_LEAK}
    return np.array([leaks.get(kind, FULL_LEAK) / UNIT for kind in vocabulary.options[:, 0]], np.float32)


def regrets(observations: Floats, layout: TurnLayout) -> Floats:
    """(games, slots): the squashed cost of each slot above the cheapest that all participants can clear.

    It is 1 for a slot that some participant cannot clear. `observations` are the participants', padded with zeros.
    """
    general, _, by_slot = layout.base.split(layout.split_observation(observations).base)
    present = general[..., GlobalFeature.PARTICIPANT]
    closed = (present[..., None] > by_slot[..., SlotFeature.CLEARABLE]).any(1)
    totals = _cost(by_slot[..., SlotFeature.COST]).sum(1)
    above = np.maximum(0, totals - np.where(closed, np.inf, totals).min(1, keepdims=True))
    scale = np.maximum(1, _cost(general[..., GlobalFeature.MEAN_COST]).sum(1) / present.sum(1))[:, None]
    return np.where(closed, 1, above / (above + scale)).astype(np.float32)


def _cost(levels: Floats) -> Floats:
    """The inverse of `level`."""
    return cast(Floats, np.rint(np.exp(levels * np.float32(3 * np.log(10))) - 1))


class Twins:
    """Estimates exposure. Each seat has a twin whose calendar differs in one random slot, and who gets the same inbox.

    The chance that the twin's messages to a listener differ is proportional to the exposure to that listener. As in the
    exact measure, a twin sees its own earlier messages and not the seat's, so a seat cannot repeat itself for free.
    """

    def __init__(self, games: int, seats: int, slots: int, vocabulary: Vocabulary, rng: np.random.Generator) -> None:
        self.features = np.zeros((games, seats, slots, POSITION), np.float32)
        """The twins' values of the slot features that depend on a seat's own calendar."""
        self.changed = np.zeros((games, seats, slots), np.float32)  # 1 at the slot that differs.
        self.differed = np.zeros((games, seats, ROLES), np.bool_)
        """Whether a twin's messages to a role have differed from its seat's so far in this round."""
        self._has_value = np.isin(vocabulary.options[:, 0], networks.WITH_A_VALUE)
        self._rng = rng

    def draw(self, games: Integers, contents: Floats, has_meeting: Flags) -> None:
        """Draw new twins in some games. The changed slot takes the content of another of the seat's slots."""
        slot = (self._rng.random(has_meeting.shape) - has_meeting).argmax(2)[..., None, None]
        old = np.take_along_axis(contents, slot, 2)
        eligible = (contents != old).any(3) & ~has_meeting
        donor = (self._rng.random(eligible.shape) + eligible).argmax(2)[..., None, None]
        changed = (np.arange(contents.shape[2]) == slot[..., 0]) & eligible.any(2, keepdims=True)
        features = np.zeros_like(self.features[games])
        features[..., CONTENT] = np.where(changed[..., None], np.take_along_axis(contents, donor, 2), contents)
        self.features[games], self.changed[games], self.differed[games] = features, changed, False

    def talk(self, seat: Integers, real: Integers, said: Integers) -> Flags:
        """Record what each acting seat's twin `said`. Return, for each role, whether the `real` message differs."""
        at, slots = (np.arange(len(seat)), seat), self.changed.shape[2]
        differs: Flags = (real != said).any(2)
        differs |= (self._has_value[real[..., :slots]] * self.changed[at][:, None]).any(2)
        named, own = (said[..., :slots] > 0).transpose(0, 2, 1), self.features[at]
        own[..., NAMED] = np.maximum(own[..., NAMED], named)
        own[..., NAMED_LAST] = np.where(np.expand_dims(said.any(2), 1), named, own[..., NAMED_LAST])
        self.features[at] = own
        self.differed[at] |= differs
        return differs


class Outcome(NamedTuple):
    rewards: NDArray[np.float64]  # (games, streams). A stream is the team's rewards, or one seat's individual ones.
    ended: Flags
    success: NDArray[np.float64]  # The success rate of each game that ended.


class SelfPlay:
    """The network plays every seat, in the vector environment."""

    def __init__(self, count: int, seed: int, settings: dict[str, Any]) -> None:
        self.env = vector_env(count, num_threads=1, copy=False, **settings)
        self._individual = self.env.settings.reward_mode == "individual"
        self._seats = self.env.reset(seed=seed)[1]["seat"]

    def observe(self) -> tuple[Floats, Integers, Integers]:
        """The participants' observations in speaker order, the slots that they have chosen, and who is paid."""
        return self.env.participant_observations(), self.env.choices(), self._seats * self._individual

    def step(self, actions: Integers) -> Outcome:
        _, rewards, ended, _, infos = self.env.step(actions)
        self._seats = infos["seat"]
        success = infos["final_info"]["success_rate"][ended] if ended.any() else np.zeros(0)
        return Outcome(rewards.reshape(len(actions), -1), ended, success)


class AmongTeammates:
    """The network plays one seat of each game, and sees only that seat's observation."""

    def __init__(self, count: int, seed: int, settings: dict[str, Any], teammates: str) -> None:
        self.env = vector_env(count, teammates=teammates, num_threads=1, copy=False, **settings)
        self._observations: Any = self.env.reset(seed=seed)[0]

    def observe(self) -> tuple[Floats, Integers, Integers]:
        count = self.env.num_envs
        return self._observations[:, None], np.full((count, 1), -1), np.zeros(count, np.int64)

    def step(self, actions: Integers) -> Outcome:
        self._observations, rewards, ended, _, infos = self.env.step(actions)
        success = infos["final_info"]["success_rate"][ended] if ended.any() else np.zeros(0)
        return Outcome(rewards[:, None], ended, success)


class Step(NamedTuple):
    """What the rollout buffer and the curriculum need to know of a step, beyond what Stable-Baselines3 passes on."""

    outcome: Outcome
    stream: Integers  # The stream that pays the seat that acted.
    price: Floats  # What that seat's own talk cost. It is not in the rewards, since the loss has its exact gradient.
    rank: Integers  # That seat's place in the speaker order.
    differs: Flags  # (games, roles): whether the twin's message differs from the seat's.
    differed_before: Flags  # The same, for the earlier turns of the round.
    round_ended: Flags


class TurnGames(BatchedVecEnv):
    """One kind of game. An action is the seat's choices, the slot that it schedules, and its twin's choices."""

    def __init__(self, recipe: Recipe, variant: Variant, seed: int) -> None:
        assert recipe.turns is not None
        self._settings, self.vocabulary, count = recipe.turns, recipe.vocabulary, recipe.ppo.envs
        team = variant.teammates
        shared_reward = team is None and variant.env.get("reward_mode") != "individual"
        self._by_round, self._leaks = shared_reward and recipe.turns.reward == "round", option_leaks(self.vocabulary)
        settings: dict[str, Any] = variant.env | ({"reward_timing": "final"} if self._by_round else {})
        if team is None:  # In later sweeps every seat would pass.
            settings["max_sweeps"] = min(self.vocabulary.sweeps, settings.get("max_sweeps", self.vocabulary.sweeps))
        game = CalBenchEnv(**settings)
        self._weights, (agents, slots) = game.settings.weights, game.source.shape
        self._meetings = generator_settings(settings).num_meetings
        self._layout = TurnLayout(agents, slots, game.settings.truthful)
        self._seating = SelfPlay(count, seed, settings) if team is None else AmongTeammates(count, seed, settings, team)
        self._rng = np.random.default_rng(seed)
        shape = (count, self._seating.observe()[0].shape[1], slots)
        self._twins = Twins(*shape, self.vocabulary, self._rng) if self._settings.information_price else None
        self._private_order = np.zeros(shape, np.float32)
        self._new_round = np.ones(count, np.bool_)
        self._pressure = 0.0
        self.seconds = 0.0  # The time that the current rollout has spent in the environments.
        self.steps: list[Step] = []  # Those of the current rollout.
        self.rows = slots + self.vocabulary.asks
        boxes = [(key, spaces.Box(-np.inf, np.inf, rows.shape[1:])) for key, rows in sorted(self._observe().items())]
        choices = [len(self.vocabulary.options)] * (ROLES * self.rows)
        super().__init__(count, spaces.Dict(boxes), spaces.MultiDiscrete([*choices, slots, *choices]))

    def begin_rollout(self, pressure: float) -> None:
        """At a pressure of 0, talk is free and each seat sees the slots in a private order. At 1, the game is real."""
        self.steps.clear()
        self.seconds = 0.0
        if not self._by_round and isinstance(self._seating, SelfPlay) and (pressure != self._pressure or not pressure):
            talk = {name: pressure * getattr(self._weights, name) for name in ("vps", "messages")}
            self._seating.env.update_settings(weights=dict(self._weights) | talk)
        self._pressure = pressure

    def reset(self) -> VecEnvObs:
        """The games are already under way, and restart by themselves."""
        return self._observe()

    def step_wait(self) -> VecEnvStepReturn:
        inputs, count, size = self._inputs, self.num_envs, ROLES * self.rows
        listens = (inputs.talks[:, None] & inputs.roles.any(2))[..., None]
        said, twin = (self._actions[:, at : at + size].reshape(count, ROLES, -1) * listens for at in (0, size + 1))
        slot, listeners = self._actions[:, size], inputs.roles.sum(2)
        before = differs = np.zeros((count, ROLES), np.bool_)
        if self._twins is not None and self._pressure:
            before = self._twins.differed[np.arange(count), self._acting]
            differs = self._twins.talk(self._acting, said, twin)
        unnamed = 1 - inputs.slots[..., NAMED].transpose(0, 2, 1)
        words = (self._leaks[said[..., : unnamed.shape[2]]] * unnamed).sum(2)
        amounts = np.stack([words, said.any(2), differs & ~before], 2) * listeners[..., None]
        price = (amounts.sum(1) * self._prices).sum(1)

        actions, start = self.vocabulary.actions(self._layout, inputs.roles, said, slot), perf_counter()
        outcome = self._seating.step(actions)
        self.seconds += perf_counter() - start
        among_teammates = isinstance(self._seating, AmongTeammates)
        self._new_round = inputs.decides & (among_teammates | (inputs.rank == listeners.sum(1)))
        scaled = outcome._replace(rewards=outcome.rewards * self._meetings)
        outcome = self._round_outcome(slot) if self._by_round else scaled
        self.steps.append(Step(outcome, self._stream, price, self._acting, differs, before, self._new_round))
        return self._observe(), outcome.rewards.sum(1), outcome.ended, [{}] * count

    def _round_outcome(self, slot: Integers) -> Outcome:
        """Treat each round as an episode. Leaving out the later rounds takes much of the noise out of its reward."""
        weights, ended, regret = self._weights, self._new_round, self._regrets[np.arange(self.num_envs), slot]
        agreed = ((self._choices == slot[:, None]) | (self._choices < 0)).all(1) & (regret < 1)
        # Until talk works, costs count for little beside failure.
        scale = 1 + (self._meetings - 1) * self._pressure
        failure = weights.failure * (1 + (self._meetings * self._settings.failure_price - 1) * self._pressure)
        rewards = np.where(agreed, -scale * (weights.excess + weights.worst) * regret, -failure) * ended
        return Outcome(rewards[:, None], ended, agreed[ended].astype(np.float64))

    def _observe(self) -> dict[str, Any]:
        start = perf_counter()
        observations, self._choices, self._stream = self._seating.observe()
        self.seconds += perf_counter() - start
        count, seats = observations.shape[:2]
        everyone = networks.network_inputs(observations.reshape(count * seats, -1), self._layout, self.vocabulary)
        slots = everyone.slots.reshape(count, seats, *everyone.slots.shape[1:])
        general, _, by_slot = self._layout.base.split(self._layout.split_observation(observations).base)
        self._acting = general[..., GlobalFeature.MY_TURN].argmax(1)
        if len(fresh := np.flatnonzero(self._new_round)):
            self._private_order[fresh] = self._rng.uniform(-1, 1, self._private_order[fresh].shape)
            if self._twins is not None:
                self._twins.draw(fresh, slots[fresh][..., CONTENT], by_slot[..., SlotFeature.MEETING][fresh] > 0)
            self._new_round = np.zeros(count, np.bool_)
        # If seats shared the true order from the start, they would all settle on the lowest slot, and never talk.
        if (private := max(0.0, 1 - 1.5 * self._pressure)) > 0:
            slots[..., POSITION] += private * (self._private_order - slots[..., POSITION])
        at = np.arange(count) * seats + self._acting
        inputs = self._inputs = networks.Inputs(*(part[at] for part in everyone))
        if self._by_round or self._settings.central_critic:
            self._regrets = regrets(observations, self._layout)
        listeners = inputs.roles.sum(2)
        self._prices = self._talk_prices(listeners.sum(1))
        observed = {
            "slots": inputs.slots,
            "context": inputs.context,
            "listeners": listeners * inputs.talks[:, None],
            "decides": inputs.decides[:, None],
            "prices": self._prices,
            "round": general[np.arange(count), self._acting, GlobalFeature.ROUND, None],
        }
        if self._settings.central_critic:
            observed["central"] = self._central(slots, listeners.sum(1))
        if self._twins is not None:
            twin = np.arange(count), self._acting
            observed |= {"twin": self._twins.features[twin], "changed": self._twins.changed[twin]}
        return {key: np.asarray(value, np.float32) for key, value in observed.items()}

    def _talk_prices(self, others: Integers) -> Floats:
        """(games, 3): the price of a unit of VPS, of a message, and of a listener who can tell the twin apart."""
        slots, settings = self._layout.num_slots, self._settings
        vps = self._weights.vps * _VPS_SLOPE / (0.5 * slots)
        prices = np.array([vps, self._weights.messages * _MESSAGE_SLOPE / 3, vps * slots * _VPS_A_SLOT])
        shared = np.asarray(prices / np.maximum(1, others)[:, None], np.float32) * np.float32(self._pressure)
        multiples = self._by_round * settings.word_price, self._by_round, settings.information_price
        return cast(Floats, shared * np.array(multiples, np.float32))

    def _central(self, slots: Floats, last: Integers) -> Floats:
        """The critic sees every participant's calendar and talk, each slot's regret, and the choices made so far."""
        own, seats = slots[..., : POSITION + 1], np.arange(slots.shape[1])
        middle = (seats > 0) & (seats < last[:, None])
        middles = np.einsum("bs,bstf->btf", (middle / np.maximum(1, middle.sum(1))[:, None]).astype(np.float32), own)
        chosen = (self._choices[..., None] == np.arange(slots.shape[2])).sum(1) / np.maximum(1, last)[:, None]
        more = np.stack([2 * self._regrets, self._regrets < 0.01, chosen], 2, dtype=np.float32)
        return np.concatenate([own[:, 0], middles, own[np.arange(len(last)), last], more], 2)

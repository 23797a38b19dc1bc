"""The trainer's curriculum and the round's reward, as wrappers of the vector environment, for other algorithms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv, VectorWrapper
from numpy.typing import ArrayLike, NDArray

from calbench_env.encoding import SlotFeature
from calbench_env.errors import FieldError, InputError, require_integer
from calbench_env.metrics.leakage import UNIT
from calbench_env.turns import TurnLayout
from calbench_env.vector.arrays import DECISION, MEETING, NONE, OVER, TALK, Array, Games, GameState, game_at
from calbench_env.vector.env import CalBenchVectorEnv, StepResult
from calbench_env.vector.numba_adapter import by_reference, compiled, entry_point
from calbench_training.ppo import channels, prices  # Importing a module makes Numba's cache follow its package.
from calbench_training.ppo.arrays import TERMS
from calbench_training.ppo.regret import move_regret, write_regrets
from calbench_training.recipe import Curriculum, Turns


class _Wrapper(VectorWrapper):
    _other: Any = None  # The other of the two wrappers, if they are stacked.

    def __init__(self, env: VectorEnv[Any, Any, Any]) -> None:
        name, base = type(self).__name__, getattr(env, "unwrapped", env)
        if not isinstance(base, CalBenchVectorEnv):
            raise InputError(f"{name} needs a vector_env() in self-play or with compiled teammates")
        if base.turn_layout is None:
            raise FieldError("actions", f'should be "turns" for {name}')
        super().__init__(env)
        self._base, self._self_play = base, base._teammates is None
        self._layout: TurnLayout = base.turn_layout
        ours = [layer for layer in _layers(env) if isinstance(layer, _Wrapper)]
        if any(isinstance(layer, type(self)) for layer in ours):
            raise InputError(f"the environment already has a {name}")
        for layer in ours:
            self._other, layer._other = layer, self

    def __getattr__(self, name: str) -> Any:
        """Gymnasium's wrappers would hide `state()` and the like."""
        for layer in () if name == "env" or name.startswith("_") else _layers(self.env):
            if hasattr(layer, name):
                return getattr(layer, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def _layers(env: Any) -> Iterator[Any]:
    yield env
    if isinstance(env, VectorWrapper):
        yield from _layers(env.env)


class CurriculumWrapper(_Wrapper):
    """Makes the game easy at first, and the real one by the end of `steps` turns, counted over all games.

    `schedules` are the settings of `calbench_training.recipe.Curriculum`, but for `noise`. Talk starts free. Self-play
    also starts with few sweeps, and may have a narrow `channel`. To resume, give the turns taken so far as `start`.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], steps: int, *, start: int = 0, **schedules: Any) -> None:
        self.curriculum = Curriculum(**schedules)
        """The schedules. Its `exploration(progress)` is for your own entropy bonus."""
        self._steps, self._taken = require_integer("steps", steps, 1), require_integer("start", start, 0)
        if self.curriculum.noise:
            raise FieldError("noise", "is only for the trainer; CurriculumWrapper garbles no turns")
        if self.curriculum.channel != "open" and getattr(getattr(env, "unwrapped", env), "_teammates", None):
            raise FieldError("channel", "is only for self-play, since teammates need their messages")
        super().__init__(env)
        self._real = self._base.settings

    @property
    def progress(self) -> float:
        """The share of `steps` that has been taken."""
        return min(1.0, self._taken / self._steps)

    @property
    def pressure(self) -> float:
        """The share of its price that talk has now."""
        return self.curriculum.pressure(self.progress)

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Restart games. The curriculum keeps its progress."""
        self._follow_schedules()
        return self.env.reset(seed=seed, options=options)

    def step(self, actions: ArrayLike) -> StepResult:
        """Play what the channel carries of each turn. New sweeps and weights apply from each game's next episode."""
        if (channel := self.curriculum.channel_at(self.progress)) != "open":
            actions = self._base._checked(actions)[1].copy()
            lost = self.np_random.random(self.num_envs) < self.curriculum.loss_at(self.progress)
            _narrow(self._base.engine.games, channels.CHANNELS.index(channel), lost, actions)
        self._follow_schedules()
        result: StepResult = self.env.step(actions)
        self._taken += self.num_envs
        return result

    def update_settings(self, **changes: Any) -> None:
        """Change the real game, which the curriculum leads to."""
        self._base.update_settings(**{"max_sweeps": self._real.max_sweeps, "weights": self._real.weights} | changes)
        self._real = self._base.settings

    def _follow_schedules(self) -> None:
        sweeps = self.curriculum.sweeps(self.progress, self._real.max_sweeps, self._self_play)
        weights, now = dict(self._real.weights), self._base.settings
        if self._other is None:  # The round's reward prices talk itself, so the infos can keep the real score.
            weights |= prices.talk_weights(self._real.weights, self.pressure)
        if (sweeps, weights) != (now.max_sweeps, dict(now.weights)):
            self._base.update_settings(max_sweeps=sweeps, weights=weights)


class RoundRewardWrapper(_Wrapper):
    """Pays each turn at once for its talk and for the regret of the slot that it picks, and each round for a failure.

    `info["round_ended"]` marks the steps at which to cut returns. The prices of VPS and of a failure are multiples of
    those in the score. With a `CurriculumWrapper`, inside or outside, failures are cheap and picking the others' slot
    has a bonus until talk has its price. The reward depends on hidden calendars, so never make it a policy's input.
    """

    def __init__(self, env: VectorEnv[Any, Any, Any], *, word_price: float = 1.0, failure_price: float = 1.0) -> None:
        self._turns, self._terms = Turns(word_price=word_price, failure_price=failure_price), np.zeros(1, TERMS)
        super().__init__(env)
        self._individual = self._base.settings.reward_mode == "individual"
        self._terms[["self_play", "individual"]] = self._self_play, self._individual

    def regrets(self) -> NDArray[np.float64]:
        """Return each slot's regret, with shape (games, slots). It is for critics.

        That is x / (x + the mean cost of an errand), where x is what the participants would pay for the slot above the
        cheapest. With individual rewards, only the seat to act counts. A slot that one of them cannot clear has 1.
        """
        regrets = np.zeros((self.num_envs, self._layout.num_slots))
        _write_all_regrets(self._base._games(), self._individual, regrets)
        return regrets

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        """Restart games."""
        observations, infos = self.env.reset(seed=seed, options=options)
        return observations, infos | {"round_ended": np.zeros(self.num_envs, np.bool_), "_round_ended": infos["_seat"]}

    def step(self, actions: ArrayLike) -> StepResult:
        """Play one turn in each game. Only the rewards and `round_ended` differ from the wrapped environment's."""
        turns, games, terms = self._base._checked(actions)[1], self._base.engine.games, self._terms
        real, pressure = (self._other._real, self._other.pressure) if self._other else (self._base.settings, 1.0)
        prices.write_prices(terms, real.weights, self._turns, pressure)
        at, before, meetings = np.arange(self.num_envs), games.game.copy(), games.counts["new"].copy()
        seat, playing = before["agent"], before["phase"] != OVER
        said, attends = games.seats[at, seat], games.guests["attends"][at, before["round"]]
        booked, paid = (games.calendars["kind"][at, seat] == MEETING).sum(1), np.zeros(self.num_envs)
        _pay_for_slots(games, terms, turns, np.empty(self._layout.num_slots), paid)

        observations, _, ended, truncated, infos = self.env.step(turns)

        # A seat that has talked always has another turn in the round, so its game cannot have restarted.
        now, links = games.seats[at, seat], np.maximum(1, attends.sum(1) - 1) * meetings
        word, message = prices.unit_prices(terms, self._layout.num_slots, links)
        price = word * (now["leaked"] - said["leaked"]) / UNIT + message * (now["sent"] - said["sent"])
        paid -= np.where(before["phase"] == TALK, price, 0)
        round_ended = playing & (ended | (games.game["round"] != before["round"]))
        in_all = np.rint((1 - self._base.engine.setup.results["success_rate"]) * meetings)
        failures = playing * (np.where(ended, in_all, games.game["failed"]) - before["failed"])
        if not self._individual:
            rewards = paid - terms["failure"] * failures
        elif self._self_play:
            rewards = attends * -(terms["failure"] * failures)[:, None]
            rewards[at, seat] += paid
        else:  # The step may span the teammates' rounds too, so only the seat's calendar tells whether its own failed.
            missed = round_ended & attends[at, seat] & (self._booked(seat, ended) == booked)
            rewards = paid - terms["failure"] * missed
        infos = infos | {"round_ended": round_ended, "_round_ended": np.ones(self.num_envs, np.bool_)}
        return observations, rewards, ended, truncated, infos

    def _booked(self, seat: Array, ended: Array) -> Array:
        """The number of meetings on each learner's calendar, in the game that it has just played in."""
        engine, base = self._base.engine, self._layout.base
        booked = (engine.games.calendars["kind"][np.arange(self.num_envs), seat] == MEETING).sum(1)
        if engine.setup.same_step:
            last = engine.setup.final.observations[ended, : base.num_features]
            booked[ended] = base.split(last)[2][..., SlotFeature.MEETING].sum(1)
        return booked


@entry_point
def _narrow(games: Games, channel: int, lost: Array, turns: Array) -> None:
    for at in range(len(turns)):
        channels.narrow(by_reference(game_at(games, at)), channel, lost[at], turns[at])


@entry_point
def _write_all_regrets(games: Games, individual: bool, regrets: Array) -> None:
    for at in range(len(regrets)):
        write_regrets(by_reference(game_at(games, at)), individual, regrets[at])


@entry_point
def _pay_for_slots(games: Games, terms: Array, turns: Array, regrets: Array, paid: Array) -> None:
    for at in range(len(turns)):
        s = by_reference(game_at(games, at))
        if s.game.phase == DECISION:
            paid[at] = _decision_reward(s, terms[0], turns[at, -3] - 1, regrets)
        for slot in range(len(regrets) if s.game.phase == TALK else 0):
            target, seat = turns[at, -1], s.game.agent
            # A move is charged to the first seat that asks for it, and the slot's regret then leaves it out.
            if s.calendars[seat, slot].kind == MEETING and slot != target != s.cells[seat, slot].asked_target:
                paid[at] -= terms[0].regret * move_regret(s, slot, turns[at], terms[0].individual)


@compiled
def _decision_reward(s: GameState, terms: Array, picked: int, regrets: Array) -> float:
    size = s.meetings[s.game.round].size if terms.self_play else 1
    if picked == NONE:  # To decline is like picking a slot that cannot be cleared.
        return prices.decision_reward(terms, 1.0, 0.0, 0, len(regrets), size)
    write_regrets(s, terms.individual, regrets)
    agreed = 1.0 * (size == 1 and s.seats[s.game.agent].confirmed == picked)
    for guest in s.guests[s.game.round, : size if size > 1 else 0]:
        agreed += (s.seats[guest.speaker].choice == picked) / (size - 1)
    return prices.decision_reward(terms, regrets[picked], agreed, picked, len(regrets), size)

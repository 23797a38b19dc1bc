"""The games of training. With the round's reward, each round is an episode."""

from collections.abc import Callable
from time import perf_counter
from typing import Any

import numpy as np

from calbench_env import vector_env
from calbench_env.metrics.score import Weights
from calbench_env.vector.arrays import NONE
from calbench_env.vector.env import CalBenchVectorEnv
from calbench_env.vector.kernel import KEEP, PLAY
from calbench_training.ppo import steps
from calbench_training.ppo.arrays import PLACE, TERMS, TOTALS, Rows, Table
from calbench_training.ppo.channels import CHANNELS, OPEN
from calbench_training.ppo.prices import option_leaks, talk_weights, write_prices
from calbench_training.recipe import Recipe, Variant, generator_settings

_FAILURE_MARK = 10**6  # The environment charges this for a failure, so that failures can be read off its rewards.

OnStep = Callable[["Games", Any, Any, Any, Any, Any], object]
"""It is given the games, the actions, and the environment's observations, rewards by stream, terminations and infos."""


class Games:
    """One variant of the game, in a vector environment."""

    def __init__(self, recipe: Recipe, variant: Variant, count: int, seed: int, progress: float) -> None:
        self.variant, self._turns, self._rng = variant, recipe.turns, np.random.default_rng(seed)
        self._curriculum, self._weights = recipe.curriculum_of(variant), Weights(**variant.env.get("weights", {}))
        self._last_sweep = recipe.last_sweep(variant)
        self_play, individual = variant.teammates is None, variant.env.get("reward_mode") == "individual"
        settings = variant.env | {"actions": "turns", "teammates": variant.teammates, "num_threads": 1, "copy": False}
        if recipe.turns.reward == "round":  # A failure must show in the step that ends its round.
            settings["reward_timing"] = "dense"
        self.env = vector_env(count, seed=seed, **settings)
        compiled = isinstance(self.env, CalBenchVectorEnv)
        by_round = recipe.turns.reward == "round" and (compiled or individual)
        twinned = by_round and compiled and recipe.turns.information_price > 0
        self._twins = vector_env(count, seed=seed + 1, **settings) if twinned else None

        agents, slots = self.shape = (self.env.layout.num_peers + 1, self.env.layout.num_slots)
        terms, actions = np.zeros(1, TERMS), np.zeros(self.env.action_space.shape or (), np.int64)
        facts = recipe.turns.sweeps, self_play, individual, by_round, generator_settings(variant.env).num_meetings
        terms[["sweeps", "self_play", "individual", "by_round", "meetings"]] = facts
        self._table = Table(
            np.zeros(count, PLACE),
            np.zeros((count, agents if individual and self_play else 1), np.int64),
            np.zeros((count, agents), np.bool_),
            np.zeros((count, slots)),
            actions,
            actions.copy(),
            terms,
            recipe.vocabulary.options.ravel(),
            option_leaks(recipe.vocabulary),
        )
        self.seats = self._table.places["seat"]  # Whose turn it was in each game, at the latest `observe`.
        self.begin(progress)
        self._observations = self.env.reset()[0]
        self._table.places["new_round"] = True
        if self._twins:
            self._twins.reset()

    def begin(self, progress: float) -> None:
        """Begin a rollout, at this share of the training."""
        curriculum, weights, turns, terms = self._curriculum, self._weights, self._turns, self._table.terms
        pressure, self_play = curriculum.pressure(progress), self.variant.teammates is None
        paid = dict(weights) | talk_weights(weights, 1 if terms["by_round"] else pressure) | {"failure": _FAILURE_MARK}
        sweeps = curriculum.sweeps(progress, self._last_sweep, self_play)
        if (sweeps, paid) != (self.env.settings.max_sweeps, dict(self.env.settings.weights)):
            self.env.update_settings(max_sweeps=sweeps, weights=paid)
        terms["channel"] = CHANNELS.index(curriculum.channel_at(progress, self_play))
        terms["noise"] = noise = curriculum.noise * (progress >= curriculum.channel_opens)
        terms["defers"] = turns.defers and (not self_play or noise > 0)
        terms["moves"] = "move" in turns.statements and terms["channel"] == OPEN
        terms["drop_chance"] = curriculum.loss_at(progress)
        write_prices(terms, weights, turns, pressure)
        self._table.last[:], self._table.places["latest"], self._table.places["live"] = NONE, NONE, False
        self.seconds = 0.0  # What this rollout has spent in the environments.

    def take_totals(self) -> dict[str, float]:
        """The totals since the last call."""
        totals = {name: self._table.terms[name].item() for name in TOTALS}
        self._table.terms[list(TOTALS)] = 0
        return totals

    def observe(self, rows: Rows, count: int) -> int:
        if not isinstance(self.env, CalBenchVectorEnv):
            self.seats[:] = self.env.get_attr("seat")
        return steps.observe(rows, count, self._table, self._observations, *self._states())

    def step(self, rows: Rows, gumbels: Any, on_step: OnStep | None) -> None:
        table, draws = self._table, self._rng.random((self.env.num_envs, steps.DRAWS))
        steps.act(rows, table, self._observations, gumbels, draws, *self._states())
        start = perf_counter()
        if self._twins and table.places["live"].any():
            self._twins.engine.setup.rules[:] = self.env.engine.setup.rules
            self._twins.engine.step(np.where(table.places["live"], PLAY, KEEP), table.twin_actions)
        if on_step is None and isinstance(self.env, CalBenchVectorEnv):  # This skips the checks and the infos.
            step, _ = self.env.engine.step(np.full(len(draws), PLAY), table.actions)
            self._observations, rewards, ended = step.out.observations, step.rewards, step.ended
        else:
            self._observations, rewards, ended, _, infos = self.env.step(table.actions)
        self.seconds += perf_counter() - start
        failures = np.rint(rewards.reshape(len(draws), -1) / -_FAILURE_MARK)
        rewards = rewards.reshape(failures.shape) + failures * (_FAILURE_MARK - self._weights.failure)
        steps.settle(rows, table, rewards, failures, ended, *self._states())
        if on_step is not None:
            on_step(self, table.actions, self._observations, rewards, ended, infos)

    def _states(self) -> tuple[Any, Any]:
        engine = getattr(self.env, "engine", None)
        return engine and engine.games, self._twins and self._twins.engine.games

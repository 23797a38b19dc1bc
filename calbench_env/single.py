"""One learning seat among other policies, as a Gymnasium environment."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import gymnasium
import numpy as np
from numpy.typing import NDArray

from calbench_env.aec import CalBenchEnv, Observation, StepAction
from calbench_env.encoding.layout import Layout
from calbench_env.errors import FieldError, InputError, require_integer, require_seat
from calbench_env.metrics.results import Metrics
from calbench_env.rules.game import Player, play_to_end
from calbench_env.rules.player import View
from calbench_env.settings import read_options
from calbench_env.turns import TurnLayout

_MAX_DRAWS = 1000
_Obs = TypeVar("_Obs")
_Action = TypeVar("_Action")

PolicyMaker = Callable[[], Player]
TeammateLoader = Callable[[Any], tuple[Sequence[PolicyMaker], Sequence[str]]]
"""Turns `teammates`, as a user gives it, into a policy factory and a name for each other seat."""


class BaseSeatEnv(gymnasium.Env[_Obs, _Action]):
    """A single-agent environment in which policies play the other seats of `aec`, which is numeric or in words.

    If `seat` is None, each game picks the learner's seat at random among the agents who attend a meeting.
    """

    metadata = {key: CalBenchEnv.metadata[key] for key in ("render_modes", "render_fps")}  # noqa: RUF012

    def __init__(self, aec: Any, teammates: Any, seat: int | None, load: TeammateLoader) -> None:
        names = aec.possible_agents
        self.aec = aec
        self.metadata = dict(self.metadata)  # Gymnasium 1.2's vector environments write their autoreset mode into it.
        self.observation_space = aec.observation_space(names[0])
        self.action_space = aec.action_space(names[0])
        self.render_mode = aec.render_mode
        self._default_seat = None if seat is None else require_seat("seat", seat, len(names))
        self.seat = self._default_seat or 0
        """The learner's seat in this game."""
        self._name = names[self.seat]
        self._load, self._default_team = load, load(teammates)
        self.partners = tuple(self._default_team[1])
        """The names of this game's teammates, in the order of their seats. A population's is its member's id."""
        self._policies: list[Player | None] = []  # None in the learner's seat.
        self._has_population = False

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[_Obs, dict[str, Any]]:
        """Start a game and play up to the learner's turn. Options, for this game only: scenario, seat, teammates."""
        given = read_options(options, ("scenario", "seat", "teammates"))
        scenario, seat = given.get("scenario"), self._default_seat
        if "seat" in given:
            seat = require_seat("seat", given["seat"], len(self.aec.possible_agents))
        teammates, names = self._load(given["teammates"]) if "teammates" in given else self._default_team
        super().reset(seed=None if seed is None else require_integer("seed", seed, 0))
        # A game in which the learner gets no turn cannot be an episode.
        for _ in range(_MAX_DRAWS if scenario is None else 1):
            self.aec.reset(seed=seed, options={"scenario": scenario})
            seed, self.partners = None, tuple(names)
            self._take_seats(seat, teammates)
            play_to_end(self.aec.game, self._policies, self.aec.step)
            if not self.aec.game.over:
                return self.aec.observe(self._name), self._info()
        raise FieldError("seat", f"agent {self.seat} attends no meeting and gets no turn; choose another seat")

    def step(self, action: _Action) -> tuple[_Obs, float, bool, bool, dict[str, Any]]:
        """Play one action of the learner, then the teammates' turns until the learner is to act again."""
        if self.aec.game.over:
            raise InputError("the game is over; call reset()")
        self.aec.step(action)
        play_to_end(self.aec.game, self._policies, self.aec.step)
        reward = self.aec._cumulative_rewards[self._name]  # PettingZoo's sum since the seat's own step.
        return self.aec.observe(self._name), reward, self.aec.game.over, False, self._info()

    def view(self) -> View:
        """Return the learner's typed `View`."""
        return cast(View, self.aec.view(self._name))

    def metrics(self) -> Metrics:
        """Return the team's metrics so far. They depend on hidden calendars."""
        return cast(Metrics, self.aec.metrics())

    def render(self) -> Any:
        return self.aec.render()

    def _take_seats(self, seat: int | None, teammates: Sequence[PolicyMaker]) -> None:
        attendees = self.aec.game.scenario.attendees
        self.seat = attendees[self.np_random.integers(len(attendees))] if seat is None else seat
        self._name = self.aec.possible_agents[self.seat]
        others = [make() for make in teammates]
        for policy in others:
            if hasattr(policy, "reset"):
                policy.reset(int(self.np_random.integers(2**32)))
        self._policies = [*others[: self.seat], None, *others[self.seat :]]
        self._has_population = any(hasattr(policy, "drawn") for policy in others)
        self.partners = tuple(getattr(each, "drawn", name) for each, name in zip(others, self.partners, strict=True))

    def _info(self) -> dict[str, Any]:
        info = {"seat": self.seat, **self.aec.info(self._name)}
        return info | {"partners": self.partners} if self.aec.game.over and self._has_population else info


class SeatEnv(BaseSeatEnv[Observation, StepAction]):
    """One seat with numeric observations and actions, among other policies. See docs/guides/training.md."""

    aec: CalBenchEnv

    @property
    def layout(self) -> Layout:
        """The layout of integer actions and their observations."""
        return self.aec.layout

    @property
    def turn_layout(self) -> TurnLayout | None:
        """The layout of actions and observations with `actions="turns"`, and otherwise None."""
        return self.aec.turn_layout

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the learner's action mask. sb3-contrib looks for a method of this name."""
        if self.turn_layout:  # Every choice of every entry is playable.
            return np.ones(self.turn_layout.nvec.sum(), np.bool_)
        return np.asarray(self.aec.observe(self._name)["action_mask"], np.bool_)

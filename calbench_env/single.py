"""One learning seat among other policies, as a Gymnasium environment."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import gymnasium
import numpy as np
from numpy.typing import NDArray

from calbench_env.aec import CalBenchEnv, Observation, StepAction
from calbench_env.errors import FieldError, InputError, require_integer, require_seat
from calbench_env.metrics.results import Metrics
from calbench_env.reset_options import read_options
from calbench_env.rules.player import Player as Player
from calbench_env.rules.player import turn_of
from calbench_env.rules.view import View
from calbench_env.turns import TurnLayout

_MAX_DRAWS = 1000
_Observation = TypeVar("_Observation")
_Action = TypeVar("_Action")


PolicyMaker = Callable[[], Player]
TeammateLoader = Callable[[Any], tuple[Sequence[PolicyMaker], Sequence[str]]]
"""Turns the `teammates` option of `reset` into a policy factory and a name for each other seat."""


def take_turn(env: CalBenchEnv, policy: Player) -> None:
    """Let a policy play the turn of the seat that is to act."""
    env.step(turn_of(policy, env.view()))


def play_out(env: CalBenchEnv, policies: Sequence[Player]) -> None:
    """Play the game to its end, with a policy for each seat, and remove the agents as a PettingZoo loop does."""
    env.play_out(policies)
    remove_agents(env)


def remove_agents(env: CalBenchEnv) -> None:
    """Take each terminated agent's last step."""
    while env.agents:
        env.step(None)


class BaseSeatEnv(gymnasium.Env[_Observation, _Action]):
    """A single-agent environment in which policies play the other seats of `aec`, which is numeric or in words.

    `teammates` holds a policy factory for each other seat, in ascending order, which is called for every game. If
    `seat` is None, each game picks the learner's seat at random among the agents who attend a meeting.
    """

    metadata = {key: CalBenchEnv.metadata[key] for key in ("render_modes", "render_fps")}  # noqa: RUF012

    def __init__(
        self,
        aec: Any,
        teammates: Sequence[PolicyMaker],
        seat: int | None = None,
        load_teammates: TeammateLoader | None = None,
    ) -> None:
        names = aec.possible_agents
        self.aec = aec
        self.metadata = dict(self.metadata)  # Gymnasium 1.2's vector environments write their autoreset mode into it.
        self.observation_space = aec.observation_space(names[0])
        self.action_space = aec.action_space(names[0])
        self.render_mode = aec.render_mode
        self._default_seat = None if seat is None else require_seat("seat", seat, len(names))
        self.seat = self._default_seat or 0
        """The learner's seat in this game."""
        self._default_teammates = teammates
        self._load_teammates = load_teammates
        self._given_names: Sequence[str] = ()  # Those of this game's teammates, if `reset` was given any.
        self._policies: dict[int, Player] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[_Observation, dict[str, Any]]:
        """Start a game, and play the teammates' turns until the learner's first turn.

        The options `scenario`, `seat` and `teammates` apply to this game only.
        """
        given = read_options(options, ("scenario", "seat", "teammates"))
        scenario, seat = given.get("scenario"), self._default_seat
        if "seat" in given:
            seat = require_seat("seat", given["seat"], len(self.aec.possible_agents))
        teammates, names = self._teammates_for(given.get("teammates"))
        super().reset(seed=None if seed is None else require_integer("seed", seed, 0))
        # A game in which the learner gets no turn cannot be an episode.
        for _ in range(_MAX_DRAWS if scenario is None else 1):
            self.aec.reset(seed=seed, options={"scenario": scenario})
            seed, self._given_names = None, names
            self._take_seats(seat, teammates)
            self._play_others()
            if not self.aec.game.over:
                return self.aec.observe(self._name), self._info()
        raise FieldError("seat", f"agent {self.seat} attends no meeting and gets no turn; choose another seat")

    def step(self, action: _Action) -> tuple[_Observation, float, bool, bool, dict[str, Any]]:
        """Play one action of the learner, then the teammates' turns until the learner is to act again."""
        if self.aec.game.over:
            raise InputError("the game is over; call reset()")
        self.aec.step(action)
        reward = self.aec.rewards[self._name] + self._play_others()
        return self.aec.observe(self._name), reward, self.aec.game.over, False, self._info()

    def view(self) -> View:
        """Return the learner's typed `View`."""
        view: View = self.aec.view(self._name)
        return view

    def metrics(self) -> Metrics:
        """Return the team's metrics so far. They depend on hidden calendars."""
        metrics: Metrics = self.aec.metrics()
        return metrics

    def render(self) -> Any:
        """Render the game as an image or as text, as `render_mode` says."""
        return self.aec.render()

    @property
    def _name(self) -> str:
        return str(self.aec.possible_agents[self.seat])

    def _teammates_for(self, option: Any) -> tuple[Sequence[PolicyMaker], Sequence[str]]:
        if option is None:
            return self._default_teammates, ()
        if self._load_teammates is None:
            raise FieldError("teammates", "is an option only of an environment from gymnasium.make or text_seat_env")
        return self._load_teammates(option)

    def _take_seats(self, seat: int | None, teammates: Sequence[PolicyMaker]) -> None:
        scenario = self.aec.game.scenario
        attendees = scenario.attendees
        self.seat = attendees[self.np_random.integers(len(attendees))] if seat is None else seat
        others = [other for other in range(scenario.num_agents) if other != self.seat]
        self._policies = {other: make() for other, make in zip(others, teammates, strict=True)}
        for policy in self._policies.values():
            if hasattr(policy, "reset"):
                policy.reset(int(self.np_random.integers(2**32)))

    def _play_others(self) -> float:
        """Play the teammates' turns, and return the reward that the learner received during them."""
        game, name, reward = self.aec.game, self._name, 0.0
        while not game.over and game.agent != self.seat:
            take_turn(self.aec, self._policies[game.agent])
            reward += self.aec.rewards[name]
        return reward

    def _info(self) -> dict[str, Any]:
        return {"seat": self.seat, **self.aec.info(self._name)}


class SeatEnv(BaseSeatEnv[Observation, StepAction]):
    """One seat with numeric observations and actions, among other policies. See docs/guides/training.md."""

    aec: CalBenchEnv
    turn_layout: TurnLayout | None = None

    def __init__(
        self,
        aec: CalBenchEnv,
        teammates: Sequence[PolicyMaker],
        seat: int | None = None,
        load_teammates: TeammateLoader | None = None,
    ) -> None:
        super().__init__(aec, teammates, seat, load_teammates)
        self.layout = aec.layout
        self.turn_layout = aec.turn_layout

    def action_masks(self) -> NDArray[np.bool_]:
        """Return the learner's action mask. sb3-contrib looks for a method of this name."""
        if self.turn_layout:  # Every choice of every entry is playable.
            return np.ones(self.turn_layout.nvec.sum(), np.bool_)
        mask: NDArray[np.int8] = self.aec.observe(self._name)["action_mask"]
        return mask.astype(np.bool_)

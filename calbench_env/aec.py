"""The game as a PettingZoo AEC environment."""

import operator
import warnings
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property
from numbers import Number
from typing import Any, NoReturn

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray
from pettingzoo import AECEnv

from calbench_env.encoding.encoder import Encoder, IllegalActionError
from calbench_env.encoding.features import encode_state, state_size
from calbench_env.encoding.layout import HIGH, LOW, Floats, Layout
from calbench_env.errors import InputError, brief, require_known
from calbench_env.metrics.results import Metrics
from calbench_env.metrics.score import Scorecard
from calbench_env.oracle import solve
from calbench_env.render import render_image, render_text, transcript
from calbench_env.rules.game import Game, Player, play_to_end
from calbench_env.rules.player import Turn, View
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import ScenarioSource
from calbench_env.settings import ENV_SETTINGS, EnvSettings, read_options
from calbench_env.turns import TurnEncoder, TurnLayout
from calbench_env.version import ENV_VERSION

Observation = Any  # A dict of `observation` and `action_mask`, or with whole turns one array.
StepAction = int | np.integer[Any] | NDArray[np.integer[Any]] | Turn | None


class CalBenchEnv(AECEnv[str, Observation, StepAction]):
    """The AEC environment. docs/reference/environment.md describes its spaces, rewards and settings."""

    metadata: dict[str, Any] = {  # noqa: RUF012 (PettingZoo declares it on the instance)
        "name": f"calbench_v{ENV_VERSION}",
        "render_modes": ["ansi", "human", "rgb_array"],
        "render_fps": 2,
        "is_parallelizable": False,
    }
    turn_layout: TurnLayout | None = None
    """The layout of actions and observations with `actions="turns"`, and otherwise None."""

    def __init__(self, /, *, scenarios: Iterable[Scenario] | None = None, **settings: Any) -> None:
        require_known(settings, ENV_SETTINGS)
        self.settings = EnvSettings(**{key: settings.pop(key) for key in EnvSettings.model_fields if key in settings})
        self.source = ScenarioSource(scenarios, settings)
        self.render_mode = self.settings.render_mode
        self.layout = Layout(*self.source.shape)
        if self.settings.actions == "turns":
            self.turn_layout = TurnLayout(*self.source.shape, self.settings.truthful)
            self._turn_encoder = TurnEncoder(self.settings.truthful)
        self.possible_agents = [f"agent_{seat}" for seat in range(self.source.shape[0])]
        self.agents = []
        self._seats = {name: seat for seat, name in enumerate(self.possible_agents)}
        self._game: Game | None = None
        self._dense = self.settings.reward_timing == "dense"
        self._warned = False

    @cached_property
    def observation_spaces(self) -> dict[str, spaces.Space[Any]]:  # type: ignore[override]
        features = spaces.Box(LOW, HIGH, ((self.turn_layout or self.layout).num_features,), np.float32)
        mask = spaces.Box(0, 1, (self.layout.num_actions,), np.int8)
        for bounds in (features.low, features.high, mask.low, mask.high):  # They are large, so all seats share them.
            bounds.flags.writeable = False
        if self.turn_layout:
            return {name: copy(features) for name in self.possible_agents}
        return {name: spaces.Dict(observation=copy(features), action_mask=copy(mask)) for name in self.possible_agents}

    @cached_property
    def action_spaces(self) -> dict[str, spaces.Space[Any]]:  # type: ignore[override]
        if turns := self.turn_layout:
            return {name: spaces.MultiDiscrete(turns.nvec) for name in self.possible_agents}
        return {name: spaces.Discrete(self.layout.num_actions) for name in self.possible_agents}

    @cached_property
    def state_space(self) -> spaces.Box:
        return spaces.Box(0, HIGH, (state_size(*self.source.shape),), np.float32)

    def observation_space(self, agent: str) -> spaces.Space[Observation]:
        """An agent's observation space: a `Dict` of `observation` and `action_mask`, or with whole turns a `Box`."""
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space[Any]:
        """An agent's action space: `Discrete`, or with whole turns `MultiDiscrete`."""
        return self.action_spaces[agent]

    @cached_property
    def infos(self) -> dict[str, dict[str, Any]]:  # type: ignore[override]
        """Each agent's info, by agent name. It is built on first use after each step."""
        return {name: self.info(name) for name in self.agents}

    @property
    def game(self) -> Game:
        """The whole state, hidden calendars included. For analysis; never give it to a policy."""
        return self._game or _not_reset()

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start a game on `options["scenario"]`, or else on the next scenario of the seeded stream."""
        given = read_options(options).get("scenario")
        if seed is not None:
            self.source.seed(seed)
        scenario = self.source.draw() if given is None else self.source.check(given)
        solve(scenario, seconds=self.settings.oracle_seconds)  # An infeasible scenario is refused here.
        self._game = Game(scenario, self.settings.rules)
        self._scorecard = Scorecard(self._game, self.settings.weights, self.settings.oracle_seconds)
        self._encoders: dict[int, Encoder] = {}
        self._up_to_date: set[int] = set()
        self._illegal = [0] * scenario.num_agents
        self._rewarded: dict[int, float] = {}  # Each seat's total reward so far. A seat is added at its first step.

        self.agents = self.possible_agents.copy()
        self.rewards = dict.fromkeys(self.agents, 0.0)
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.terminations = dict.fromkeys(self.agents, False)
        self.truncations = dict.fromkeys(self.agents, False)
        self._select_agent(self._game, new_turn=True)

    def step(self, action: StepAction) -> None:
        """Play an action of the action space, or a list of typed actions, which is a whole turn."""
        game = self._game or _not_reset()
        if game.over:
            if not self.agents:
                raise InputError("the game is over; call reset()")
            for name in ("rewards", "terminations", "truncations", "infos"):  # Copy: the caller may hold the old ones.
                setattr(self, name, dict(getattr(self, name)))
            self._was_dead_step(action)
            return
        seat, turn = game.agent, self._turn_of(game, action)
        if turn is not None:
            game.play(turn)
            self._up_to_date.clear()
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.rewards = dict.fromkeys(self.agents, 0.0)
        if game.over or (self._dense and (turn is not None or seat not in self._rewarded)):
            self._assign_rewards(game, seat)
        if game.over:
            self.terminations = dict.fromkeys(self.agents, True)
        self._select_agent(game, new_turn=turn is not None)

    def play_out(self, policies: Sequence[Player]) -> None:
        """Play every remaining turn, with a policy for each seat. The agents are then terminated, but not removed."""
        play_to_end(self.game, policies, self.step)

    def observe(self, agent: str) -> Observation:
        """Return an agent's `observation` vector and `action_mask`, or with whole turns just the vector."""
        if self.turn_layout:
            return self._turn_encoder.observe(self.game.view(self._seat(agent)))
        encoder = self._encoder(self._seat(agent))
        return {"observation": encoder.observation(), "action_mask": encoder.action_mask()}

    def last(self, observe: bool = True) -> tuple[Observation | None, float, bool, bool, dict[str, Any]]:
        """Return the observation, cumulative reward, termination, truncation and info of the agent to act."""
        name = self.agent_selection if self._game else _not_reset()
        info = self.infos[name] if "infos" in vars(self) else self.info(name)
        observation = self.observe(name) if observe else None
        return observation, self._cumulative_rewards[name], self.terminations[name], self.truncations[name], info

    def info(self, agent: str) -> dict[str, Any]:
        """Return one agent's entry of `infos`: the round, its cost so far and its number of illegal actions."""
        game, seat = self.game, self._seat(agent)
        return {"round": len(game.rounds) - 1, "cost": game.paid[seat], "illegal_actions": self._illegal[seat]}

    def view(self, agent: str | None = None) -> View:
        """Return the typed `View` of an agent, by default the agent to act."""
        return self.game.view(self._seat(self.agent_selection if agent is None else agent))

    def state(self) -> Floats:
        """Return the global state vector, for a centralised critic. It includes the hidden calendars."""
        return encode_state(self.game, self._scorecard.leakage())

    def metrics(self) -> Metrics:
        """Return the metrics of the game so far. They depend on hidden calendars, so `infos` leaves them out."""
        return self._scorecard.metrics() if self._game else _not_reset()

    def transcript(self) -> str:
        """Return the text of every agent's messages and actions so far."""
        return transcript(self.game)

    def render(self) -> NDArray[np.uint8] | str | None:
        """Return an image ("rgb_array") or text ("ansi"), or print the text ("human"), as `render_mode` says."""
        if self.render_mode == "rgb_array":
            return render_image(self.game)
        if self.render_mode == "ansi":
            return render_text(self.game)
        if self.render_mode == "human":
            print(render_text(self.game), end="\n\n")
        else:
            warnings.warn("render() does nothing without a render_mode", stacklevel=2)
        return None

    def close(self) -> None:
        """Do nothing, since the environment holds no window or other resource."""

    def _seat(self, agent: str) -> int:
        if agent not in self._seats:
            raise InputError(f"there is no agent {brief(agent)}; they are 'agent_0' to {self.possible_agents[-1]!r}")
        return self._seats[agent]

    def _encoder(self, seat: int) -> Encoder:
        if self._game is None or seat not in self._up_to_date:
            view = self.game.view(seat)
            if seat in self._encoders:
                self._encoders[seat].begin(view)
            else:
                self._encoders[seat] = Encoder(view)
            self._up_to_date.add(seat)
        return self._encoders[seat]

    def _turn_of(self, game: Game, action: Any) -> Turn | None:
        """The turn that an action completes, or None if the seat is still building it."""
        if isinstance(action, (list, tuple)) and not (self.turn_layout and action and isinstance(action[0], Number)):
            return action
        seat = game.agent
        if self.turn_layout:
            return self._turn_encoder.turn(game.view(seat), action)
        index = action if type(action) is int else _as_integer(action)
        if not 0 <= index < self.layout.num_actions:
            raise InputError(f"action {brief(index)} is out of range (0 to {self.layout.num_actions - 1})")
        try:
            return self._encoder(seat).step(index)
        except IllegalActionError as error:
            if self.settings.strict:
                raise
            if not self._warned:
                warnings.warn(f"{error}, so the turn ends as an empty one; use action_mask", stacklevel=3)
                self._warned = True
            self._illegal[seat] += 1
            return []

    def _select_agent(self, game: Game, new_turn: bool) -> None:
        self.agent_selection = self.agents[0 if game.over else game.agent]
        vars(self).pop("infos", None)
        if new_turn and self.render_mode == "human":
            self.render()

    def _assign_rewards(self, game: Game, stepped: int) -> None:
        # RLlib drops rewards that come before a seat's first action, so they are withheld until that action.
        for seat in range(len(self.agents)) if game.over else (stepped,):
            self._rewarded.setdefault(seat, 0.0)
        if self.settings.reward_mode == "team":
            scores = [self._scorecard.team_score()] * len(self.agents)
        else:
            scores = self._scorecard.individual_scores()
        for seat, before in self._rewarded.items():
            if scores[seat] != before:
                name = self.agents[seat]
                self.rewards[name] = scores[seat] - before
                self._cumulative_rewards[name] += self.rewards[name]
                self._rewarded[seat] = scores[seat]


def _as_integer(action: Any) -> int:
    if not isinstance(action, bool):
        with suppress(TypeError):
            return operator.index(action)
    raise InputError(f"an action is an integer or a list of typed actions, got {brief(action)}")


def _not_reset() -> NoReturn:
    raise InputError("call reset() first")


def env(**settings: Any) -> CalBenchEnv:
    """Create the PettingZoo AEC environment from `EnvSettings`, and `GeneratorSettings` or a list of `scenarios`."""
    return CalBenchEnv(**settings)

"""Many games at once, as a Gymnasium vector environment. It checks all input, since compiled code checks no bounds."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from calbench_env.aec import CalBenchEnv, Observation
from calbench_env.encoding.layout import Floats
from calbench_env.errors import FieldError, InputError, brief, errors_in, require_integer, require_known, require_seat
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.files import parse_scenario, scenario_to_json
from calbench_env.scenarios.generator import GeneratorSettings
from calbench_env.settings import EnvSettings, read_options
from calbench_env.vector import kernel
from calbench_env.vector.arrays import NONE, OVER, Games, unpack
from calbench_env.vector.engine import CompiledTeammates, Engine
from calbench_env.vector.numba_adapter import require_jit

Flags = NDArray[np.bool_]
StepResult = tuple[Observation, NDArray[np.float64], Flags, Flags, dict[str, Any]]
_Origin = GeneratorSettings | list[Scenario]
_CHANGEABLE = ("weights", "max_sweeps")
_DENSITIES = {"density", "density_choices"}


class CalBenchVectorEnv(VectorEnv[Observation, Any, NDArray[Any]]):
    """Each step takes one action in each game, from the seat whose turn it is. `settings` are those of `env()`.

    `seed` is one integer, or one for each game. `num_threads` changes no result, and defaults to one for each 384
    games, up to the number of cores. With `copy=False`, each step writes its observations over the last step's.
    With `teammates`, only one `seat` of each game takes actions; `vector_env` describes them.
    """

    def __init__(
        self,
        num_envs: int,
        *,
        seed: int | Sequence[int] | None = None,
        num_threads: int | None = None,
        copy: bool = True,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        teammates: CompiledTeammates | None = None,
        seat: int | None = None,
        **settings: Any,
    ) -> None:
        require_jit()
        self.autoreset_mode = AutoresetMode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": []}
        self.num_envs = require_integer("num_envs", num_envs, 1)
        threads = None if num_threads is None else require_integer("num_threads", num_threads, 1)
        aec = CalBenchEnv(**settings)
        if aec.render_mode is not None:
            raise FieldError("render_mode", "the vector environment does not render; render its scenario(i) with env()")
        self.settings, self.layout, self._source = aec.settings, aec.layout, aec.source
        self.turn_layout = aec.turn_layout
        """The layout of actions and observations with `actions="turns"`, and otherwise None."""
        self.max_meeting_size = _largest_meeting(self._source.origin)
        """The most participants that a meeting can have, under any settings or scenarios so far."""
        self._teammates = teammates
        self._seat = None if seat is None else require_seat("seat", seat, aec.source.shape[0])
        if isinstance(self._source.origin, list):
            self._require_seat_in([self._playable(scenario) for scenario in self._source.origin])
        if teammates and (named := len(teammates.members)) not in (1, others := aec.source.shape[0] - 1):
            raise FieldError("teammates", f"names {named} policies; give one, or one for each of {others} seats")
        same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self.engine = Engine(aec, self.num_envs, threads, same_step, copy, teammates, self._seat)
        self.num_threads = self.engine.threads

        del aec.possible_agents[1:]  # Otherwise it builds spaces for every seat, which can outweigh the games.
        self.single_observation_space = aec.observation_space("agent_0")
        self.single_action_space = aec.action_space("agent_0")
        self.single_state_space = aec.state_space
        """The space of one row of `state()`."""
        self._action_shape = (self.num_envs, *(self.single_action_space.shape or ()))
        self._nvec = self.turn_layout.nvec if self.turn_layout else np.array([self.layout.num_actions], np.int64)
        self._started = False
        self._warned = False
        self._seeded = False  # With no seed, the first reset draws one, so that copies made before it differ.
        if seed is not None:
            self._seed(seed, np.ones(self.num_envs, np.bool_))

    @cached_property
    def observation_space(self) -> Space[Observation]:  # type: ignore[override]
        """The batched space. It is built on first use, since its bounds take more memory than the observations."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Restart every game, or those that the Boolean array `options["reset_mask"]` marks.

        `options["scenario"]` is one scenario for all of them, or a list with a scenario or None for each game.
        """
        given = read_options(options, ("scenario", "reset_mask"))
        restarted = reset_mask(given, self.num_envs, self._started)
        scenarios = self._scenarios_by_game(given.get("scenario"), np.flatnonzero(restarted).tolist())
        for scenario in scenarios.values():
            self._require_seat_in([scenario])
        if seed is not None or not self._seeded:
            self._seed(seed, restarted)
        self.engine.load(restarted, scenarios)
        self.max_meeting_size = max(self.max_meeting_size, _largest_meeting(list(scenarios.values())))
        commands = np.where(restarted, kernel.DRAW, kernel.KEEP)
        commands[list(scenarios)] = kernel.START
        observation, _, _, _, infos = self._advance(commands, np.zeros(self._action_shape, np.int64))
        return observation, infos | {f"_{key}": restarted.copy() for key in kernel.INFO_KEYS}

    def step(self, actions: ArrayLike) -> StepResult:
        """Play one action in each game. With `AutoresetMode.NEXT_STEP`, a game that has ended restarts instead."""
        return self._advance(*self._checked(actions))

    def _checked(self, actions: ArrayLike) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each game's command, and actions that are safe for compiled code. They may be the caller's own array."""
        games, chosen, commands = self._games(), np.asarray(actions), np.full(self.num_envs, kernel.PLAY)
        if chosen.shape != (shape := self._action_shape) or chosen.dtype.kind not in "iu":
            wanted = f"integers of shape {shape}, a row" if self.turn_layout else f"{shape[0]} integers, one"
            raise InputError(f"actions should be {wanted} for each game, got {chosen.dtype} of shape {chosen.shape}")
        if self.autoreset_mode is not AutoresetMode.SAME_STEP and (ended := games.game["phase"] == OVER).any():
            if self.autoreset_mode is AutoresetMode.DISABLED:
                raise not_reset_error(ended)
            chosen = chosen.copy()  # An ended game's action is ignored, and all zeros passes every check.
            commands[ended], chosen[ended] = kernel.DRAW, 0

        chosen = np.require(chosen, np.int64, ["C", "A", "W"])
        rows, nvec = chosen.reshape(self.num_envs, -1), self._nvec
        if (game := kernel.first_outside(rows, nvec)) != NONE:
            entry = np.argmax((rows[game] < 0) | (rows[game] >= nvec))
            problem = f"entry {entry} of the action is {rows[game, entry]}, outside 0 to {nvec[entry] - 1}"
            raise InputError(f"game {game}: {problem}")
        checks_mask = self.settings.strict and not self.turn_layout
        if checks_mask and not (legal := games.mask[np.arange(self.num_envs), chosen]).all():
            raise InputError(f"game {legal.argmin()}: action {chosen[legal.argmin()]} is masked out")
        return commands, chosen

    def action_masks(self) -> Flags:
        """Return the action masks of the latest observations, with shape (games, actions)."""
        masks: Flags = self._games().mask.astype(np.bool_)
        # With whole turns, every choice of every entry is playable.
        return np.ones((self.num_envs, self._nvec.sum()), np.bool_) if self.turn_layout else masks

    def state(self) -> Floats:
        """Return each game's global state, with shape (games, state size). It is for critics, never for policies."""
        states = np.zeros((self.num_envs, *self.single_state_space.shape), np.float32)
        kernel.write_states(self._games(), self.engine.setup.rules, states)
        return states

    def seat_observations(self) -> Floats:
        """Return every seat's observation, with shape (games, agents, features). It is for critics."""
        return self._observe_seats(self._source.shape[0], everyone=True)

    def participant_observations(self) -> Floats:
        """Return the observations of this round's participants in speaker order, then zeros. It is for critics.

        The shape is (games, `max_meeting_size`, features).
        """
        return self._observe_seats(self.max_meeting_size, everyone=False)

    def choices(self) -> NDArray[np.int64]:
        """Return the slot that each of those participants has scheduled in this round, or -1. It is for critics."""
        games, width, rows = self._games(), self.max_meeting_size, np.arange(self.num_envs)[:, None]
        sizes = games.meetings["size"][rows, games.game["round"][:, None]] * (games.game["phase"] != OVER)[:, None]
        chosen = games.seats["choice"][rows, games.seats["in_order"][:, :width]]
        return np.where(np.arange(width) < sizes, chosen, NONE).astype(np.int64)

    def update_settings(self, **changes: Any) -> None:
        """Change settings of the generator, `weights` or `max_sweeps`, for each game from its next episode on."""
        settings, origin = changed_settings(self.settings, self._source.origin, changes)
        self.engine.update(settings, origin)
        self.settings, self._source.origin = settings, origin
        self.max_meeting_size = max(self.max_meeting_size, _largest_meeting(origin))

    def scenario(self, game: int) -> Scenario:
        """Return a game's scenario, hidden calendars included. It is for analysis; never give it to a policy."""
        return unpack(self._games(), game)

    def _games(self) -> Games:
        if not self._started:
            raise InputError("call reset() first")
        return self.engine.games

    def _observe_seats(self, rows: int, everyone: bool) -> Floats:
        if self._teammates:
            raise InputError("teammates have no observations; give a critic state() instead")
        observations = np.empty((self.num_envs, rows, self._games().features.shape[2]), np.float32)
        kernel.observe_seats(self._games(), self.engine.setup.rules, everyone, observations)
        return observations

    def _advance(self, commands: NDArray[np.int64], actions: NDArray[np.int64]) -> StepResult:
        self._started = False  # An interrupted step leaves the games inconsistent, so it must force a reset.
        (_, events, rewards, out), seen = self.engine.step(commands, actions)
        self._started = True
        if seen & kernel.ILLEGAL and not self._warned:
            self._warned = True
            warnings.warn("an action is masked out, so its turn ends as an empty one; use action_mask", stacklevel=3)
        ended = (events & kernel.ENDED).astype(np.bool_)
        infos = _infos(dict(zip(kernel.INFO_KEYS, out.infos.copy(), strict=True)), np.ones(self.num_envs, np.bool_))
        if seen & kernel.ENDED:
            infos |= self._ending_infos(ended)
        rewards = rewards if self.settings.reward_mode == "individual" and not self._teammates else rewards[:, 0]
        return self._observation(out.observations, out.masks), rewards, ended, np.zeros(self.num_envs, np.bool_), infos

    def _observation(self, features: Floats, mask: NDArray[np.int8]) -> Observation:
        return features if self.turn_layout else {"observation": features, "action_mask": mask}

    def _ending_infos(self, ended: Flags) -> dict[str, Any]:
        """The metrics of the games that have just ended and, if they have restarted, their last observations."""
        setup = self.engine.setup
        results = {key: np.where(ended, setup.results[key], 0) for key in setup.results.dtype.names}
        if self._teammates:
            results["partners"], ids = np.empty(self.num_envs, object), self._teammates.ids
            for at, members in zip(np.flatnonzero(ended).tolist(), setup.played_with[ended].tolist(), strict=True):
                results["partners"][at] = tuple([ids[member] for member in members])
        if not setup.same_step:
            return _infos(results, ended)
        final, last, (which,) = setup.final, np.empty(self.num_envs, object), ended.nonzero()
        for at, features, mask in zip(which.tolist(), final.observations[which], final.masks[which], strict=True):
            last[at] = self._observation(features, mask)
        final_info = _infos(dict(zip(kernel.INFO_KEYS, final.infos * ended, strict=True)) | results, ended)
        return _infos({"final_obs": last, "final_info": final_info}, ended)

    def _seed(self, seed: Any, games: Flags) -> None:
        """Seed each of `games` from the seed and its index, so that its stream does not depend on `num_envs`."""
        if seed is None:
            drawn = self.np_random_seed  # It is -1 if the user has set `np_random`.
            streams = streams_of(self.np_random.integers(2**63) if drawn == -1 else drawn, self.num_envs)
        elif _is_list(seed):  # A tuple, as in Gymnasium's own vector environments.
            streams = streams_of(seed, self.num_envs)
            self._np_random, self._np_random_seed = np.random.default_rng(streams), tuple(seed)  # type: ignore[assignment]
        else:
            streams = streams_of(seed, self.num_envs)
            super().reset(seed=int(seed))
        self.engine.games.game["rng"][games] = streams[games]
        self._seeded = True

    def _scenarios_by_game(self, given: object, games: list[int]) -> dict[int, Scenario]:
        if not isinstance(given, list | tuple):  # One scenario is checked once.
            return {} if given is None else dict.fromkeys(games, self._playable(given))
        each = one_for_each(given, self.num_envs)
        return {game: self._playable(each[game]) for game in games if each[game] is not None}

    def _require_seat_in(self, scenarios: list[Scenario]) -> None:
        if self._seat is not None and not any(self._seat in scenario.attendees for scenario in scenarios):
            raise FieldError("seat", f"agent {self._seat} attends no meeting; choose another seat")

    def _playable(self, given: object) -> Scenario:
        """Return a scenario if it is well formed and feasible. Its constructor checks neither."""
        scenario = self._source.check(given)
        with errors_in(f"task {brief(scenario.task_id)}"):
            parse_scenario(scenario_to_json(scenario))
            for meeting in (*scenario.meetings, *dict(scenario.prior_meetings)):
                if list(meeting.participants) != sorted(meeting.participants):
                    raise InputError(f"the participants of meeting {meeting.id} are not in ascending order")
            solve(scenario, seconds=self.settings.oracle_seconds)
        return scenario


def changed_settings(settings: EnvSettings, origin: _Origin, changes: dict[str, Any]) -> tuple[EnvSettings, _Origin]:
    for name in changes:
        if name in EnvSettings.model_fields.keys() - _CHANGEABLE or name == "scenarios":
            raise FieldError(name, "cannot change; only the generator's settings, weights and max_sweeps can")
    require_known(changes, [*_CHANGEABLE, *GeneratorSettings.model_fields])
    own = {name: changes.pop(name) for name in _CHANGEABLE if name in changes}
    return EnvSettings(**dict(settings) | own), _changed(origin, changes) if changes else origin


def _changed(origin: _Origin, changes: dict[str, Any]) -> GeneratorSettings:
    if isinstance(origin, list):
        raise FieldError(next(iter(changes)), "is for the generator, so it cannot go with scenarios=")
    for name in ("num_agents", "num_slots"):
        if changes.get(name, getattr(origin, name)) != getattr(origin, name):
            raise FieldError(name, f"cannot change from {getattr(origin, name)}, since the spaces depend on it")
    # The two ways to give a density exclude each other, so a new one replaces the other.
    replaced = _DENSITIES if any(changes.get(name) is not None for name in _DENSITIES) else set()
    return GeneratorSettings(**{name: getattr(origin, name) for name in origin.model_fields_set - replaced} | changes)


def _largest_meeting(origin: _Origin) -> int:
    if not isinstance(origin, list):
        return origin.sizes[1]
    return max((len(meeting.participants) for scenario in origin for meeting in scenario.meetings), default=0)


def reset_mask(options: Mapping[str, Any], count: int, started: bool) -> Flags:
    restarted = np.array(options.get("reset_mask", np.ones(count, np.bool_)))
    if restarted.shape != (count,) or restarted.dtype != np.bool_:
        got = f"{restarted.dtype} of shape {restarted.shape}"
        raise FieldError("reset_mask", f"should be {count} Booleans, one for each game, got {got}")
    if not started and not restarted.all():
        raise FieldError("reset_mask", "leaves out games that have not started; call reset() without it first")
    return restarted


def not_reset_error(ended: Flags) -> InputError:
    advice = 'call reset(options={"reset_mask": terminated}) first'
    return InputError(f"game {np.argmax(ended)} is over and autoreset is disabled; {advice}")


def one_for_each(given: Any, count: int) -> Sequence[Any]:
    if isinstance(given, list | tuple) and len(given) != count:
        raise FieldError("scenario", f"has {len(given)} entries; give one, or one for each of the games")
    return given if isinstance(given, list | tuple) else [given] * count


def streams_of(seed: Any, count: int) -> NDArray[np.uint64]:
    if not _is_list(seed):
        sequence = np.random.SeedSequence(require_integer("seed", seed, 0))
        return sequence.generate_state(count, np.uint64).astype(np.uint64)
    if len(seed) != count:
        raise FieldError("seed", f"has {len(seed)} entries; give one integer, or one for each of the games")
    return np.concatenate([streams_of(np.random.SeedSequence().entropy if one is None else one, 1) for one in seed])


def _is_list(seed: object) -> bool:
    return isinstance(seed, Sequence | np.ndarray) and not isinstance(seed, str)


def _infos(entries: dict[str, Any], present: Flags) -> dict[str, Any]:
    """Put infos in Gymnasium's vector format, where the mask `_key` says which games have `key`."""
    return entries | {f"_{key}": present.copy() for key in entries}

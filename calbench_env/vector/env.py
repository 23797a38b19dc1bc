"""Many games at once, as a Gymnasium vector environment."""

import warnings
from collections.abc import Sequence
from functools import cached_property, partial, reduce
from itertools import compress
from operator import or_
from typing import Any, cast

import numpy as np
from gymnasium import Space, spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from numpy.typing import ArrayLike, NDArray

from calbench_env.aec import CalBenchEnv, Observation
from calbench_env.encoding.layout import HIGH, Floats
from calbench_env.encoding.state import state_size
from calbench_env.errors import FieldError, InfeasibleError, InputError, brief, require_integer
from calbench_env.oracle import solve
from calbench_env.reset_options import read_options
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.settings import GeneratorSettings
from calbench_env.turns import TurnLayout
from calbench_env.vector import kernel, turn_kernel
from calbench_env.vector.action_checks import check_shape, checked_integers, checked_turns
from calbench_env.vector.arrays import NONE, OVER, Games, game_arrays, scenario_arrays
from calbench_env.vector.generator import family_of, workspace_for
from calbench_env.vector.kernel import ENDED, ILLEGAL, INFO_KEYS, NEEDS_ORACLE, Output, Setup
from calbench_env.vector.memory import require_memory
from calbench_env.vector.numba_adapter import require_jit
from calbench_env.vector.packing import num_bookings, pack, require_well_formed, unpack
from calbench_env.vector.scoring import RESULT
from calbench_env.vector.state import write_states
from calbench_env.vector.threads import default_threads, run_in_threads, split
from calbench_env.vector.updates import updated
from calbench_env.vector.waiting import observe_seats

Flags = NDArray[np.bool_]
StepResult = tuple[Observation, NDArray[np.float64], Flags, Flags, dict[str, Any]]


class CalBenchVectorEnv(VectorEnv[Observation, Any, NDArray[Any]]):
    """Each step takes one action in each game, from the seat whose turn it is. See docs/reference/vector.md."""

    turn_layout: TurnLayout | None = None
    """The layout of actions and observations with `actions="turns"`, and otherwise None."""
    max_meeting_size: int
    """The most participants that a meeting can have, under any settings or scenarios so far."""

    def __init__(
        self,
        num_envs: int,
        *,
        seed: int | None = None,
        num_threads: int | None = None,
        copy: bool = True,
        autoreset_mode: AutoresetMode | str = AutoresetMode.SAME_STEP,
        **settings: Any,
    ) -> None:
        require_jit()
        self.autoreset_mode = _autoreset_mode(autoreset_mode)
        self.metadata = {"autoreset_mode": self.autoreset_mode, "render_modes": []}
        self.num_envs = games = require_integer("num_envs", num_envs, 1)
        threads = default_threads(games) if num_threads is None else require_integer("num_threads", num_threads, 1)
        self.num_threads = min(threads, games)
        aec = CalBenchEnv(**settings)
        if aec.render_mode is not None:
            raise FieldError("render_mode", "the vector environment does not render; render its scenario(i) with env()")
        self.settings, self.layout, self._source = aec.settings, aec.layout, aec.source
        self.turn_layout = aec.turn_layout
        self.max_meeting_size = _largest_meeting(self._source.origin)

        source, shape = self._source.origin, self._source.shape
        scenarios = [self._validated(scenario) for scenario in source] if isinstance(source, list) else []
        family = family_of(source if isinstance(source, GeneratorSettings) else GeneratorSettings())
        bookings = max(map(num_bookings, scenarios), default=int(family.sizes["all"][0]))
        self._games = self._new_games(bookings, pooled=len(scenarios))
        del aec.possible_agents[1:]  # Otherwise it builds spaces for every seat, which can outweigh the games.
        self.single_observation_space = aec.observation_space("agent_0")
        self.single_action_space = aec.action_space("agent_0")
        pool = scenario_arrays(len(scenarios), *shape, bookings)
        for index, scenario in enumerate(scenarios):
            pack(scenario, pool, index)
        rules = kernel.rules_of(self.settings).repeat(games + 1)
        same_step = self.autoreset_mode is AutoresetMode.SAME_STEP
        self._setup = Setup(rules, pool, family, self._new_output(), np.zeros(games, RESULT), same_step)
        self._workspaces = [workspace_for(family, *shape) for _ in range(self.num_threads)]
        self._ranges = split(games, self.num_threads)
        self._reused = None if copy else self._new_output()
        self._masks: NDArray[np.int8] | None = None
        self._warned = False
        self._seeded = False  # With no seed, the first reset draws one, so that copies made before it differ.
        if seed is not None:
            self._seed(seed, np.ones(games, np.bool_))

    @cached_property
    def observation_space(self) -> Space[Observation]:  # type: ignore[override]
        """The batched space. It is built on first use, since its bounds take more memory than the observations."""
        return batch_space(self.single_observation_space, self.num_envs)

    @cached_property
    def action_space(self) -> Space[Any]:  # type: ignore[override]
        return batch_space(self.single_action_space, self.num_envs)

    @cached_property
    def single_state_space(self) -> spaces.Box:
        """The space of one row of `state()`."""
        return spaces.Box(0, HIGH, (state_size(*self._source.shape),), np.float32)

    def reset(
        self, *, seed: int | Sequence[int] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observation, dict[str, Any]]:
        """Restart every game, or those that the Boolean array `options["reset_mask"]` marks.

        `options["scenario"]` is one scenario for all of them, or a list with a scenario or None for each game.
        """
        given = read_options(options, ("scenario", "reset_mask"))
        restarted = self._games_to_restart(given.get("reset_mask"))
        scenarios = self._scenarios_by_game(given.get("scenario"), restarted)
        if seed is not None:
            self._seed(seed, restarted)
        elif not self._seeded:
            drawn = self.np_random_seed  # It is -1 if the user has set `np_random`.
            self._games.game["rng"] = _streams(
                int(self.np_random.integers(2**63)) if drawn == -1 else drawn, self.num_envs
            )
            self._seeded = True
        self._make_room(max(map(num_bookings, scenarios.values()), default=0))
        commands = np.where(restarted, kernel.DRAW, kernel.KEEP)
        for index, scenario in scenarios.items():
            pack(scenario, self._games, index)
            commands[index] = kernel.START
        self.max_meeting_size = max(self.max_meeting_size, _largest_meeting(list(scenarios.values())))
        self._clear_talk(restarted)
        unused = np.zeros((self.num_envs, 0), np.int64) if self.turn_layout else None
        observation, _, _, _, infos = self._advance(commands, unused)
        return observation, infos | {f"_{key}": restarted.copy() for key in INFO_KEYS}

    def step(self, actions: ArrayLike) -> StepResult:
        """Play one action in each game. With `AutoresetMode.NEXT_STEP`, a game that has ended restarts instead."""
        masks, chosen, ended = self._current_masks(), np.asarray(actions), self._awaiting_restart()
        check_shape(chosen, self.num_envs, self.turn_layout)
        if ended is not None:  # Their actions are ignored, and all zeros passes every check.
            chosen = chosen.copy()
            chosen[ended] = 0
        if self.turn_layout:
            commands, turns = np.full(self.num_envs, turn_kernel.PLAY), checked_turns(chosen, self.turn_layout)
        else:
            commands, turns = checked_integers(chosen, masks, self.layout.num_actions, self.settings.strict), None
        if ended is not None:
            commands[ended] = kernel.DRAW
        return self._advance(commands, turns)

    def action_masks(self) -> Flags:
        """Return the action masks of the latest observations, with shape (games, actions)."""
        masks = self._current_masks()
        if self.turn_layout:  # Every choice of every entry is playable.
            return np.ones((self.num_envs, self.turn_layout.nvec.sum()), np.bool_)
        return masks.astype(np.bool_)

    def state(self) -> Floats:
        """Return each game's global state, with shape (games, state size). It is for critics, never for policies."""
        self._current_masks()
        states = np.zeros((self.num_envs, state_size(*self._source.shape)), np.float32)
        write_states(self._games, self._setup.rules, states)
        states[self._ended()] = 0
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
        self._current_masks()
        games, width = self._games, self.max_meeting_size
        rows = np.arange(self.num_envs)[:, None]
        present = np.arange(width) < games.meetings["size"][rows, games.game["round"][:, None]]
        chosen = games.seats["choice"][rows, games.seats["in_order"][:, :width]]
        return np.where(present & ~self._ended()[:, None], chosen, NONE).astype(np.int64)

    def update_settings(self, **changes: Any) -> None:
        """Change settings of the generator, `weights` or `max_sweeps`, for each game from its next episode on."""
        settings, origin = updated(self.settings, self._source.origin, changes)
        if isinstance(origin, GeneratorSettings):
            family = family_of(origin)
            self._make_room(int(family.sizes["all"][0]))
            self._setup = self._setup._replace(family=family)
            self._workspaces = [workspace_for(family, *self._source.shape) for _ in range(self.num_threads)]
        self.settings, self._source.origin = settings, origin
        self.max_meeting_size = max(self.max_meeting_size, _largest_meeting(origin))
        self._setup.rules[-1:] = kernel.rules_of(settings)

    def scenario(self, game: int) -> Scenario:
        """Return a game's scenario, hidden calendars included. It is for analysis; never give it to a policy."""
        self._current_masks()
        if require_integer("game", game, 0) >= self.num_envs:
            raise FieldError("game", f"should be 0 to {self.num_envs - 1}, got {game}")
        return unpack(self._games, game)

    def _current_masks(self) -> NDArray[np.int8]:
        if self._masks is None:
            raise InputError("call reset() first")
        return self._masks

    def _ended(self) -> Flags:
        """Which games have ended and not yet restarted."""
        ended: Flags = self._games.game["phase"] == OVER
        return ended

    def _awaiting_restart(self) -> Flags | None:
        """The games that this step must restart, or None if there are none."""
        if self._setup.same_step or not (ended := self._ended()).any():
            return None
        if self.autoreset_mode is AutoresetMode.DISABLED:
            advice = 'call reset(options={"reset_mask": terminated}) first'
            raise InputError(f"game {np.argmax(ended)} is over and autoreset is disabled; {advice}")
        return ended

    def _observe_seats(self, rows: int, everyone: bool) -> Floats:
        self._current_masks()
        observations = np.empty((self.num_envs, rows, self._games.features.shape[2]), np.float32)
        observe_seats(self._games, self._setup.rules, everyone, observations)
        return observations

    def _advance(self, actions: NDArray[np.int64], turns: NDArray[np.int64] | None = None) -> StepResult:
        """`actions` holds integer actions or commands. With whole turns it holds commands, and `turns` the actions."""
        step = kernel.step_games if turns is None else partial(turn_kernel.step_turns, turns)
        games, individual = self.num_envs, self.settings.reward_mode == "individual"
        out = self._reused or self._new_output()
        rewards, events = np.zeros((games, self._source.shape[0] if individual else 1)), np.empty(games, np.int8)
        shared = (self._games, self._setup, actions, out, rewards, events)

        def step_part(part: int) -> int:
            return step(*shared, self._workspaces[part], *self._ranges[part])

        self._masks = None  # An interrupted step leaves the games inconsistent, so it must force a reset.
        seen = reduce(or_, run_in_threads(step_part, self.num_threads))
        if seen & NEEDS_ORACLE:
            for at in np.flatnonzero(events & NEEDS_ORACLE).tolist():
                self._solve_in_python(at)
                actions[at] = kernel.RESUME
                seen |= step(*shared, self._workspaces[0], at, at + 1)
        self._masks = out.masks.copy()
        if seen & ILLEGAL and not self._warned:
            self._warned = True
            warnings.warn("an action is masked out, so its turn ends as an empty one; use action_mask", stacklevel=3)

        ended, infos = (events & ENDED).astype(np.bool_), _infos(out.infos.copy(), np.ones(games, np.bool_))
        if seen & ENDED:
            infos |= self._final_infos(ended) if self._setup.same_step else self._results(ended)
        observation = self._observation(out.observations, out.masks)
        return observation, rewards if individual else rewards[:, 0], ended, np.zeros(games, np.bool_), infos

    def _observation(self, features: Floats, mask: NDArray[np.int8]) -> Observation:
        return features if self.turn_layout else {"observation": features, "action_mask": mask}

    def _final_infos(self, ended: Flags) -> dict[str, Any]:
        final, last = self._setup.final, np.empty(self.num_envs, object)
        (which,) = ended.nonzero()
        for at, features, mask in zip(which.tolist(), final.observations[which], final.masks[which], strict=True):
            last[at] = self._observation(features, mask)
        final_info = _infos(final.infos * ended, ended) | self._results(ended)
        return {"final_obs": last, "_final_obs": ended.copy(), "final_info": final_info, "_final_info": ended.copy()}

    def _results(self, ended: Flags) -> dict[str, Any]:
        """The metrics of the games that have just ended, as entries of an info."""
        results, info = self._setup.results, {}
        for key in results.dtype.names:
            info[key], info[f"_{key}"] = np.where(ended, results[key], 0), ended.copy()
        return info

    def _solve_in_python(self, at: int) -> None:
        scenario, game = unpack(self._games, at), self._games.game[at]
        scheduled = compress(scenario.meetings, self._games.steps["scheduled"][at])
        solution = solve(scenario, list(scheduled), seconds=self.settings.oracle_seconds)
        game["oracle_cost"], game["oracle_worst"], game["unsolved"] = solution.cost, solution.worst, False
        self._games.seats["share"][at] = solution.shares or 0

    def _seed(self, seed: int | Sequence[int], games: Flags) -> None:
        """Seed each of `games` from the seed and its index, so that its stream does not depend on `num_envs`."""
        if isinstance(seed, Sequence | np.ndarray) and not isinstance(seed, str):
            if len(seed) != self.num_envs:
                raise FieldError("seed", f"has {len(seed)} entries; give one integer, or one for each of the games")
            streams = np.concatenate([_streams(one, 1) for one in seed])
            # A tuple, as in Gymnasium's own vector environments.
            self._np_random, self._np_random_seed = np.random.default_rng(streams), cast(Any, tuple(seed))
        else:
            streams = _streams(seed, self.num_envs)
            super().reset(seed=int(seed))
        self._games.game["rng"][games] = streams[games]
        self._seeded = True

    def _games_to_restart(self, reset_mask: object) -> Flags:
        if reset_mask is None:
            return np.ones(self.num_envs, np.bool_)
        mask = np.array(reset_mask)
        if mask.shape != (self.num_envs,) or mask.dtype != np.bool_:
            got = f"{mask.dtype} of shape {mask.shape}"
            raise FieldError("reset_mask", f"should be {self.num_envs} Booleans, one for each game, got {got}")
        if self._masks is None and not mask.all():
            raise FieldError("reset_mask", "leaves out games that have not started; call reset() without it first")
        return mask

    def _scenarios_by_game(self, given: object, restarted: Flags) -> dict[int, Scenario]:
        if given is None:
            return {}
        games = np.flatnonzero(restarted).tolist()
        if not isinstance(given, list | tuple):
            return dict.fromkeys(games, self._validated(self._source.check(given)))
        if len(given) != self.num_envs:
            raise FieldError("scenario", f"has {len(given)} entries; give one, or one for each of the games")
        return {game: self._validated(self._source.check(given[game])) for game in games if given[game] is not None}

    def _validated(self, scenario: Scenario) -> Scenario:
        try:
            require_well_formed(scenario)
            solve(scenario, seconds=self.settings.oracle_seconds)
        except InputError as error:
            kind = InfeasibleError if isinstance(error, InfeasibleError) else InputError
            raise kind(f"task {brief(scenario.task_id)}: {error}") from None
        return scenario

    def _clear_talk(self, games: Flags) -> None:
        """Clear undelivered statements: a reset can interrupt a turn, and a new round clears only delivered ones."""
        self._games.links.view(np.uint8)[games] = 0
        self._games.disclosures.view(np.uint8)[games] = 0

    def _new_games(self, bookings: int, pooled: int = 0) -> Games:
        features = (self.turn_layout or self.layout).num_features
        require_memory(self.num_envs, pooled, self.layout, features, bookings)
        return game_arrays(self.num_envs, *self._source.shape, bookings, features)

    def _make_room(self, bookings: int) -> None:
        """Enlarge the arrays, if need be, for games of this many meetings. The games in progress go on."""
        if bookings > self._games.meetings.shape[1]:
            larger = self._new_games(bookings)
            for old, new in zip(self._games, larger, strict=True):
                new[tuple(map(slice, old.shape))] = old
            self._games = larger

    def _new_output(self) -> Output:
        return Output(
            np.empty((self.num_envs, self._games.features.shape[2]), np.float32),
            np.empty((self.num_envs, 0 if self.turn_layout else self.layout.num_actions), np.int8),
            np.empty((len(INFO_KEYS), self.num_envs), np.int64),
        )


def _autoreset_mode(given: AutoresetMode | str) -> AutoresetMode:
    try:
        return AutoresetMode(given)
    except ValueError:
        values = ", ".join(repr(mode.value) for mode in AutoresetMode)
        problem = f"should be a gymnasium.vector.AutoresetMode or one of {values}, got {brief(given)}"
        raise FieldError("autoreset_mode", problem) from None


def _largest_meeting(origin: GeneratorSettings | list[Scenario]) -> int:
    if isinstance(origin, GeneratorSettings):
        return origin.sizes[1]
    return max((len(meeting.participants) for scenario in origin for meeting in scenario.meetings), default=0)


def _streams(seed: int | None, count: int) -> NDArray[np.uint64]:
    entropy = None if seed is None else require_integer("seed", seed, 0)
    return np.random.SeedSequence(entropy).generate_state(count, np.uint64).astype(np.uint64)


def _infos(rows: NDArray[np.int64], present: Flags) -> dict[str, Any]:
    """Build infos in Gymnasium's vector format, where the mask `_key` says which games have `key`."""
    return dict(zip(INFO_KEYS, rows, strict=True)) | {f"_{key}": present.copy() for key in INFO_KEYS}

"""Owns the arrays of a batch of games, and runs the compiled kernel on them."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial, reduce
from itertools import compress, pairwise
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from calbench_env.aec import CalBenchEnv
from calbench_env.io.cores import usable_cores
from calbench_env.metrics.score import Weights
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import GeneratorSettings
from calbench_env.settings import EnvSettings
from calbench_env.vector.arrays import NONE, Array, game_arrays, num_bookings, pack, record, scenario_arrays, unpack
from calbench_env.vector.generator import generator_for
from calbench_env.vector.kernel import INFO_KEYS, NEEDS_ORACLE, RESUME, Output, Setup, Step, step_games
from calbench_env.vector.scoring import RESULT

MAX_NODES = 500_000  # Searching this many nodes takes about as long as starting CP-SAT.
_RULES = record(max_sweeps="i8", max_nodes="i8", dense="?", individual="?", **dict.fromkeys(Weights.model_fields, "f8"))
_GAMES_PER_THREAD = 384
_WAKE_UP_GAMES = 192  # Waking a thread takes about as long as stepping this many games.


class CompiledTeammates(NamedTuple):
    """What the entry point `compile` of the group `calbench.teammates` returns, if it can compile the teammates."""

    team: Any
    """A named tuple whose class has a compiled function `act(team, s, sweeps_left)`, which plays the seat to act."""
    ids: list[str]
    """The id of each member of the team."""
    members: list[tuple[int, int]]
    """For all seats but the learner's, or for each, the range of the members that it is drawn from."""


class Engine:
    """`count` games with the settings and the scenarios of `aec`. It trusts its arguments, which `env.py` checks."""

    def __init__(
        self,
        aec: CalBenchEnv,
        count: int,
        threads: int | None,
        same_step: bool,
        copy: bool,
        teammates: CompiledTeammates | None,
        seat: int | None,
    ) -> None:
        self.count, self.shape = count, aec.source.shape
        self.threads = min(count, threads or max(1, min(usable_cores(), count // _GAMES_PER_THREAD)))
        self._oracle_seconds, self._whole_turns = aec.settings.oracle_seconds, aec.turn_layout is not None
        self._features = (aec.turn_layout or aec.layout).num_features
        self._mask_length = 0 if self._whole_turns else aec.layout.num_actions
        self._reward_columns = self.shape[0] if aec.settings.reward_mode == "individual" and not teammates else 1
        self._team = teammates.team if teammates else None

        origin = aec.source.origin
        scenarios, generated = (origin, GeneratorSettings()) if isinstance(origin, list) else ([], origin)
        self._generators = [generator_for(generated) for _ in range(self.threads)]
        bookings = max(map(num_bookings, scenarios), default=self._generators[0].all_meetings)
        self.games = game_arrays(count, *self.shape, bookings, self._features)
        pool = scenario_arrays(len(scenarios), *self.shape, bookings)
        for index, scenario in enumerate(scenarios):
            pack(scenario, pool, index)
        rules = _rules_of(aec.settings).repeat(count + 1)
        members = np.resize(np.array(teammates.members if teammates else [], np.int64), (self.shape[0] - 1, 2))
        seating = NONE if seat is None else seat, members, np.zeros((count, len(members)), np.int64)
        self.setup = Setup(rules, pool, self._new_output(), np.zeros(count, RESULT), same_step, *seating)
        self._reused = None if copy else self._new_output()

        # The calling thread gets the longest range of games, so that it need not wait for the others to wake up.
        lead = min(_WAKE_UP_GAMES, (count - self.threads) // 2)
        ends = [lead + (count - lead) * (part + 1) // self.threads for part in range(self.threads)]
        self._ranges = list(pairwise([0, *ends]))

    def update(self, settings: EnvSettings, origin: GeneratorSettings | list[Scenario]) -> None:
        """Use new settings for the games that start from now on."""
        if isinstance(origin, GeneratorSettings):
            self._make_room(origin.num_meetings + origin.prior_meetings)
            self._generators = [generator_for(origin) for _ in range(self.threads)]
        self.setup.rules[-1:] = _rules_of(settings)

    def load(self, restarted: Array, scenarios: dict[int, Scenario]) -> None:
        """Prepare the `restarted` games to start, some of them on given scenarios."""
        self._make_room(max(map(num_bookings, scenarios.values()), default=0))
        for game, scenario in scenarios.items():
            pack(scenario, self.games, game)
        # A reset can interrupt a turn, and a new round clears only the statements that were delivered.
        self.games.links.view(np.uint8)[restarted] = 0
        self.games.disclosures.view(np.uint8)[restarted] = 0

    def step(self, commands: Array, actions: Array) -> tuple[Step, int]:
        """Carry out each game's command. Return what the kernel wrote, and the bitwise OR of all events."""
        rewards = np.zeros((self.count, self._reward_columns))
        step = Step(commands, np.empty(self.count, np.int8), rewards, self._reused or self._new_output())
        integers, turns = (None, actions) if self._whole_turns else (actions, None)
        run = partial(step_games, self.games, self.setup, step, integers, turns, self._team)
        seen = self._on_all_threads(run) if self.threads > 1 else run(self._generators[0], 0, self.count)
        if seen & NEEDS_ORACLE:
            for at in np.flatnonzero(step.events & NEEDS_ORACLE).tolist():
                self._solve_in_python(at)
                commands[at] = RESUME
                seen |= run(self._generators[0], at, at + 1)
        return step, seen

    def _on_all_threads(self, run: "partial[int]") -> int:
        """Numba's own threads would end the process after a fork, and compete with PyTorch's, so these are Python's."""
        pool = _thread_pool(os.getpid(), self.threads - 1)
        futures = [pool.submit(run, self._generators[part], *self._ranges[part]) for part in range(1, self.threads)]
        try:
            own = run(self._generators[0], *self._ranges[0])
            return reduce(or_, (future.result() for future in futures), own)
        except BaseException:
            wait(futures)  # No thread may go on writing to the games.
            raise

    def _solve_in_python(self, at: int) -> None:
        scenario, game = unpack(self.games, at), self.games.game[at]
        scheduled = compress(scenario.meetings, self.games.steps["scheduled"][at])
        solution = solve(scenario, list(scheduled), seconds=self._oracle_seconds)
        game["oracle_cost"], game["oracle_worst"], game["unsolved"] = solution.cost, solution.worst, False
        self.games.seats["share"][at] = solution.shares or 0

    def _new_output(self) -> Output:
        return Output(
            np.empty((self.count, self._features), np.float32),
            np.empty((self.count, self._mask_length), np.int8),
            np.empty((len(INFO_KEYS), self.count), np.int64),
        )

    def _make_room(self, bookings: int) -> None:
        """Enlarge the arrays, if need be, for games of this many meetings. The games in progress go on."""
        if bookings > self.games.meetings.shape[1]:
            larger = game_arrays(self.count, *self.shape, bookings, self._features)
            for old, new in zip(self.games, larger, strict=True):
                new[tuple(map(slice, old.shape))] = old
            self.games = larger


def _rules_of(settings: EnvSettings) -> Array:
    dense, individual = settings.reward_timing == "dense", settings.reward_mode == "individual"
    sweeps = min(settings.max_sweeps, np.iinfo(np.int64).max)
    return np.array([(sweeps, MAX_NODES, dense, individual, *settings.weights.model_dump().values())], _RULES)


@cache
def _thread_pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Return a pool cached by process id, since a forked process has none of its parent's threads."""
    return ThreadPoolExecutor(workers, "calbench")

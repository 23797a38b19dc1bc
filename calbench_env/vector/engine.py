"""Owns the arrays of a batch of games, and runs the compiled kernel on them."""

import os
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache, partial
from itertools import compress, pairwise

import numpy as np

from calbench_env.aec import CalBenchEnv
from calbench_env.io.cores import usable_cores
from calbench_env.oracle import solve
from calbench_env.rules.scenario import Scenario
from calbench_env.scenarios.generator import GeneratorSettings
from calbench_env.settings import EnvSettings
from calbench_env.vector.arrays import Array, game_arrays, num_bookings, pack, scenario_arrays, unpack
from calbench_env.vector.generator import family_of, workspace_for
from calbench_env.vector.kernel import INFO_KEYS, NEEDS_ORACLE, RESUME, Output, Setup, Step, rules_of, step_games
from calbench_env.vector.scoring import RESULT

_GAMES_PER_THREAD = 384
_WAKE_UP_GAMES = 192  # Waking a thread takes about as long as stepping this many games.


class Engine:
    """`count` games with the settings and the scenarios of `aec`. It trusts its arguments, which `checks.py` checks."""

    def __init__(self, aec: CalBenchEnv, count: int, threads: int | None, same_step: bool, copy: bool) -> None:
        self.count, self.shape = count, aec.source.shape
        self.threads = min(count, threads or max(1, min(usable_cores(), count // _GAMES_PER_THREAD)))
        self._oracle_seconds, self._whole_turns = aec.settings.oracle_seconds, aec.turn_layout is not None
        self._features = (aec.turn_layout or aec.layout).num_features
        self._mask_length = 0 if self._whole_turns else aec.layout.num_actions
        self._reward_columns = self.shape[0] if aec.settings.reward_mode == "individual" else 1

        origin = aec.source.origin
        scenarios, generator = (origin, GeneratorSettings()) if isinstance(origin, list) else ([], origin)
        family = family_of(generator)
        bookings = max(map(num_bookings, scenarios), default=family.all_meetings)
        self.games = game_arrays(count, *self.shape, bookings, self._features)
        pool = scenario_arrays(len(scenarios), *self.shape, bookings)
        for index, scenario in enumerate(scenarios):
            pack(scenario, pool, index)
        rules = rules_of(aec.settings).repeat(count + 1)
        self.setup = Setup(rules, pool, family, self._new_output(), np.zeros(count, RESULT), same_step)
        self._reused = None if copy else self._new_output()
        self._workspaces = [workspace_for(family, *self.shape) for _ in range(self.threads)]

        # The calling thread gets the longest range of games, so that it need not wait for the others to wake up.
        lead = min(_WAKE_UP_GAMES, (count - self.threads) // 2)
        ends = [lead + (count - lead) * (part + 1) // self.threads for part in range(self.threads)]
        self._ranges = list(pairwise([0, *ends]))

    def update(self, settings: EnvSettings, origin: GeneratorSettings | list[Scenario]) -> None:
        """Use new settings for the games that start from now on."""
        if isinstance(origin, GeneratorSettings):
            family = family_of(origin)
            self._make_room(family.all_meetings)
            self.setup = self.setup._replace(family=family)
            self._workspaces = [workspace_for(family, *self.shape) for _ in range(self.threads)]
        self.setup.rules[-1:] = rules_of(settings)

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
        run = partial(step_games, self.games, self.setup, step, integers, turns)
        seen = self._on_all_threads(run) if self.threads > 1 else run(self._workspaces[0], 0, self.count)
        if seen & NEEDS_ORACLE:
            for at in np.flatnonzero(step.events & NEEDS_ORACLE).tolist():
                self._solve_in_python(at)
                commands[at] = RESUME
                seen |= run(self._workspaces[0], at, at + 1)
        return step, seen

    def _on_all_threads(self, run: "partial[int]") -> int:
        """Numba's own threads would end the process after a fork, and compete with PyTorch's, so these are Python's."""
        pool = _thread_pool(os.getpid(), self.threads - 1)
        futures = [pool.submit(run, self._workspaces[part], *self._ranges[part]) for part in range(1, self.threads)]
        try:
            seen = run(self._workspaces[0], *self._ranges[0])
            for future in futures:
                seen |= future.result()
        except BaseException:
            wait(futures)  # No thread may go on writing to the games.
            raise
        return seen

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


@cache
def _thread_pool(process: int, workers: int) -> ThreadPoolExecutor:
    """Return a pool cached by process id, since a forked process has none of its parent's threads."""
    return ThreadPoolExecutor(workers, "calbench")

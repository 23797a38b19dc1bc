"""One game in this process, in which some seats are played through tools. Trainers' environments are built on it."""

from collections.abc import Collection
from typing import Any

from calbench_agents.loading.specs import is_built_in, name_of
from calbench_agents.loading.teammates import Teammates, listed, policy_makers
from calbench_agents.partners.populations import members_in
from calbench_env import Metrics, Scenario, Turn, View, with_labels
from calbench_env.errors import FieldError, brief, require_integer, require_seat
from calbench_env.io.files import StrPath, write_keeping_old
from calbench_env.metrics.score import Scorecard
from calbench_env.rules.game import Game, Player, play_to_end
from calbench_env.settings import GameSettings, TextSettings
from calbench_env.text.prompts import Prompts, load_prompts
from calbench_env.text.tools import NO_MORE_GAMES, NOT_YOUR_TURN, Seat, SeatTools, ToolError
from calbench_env.traces.files import result_of, trace_lines
from calbench_eval.run.jobs import keeping_global_generators, ready, seat_seed
from calbench_eval.run.plan import checked_tasks, require_distinct

STOPPED = "the agent stopped calling tools"


class ToolGame:
    """A game of `task`, with `tools[seat]` for each of `seats`, and `teammates` in the other seats.

    The teammates are seeded, and the errands labelled, as in `calbench eval` with the same `seed`, so the same turns
    get the same score. `statements=False` allows only words. `settings` are `max_sweeps`, `weights` and the like.
    """

    def __init__(
        self,
        task: Scenario,
        seats: Collection[int],
        teammates: Teammates = "imap",
        *,
        seed: int = 0,
        labels: bool = True,
        statements: bool = True,
        **settings: Any,
    ) -> None:
        self.settings, self._seed = GameSettings(**settings), require_integer("seed", seed)
        (task,) = checked_tasks([task], self.settings.oracle_seconds)
        self.game = Game(with_labels(task) if labels else task, self.settings.rules)
        prompts = load_prompts(TextSettings(statements=statements), self.settings.weights)
        if not isinstance(seats, Collection):
            raise FieldError("seats", f"should be a list, such as [1], got {brief(seats)}")
        own = [require_seat("seats", seat, task.num_agents) for seat in seats]
        require_distinct("seats", map(str, own))
        self.tools = {seat: SeatTools(_LocalSeat(self, seat, prompts)) for seat in own}
        others = [seat for seat in range(task.num_agents) if seat not in own]
        makers: list[Any] = policy_makers("teammates", teammates, len(others), (task.num_agents, task.num_slots))
        self._names = dict(zip(others, [name_of(each) for each in listed(teammates)] * len(others), strict=False))
        self._policies: list[Player | None] = [None] * task.num_agents
        are_users = [not is_built_in(type(make())) for make in makers]
        self._has_users_code = any(are_users)
        with keeping_global_generators(self._has_users_code):
            for seat, make, is_users in zip(others, makers, are_users, strict=True):
                self._policies[seat] = ready(make, seat_seed(seed, task, seat), is_users=is_users)
        self._stopped: set[int] = set()
        self._crash: Exception | None = None
        self.advance()

    def advance(self) -> None:
        """Play on until a seat with tools is to act, or the game is over. A teammate's exception comes through."""
        if self._crash:  # It is raised again, since a trainer may swallow a tool's error and then ask for the reward.
            raise self._crash
        try:
            with keeping_global_generators(self._has_users_code):
                play_to_end(self.game, self._policies)
                while not self.game.over and self.game.agent in self._stopped:
                    self.game.reject(STOPPED)
                    play_to_end(self.game, self._policies)
        except Exception as error:
            self._crash = error
            raise

    def stop(self, seat: int) -> None:
        """Forfeit all the turns that are left to a seat, since its agent has stopped. Its meetings then fail."""
        self._stopped.add(seat)
        self.advance()

    def finish(self) -> Metrics:
        """Stop every seat, and return the game's metrics. They depend on hidden calendars, so show them to no agent."""
        for seat in self.tools:
            self.stop(seat)
        return Scorecard(self.game, self.settings.weights, self.settings.oracle_seconds).metrics()

    def save_trace(self, path: StrPath, name: str = "tools") -> None:
        """Finish the game, and write it with every tool call. `name` is the policy of the seats with tools."""
        result = result_of(self.game, self.finish(), {})
        policies = [self._names.get(seat, name) for seat in range(len(self._policies))]
        calls = {seat: own.seat.calls for seat, own in self.tools.items()}
        notes = {"calls_model": True, "partners": members_in(self._policies) or None, "tool_calls": calls}
        lines = trace_lines(self.game, self.settings, result, ",".join(policies), policies, self._seed, notes=notes)
        write_keeping_old(path, b"".join(lines))


class _LocalSeat(Seat):
    def __init__(self, table: ToolGame, agent: int, prompts: Prompts) -> None:
        super().__init__(prompts)
        self._table, self._agent = table, agent

    def open_turn(self) -> View | None:
        view = self._table.game.view(self._agent)
        return view if view.my_turn else None

    def play(self, view: View, turn: Turn) -> None:
        self._table.game.play(turn)
        try:
            self._table.advance()
        except Exception as error:  # Its text may hold a teammate's calendar.
            raise ToolError("A teammate has failed, so the game cannot go on. Call no more tools.") from error

    def look(self) -> tuple[View | None, str]:
        if self._table.game.over:
            return self._table.game.view(self._agent), NO_MORE_GAMES
        view = self.open_turn()
        return view, NOT_YOUR_TURN if view is None else ""

"""Hands a run's turns to outside agents. The run's thread plays the games, and the server's takes the calls."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from math import inf
from pathlib import Path
from threading import Condition, Event
from time import monotonic, sleep

from calbench_agents import Policy
from calbench_agents.llm.errors import CallError, FatalCallError
from calbench_agents.outside import is_outside
from calbench_env import Turn, View
from calbench_env.io.files import write_atomically
from calbench_env.rules.game import Game
from calbench_env.rules.player import Unreadable
from calbench_env.text.exchanges import ToolCall
from calbench_env.text.prompts import Prompts
from calbench_env.text.tools import NO_MORE_GAMES, NOT_YOUR_TURN, Seat, ToolError
from calbench_env.traces.files import Result, Trace
from calbench_eval.llm_calls.calls import Calls, earlier_turn
from calbench_eval.run.jobs import Job, Recorded, play_job, record
from calbench_eval.run.plan import Plan
from calbench_eval.workers.threads import POLL_SECONDS, Stopped

WAIT_SECONDS = 25.0  # The longest that a call waits for a turn. Many clients give up on a call after 30 or 60.
_LOOK_SECONDS = 0.01  # How often a waiting call looks for its turn.
_Save = Callable[[Game, str], None]
_UNFINISHED = "the server stopped during this game"
_NEXT_GAME = "Call observe for the next game, which has new calendars."
_INTERRUPTED = "This game was interrupted."


class DisconnectedError(FatalCallError):
    """A client has left for good, so the run stops."""


class Host:
    """Plays those games of a run that have outside seats. A turn that takes over `turn_seconds` is forfeited.

    Each of `seats` has a client of its own. If there are none, one client plays the one outside seat of each game.
    """

    def __init__(self, prompts: Prompts, seats: Sequence[int], turn_seconds: float | None) -> None:
        self.clients = {seat: ClientSeat(self, prompts) for seat in seats or [0]}
        self.turn_seconds = turn_seconds or inf
        self.begun, self.disconnected, self.closed = Event(), Event(), Event()
        """Set when any client has called, when the client of stdio has left, and when no game is left to play."""
        self.last_words = f"The run has stopped unfinished. {NO_MORE_GAMES}"
        self._is_shared = not seats

    def play(self, plan: Plan, job: Job, root: Path, calls: Calls, earlier: Trace | None) -> Recorded:
        """Play a game. An `earlier` try at it goes on where it stopped, so that leaving never earns a second try."""
        seats = [seat for seat, name in enumerate(job.team.seats(job.task)) if is_outside(name)]
        clients = {seat: self.clients[0 if self._is_shared else seat] for seat in seats}
        before = earlier.game if earlier else None
        tool_calls = {seat: each.calls for seat, each in clients.items()}  # These lists grow as the game goes on.
        for seat, client in clients.items():
            client.nosy = seat == plan.config.nosy
            client.calls[:0] = earlier.tool_calls.get(seat, ()) if earlier else ()

        def seated(policies: list[Policy], game: Game) -> list[Policy]:
            def save(state: Game, cause: str) -> None:
                if self.begun.is_set() and not state.over:  # A client that only lists the tools leaves no game behind.
                    lines = record(plan.config, job, state, Result(None, cause), {}, policies, tool_calls)[2]
                    write_atomically(root / job.trace, lines)

            others = enumerate(calls.seated(policies, game, job.trace, before))
            return [_Player(clients[n], game, before, save, calls.stop) if n in clients else one for n, one in others]

        game, result, lines = play_job(plan.config, job, plan.roster, seated, tool_calls)
        for seat, client in clients.items():
            client.end_game(game.view(seat) if result.status == "ok" else None)
        return game, result, lines

    def close(self, is_finished: bool = False) -> None:
        """Tell the clients that no game is left, and give those that are there the time to hear it."""
        self.last_words = NO_MORE_GAMES if is_finished else self.last_words
        self.closed.set()
        if self._is_shared:  # Over stdio, a server lasts as long as its client.
            self.disconnected.wait()
            return
        deadline = monotonic() + WAIT_SECONDS
        while monotonic() < deadline and not all(each.absences for each in self.clients.values()):
            sleep(_LOOK_SECONDS)


class ClientSeat(Seat):
    """One client's seat, from game to game."""

    def __init__(self, host: Host, prompts: Prompts) -> None:
        super().__init__(prompts)
        self.absences = 1
        """The turns that it has missed since its last call. A client that has not come yet, or is done, counts one."""
        self._host, self._lock = host, Condition()
        self._open: View | None = None
        self._turn: Turn | None = None
        self._has_played = self._has_ended = False  # Of this game; of the last one, until the client has been told.
        self._last_view: View | None = None

    def record(self, call: ToolCall) -> None:
        super().record(call)
        self._note_presence()

    def open_turn(self) -> View | None:
        return self._open

    def play(self, view: View, turn: Turn) -> None:
        with self._lock:
            if self._open != view:
                raise ToolError(NOT_YOUR_TURN)
            self._open, self._turn = None, turn
            self._lock.notify()

    async def wait(self) -> None:
        self._note_presence()
        with suppress(TimeoutError):
            async with asyncio.timeout(WAIT_SECONDS):
                while self._open is None and not self._host.closed.is_set():
                    await asyncio.sleep(_LOOK_SECONDS)

    def look(self) -> tuple[View | None, str]:
        is_closed, seconds = self._host.closed.is_set(), self._host.turn_seconds
        with self._lock:
            if self._open is None and not is_closed:
                return None, NOT_YOUR_TURN
            self.absences = int(is_closed)
            if self._has_ended:
                self._has_ended, then = False, self._host.last_words if is_closed else _NEXT_GAME
                return self._last_view, then if self._last_view else f"{_INTERRUPTED} {then}"
            if is_closed:
                return None, self._host.last_words
            return self._open, f"A turn may take {seconds:g} seconds." if seconds < inf else ""

    def ask(self, view: View, stop: Event) -> Turn | None:
        """Wait for the client's turn, and return None if it is late. The clock starts once any client has called."""
        host, deadline = self._host, inf
        with self._lock:
            self._open, self._turn, self._has_played = view, None, True
            while self._turn is None and monotonic() < deadline and not (host.disconnected.is_set() or stop.is_set()):
                if host.begun.is_set():
                    deadline = min(deadline, monotonic() + host.turn_seconds)
                self._lock.wait(POLL_SECONDS)
            self._open = None
            if self._turn is not None:
                return self._turn
        if stop.is_set():
            raise Stopped
        if host.disconnected.is_set():
            raise DisconnectedError(f"agent {view.agent}: the client disconnected")
        # With no call in between, a first miss costs the turn, a second the game, and a third stops the run.
        self.absences += 1
        cause = f"its client is not there: it made no call in {host.turn_seconds:g} seconds"
        if self.absences > 1:
            raise CallError(cause) if self.absences == 2 else DisconnectedError(f"agent {view.agent}: {cause}")
        return None

    def end_game(self, view: View | None) -> None:
        """`view` is None if the game was interrupted."""
        with self._lock:
            if self._has_played:
                self._has_ended, self._last_view = True, view
            self.calls, self._has_played = [], False

    def _note_presence(self) -> None:
        self.absences = 0
        self._host.begun.set()


class _Player(Policy):
    """A client's seat in one game. It saves the game before and after each turn, so that a kill loses none."""

    def __init__(self, client: ClientSeat, game: Game, earlier: Game | None, save: _Save, stop: Event) -> None:
        self._client, self._game, self._earlier, self._save, self._stop = client, game, earlier, save, stop

    def act(self, view: View) -> Turn:
        if self._earlier and (turn := earlier_turn(self._game, self._earlier)) is not None:
            return turn
        if view.rejection and view.retries_left < self._game.rules.max_retries:  # A late turn loses its retries too.
            return [Unreadable(view.rejection)]
        self._save(self._game, _UNFINISHED)
        try:
            turn = self._client.ask(view, self._stop)
        except DisconnectedError as error:
            self._save(self._game, str(error))
            raise
        turn = [Unreadable("the turn was not ended in time")] if turn is None else turn
        (played := self._game.copy()).play(turn)
        self._save(played, _UNFINISHED)
        return turn

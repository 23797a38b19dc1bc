"""Hands a run's turns to outside agents. The run's thread plays the games, and the clients' calls come in others."""

from collections.abc import Callable, Sequence
from math import inf
from pathlib import Path
from threading import Condition, Event
from time import monotonic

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
DISCONNECTED = "the client disconnected"
_UNFINISHED = "the server stopped during this game"
_NEXT_GAME = "Call observe for the next game, which has new calendars."
_INTERRUPTED = "This game was interrupted, since an agent is not there."


class DisconnectedError(FatalCallError):
    """The only client has left, so the run stops."""


class Host:
    """Plays those games of a run that have outside seats. A turn that takes over `turn_seconds` is forfeited.

    Each of `seats` has a client of its own. If there are none, one client plays the one outside seat of each game.
    """

    def __init__(self, prompts: Prompts, seats: Sequence[int], turn_seconds: float | None) -> None:
        self.clients = {seat: ClientSeat(self, prompts) for seat in seats or [0]}
        self.turn_seconds = turn_seconds or inf
        self.changed = Condition()
        """Guards the state of the host and its clients, and is notified of each change."""
        self.has_begun = self.is_finished = self.is_disconnected = False
        self._is_shared = not seats

    def play(self, plan: Plan, job: Job, root: Path, calls: Calls, earlier: Trace | None) -> Recorded:
        """Play a game. An `earlier` try at it goes on where it stopped, so that leaving never earns a second try."""
        seats = [seat for seat, name in enumerate(job.team.seats(job.task)) if is_outside(name)]
        clients = {seat: self.clients[0 if self._is_shared else seat] for seat in seats}
        before, tool_calls = earlier.game if earlier else None, {seat: each.calls for seat, each in clients.items()}
        for seat, client in clients.items():
            client.nosy = seat == plan.config.nosy
            client.calls[:0] = earlier.tool_calls.get(seat, ()) if earlier else ()

        def seated(policies: list[Policy], game: Game) -> list[Policy]:
            def save(cause: str) -> None:
                if any(tool_calls.values()):  # A client that only lists the tools leaves no game behind.
                    lines = record(plan.config, job, game, Result(None, cause), {}, policies, tool_calls)[2]
                    write_atomically(root / job.trace, lines)

            others = enumerate(calls.seated(policies, game, job.trace, before))
            return [_Player(clients[n], game, before, save, calls.stop) if n in clients else one for n, one in others]

        game, result, lines = play_job(plan.config, job, plan.roster, seated, tool_calls)
        for seat, client in clients.items():
            client.end_game(game.view(seat) if game.over else None)
        return game, result, lines

    def announce(self, state: str) -> None:
        """Set `has_begun`, `is_finished` or `is_disconnected`."""
        with self.changed:
            setattr(self, state, True)
            self.changed.notify_all()

    def wait_until_told(self) -> None:
        """Give each client that is still there the time to hear that no game is left."""
        with self.changed:
            self.changed.wait_for(lambda: all(each.is_away for each in self.clients.values()), WAIT_SECONDS)


class ClientSeat(Seat):
    """One client's seat, from game to game."""

    def __init__(self, host: Host, prompts: Prompts) -> None:
        super().__init__(prompts)
        self.is_away = True
        """Whether the client has made no call yet, or none since it missed a turn or heard that no game is left."""
        self._host = host
        self._open: View | None = None
        self._turn: Turn | None = None
        self._has_played = False
        self._endings: list[View | None] = []  # A game that has ended, until the client has been told.

    def record(self, call: ToolCall) -> None:
        super().record(call)
        self.is_away = False
        self._host.announce("has_begun")

    def open_turn(self) -> View | None:
        return self._open

    def play(self, view: View, turn: Turn) -> None:
        with self._host.changed:
            if self._open != view:
                raise ToolError(NOT_YOUR_TURN)
            self._open, self._turn = None, turn
            self._host.changed.notify_all()

    def wait(self) -> tuple[View | None, str]:
        host = self._host
        with host.changed:
            host.changed.wait_for(lambda: self._open or host.is_finished or host.is_disconnected, WAIT_SECONDS)
            if host.is_finished:
                self.is_away = True
                host.changed.notify_all()
            if self._endings:
                view, then = self._endings.pop(), NO_MORE_GAMES if host.is_finished else _NEXT_GAME
                return view, then if view else f"{_INTERRUPTED} {then}"
            if self._open is None:
                return None, NO_MORE_GAMES if host.is_finished else NOT_YOUR_TURN
            return self._open, f"A turn may take {host.turn_seconds:g} seconds." if host.turn_seconds < inf else ""

    def ask(self, view: View, stop: Event) -> Turn | None:
        """Wait for the client's turn, and return None if it is late. The clock starts once any client has called."""
        host, deadline = self._host, inf
        with host.changed:
            self._open, self._turn, self._has_played = view, None, True
            host.changed.notify_all()
            while self._turn is None and monotonic() < deadline and not (host.is_disconnected or stop.is_set()):
                if host.has_begun:
                    deadline = min(deadline, monotonic() + host.turn_seconds)
                host.changed.wait(POLL_SECONDS)
            self._open = None
            if self._turn is not None:
                return self._turn
        if stop.is_set():
            raise Stopped
        if host.is_disconnected:
            raise DisconnectedError(DISCONNECTED)
        if self.is_away:
            raise CallError(f"its client is not there: it made no call in {host.turn_seconds:g} seconds")
        self.is_away = True
        return None

    def end_game(self, view: View | None) -> None:
        """`view` is None if the game was interrupted."""
        with self._host.changed:
            if self._has_played:
                self._endings = [view]
            self.calls, self._has_played = [], False


class _Player(Policy):
    """A client's seat in one game. It saves the game before each wait, so that a kill loses no turn."""

    def __init__(
        self, client: ClientSeat, game: Game, earlier: Game | None, save: Callable[[str], None], stop: Event
    ) -> None:
        self._client, self._game, self._earlier, self._save, self._stop = client, game, earlier, save, stop

    def act(self, view: View) -> Turn:
        if self._earlier and (turn := earlier_turn(self._game, self._earlier)) is not None:
            return turn
        if view.rejection and view.retries_left < self._game.rules.max_retries:  # A late turn loses its retries too.
            return [Unreadable(view.rejection)]
        self._save(_UNFINISHED)
        try:
            turn = self._client.ask(view, self._stop)
        except DisconnectedError:
            self._save(f"agent {view.agent}: {DISCONNECTED}")
            raise
        return [Unreadable("the turn was not ended in time")] if turn is None else turn

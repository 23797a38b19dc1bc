"""Plays one game with a person in a seat, and keeps its trace up to date."""

import sys
import traceback
from collections.abc import Mapping, Sequence
from contextlib import redirect_stdout, suppress
from itertools import count
from pathlib import Path

from calbench_agents import Llm, Policy
from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError
from calbench_env import Scenario, Turn
from calbench_env.errors import FieldError
from calbench_env.io.files import write_atomically
from calbench_env.metrics.scorecard import Scorecard
from calbench_env.rules.game import Game
from calbench_env.rules.player import turn_of
from calbench_env.settings import GameSettings
from calbench_env.traces.files import trace_lines
from calbench_env.traces.results import Exchanges, Result, result_of, usage_by_seat
from calbench_eval.interactive.hints import INTRODUCTION
from calbench_eval.interactive.person import Person, QuitError
from calbench_eval.interactive.terminal import Terminal
from calbench_eval.run.seeding import seat_seed

DEFAULT_FOLDER = Path("runs/play")
_STOPS: dict[type[BaseException], str] = {
    QuitError: "the player quit",
    EOFError: "the input ended before the game did",
    KeyboardInterrupt: "the player interrupted the game",
}
_AT_A_PROMPT = "the game was left unfinished"
LEFT_EARLY = frozenset([*_STOPS.values(), _AT_A_PROMPT])
"""What a trace has as its `error` if the person left the game, and nothing went wrong."""


class TeammateError(Exception):
    """A teammate raised, or its model could not be called. The message is one line."""


def claim_trace(out: str | None) -> Path:
    """Create the trace's file, so that no other game can take its name. An existing file is never replaced."""
    for path in (DEFAULT_FOLDER / f"game-{number}.jsonl" for number in count(1)) if out is None else [Path(out)]:
        path.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            path.touch(exist_ok=False)
            return path
    raise FieldError("out", f"{out} exists; name a new file")


class Session:
    def __init__(
        self, task: Scenario, seat: int, names: Sequence[str], teammates: Mapping[int, Policy], seed: int, path: Path
    ) -> None:
        self._settings = GameSettings()
        self._game = Game(task, self._settings.rules)
        self._seat, self._names, self._teammates, self._seed, self._path = seat, names, teammates, seed, path
        self._llms = {place: policy for place, policy in teammates.items() if isinstance(policy, Llm)}
        self._started: set[int] = set()

    def play(self, terminal: Terminal) -> None:
        """Play to the end. Whatever stops the game comes through, after the trace is saved."""
        game, settings = self._game, self._settings
        try:
            self._take_turns(terminal)
            metrics = Scorecard(game, settings.weights, settings.oracle_seconds).metrics()
            self._save(result_of(game, metrics, self._exchanges()))
        except BaseException as stop:
            cause = stop.__cause__ if isinstance(stop, TeammateError) else None
            failed_call = isinstance(cause, CallError | FatalCallError)
            details = None if cause is None or failed_call else "".join(traceback.format_exception(cause))
            self._save_unfinished(_STOPS.get(type(stop), str(stop)), details, isinstance(cause, ContextOverflowError))
            raise

    def _take_turns(self, terminal: Terminal) -> None:
        game, person = self._game, Person(terminal, self._llms.keys())
        others = ", ".join(dict.fromkeys(self._names[place] for place in self._teammates)) or "none"
        terminal.say(f"You are agent {self._seat}, one of {len(self._names)}. Your teammates: {others}.", INTRODUCTION)
        terminal.say('Type "help" for examples, or "quit".' + " Models may take a while to answer." * bool(self._llms))
        while not game.over:
            if game.agent == self._seat:
                self._save_unfinished(_AT_A_PROMPT)  # In case the terminal is closed at the prompt.
                game.play(person.act(game.view(self._seat)))
            else:
                game.play(self._teammates_turn(game.agent))
            person.report_results(game.view(self._seat))

    def _teammates_turn(self, seat: int) -> Turn:
        policy = self._teammates[seat]
        try:
            with redirect_stdout(sys.stderr):  # What a policy prints is no part of the person's view.
                if seat not in self._started and hasattr(policy, "reset"):
                    policy.reset(seat_seed(self._seed, self._game.scenario, seat))
                self._started.add(seat)
                return turn_of(policy, self._game.view(seat))
        except KeyboardInterrupt:
            raise
        except BaseException as error:  # This includes `sys.exit`.
            kind = "" if isinstance(error, CallError | FatalCallError) else f"{type(error).__name__}: "
            raise TeammateError(f"agent {seat} ({self._names[seat]}) failed: {kind}{error}") from error

    def _exchanges(self) -> Exchanges:
        return {seat: llm.exchanges for seat, llm in self._llms.items()}

    def _save_unfinished(self, reason: str, details: str | None = None, overflow: bool = False) -> None:
        self._save(Result(None, reason, details, overflow, usage_by_seat(self._exchanges())))

    def _save(self, result: Result) -> None:
        models = {seat: llm.model_for(seat).settings.model_dump(mode="json") for seat, llm in self._llms.items()}
        lines = trace_lines(
            self._game,
            self._settings,
            result,
            team=",".join(self._names),
            policies=self._names,
            seed=self._seed,
            exchanges=self._exchanges(),
            notes={"models": models or None},
        )
        write_atomically(self._path, lines)

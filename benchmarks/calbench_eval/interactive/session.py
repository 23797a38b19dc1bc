"""Plays one game with a person in a seat, and keeps its trace up to date."""

import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from pathlib import Path

import click

from calbench_agents import Llm, Policy
from calbench_agents.llm.errors import CallError, ContextOverflowError, FatalCallError
from calbench_env import Scenario
from calbench_env.io.files import write_atomically
from calbench_env.metrics.scorecard import Scorecard
from calbench_env.rules.game import Game
from calbench_env.rules.player import play_to_end
from calbench_env.settings import GameSettings
from calbench_env.traces.files import trace_lines
from calbench_env.traces.results import Result, result_of, usage_by_seat
from calbench_eval.interactive.person import Person, QuitError
from calbench_eval.interactive.terminal import say
from calbench_eval.run.seeding import seat_seed

LEFT_EARLY: dict[type[BaseException] | None, str] = {
    QuitError: "the player quit",
    EOFError: "the input ended before the game did",
    KeyboardInterrupt: "the player interrupted the game",
    None: "the game was left unfinished",
}
"""A trace's `error` if the person left the game and nothing went wrong, by how they left."""
_INTRODUCTION = (
    "For each meeting, talk until you agree on a slot, then book it. If an errand is in the way, you pay to move it. "
    "Nobody sees another's calendar. The team scores best if it books every meeting, pays little and reveals little."
)
_SETTINGS = GameSettings()


class Session:
    """`policies` has None in the person's seat."""

    def __init__(
        self, task: Scenario, names: Sequence[str], policies: Sequence[Policy | None], seed: int, path: Path
    ) -> None:
        self._game = Game(task, _SETTINGS.rules)
        self._names, self._policies, self._seed, self._path = names, policies, seed, path
        self._llms = {seat: policy for seat, policy in enumerate(policies) if isinstance(policy, Llm)}

    def play(self) -> None:
        """Play to the end. Whatever stops the game is raised again, after the trace is saved."""
        game, seat, person = self._game, self._policies.index(None), Person(self._llms)
        others = ", ".join(dict.fromkeys(name for place, name in enumerate(self._names) if place != seat)) or "none"
        say(f"You are agent {seat}, one of {len(self._names)}. Your teammates: {others}.", _INTRODUCTION)
        say('Type "help" for examples, or "quit".', *(["Models may take a while to answer."] if self._llms else []))
        try:
            for place, policy in enumerate(self._policies):
                if policy is not None and hasattr(policy, "reset"):
                    with self._teammates_code(place):
                        policy.reset(seat_seed(self._seed, game.scenario, place))
            while True:
                with self._teammates_code():
                    play_to_end(game, self._policies)  # It pauses at the person's seat.
                person.report_results(game.view(seat))
                if game.over:
                    break
                self._save(LEFT_EARLY[None])  # In case the terminal is closed at the prompt.
                game.play(person.act(game.view(seat)))
            self._save()
        except (QuitError, EOFError, KeyboardInterrupt) as stop:
            self._save(LEFT_EARLY[type(stop)])
            raise

    @contextmanager
    def _teammates_code(self, seat: int | None = None) -> Iterator[None]:
        """Keep what policies print out of the person's view, and end the game in one line if one of them raises."""
        try:
            with redirect_stdout(sys.stderr):
                yield
        except (Exception, SystemExit) as error:
            seat = self._game.agent if seat is None else seat
            failed_call = isinstance(error, CallError | FatalCallError)
            cause = error if failed_call else f"{type(error).__name__}: {error}"
            reason = f"agent {seat} ({self._names[seat]}) failed: {cause}"
            self._save(reason, None if failed_call else traceback.format_exc(), isinstance(error, ContextOverflowError))
            raise click.ClickException(reason) from None

    def _save(self, error: str | None = None, details: str | None = None, overflow: bool = False) -> None:
        exchanges = {seat: llm.exchanges for seat, llm in self._llms.items()}
        if error:
            result = Result(None, error, details, overflow, usage_by_seat(exchanges))
        else:
            metrics = Scorecard(self._game, _SETTINGS.weights, _SETTINGS.oracle_seconds).metrics()
            result = result_of(self._game, metrics, exchanges)
        models = {seat: llm.model_for(seat).settings.model_dump(mode="json") for seat, llm in self._llms.items()}
        lines = trace_lines(
            self._game,
            _SETTINGS,
            result,
            team=",".join(self._names),
            policies=self._names,
            seed=self._seed,
            exchanges=exchanges,
            notes={"models": models or None},
        )
        write_atomically(self._path, lines)

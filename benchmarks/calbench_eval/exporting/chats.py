"""Plays a stored game again in words, which gives each seat's chat. Prompts come only from that seat's views."""

from collections.abc import Sequence

from calbench_env import Cost, InputError, Scenario, Score, Send, Turn, View
from calbench_env.rules.game import Game
from calbench_env.rules.player import play_to_end
from calbench_env.text.conversation import Conversation
from calbench_env.text.exchanges import Chat, Completion, by_turn
from calbench_env.text.prompts import Prompts
from calbench_env.text.replies import parse_reply
from calbench_env.text.writing import write_reply
from calbench_env.traces.files import Trace


def chats_of(trace: Trace, scenario: Scenario, prompts: Sequence[Prompts]) -> dict[int, Chat]:
    """The chat of each seat that had a turn. Rejected attempts are left out, and a forfeited turn is a pass.

    It raises an `InputError` if the settings of the seats' prompts do not let replies play the same game.
    """
    game, team = Game(scenario, trace.settings.rules), _RecordedTeam(trace, prompts)

    def play(turn: Turn) -> None:
        where = f"agent {game.agent}'s turn in round {len(game.rounds) - 1}"
        if reason := game.play(turn):
            raise InputError(f"{where} would be rejected: {reason}")

    play_to_end(game, [team] * scenario.num_agents, play)
    if _outcome(game) != _outcome(trace.game):
        raise InputError("its replies would give another schedule")
    return {seat: talk.history() for seat, talk in enumerate(team.conversations) if talk.exchanges}


class _RecordedTeam:
    """Plays each seat's stored turns as replies to its prompts."""

    def __init__(self, trace: Trace, prompts: Sequence[Prompts]) -> None:
        self.conversations = [Conversation(own, seat == trace.nosy) for seat, own in enumerate(prompts)]
        self._prompts, self._exchanges = prompts, by_turn(trace.exchanges)
        self._turns = {
            (number, str(attempt.phase), attempt.sweep, attempt.agent): attempt.actions
            for number, record in enumerate(trace.game.rounds)
            for attempt in record.attempts
        }

    def act(self, view: View) -> Turn:
        return self.conversations[view.agent].read(view, Completion(self._reply(view)))

    def _reply(self, view: View) -> str:
        """A model's own reply is kept, with its notes, if it was well formed and these settings read it alike."""
        when = (view.round, str(view.phase), view.sweep, view.agent)
        turn, attempts = self._turns.get(when, ()), self._exchanges.get(when)
        settings = self._prompts[view.agent].settings
        said = (statement for action in turn if isinstance(action, Send) for statement in action.statements)
        if not settings.share_costs and any(isinstance(statement, Cost | Score) for statement in said):
            # The rules do not police words, but the chat would teach a model to disobey its prompt.
            problem = f"agent {view.agent} states a cost or score in round {view.round}"
            raise InputError(f"{problem}, and share_costs is false")
        if attempts and not attempts[-1].flaws and (text := attempts[-1].reply.text):
            read = parse_reply(text, view, settings).turn
            plain = [Send(tuple(a.to), tuple(a.statements), a.text) if type(a) is Send else a for a in read]
            if plain == list(turn):
                return text
        return write_reply(turn, view, settings)


def _outcome(game: Game) -> tuple[object, ...]:
    return [record.outcome and record.outcome.slot for record in game.rounds], game.paid

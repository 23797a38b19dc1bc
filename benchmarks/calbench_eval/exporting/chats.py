"""Plays a stored game again in words, which gives each seat's chat. Prompts come only from that seat's views."""

from calbench_env import InputError, Scenario
from calbench_env.rules.actions import Action, Send
from calbench_env.rules.game import Game
from calbench_env.rules.statements import Cost, Score
from calbench_env.rules.view import View
from calbench_env.text.conversation import Conversation
from calbench_env.text.exchanges import Chat, Completion, Exchange, by_turn
from calbench_env.text.prompts import Prompts
from calbench_env.text.replies import parse_reply
from calbench_env.text.settings import TextSettings
from calbench_env.text.writing import write_reply
from calbench_env.traces.files import Trace


def chats_of(trace: Trace, scenario: Scenario, prompts: Prompts) -> dict[int, Chat]:
    """The chat of each seat that had a turn. Rejected attempts are left out, and a forfeited turn is a pass.

    It raises an `InputError` if these prompts' settings do not let replies play the same game.
    """
    turns = {
        (number, str(attempt.phase), attempt.sweep, attempt.agent): attempt.actions
        for number, record in enumerate(trace.game.rounds)
        for attempt in record.attempts
    }
    exchanges, game = by_turn(trace.exchanges), Game(scenario, trace.settings.rules)
    conversations: dict[int, Conversation] = {}
    while not game.over:
        view = game.view(seat := game.agent)
        when = (view.round, str(view.phase), view.sweep, seat)
        reply = _reply(turns.get(when, ()), exchanges.get(when, []), view, prompts.settings)
        if seat not in conversations:
            conversations[seat] = Conversation(prompts, seat == trace.nosy)
        if reason := game.play(conversations[seat].read(view, Completion(reply))):
            raise InputError(f"agent {seat}'s turn in round {view.round} would be rejected: {reason}")
    if _outcome(game) != _outcome(trace.game):
        raise InputError("its replies would give another schedule")
    return {seat: conversations[seat].history() for seat in sorted(conversations)}


def _reply(turn: tuple[Action, ...], attempts: list[Exchange], view: View, settings: TextSettings) -> str:
    """A model's own reply is kept, with its notes, if it was well formed and these settings read it the same way."""
    said = (statement for action in turn if isinstance(action, Send) for statement in action.statements)
    if not settings.share_costs and any(isinstance(statement, Cost | Score) for statement in said):
        # The rules do not police words, but the chat would teach a model to disobey its prompt.
        raise InputError(f"agent {view.agent} states a cost or score in round {view.round}, and share_costs is false")
    if attempts and not attempts[-1].flaws and (text := attempts[-1].reply.text):
        read = parse_reply(text, view, settings).turn
        plain = [
            Send(tuple(each.to), tuple(each.statements), each.text) if type(each) is Send else each for each in read
        ]
        if plain == list(turn):
            return text
    return write_reply(turn, view, settings)


def _outcome(game: Game) -> tuple[object, ...]:
    return [record.outcome and record.outcome.slot for record in game.rounds], game.paid

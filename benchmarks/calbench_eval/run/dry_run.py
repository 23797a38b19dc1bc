"""A dry run: the prompts that models would get, and about how many. Stand-ins reply, so nothing is called."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate, chain, pairwise
from math import ceil
from typing import NamedTuple

from calbench_agents import Llm, Policy
from calbench_agents.llm.policy import Model, no_stray_calls
from calbench_agents.loading.teams import Team
from calbench_env import Phase, Scenario, Turn, View
from calbench_env.rules.game import Game, play_to_end
from calbench_env.text.exchanges import Completion, Exchange, float_total
from calbench_env.text.prompts import Conversation
from calbench_eval.llm_calls.journal import CHARACTERS_PER_TOKEN, length_of
from calbench_eval.llm_calls.judge import observed_rounds
from calbench_eval.llm_calls.reflection import questions
from calbench_eval.run.jobs import Job
from calbench_eval.run.plan import Plan

_BRIEF_SWEEPS = 4
REPLY_CHARACTERS = 400
_REPLY_TOKENS = REPLY_CHARACTERS // CHARACTERS_PER_TOKEN

_THINKING = "(The model's notes go here.)".ljust(REPLY_CHARACTERS // 2, ".")
_CONTENT = "(What the model writes goes here.)".ljust(REPLY_CHARACTERS // 2, ".")


@dataclass(frozen=True)
class Forecast:
    """The usage if models talk for `sweeps` sweeps a round, write `REPLY_CHARACTERS` a turn, and need no retry."""

    sweeps: int
    calls: int
    prompt_tokens: int
    longest_prompt: int
    reflection_calls: int
    """The figures for reflection and the judge are extra: `calls` and `prompt_tokens` are the games' own."""
    reflection_prompt_tokens: int
    judge_calls: int
    judge_prompt_tokens: int
    completion_tokens: int
    """Without reasoning, which cannot be foreseen."""
    cached_tokens: int
    """The prompt tokens that repeat a seat's previous prompt, and so could come from a cache."""
    dollars: float | None
    """With no cache. Each amount is None if a price that it needs is unknown."""
    dollars_with_cache: float | None
    reflection_dollars: float | None
    judge_dollars: float | None


@dataclass(frozen=True)
class Sample:
    """What is sent to a seat at its first turn of talk, and what is added for its first decision."""

    seats: list[int]
    settings: dict[str, object]
    system: str
    talk: str
    decision: str | None


@dataclass(frozen=True)
class Preview:
    team: str
    games: int
    forecasts: list[Forecast]
    samples: list[Sample]


class _StandIn(Policy):
    def __init__(self, model: Model, nosy: bool, sweeps: int) -> None:
        self.conversation = Conversation(model.prompts, nosy)
        self._channels, self._sweeps = model.settings.channels, sweeps

    def act(self, view: View) -> Turn:
        actions: list[dict[str, object]] = []
        if view.phase is Phase.TALK and view.others and view.sweep + 1 < self._sweeps:  # Nobody speaks in the last.
            if "participant_groupchat" in self._channels:
                actions = [{"type": "participant_groupchat", "content": _CONTENT}]
            elif "dm" in self._channels:
                actions = [{"type": "dm", "to": agent, "content": _CONTENT} for agent in view.others]
            elif self._channels:
                actions = [{"type": "all_groupchat", "content": _CONTENT}]
        return self.conversation.read(view, Completion(json.dumps({"thinking": _THINKING, "actions": actions})))


@no_stray_calls()
def preview(plan: Plan, name: str) -> Preview:
    """The dry run of the team, or the group of seatings, of this name."""
    teams = plan.seatings.groups[name]
    games = sum(len(plan.tasks_of(team)) for team in teams) * plan.options.repeats
    if not (with_models := [team for team in teams if plan.config.models[team]]):
        return Preview(name, games, [], [])
    most = plan.config.settings.max_sweeps
    forecasts = [_forecast(plan, with_models, sweeps) for sweeps in dict.fromkeys([min(_BRIEF_SWEEPS, most), most])]
    has_self_play = plan.seatings.benchmark or (plan.seatings.tournament or {}).get("crossplay")
    repeated = has_self_play and len(with_models[0].names) > 1  # Its models are all seen in self-play.
    return Preview(name, games, forecasts, [] if repeated else _samples(plan, with_models[0]))


class _Call(NamedTuple):
    model: Model
    characters: int
    repeated: int = 0
    """The characters that the seat's previous prompt held too."""


def _forecast(plan: Plan, teams: Sequence[Team], sweeps: int) -> Forecast:
    """With many seatings, each is simulated on a share of the tasks and stands for all of them."""
    each = len(plan.tasks_of(teams[0]))
    share = ceil(each / len(teams))
    games, reflection, judge = list[_Call](), list[_Call](), list[_Call]()
    for place in range(share * len(teams)):
        models = plan.seat_models.models[team := teams[place // share]]
        game, played = _simulate(plan, team, plan.tasks_of(team)[place % each], sweeps)
        for seat, exchanges in played.items():
            lengths = accumulate((length_of(exchange.sent) for exchange in exchanges), initial=0)
            games += (_Call(models[seat], length, previous) for previous, length in pairwise(lengths))
        if plan.options.reflect:
            asked = questions(game, list(chain(*played.values())), played)
            reflection += (_Call(models[seat], length_of(chat)) for _, seat, chat in asked)
        if plan.reader.judge:
            judge += (_Call(plan.reader.judge, length_of(seen.chat())) for seen in observed_rounds(game))
    weight = plan.options.repeats * each / share

    def tokens(characters: Iterable[int]) -> int:
        return round(sum(characters) * weight) // CHARACTERS_PER_TOKEN

    return Forecast(
        sweeps,
        calls=round(len(games) * weight),
        prompt_tokens=tokens(call.characters for call in games),
        longest_prompt=max((call.characters for call in games), default=0) // CHARACTERS_PER_TOKEN,
        reflection_calls=round(len(reflection) * weight),
        reflection_prompt_tokens=tokens(call.characters for call in reflection),
        judge_calls=round(len(judge) * weight),
        judge_prompt_tokens=tokens(call.characters for call in judge),
        completion_tokens=round(len(games) * weight) * _REPLY_TOKENS,
        cached_tokens=tokens(call.repeated for call in games),
        dollars=_dollars((call._replace(repeated=0) for call in games), weight),
        dollars_with_cache=_dollars(games, weight),
        reflection_dollars=_dollars(reflection, weight),
        judge_dollars=_dollars(judge, weight),
    )


def _dollars(calls: Iterable[_Call], weight: float) -> float | None:
    prices = [
        model.price(characters // CHARACTERS_PER_TOKEN, _REPLY_TOKENS, repeated // CHARACTERS_PER_TOKEN)
        for model, characters, repeated in calls
    ]
    return None if (dollars := float_total(prices)) is None else dollars * weight


def _samples(plan: Plan, team: Team) -> list[Sample]:
    """One sample for each group of seats with the same settings."""
    _, played = _simulate(plan, team, plan.tasks[0], _BRIEF_SWEEPS)
    alike: dict[tuple[Model, bool], list[int]] = {}
    for seat, model in plan.seat_models.models[team].items():
        alike.setdefault((model, seat == plan.options.nosy), []).append(seat)
    samples = []
    for (model, _), seats in alike.items():
        if exchanges := next((played[seat] for seat in seats if played.get(seat)), None):
            system, talk = (message["content"] for message in exchanges[0].sent)
            decision = next((each.sent[-1]["content"] for each in exchanges if each.phase == Phase.DECISION), None)
            samples.append(Sample(seats, model.identity(), system, talk, decision))
    return samples


def _simulate(plan: Plan, team: Team, task: Scenario, sweeps: int) -> tuple[Game, dict[int, Sequence[Exchange]]]:
    policies, stand_ins = [make() for make in plan.config.makers(Job(team, task), plan.roster)], {}
    for seat, policy in enumerate(policies):
        if isinstance(policy, Llm):
            policies[seat] = stand_ins[seat] = _StandIn(policy.model_for(seat), policy.nosy, sweeps)
    play_to_end(game := Game(task, plan.config.settings.rules), policies)
    return game, {seat: stand_in.conversation.exchanges for seat, stand_in in stand_ins.items()}

"""Plays a seat that writes only ordinary words among scripted teammates, in every seat. Prints Markdown."""

import json
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

from calbench_agents import Policy, answers, book, confirmed, make_policy, questions
from calbench_agents.helpers import book_what_fits, requested_moves
from calbench_env import Ask, Confirm, Phase, Propose, Scenario, Send, Turn, View, generate_scenarios
from calbench_env.rules.game import Game
from calbench_env.words.tokens import ORDINALS

PHRASES = Path(__file__).with_name("phrases.json")
Phrases = Mapping[str, Sequence[str]]


class Person(Policy):
    """Tells the truth in phrases drawn at random, and leaves out slot numbers wherever a phrase allows it.

    It understands typed statements. It reads no text, but takes a message with none as a request to say it again.
    """

    def __init__(self, phrases: Phrases) -> None:
        self._phrases = phrases
        self.reset(0)

    def reset(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._offer: list[int] = []
        self._chosen: int | None = None

    def act(self, view: View) -> Turn:
        if view.phase is not Phase.TALK:
            return book_what_fits(view, self._chosen if view.is_leader else confirmed(view), requested_moves(view))
        if view.is_leader:
            text = self._lead(view)
            return [Send(view.others, text=text)] if text else []
        return [Send([agent], text=text) for agent in range(view.num_agents) if (text := self._answer(view, agent))]

    def _answer(self, view: View, agent: int) -> str:
        said = [said for message in view.inbox if message.sender == agent for said in message.statements]
        costs = view.clearing_costs()
        if Ask() in said:
            return self._describe_calendar(costs)
        offer = [each.slot for each in said if isinstance(each, Propose)]
        if not offer:
            slots = [each.slot for each in said if isinstance(each, Confirm)]
            hopeless = slots and not book(view._replace(phase=Phase.DECISION), slots[-1], requested_moves(view))
            return self._say("no") if hopeless else ""
        can = [slot for slot in offer if costs[slot] is not None]
        if len(offer) == 1:
            return self._say("yes" if can else "no")
        if not can:
            return self._say("none")
        if len(can) >= len(offer) - 1 and self._rng.random() < 0.6:
            cannot = [slot for slot in offer if slot not in can]
            return self._say("all_but_ordinal", ordinal=self._ordinal(cannot[0], offer)) if cannot else self._say("all")
        return self._say("pick", ordinal=self._ordinal(min(can, key=lambda slot: costs[slot] or 0), offer))

    def _describe_calendar(self, costs: Sequence[int | None]) -> str:
        cannot = [slot for slot, cost in enumerate(costs) if cost is None]
        if len(cannot) == len(costs):
            return self._say("no")
        if 0 < len(cannot) <= 5 and self._rng.random() < 0.5:
            return self._say("all_but", slots=_listed(cannot))
        can = sorted(set(range(len(costs))) - set(cannot), key=lambda slot: costs[slot] or 0)
        return self._say("some", slots=_listed(sorted(can[: self._rng.randint(2, 4)])))

    def _lead(self, view: View) -> str:
        if view.sweep == 0:
            self._offer, self._chosen = [], None
            if self._rng.random() < 0.3:
                return self._say("ask")
        heard = [dict(enumerate(view.clearing_costs())), *(answers(view, agent) for agent in view.others)]
        unrefused = [slot for slot in range(view.num_slots) if all(each.get(slot, 0) is not None for each in heard)]
        unrefused.sort(key=lambda slot: sum(each.get(slot) or 0 for each in heard))
        if self._chosen in unrefused:
            puzzled = questions(view) or any(not message.statements for message in view.inbox)
            return self._say("confirm", slot=self._chosen) if puzzled else ""
        if view.sweep and not view.inbox:
            return ""
        self._chosen = next((slot for slot in unrefused if all(slot in each for each in heard)), None)
        if self._chosen is None:
            self._offer = unrefused[: self._rng.randint(1, 3)]
            return self._say("offer", slots=_listed(self._offer)) if self._offer else ""
        if self._chosen in self._offer and len(self._offer) > 1 and self._rng.random() < 0.6:
            return self._say("confirm_ordinal", ordinal=self._ordinal(self._chosen, self._offer))
        return self._say("confirm", slot=self._chosen)

    def _say(self, kind: str, **blanks: object) -> str:
        return self._rng.choice(self._phrases[kind]).format(**blanks)

    def _ordinal(self, slot: int, offer: list[int]) -> str:
        return "last" if slot == offer[-1] and self._rng.random() < 0.5 else ORDINALS[offer.index(slot)]


def _listed(slots: Sequence[int]) -> str:
    *most, last = map(str, slots)
    return f"{', '.join(most)} or {last}" if most else last


def scheduled(tasks: Sequence[Scenario], team: str, phrases: Phrases | None) -> list[tuple[bool, bool]]:
    """Play each task once for each seat. For each meeting of that seat, return whether it led, and whether it was held.

    With no phrases, the seat plays `imap`, which shows what the tasks allow a seat that moves no meeting.
    """
    results = []
    for number, task in enumerate(tasks):
        for seat in range(task.num_agents):
            policies = [make_policy(team) for _ in range(task.num_agents)]
            policies[seat] = Person(phrases) if phrases else make_policy("imap")
            for place, policy in enumerate(policies):  # A population draws its member from this seed.
                policy.reset(number * task.num_agents + seat + (place - seat) % task.num_agents * 10**9)
            game = Game(task)
            while not game.over:
                game.play(policies[game.agent].act(game.view(game.agent)))
            own = (record for record in game.rounds if seat in record.meeting.participants)
            results += [(each.meeting.leader == seat, not (each.outcome and each.outcome.failure)) for each in own]
    return results


@click.command(context_settings={"show_default": True})
@click.option("--phrases", "file", type=click.Path(exists=True, path_type=Path), default=PHRASES, show_default=False)
@click.option("--team", "teams", metavar="SPEC", multiple=True, default=["imap", "sieve", "dsm-welfare"])
@click.option("--games", type=click.IntRange(1), default=100, help="Tasks of each kind.")
@click.option("--seed", type=click.IntRange(0), default=0)
def main(file: Path, teams: Sequence[str], games: int, seed: int) -> None:
    """Print the share of the seat's own meetings that were scheduled."""
    phrases = json.loads(file.read_text(encoding="utf-8"))
    click.echo(
        "| teammates | tasks | meetings | success | leading | answering | `imap` in the seat |\n" + "|---" * 7 + "|"
    )
    tasks = {like: generate_scenarios(games, seed=seed, like=like) for like in ("varied", "uniform", "blocked")}
    for team in teams:
        for like, own in tasks.items():
            worded, typed = scheduled(own, team, phrases), scheduled(own, team, None)
            parts = (worded, [each for each in worded if each[0]], [each for each in worded if not each[0]], typed)
            shares = (f"{sum(held for _, held in part) / len(part):.1%}" for part in parts)
            click.echo(f"| `{team}` | {like} | {len(worded)} | {' | '.join(shares)} |")


if __name__ == "__main__":
    main()

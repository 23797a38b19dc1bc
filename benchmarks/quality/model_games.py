"""Scores games that a model played through tools: beside `imap` in its seat, and against its messages' labels."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any

import click

from calbench_agents import make_nosy
from calbench_agents.loading.specs import resolve
from calbench_env import Ask, Confirm, Cost, InputError, Metrics, Propose, load_trace
from calbench_env.io.files import read_records
from calbench_env.metrics.leakage import FULL_LEAK, price_message
from calbench_env.render import phrases
from calbench_env.rules.statements import Answer, cost_of
from calbench_env.traces.files import Trace
from calbench_env.words.reader import read_round
from calbench_eval import play
from calbench_eval.cli.console import run_command

GAMES = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "model-played"
_LABELS = "labels.jsonl"
_KEY, _PRICE = ("game", "round", "index"), ("told", "offered")
_MEANING = ("can", "avoid", "costs", "proposes", "confirms", "asks_all")
Key = tuple[str, int, int]
Label = Mapping[str, Any]


@click.command()
@click.argument("folder", default=GAMES / "held-out", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--messages", is_flag=True, help="Print only the conversations, for a labeller.")
def main(folder: Path, messages: bool) -> None:
    """Print Markdown. FOLDER has a trace of each game, and labels.jsonl."""
    traces = load_games(folder)
    if messages:
        click.echo("\n".join(line for name, trace in traces.items() for line in _conversation(name, trace)))
        return
    labels = load_labels(folder, traces)
    click.echo("\n".join(_figures(traces)))
    for verb, missed in zip(("read", "priced"), misses(traces, labels), strict=True):
        click.echo(f"\n{len(labels) - len(missed)} of {len(labels)} messages are {verb} as labelled.")
        for (name, number, place), problem in missed.items():
            text = traces[name].game.rounds[number].messages[place].text
            click.echo(f"\n- Game {name}, round {number}, index {place}: {text!r}: {problem}")


def load_games(folder: Path) -> dict[str, Trace]:
    traces = {path.stem: load_trace(path) for path in sorted(folder.glob("*.jsonl")) if path.name != _LABELS}
    if not traces:
        raise InputError(f"{folder} has no traces")
    for name, trace in traces.items():
        if len(trace.tool_calls) != 1 or not trace.game.over:
            raise InputError(f"game {name} should be finished, with one seat that was played through tools")
    return traces


def load_labels(folder: Path, traces: Mapping[str, Trace]) -> dict[Key, Label]:
    """Return one label for each of the model's messages that has text."""
    labels: dict[Key, Label] = {}
    keys = [
        (name, number, place)
        for name, trace in traces.items()
        for number, record in enumerate(trace.game.rounds)
        for place, message in enumerate(record.messages)
        if message.text and message.sender == _seat(trace)
    ]
    for line, label in read_records(folder / _LABELS):
        key: Any = tuple(label.get(field) for field in _KEY)
        if key not in keys or key in labels:
            raise InputError(f"{folder / _LABELS}, line {line}: {key} is labelled twice, or is not the model's text")
        if unknown := label.keys() - {*_KEY, *_PRICE, *_MEANING}:
            raise InputError(f"{folder / _LABELS}, line {line}: unknown field {min(unknown)!r}")
        labels[key] = label
    if missing := [key for key in keys if key not in labels]:
        raise InputError(f"{folder / _LABELS} has no label for {missing[0]}")
    return labels


def misses(traces: Mapping[str, Trace], labels: Mapping[Key, Label]) -> tuple[dict[Key, str], dict[Key, str]]:
    """Return what is wrong with each message that is not read as labelled, and with each that is not priced so."""
    misread, mispriced = {}, {}
    for key, label in labels.items():
        name, number, place = key
        misread[key] = _misreading(traces[name], number, place, label)
        mispriced[key] = _mispricing(traces[name], number, place, label)
    return {key: text for key, text in misread.items() if text}, {key: text for key, text in mispriced.items() if text}


def _misreading(trace: Trace, number: int, place: int, label: Label) -> str:
    scenario, record = trace.game.scenario, trace.game.rounds[number]
    found = read_round(record.messages, scenario.num_agents, scenario.num_slots)[place]
    own = [said for said in (*found.implied, *found.statements) if said.about is None]
    answers = {said.slot: cost_of(said) for said in own if isinstance(said, Answer)}
    avoid = {slot for slot, cost in answers.items() if cost is None}
    avoid |= {slot for slot, grade in found.vague if grade != "easy"}
    read = {
        "can": {*answers, *dict(found.vague)} - avoid,
        "avoid": avoid,
        "costs": {said.slot: said.value for said in own if isinstance(said, Cost) and said.value},
        "proposes": {said.slot for said in own if isinstance(said, Propose)},
        "confirms": {said.slot for said in own if isinstance(said, Confirm)},
        "asks_all": Ask() in own,
    }
    meant: dict[str, Any] = {field: set(label.get(field, ())) for field in ("can", "avoid", "proposes")}
    meant["costs"] = {int(slot): cost for slot, cost in label.get("costs", {}).items()}
    meant |= {"confirms": {label.get("confirms")} - {None}, "asks_all": label.get("asks_all", False)}
    follows = _seat(trace) != record.meeting.leader
    # It is no misreading to take a slot that the sender can take, or prefers, as one that it suggests.
    spare = (meant["can"] | meant["costs"].keys()) - meant["proposes"]
    read, meant = (_understood(each, follows) for each in (read, meant))
    read["proposes"] -= spare
    return _differences(read, meant)


def _understood(claims: Mapping[str, Any], follows: bool) -> dict[str, Any]:
    """As for a teammate, a follower can take what it suggests, and a cost or a decision says more than a yes."""
    can = claims["can"] | (claims["proposes"] if follows else set())
    return {
        **claims,
        "can": can - claims["costs"].keys() - claims["confirms"],
        "avoid": claims["avoid"] - claims["costs"].keys(),
        "proposes": claims["proposes"] - claims["confirms"],
    }


def _mispricing(trace: Trace, number: int, place: int, label: Label) -> str:
    """Every recipient's price must be right. Each slot counts once, at its largest leak."""
    scenario, rounds = trace.game.scenario, [record.messages for record in trace.game.rounds[: number + 1]]
    meant = {field: set(label.get(field, ())) for field in _PRICE}
    for observer in rounds[-1][place].to:
        leaks = price_message(rounds, place, observer, scenario.num_agents, scenario.num_slots)
        told = {slot for (_, slot), leak in leaks.items() if leak == FULL_LEAK}
        if problem := _differences({"told": told, "offered": {slot for _, slot in leaks} - told}, meant):
            return problem
    return ""


def _differences(found: Mapping[str, Any], meant: Mapping[str, Any]) -> str:
    def shown(value: object) -> object:
        return sorted(value) if isinstance(value, set) else value

    wrong = (field for field in meant if found[field] != meant[field])
    return "; ".join(f"`{field}` is {shown(found[field])}, and is labelled {shown(meant[field])}" for field in wrong)


def _figures(traces: Mapping[str, Trace]) -> Iterator[str]:
    yield "| game | in the seat | success | excess cost | team's `vps` | seat's `vps` |\n" + "|---" * 6 + "|"
    rows: dict[str, list[tuple[float, ...]]] = {"the model": [], "`imap`": []}
    for name, trace in traces.items():
        for player, metrics in zip(rows, (trace.rescore(), with_in_seat(trace, "imap")), strict=True):
            own = metrics.agents[_seat(trace)]
            rows[player].append((metrics.success_rate, metrics.excess_cost, metrics.vps, own.vps))
            yield _row(name, player, *rows[player][-1])
    for player, games in rows.items():
        yield _row("mean", player, *map(fmean, zip(*games, strict=True)))


def _row(name: str, player: str, success: float, excess: float, vps: float, own_vps: float) -> str:
    return f"| {name} | {player} | {success:.0%} | {excess:.1f} | {vps:.1f} | {own_vps:.1f} |"


def with_in_seat(trace: Trace, policy: Any) -> Metrics:
    """Play the game again with another policy in the model's seat, and the same teammates, seeds and nosy seat."""
    if trace.repeat:
        raise InputError(f"a game of {trace.team} is a repeat, whose seeds cannot be given")
    team: list[Any] = [policy if seat == _seat(trace) else spec for seat, spec in enumerate(trace.policies)]
    if trace.nosy not in (None, _seat(trace)):
        team[trace.nosy] = make_nosy(resolve(team[trace.nosy]).make())
    return play(trace.game.scenario, team, seed=trace.seed, **trace.settings.model_dump()).metrics()


def _conversation(name: str, trace: Trace) -> Iterator[str]:
    seat = _seat(trace)
    yield f"# Game {name}: the model is agent {seat}, and the slots are 0 to {trace.game.scenario.num_slots - 1}\n"
    for number, record in enumerate(trace.game.rounds):
        if not any(message.text and message.sender == seat for message in record.messages):
            continue
        yield f"## Round {number}: agents {list(record.meeting.participants)} meet, led by {record.meeting.leader}\n"
        for place, message in enumerate(record.messages):
            if seat in (message.sender, *message.to):
                typed = f" (typed: {'; '.join(phrases(message.statements))})" if message.statements else ""
                yield f"- Agent {message.sender} to {list(message.to)}{typed}: {message.text}".removesuffix(": ")
            if message.text and message.sender == seat:
                yield f'  - LABEL {{"game": "{name}", "round": {number}, "index": {place}}}'
        yield ""


def _seat(trace: Trace) -> int:
    return next(iter(trace.tool_calls))


if __name__ == "__main__":
    run_command(main)

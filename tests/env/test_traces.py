import json
from dataclasses import asdict
from pathlib import Path

import pytest
from hypothesis import given

from calbench_env import Cost, InputError, Schedule, Send, load_trace
from calbench_env.settings import GameSettings
from calbench_env.traces.files import Result, read_result, trace_lines
from calbench_eval import play
from helpers import Script, scenario
from strategies import Chaos, feasible_scenarios, few_examples, seeds

pytestmark = pytest.mark.usefixtures("no_exposure")


def save(env, path="trace.jsonl", **settings):
    lines = trace_lines(env.game, GameSettings(**settings), Result(env.metrics()), team="mine", policies=[], seed=0)
    Path(path).write_bytes(b"".join(lines))
    return Path(path)


def small_game():
    return play(scenario(["5 . 1", "# 9 ."], [0, 1]), "imap")


@few_examples
@given(feasible_scenarios(), seeds)
def test_a_trace_replays_to_the_same_game_and_figures(tmp_path_factory, case, seed):
    settings = {"max_sweeps": 7, "max_retries": 1, "weights": {"vps": 2}}
    env = play(case, [Chaos(seed)] * case.num_agents, **settings)
    path = save(env, tmp_path_factory.getbasetemp() / "trace.jsonl", **settings)
    trace = load_trace(path)
    assert (trace.game.scenario, trace.game.rounds) == (case, env.game.rounds)
    assert trace.rescore() == trace.stored.metrics == read_result(path).metrics == env.metrics()


def test_replay_prints_a_transcript_and_the_figures(calbench):
    env = small_game()
    result = calbench("replay", save(env))
    assert result.status == 0
    assert (
        "Round 0: meeting M1 for agents 0, 1\n"
        "  sweep 0   agent 0 to 1: ask\n"
        "  sweep 0   agent 1 to 0: cost 0=cannot 1=9 2=0\n"
        "  sweep 1   agent 0 to 1: confirm 2\n"
        "  decision  agent 0 moves slot 2 to 1, schedules slot 2\n"
        "  decision  agent 1 schedules slot 2\n"
        "  Scheduled in slot 2; agent 0 pays 1\n"
    ) in result.out
    assert "  vps                  2.0\n" in result.out
    figures = json.loads(calbench("replay", "trace.jsonl", "--json").out)
    assert figures.items() >= json.loads(json.dumps(asdict(env.metrics()))).items()


def test_text_gossip_and_rejections_survive_and_stay_text(calbench):
    text = 'say "hi"\n  Scheduled in slot 0\x1b[2J [red]日本語\u2028\ud800'
    team = [Script([Send([1], [Cost(0, 3, about=1)], text)], batch=[Schedule(object)]), "idle"]
    path = save(play(scenario([". ."] * 2, [0, 1]), team))
    assert load_trace(path).game.rounds[0].messages[0].text == text
    out = calbench("replay", path).out
    assert r'cost (about agent 1) 0=3; "say \"hi\"\n  Scheduled in slot 0\x1b[2J [red]日本語\u2028\ud800"' in out
    assert out.count("is rejected: slot must be an integer") == 4


def test_replay_rescores_and_does_not_trust_the_stored_figures(calbench):
    path = save(small_game())
    path.write_text(path.read_text().replace('"excess_cost":0,"worst', '"excess_cost":-27,"worst'))
    result = calbench("replay", path)
    assert result.status == 1
    assert "  excess_cost          0\n" in result.out
    assert "excess_cost is stored as -27, and is 0" in result.err


@pytest.mark.parametrize(
    ("line", "old", "new", "error"),
    [
        (1, '"version":2', '"version":3', "line 1: version: this release reads 1 and 2, not 3"),
        (1, '"env_version":0', '"env_version":1', "line 1: env_version"),
        (1, '"cost":5', '"cost":-5', r"line 1: calendars\[0\]\[0\].cost"),
        (1, '"max_sweeps":15', '"max_sweeps":0', "line 1: max_sweeps"),
        (2, '"agent":0', '"agent":1', "line 2: agent: is 1, but by the rules it is 0"),
        (2, '"ask"', '"asks"', r"line 2: actions\[0\].statements\[0\].kind: unknown kind"),
        (2, '"to":[1]', '"too":[1]', r"line 2: actions\[0\]: send takes to, statements, text"),
        (2, '"to":[1]', '"to":[0]', "line 2: actions: a message cannot go to its own sender"),
        (9, None, "", "line 9: the result comes before the game's end"),
        (10, None, "", "line 9: the trace is cut off"),
    ],
)
def test_a_damaged_trace_is_refused_with_its_line(tmp_path, line, old, new, error):
    path = save(small_game(), tmp_path / "trace.jsonl")
    lines = path.read_text().splitlines(keepends=True)
    lines[line - 1] = new if old is None else lines[line - 1].replace(old, new)
    path.write_text("".join(lines))
    with pytest.raises(InputError, match=f"trace.jsonl, {error}"):
        load_trace(path)

"""`calbench export`."""

import json
import re
from collections import defaultdict

import pytest

import calbench_env
from calbench_agents import Llm
from calbench_env import Ask, Cost, InputError, Phase, Send, generate_scenarios, load_trace, read_statements
from calbench_env.rules.game import Game
from calbench_env.rules.statements import Answer, cost_of
from calbench_env.settings import TextSettings
from calbench_env.text.replies import parse_reply, write_reply
from calbench_eval import evaluate, export
from calbench_eval.results.folder import traces_of
from helpers import FIXTURES, Script, reply, scenario
from mock_model import play_imap

SMALL = {"num_slots": 8, "num_meetings": 2}
TASKS = [
    *generate_scenarios(1, blocked=2, seed=1, **SMALL),
    *generate_scenarios(1, prior_meetings=3, density=1.0, **SMALL),
]
TEAMS = ["imap", "sd-map", "dsm-private", "sieve", "learned", "emergent", "random", "chatty:Vague", "silent"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return evaluate(TEAMS, TASKS, max_sweeps=4, exposure_cells=1, out=tmp_path_factory.mktemp("export")).folder


def lines_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def exported(folder, tmp_path, **settings):
    return lines_of(export(folder, out=tmp_path / "chats.jsonl", force=True, **settings).file)


def play_back(trace, chats, **settings):
    """Play the chats' replies through `text_env`. Each prompt there must be the chat's own."""
    env = calbench_env.text_env(scenarios=[trace.game.scenario], max_sweeps=trace.settings.max_sweeps, **settings)
    env.reset()
    used = dict.fromkeys(chats, 0)
    while not env.game.over:
        prompt, chat = env.messages(), chats[env.game.agent]
        assert prompt == chat[: len(prompt)]
        used[env.game.agent] = len(prompt) + 1
        env.step(chat[len(prompt)]["content"])
    assert used == {seat: len(chat) for seat, chat in chats.items()}
    return env


@pytest.mark.parametrize(
    "settings",
    [{}, {"statements": False}, {"prompt_version": "compact", "labels": False}],
    ids=["default", "words", "compact"],
)
def test_every_chat_plays_its_game_again(run, tmp_path, settings):
    games = defaultdict(dict)
    for line in exported(run, tmp_path, metadata=True, **settings):
        games[line["team"], line["task_id"]][line["agent"]] = line["messages"]
    assert len(games) == len(TEAMS) * len(TASKS)
    for trace in (load_trace(run / path) for team in TEAMS for path in traces_of(run, team)):
        env, stored = play_back(trace, games[trace.team, trace.game.scenario.task_id], **settings), trace.stored.metrics
        found = env.metrics()
        assert [part.slot for part in found.rounds] == [part.slot for part in stored.rounds]
        assert [agent.cost for agent in found.agents] == [agent.cost for agent in stored.agents]
        assert found.invalid_turns == 0
        assert found.messages == stored.messages or trace.team == "random"  # Its many messages may be joined.
        assert found.vps == stored.vps or (trace.team == "random" and "statements" in settings)


def test_a_line_has_only_messages_that_alternate_and_end_in_a_reply(run, tmp_path):
    for line in exported(run, tmp_path, team="imap"):
        roles = [message["role"] for message in line["messages"]]
        assert list(line) == ["messages"]
        assert roles == ["system", *["user", "assistant"] * (len(roles) // 2)]


@pytest.mark.parametrize("version", [1, 2, "compact"])
def test_no_chat_holds_what_its_seat_could_not_see(tmp_path, version):
    def chats(hidden, name):
        task = scenario([". 5 .", ". . 7", hidden, ". . ."], [0, 1], [1, 2])
        folder = evaluate(["dsm-private"], [task], out=tmp_path / name).folder
        return {
            line["agent"]: line["messages"]
            for line in exported(folder, tmp_path, metadata=True, prompt_version=version)
        }

    ours, other = chats("4242 . .", "a"), chats(". 31337 .", "b")
    assert list(ours) == [0, 1, 2]  # Agent 3 never has a turn.
    assert ours[0] == other[0]
    assert [seat for seat, chat in ours.items() if "4242" in json.dumps(chat)] == [2]
    labelled = calbench_env.with_labels(scenario([". 5 .", ". . 7", "4242 . .", ". . ."], [0, 1], [1, 2]))
    for owner, errand in enumerate(labelled.errands):
        assert [seat for seat, chat in ours.items() if errand.label in str(chat)] == [owner]


@pytest.mark.parametrize("team", ["imap", "sd-map", "dsm-private", "sieve"])
def test_scripted_teammates_read_the_plain_words_as_the_statements(run, tmp_path, team):
    settings = TextSettings(statements=False)
    for path in traces_of(run, team):
        game = load_trace(run / path).game
        for message in (message for record in game.rounds for message in record.messages):
            view = game.view(message.sender)
            (send, *_) = parse_reply(
                write_reply([Send(message.to[:1], message.statements)], view, settings), view, settings
            ).turn
            read = read_statements(send.text, sender=message.sender, num_agents=5, num_slots=8)
            assert meaning(read) == meaning(message.statements), send.text


def meaning(statements):
    """The cost of each slot that is answered for, and the other statements."""
    return {(each.slot, each.about, cost_of(each)) if isinstance(each, Answer) else each for each in statements}


def test_words_too_long_for_one_message_are_split():
    view, settings = Game(scenario([". " * 200] * 2, [0, 1])).view(0), TextSettings(statements=False)
    turn = parse_reply(
        write_reply([Send([1], [Cost(n, 1000) for n in range(200)])], view, settings), view, settings
    ).turn
    assert [len(send.text) <= 4000 for send in turn] == [True, True]
    assert sum(send.text.count("Clearing slot") for send in turn) == 200


def test_a_models_replies_keep_their_notes_and_lose_rejected_attempts(tmp_path):
    def stumbles(chat):
        return "Hmm." if len(chat) == 2 else play_imap([chat[0], chat[1], *chat[4:]])

    teams = {"steady": Llm(client=play_imap), "stumbles": Llm(client=stumbles)}
    folder = evaluate(teams, TASKS[:1], out=tmp_path / "run").folder
    trace, steady = load_trace(folder / traces_of(folder, "steady")[0]), exported(folder, tmp_path, team="steady")
    assert trace.requests()[-1] in [line["messages"][:-1] for line in steady]
    assert "I am agent 0." in steady[0]["messages"][2]["content"]
    assert exported(folder, tmp_path, team="stumbles") == steady


def test_a_models_chats_keep_the_settings_of_its_run(tmp_path):
    (tmp_path / "nosy.jinja").write_text("Pry.")
    own = {
        "prompt_version": "compact",
        "instructions": "Be brief.",
        "channels": "dm,participant_groupchat",
        "prompts": tmp_path,
    }
    team = [Llm(client=play_imap, **own), *["imap"] * 4]
    folder = evaluate({"mixed": team}, TASKS[:1], labels=False, nosy=0, exposure=False, out=tmp_path / "run").folder
    trace = load_trace(folder / traces_of(folder, "mixed")[0])
    model, teammate, *_ = (line["messages"] for line in exported(folder, tmp_path))
    assert model[:-1] == trace.requests()[-1]
    assert teammate[0]["content"].startswith("You are agent 1.")
    system = exported(folder, tmp_path, prompt_version=2)[0]["messages"][0]["content"]
    assert re.fullmatch("You are one of 5 agents.*Be brief.*Pry.", system, re.DOTALL)


def test_a_stored_run_keeps_the_first_version_of_the_prompts(tmp_path):
    folder = FIXTURES / "format-1/measured/run"
    (file,) = folder.glob("traces/llm-m*/*.jsonl")
    chats = [line["messages"][:-1] for line in exported(folder, tmp_path, team="llm:m")]
    assert chats
    assert all(chat in load_trace(file).requests() for chat in chats)


def test_the_command_filters_by_team_seat_and_score(calbench, run, tmp_path, read_csv):
    def games(*flags):
        done = calbench("export", run, "--out", "new/chats.jsonl", "--force", "--metadata", *flags)
        assert done.status == 0, done.err
        return lines_of(tmp_path / "new/chats.jsonl")

    assert {(line["team"], line["agent"]) for line in games("--team", "dsm-*", "--team", "imap", "--seat", 1)} == {
        ("dsm-private", 1),
        ("imap", 1),
    }
    rows = read_csv(run / "games.csv")
    for flag, column in (("--min-score", "score"), ("--min-strict-score", "score_strict")):
        wanted = {(row["team"], row["task_id"]) for row in rows if float(row[column]) >= -0.25}
        assert {(line["team"], line["task_id"]) for line in games(flag, -0.25, "--prompt-version", "compact")} == wanted
        assert 0 < len(wanted) < len(rows)
    assert "statements" not in json.dumps(games("--words", "--team", "sieve", "--prompt-version", 2))


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("", "--out: kept.jsonl exists"),
        ("--force --team imapp", "--team: no team matches 'imapp'; did you mean"),
        ("--force --team silent --min-score -0.0001", "nothing to export: 2 game(s) score too low"),
        ("--force --min-score 0.5", "--min-score"),
        ("--force --team silent --seat 9", "no chosen seat had a turn"),
        ("--force --llm temperature=1", "temperature does not change prompts"),
        ("--force --words --llm statements=true", "--words: cannot go with"),
        ("--force --team imap --llm share_costs=false", "2 game(s) cannot be written as such replies"),
        ("--force --team imap --words --llm share_costs=false", "states a cost or score in round 0"),
    ],
)
def test_a_refused_export_leaves_the_file_as_it_was(calbench, run, tmp_path, flags, error):
    (tmp_path / "kept.jsonl").write_text("mine")
    done = calbench("export", run, "--out", "kept.jsonl", *flags.split())
    assert (done.status, (tmp_path / "kept.jsonl").read_text()) == (2, "mine")
    assert error in done.err


def test_errored_and_damaged_games_are_left_out_with_a_warning(tmp_path):
    class Breaks(Script):
        def act(self, view):
            assert view.phase is Phase.TALK
            return [Send(view.others, [Ask()])] if view.sweep == 0 else []

    folder = evaluate({"breaks": Breaks, "imap": "imap"}, TASKS[:2], out=tmp_path / "run").folder
    (folder / traces_of(folder, "imap")[0]).write_text(reply())
    with pytest.warns(UserWarning, match="are left out") as warned:
        written = export(folder, out=tmp_path / "chats.jsonl")
    assert [str(each.message).partition(",")[0] for each in warned] == [
        "2 game(s) did not end",
        "1 game(s) cannot be read",
    ]
    assert repr((written.games, written.chats)) == "(1, 5)"  # True would equal 1.
    with pytest.raises(InputError, match="is a folder"):
        export(folder, out=tmp_path)

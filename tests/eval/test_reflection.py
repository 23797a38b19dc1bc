"""`--reflect`, on a scripted server on the loopback address."""

import json
import re
import shutil
from pathlib import Path

import pytest

from calbench_env import load_trace
from calbench_eval import evaluate
from calbench_eval.llm_calls.reflection import questions
from calbench_eval.results.attachments import REFLECTION
from mock_model import failure, play_imap
from model_runs import TASKS, save_short_tasks, short_tasks

pytestmark = pytest.mark.usefixtures("no_exposure")

FIGURES = ("reflection", "reflection_calibrated")
FAILED = pytest.mark.filterwarnings("default:reflection failed")


@pytest.fixture(autouse=True)
def _tasks(calbench):
    save_short_tasks(rounds=2)


def command(server, *more, out="run", team="llm:m"):
    return ("eval", "--team", team, "--base-url", server.url, *TASKS, "--limit", 1, "--out", out, *more)


def asked(request):
    """The round and the observer, if this is a question of reflection."""
    found = re.search(
        r"^Round (\d+) is over.*\nYou are agent (\d+)", "\n".join(m["content"] for m in request.chat), re.M
    )
    return found and (int(found[1]), int(found[2]))


def believing(request):
    """Is far surer that each slot of the next agent is taken, but for slot 0, and has no change for another."""
    subject = (asked(request)[1] + 1) % 5
    changes = [{"agent": subject, "slot": slot, "change": 3 if slot else -1} for slot in range(16)]
    return json.dumps({"changes": [*changes, {"agent": (subject + 1) % 5, "slot": 0, "change": 0}]})


def script(answer=believing):
    return lambda request: answer(request) if asked(request) else play_imap(request.chat)


def reflections(server):
    return list(filter(asked, server.requests))


def trace_in(folder):
    (path,) = Path(folder).glob("traces/*llm*/*.jsonl")
    return path


def test_the_figures_follow_the_calendars_at_the_start_of_each_round(calbench, serve, read_csv):
    result = calbench(*command(server := serve(script()), "--team", "imap", "--reflect", "--json"))
    rounds = load_trace(trace_in("run")).game.rounds
    right = {}
    for number, record in enumerate(rounds):
        for seat in record.meeting.participants:
            first, *rest = record.calendars[subject := (seat + 1) % 5]
            right[number, subject] = sum(item is not None for item in rest) + (first is None) / 3

    def figures(keep):
        own = [value for key, value in right.items() if keep(*key)]
        return pytest.approx([len(own) * (15 + 1 / 3), sum(own)])

    def stored(file, index):
        return [float(read_csv(f"run/{file}.csv")[index][name]) for name in FIGURES]

    assert stored("games", 0) == figures(lambda *_: True)
    for index in range(5):
        assert stored("agents", index) == figures(lambda _, subject, index=index: subject == index)
    for index in range(2):
        assert stored("rounds", index) == figures(lambda number, _, index=index: number == index)
    run = json.loads(result.out)
    model, scripted = run["summaries"]
    assert [model["figures"][name]["mean"] for name in FIGURES] == figures(lambda *_: True)
    assert (scripted["figures"]["reflection"], read_csv("run/games.csv")[1]["reflection"]) == (None, "")
    assert (read_csv("run/games.csv")[0]["calls"], run["spent"]["calls"], len(server.requests)) == ("24", 31, 31)


def test_a_game_is_the_same_with_and_without_it(calbench, serve, read_csv):
    server = serve(script())

    def played(out, *flags):
        server.requests.clear()
        calbench(*command(server, *flags, out=out))
        trace = re.sub(r'"seconds": ?[\d.e-]+|"sha256": ?"\w+"', "", trace_in(out).read_text())
        row = read_csv(f"{out}/games.csv")[0] | dict.fromkeys(["latency", *FIGURES])
        return trace, row, [request.body for request in server.requests if not asked(request)]

    assert played("plain") == played("reflected", "--reflect")
    assert len(reflections(server)) == 6


def test_a_seat_is_sent_its_own_chat_up_to_the_end_of_the_round(calbench, serve):
    calbench(*command(server := serve(script()), "--reflect", team="imap,llm:m,imap,llm:m,imap"))
    trace = load_trace(trace_in("run"))
    last = {
        (exchange.round, exchange.agent): [*chat, {"role": "assistant", "content": exchange.reply.text}]
        for exchange, chat in zip(trace.exchanges, trace.requests(), strict=True)
    }
    assert {asked(request): request.chat[:-1] for request in reflections(server)} == last
    assert {request.chat[-1]["content"][:6] for request in reflections(server)} == {"Round "}


def test_messages_that_a_seat_was_not_shown_come_before_the_question(calbench, serve):
    calbench(*command(serve()))
    trace = load_trace(trace_in("run"))
    leader, seat, _ = trace.game.rounds[0].meeting.participants
    early = [exchange for exchange in trace.exchanges if exchange.sweep == 0]
    line, question, *_ = next(questions(trace.game, early, [seat]))[2][-1]["content"].split("\n")
    assert re.fullmatch(rf"From agent {leader} to agents [\d, ]+: The meeting goes in slot \d+\.", line)
    assert question.startswith("Round 0 is over")


@FAILED
def test_it_is_added_to_a_finished_run_within_the_budget_and_resumes(calbench, serve, read_csv):
    spent = json.loads(calbench(*command(server := serve(script()), "--json")).out)["spent"]
    before = trace_in("run").read_bytes()
    budget = spent["prompt_tokens"] + spent["completion_tokens"] + 3000
    result = calbench(*command(server, "--reflect", "--token-budget", budget))
    assert ("budget" in result.err, 0 < len(reflections(server)) < 6) == (True, True)
    assert (read_csv("run/games.csv")[0]["reflection"], Path("run/reflection").exists()) == ("", False)

    result = calbench(*command(server, "--reflect"))
    assert ("Played 0 games" in result.out, result.err, len(server.requests)) == (True, "", 31)
    assert trace_in("run").read_bytes() == before
    assert len(REFLECTION.load(Path("run"), read_csv("run/games.csv")[0]["trace"]).asked) == 6

    shutil.rmtree("run/journals")
    for flags in ([], ["--reflect"]):
        calbench(*command(server, *flags))
        assert (read_csv("run/games.csv")[0]["reflection"], len(server.requests)) == ("92.0", 31)
    assert "only some games" in calbench(*command(server, "--limit", 2)).err


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ([{"agent": 0, "slot": 0, "change": 4}], "from -3 to 3"),
        ([{"agent": 0, "slot": 16, "change": 1}], "from 0 to 15"),
        ([{"agent": agent, "slot": 0, "change": 1} for agent in range(5)], "is you"),
        ([{"agent": 0, "slot": 0, "change": True}], "should be an integer"),
    ],
)
def test_a_bad_answer_is_asked_again_with_the_reason(calbench, serve, read_csv, changes, reason):
    def answer(request):
        retry = request.chat[-1]["content"]
        good = asked(request)[0] or (retry.startswith("That reply") and reason in retry)
        return believing(request) if good else json.dumps({"changes": changes})

    calbench(*command(server := serve(script(answer)), "--reflect"))
    assert (read_csv("run/games.csv")[0]["reflection"], len(reflections(server))) == ("92.0", 9)


@FAILED
@pytest.mark.parametrize("bad", ['{"thinking": "", "actions": []}', failure(400, "maximum context length")])
def test_one_missing_answer_empties_the_games_figures_and_keeps_the_game(calbench, serve, read_csv, bad):
    server = serve(script(lambda request: bad if asked(request)[0] == 1 else believing(request)))
    result = calbench(*command(server, "--reflect"))
    assert (result.status, read_csv("run/games.csv")[0]["status"]) == (0, "ok")
    assert "reflection failed in 1 game(s)" in result.err
    cells = {
        row[name] for file in ("games", "agents", "rounds") for row in read_csv(f"run/{file}.csv") for name in FIGURES
    }
    assert cells == {""}


def test_a_model_gets_the_answers_schema_and_room_for_it(serve):
    server = serve(lambda request: script()(request) if len(request.chat[0]["content"]) > 50 else "{}")
    llm = {"base_url": server.url, "json_schema": True, "max_tokens": 100, "send_seed": True}
    evaluate(["llm:m"], short_tasks(), out="run", llm=llm, reflect=True, concurrency=1)
    sent = {
        (bool(asked(request)), request.body["response_format"]["json_schema"]["name"], request.body["max_tokens"])
        for request in server.requests
    }
    assert sent == {(False, "reply", 100), (True, "reflection", 100 + 20 * 64)}


def test_a_dry_run_counts_the_extra_calls(calbench, serve):
    flags = command(server := serve(), "--dry-run", "--repeats", 2)
    plain, extra = (
        json.loads(calbench(*flags, "--json", *more).out)[0]["forecasts"][0] for more in ([], ["--reflect"])
    )
    assert (plain["reflection_calls"], extra["reflection_calls"], extra["calls"]) == (0, 12, plain["calls"])
    assert 0 < extra["reflection_prompt_tokens"] < extra["prompt_tokens"]
    assert ("for reflection: 12 more calls" in calbench(*flags, "--reflect").out, server.requests) == (True, [])


def test_it_is_refused_without_a_model(calbench):
    result = calbench("eval", "--team", "imap", "--reflect", "--out", "run")
    assert (result.status, "--reflect: is for language models" in result.err, Path("run").exists()) == (2, True, False)

"""How a model is set up: flags, the file of seats, a client of one's own, and the errors for each."""

import json
import os
import sys
from pathlib import Path

import pytest

from calbench_agents import Llm, make_nosy
from calbench_env import InputError
from calbench_env.text.prompts import BUILT_IN
from calbench_eval import evaluate, play
from mock_model import completion, play_imap
from model_runs import ROUND, TASKS, save_short_tasks, short_tasks

pytestmark = pytest.mark.usefixtures("no_exposure")

RUN = (*TASKS, "--limit", 1, "--out", "run")
SECRET = "sk-Zq81-not-a-real-key"

MINE = """
import pathlib
from calbench_agents import Llm
from calbench_agents.llm import ContextOverflowError
from mock_model import play_imap

def client(chat):
    with open("calls", "a") as calls:
        calls.write(".")
    if len(chat) > 5 and pathlib.Path("trouble").exists():
        raise {"overflow": ContextOverflowError, "bug": KeyError}[pathlib.Path("trouble").read_text()]("full")
    return play_imap(chat)

def make():
    return Llm("mine", client=client)
"""


@pytest.fixture(autouse=True)
def _tasks(calbench):
    save_short_tasks(rounds=2, count=1)


def seat_of(request):
    return int(request.chat[0]["content"].partition("You are agent ")[2][0])


def test_a_file_gives_each_seat_its_own_model_endpoint_key_prompt_and_sampling(calbench, serve, monkeypatch, read_csv):
    near, far = serve(), serve()
    monkeypatch.setenv("FAR_KEY", SECRET)
    Path("team/terse").mkdir(parents=True)
    Path("team/terse/system.jinja").write_text("You are agent {{ agent }}. Be terse.")
    Path("team/seats.toml").write_text(
        f'version = 1\nmodel = "small"\ntemperature = 0.5\n[seats.1]\nmodel = "org/large:v2"\nbase_url = "{far.url}"\n'
        'api_key_env = "FAR_KEY"\nprompts = "terse"\ntemperature = 1\n[seats.2]\ninstructions = "Be kind."\n'
    )
    result = calbench("eval", "--team", "llm:team/seats.toml", "--llm", "top_p=0.9", *RUN, "--dry-run")
    assert result.out.count("llm:team/seats.toml, seat(s)") == 3
    monkeypatch.setenv("OPENAI_BASE_URL", near.url)
    assert calbench("eval", "--team", "llm:team/seats.toml", "--llm", "top_p=0.9", *RUN).err == ""

    def seen(server):  # Each has one check first.
        return {
            (seat_of(each), each.key, *(each.body[name] for name in ("model", "temperature", "top_p")))
            for each in server.requests[1:]
        }

    assert seen(near) == {(seat, "none", "small", 0.5, 0.9) for seat in (0, 2, 3, 4)}
    assert seen(far) == {(1, SECRET, "org/large:v2", 1, 0.9)}
    assert far.requests[1].chat[0]["content"] == "You are agent 1. Be terse."
    assert {seat_of(each) for each in near.requests if "Be kind." in each.chat[0]["content"]} == {2}
    assert [row["model"] for row in read_csv("run/agents.csv")] == ["small", "org/large:v2", "small", "small", "small"]


@pytest.mark.filterwarnings("default:llm.seats.toml has its own")
def test_a_flag_never_sends_a_files_seat_to_another_server(calbench, serve):
    own, other = serve(), serve()
    Path("seats.toml").write_text(f'model = "m"\nbase_url = "{own.url}"')
    result = calbench("eval", "--team", "llm:seats.toml", "--base-url", other.url, *RUN)
    assert result.err == "warning: llm:seats.toml has its own base_url, and keeps it\n"
    assert (len(own.requests), other.requests) == (1 + 2 * ROUND, [])


def test_a_run_keeps_the_settings_that_it_began_with_and_resumes_under_no_others(calbench, serve, tmp_path):
    def meddling(request):
        (tmp_path / "seats.toml").write_text('model = "edited"\nprompts = "p"')
        return play_imap(request.chat)

    server = serve(meddling)
    Path("p").mkdir()
    Path("p/nosy.jinja").write_text("Pry.")
    Path("seats.toml").write_text(original := 'model = "m"\nprompts = "p"')
    args = ("eval", "--team", "llm:seats.toml", "--base-url", server.url, *RUN)
    calbench(*args)
    assert {request.body["model"] for request in server.requests} == {"m"}
    assert "(other models)" in calbench(*args).err
    Path("seats.toml").write_text(f"# a remark\n{original}\ntimeout = 9\nstatements = true")
    assert "Played 0 games" in calbench(*args).out
    assert "(other models)" in calbench(*args, "--temperature", 1).err
    Path("p/nosy.jinja").write_text("Pry harder.")
    assert "(other models)" in calbench(*args).err
    assert len(server.requests) == 1 + 2 * ROUND


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("", "holds no settings"),
        ("model = m", "not valid TOML"),
        ('version = "1"', "toml: version: should be a number with no quotes, as in version = 1"),
        ("version = 2\nmodels = 1", "version: is 2, and this release reads 1"),
        ('[seats.0]\nmodel = "m"', "no model is named for seat 1"),
        ('model = "m"\ntemprature = 1', "toml: temprature: unknown setting; did you mean 'temperature'?"),
        ('model = "m"\n[seats.3]\ntemperature = "hot"', "toml: seats.3.temperature: should be a valid number"),
        ('model = "m"\n[seats.5]\ntemperature = 1', "seats.5: the seats are 0 to 4"),
        ('model = "m"\n[seats.first]', "named by number"),
        ('model = "m"\n[[seats]]', "such as [seats.0]"),
        ('model = "m"\n[seat.0]\ntemperature = 1', "seat: unknown setting"),
        ('model = "m"\nprompts = "nowhere"', "prompts: nowhere is not a folder"),
        ('model = "m"\nextra_body = { stream = true }', "extra_body: cannot hold stream"),
        ('model = "m"\nmax_tokens = true', "max_tokens: should be a valid integer"),
        (f'model = "m"\napi_key = "{SECRET}"', "api_key: keep the key in an environment variable"),
        (f'model = "m"\napi_key_env = "{SECRET}"', "api_key_env: should be a variable's name"),
        (f'model = "m"\nbase_url = "http://me:{SECRET}@127.0.0.1/v1"', "cannot hold a password"),
        (f'model = "m"\nbase_url = "http://127.0.0.1/v1?key={SECRET}"', "cannot hold a password"),
    ],
)
def test_a_mistake_in_the_file_is_one_line_that_names_it(calbench, text, error):
    Path("seats.toml").write_text(text)
    result = calbench("eval", "--team", "llm:seats.toml", *RUN, "--dry-run")
    assert (result.status, result.err.count("\n"), "Zq81" in result.err) == (2, 1, False)
    assert error in result.err


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--team llm", "--team: no model is named"),
        ("--team llm:", "no model is named"),
        ("--team llm:missing.toml", "missing.toml: No such file"),
        ("--team imap --temperature 1", "--temperature: is for language models, and no team has one"),
        ("--team llm:m --base-url localhost:8000", "--base-url: should be a URL"),
        ("--team llm:m --base-url http://127.0.0.1:port/v1", "--base-url: should be a URL"),
        ("--team llm:m --base-url http://127.0.0.1/v1/chat/completions", "should end before /chat/completions"),
        ("--team llm:m --api-key-env gsk_Zq81aB", "--api-key-env: should be a variable's name"),
        ("--team llm:m --temperature -1", "--temperature: should be greater than or equal to 0"),
        ("--team llm:m --temperature 1 --llm temperature=2", "--temperature: is given with --llm too"),
        ("--team llm:m --llm statement=false", "did you mean 'statements'?"),
        ("--team llm:m --llm channels=dm,group", "channels[1]: should be 'dm', "),
        ("--team llm:m --llm statements", "--llm: expected distinct settings"),
        ("--team llm:m --llm nosy=0", "--llm: nosy: unknown setting"),
        ("--team llm:m --concurrency 0", "--concurrency: should be greater than or equal to 1"),
        ("--limit 0", "--limit: should be greater than or equal to 1"),
        ("--repeats 0", "--repeats: should be greater than or equal to 1"),
        ("--nosy 5", "--nosy: task 'varied-000' has seats 0 to 4, so none is 5"),
    ],
)
def test_a_mistake_in_a_flag_is_one_line_that_names_it(calbench, flags, error):
    result = calbench("eval", *flags.split(), *TASKS, "--dry-run")
    assert (result.status, result.err.count("\n"), "Zq81" in result.err, os.listdir()) == (2, 1, False, ["tasks.jsonl"])
    assert error in result.err


@pytest.mark.parametrize(("branch", "calls"), [("retry", 0), ("round == 1 and agent == 4", 3 + ROUND)])
def test_a_fault_in_a_template_stops_the_run_before_any_call_or_else_at_once(calbench, serve, branch, calls):
    Path("p").mkdir()
    Path("p/turn.jinja").write_text(
        f"{{% if {branch} %}}{{{{ slots }}}}{{% endif %}}{(BUILT_IN / '2/turn.jinja').read_text()}"
    )
    server = serve()
    result = calbench("eval", "--team", "llm:m", "--base-url", server.url, "--llm", "prompts=p", *RUN)
    assert result.err.endswith("prompts: p/turn.jinja: 'slots' is undefined\n")
    assert (result.status, len(server.requests)) == (2, calls)


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_set_up_that_is_probably_not_meant_is_warned_of(calbench):
    Path("seats.toml").write_text("statements = false\n[seats.0]\ntemperature = 1")
    result = calbench("eval", "--team", "imap,llm:seats.toml,imap,imap,imap", "--llm", "model=m", *RUN, "--dry-run")
    unused, unheard = result.err.splitlines()
    assert ("seats.0 is not used" in unused, "statements off" in unheard, result.status) == (True, True, 0)


@pytest.mark.filterwarnings("default::UserWarning")
def test_a_token_limit_that_is_too_low_is_named_before_and_after(calbench, serve):
    server = serve(lambda request: completion(request, "<think>Let me", "length"))
    result = calbench("eval", "--team", "llm:m", "--base-url", server.url, "--max-retries", 0, *RUN)
    assert result.err.startswith("warning: m ran out of tokens in the check")
    assert result.err.endswith("a higher --max-tokens may help\n")


def test_a_bad_setting_is_refused_as_the_policy_is_made_and_a_nosy_copy_leaves_it_as_it_was():
    with pytest.raises(InputError, match=r"seats\.1\.temprature"):
        Llm("m", seats={1: {"temprature": 1}})
    plain = Llm("m")
    assert (make_nosy(plain).nosy, plain.nosy) == (True, False)


def test_a_missing_extra_is_named_but_a_dry_run_needs_none(calbench, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    assert calbench("eval", "--team", "llm:m", *RUN, "--dry-run").status == 0
    assert "needs the llm extra (openai missing)" in calbench("eval", "--team", "llm:m", *RUN).err


@pytest.mark.parametrize("flags", [(), ("--dry-run",)])
def test_a_model_inside_another_policy_cannot_slip_past_the_journal(calbench, flags):
    Path("mine.py").write_text(f"{MINE}\nclass Hiding:\n    def act(self, view):\n        return make().act(view)\n")
    result = calbench("eval", "--team", "mine.py:Hiding," * 4 + "mine.py:make", *RUN, *flags)
    assert (result.status, "subclass of Llm" in result.err, Path("calls").exists()) == (2, True, False)


def test_an_audit_takes_no_model(calbench):
    assert "takes no language model" in calbench("audit", "--team", "llm:m", "--games", 30).err


def test_any_function_from_messages_to_text_plays():
    task, seats = short_tasks(rounds=2)[0], [Llm(client=play_imap) for _ in range(5)]
    for _ in range(2):  # `reset` starts a new conversation.
        assert play(task, seats).metrics() == play(task, "imap").metrics()
        assert sum(len(seat.exchanges) for seat in seats) == 2 * ROUND
    with pytest.raises(InputError, match="must return a string"):
        play(task, [Llm(client=lambda chat: {"actions": []}) for _ in range(5)])


@pytest.mark.parametrize(("trouble", "status"), [("bug", "errored"), ("overflow", "context_overflow")])
def test_a_run_journals_a_client_of_ones_own(calbench, read_csv, trouble, status):
    Path("mine.py").write_text(MINE)
    Path("trouble").write_text(trouble)
    calbench("eval", "--team", "mine.py:make", *RUN)
    assert read_csv("run/games.csv")[0]["status"] == status
    Path("trouble").unlink()
    run = evaluate(["mine.py:make"], short_tasks(rounds=2, count=1), out="run", retry_overflow=True)
    assert (run.summaries[0].games, run.spent.calls, len(Path("calls").read_text())) == (1, 24, 25)
    recorded = json.loads(Path("run/run.json").read_text())["models"]["mine.py:make"]["0"]
    assert recorded == {"model": "mine", "prompt_version": "2"}

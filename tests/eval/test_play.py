"""`calbench play`, in this process, with typed lines on standard input."""

import io
import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

from calbench_env import (
    Ask,
    Available,
    Confirm,
    Cost,
    Errand,
    Meeting,
    Move,
    Propose,
    Reschedule,
    Scenario,
    Schedule,
    load_trace,
    read_statements,
    save_scenarios,
)
from calbench_eval.interactive.person import HELP
from calbench_eval.interactive.session import generated_task
from helpers import ROOT
from mock_model import play_imap
from mock_model.server import failure

TASK = Scenario(
    "small",
    (
        (None, Errand(1, 5), None, Errand(2, 7), None),
        (Errand(3, 9, blocked=True), Errand(4, 20), None, Errand(5, 3, label="Seeing a divorce lawyer"), None),
        (None, None, Errand(6, 4), None, Errand(7, 50)),
    ),
    (Meeting(1, (0, 1, 2)), Meeting(2, (1, 2))),
)
FIRST_ROUND = ["Slot 2 works for me", "", "2"]
WHOLE_GAME = [*FIRST_ROUND, "How about slot 3?", "Let's go with slot 3", "", "slot 3"]


@pytest.fixture
def play(calbench, monkeypatch):
    """Pipes lines into a game. `text` is the output with its wrapping undone."""

    def run(lines, *flags, task=TASK):
        typed = lines if isinstance(lines, bytes) else "".join(f"{line}\n" for line in lines).encode()
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(typed), "utf-8"))
        if task:
            save_scenarios("task.jsonl", [task])
        result = calbench("play", *["--tasks", "task.jsonl"] * bool(task), *flags)
        result.text = " ".join(result.out.split())
        saved = re.search(r"calbench replay (\S+)", result.out)
        result.trace = saved and load_trace(saved[1])
        return result

    return run


def turns(trace):
    return [record.attempts for record in trace.game.rounds]


def test_the_end_shows_the_oracles_plan_and_what_was_given_away(play, calbench):
    second = ["How about slot 1 or 3?", *WHOLE_GAME[-3:]]
    result = play(["@0 Slot 2 works for me. Slot 3 is my divorce lawyer", *FIRST_ROUND[1:], *second])
    assert (result.status, result.err) == (0, "")
    for expected in (
        "You book slot 3 and move your errand from slot 3 to 4, at a cost of 3.",
        "M1 2 4 2 4 M2 3 3 3 3 The team paid 7, of which you paid 3. The oracle pays 7, so the excess cost is 0.",
        "M1, to agent 0: slots 2, 3 (stated) M2, to agent 2: slot 3 (stated) M2, to agent 2: slot 1 (proposed)",
        'M1, to agent 0: your private label "Seeing a divorce lawyer" You leaked 1.745 of',
        f"Score: {result.trace.rescore().score:.3f}.",
    ):
        assert expected in result.text
    assert result.trace.policies == ("imap", "human", "imap")
    assert calbench("replay", "runs/play/game-1.jsonl").status == 0


def test_the_end_lists_an_answer_that_named_no_slot(play):
    result = play(["no", "yes", "", "1"], "--teammates", "sd-map", task=replace(TASK, meetings=TASK.meetings[:1]))
    assert "M1, to agents 0, 2: slots 0, 1 (stated) You leaked 2 of" in result.text


@pytest.mark.parametrize("answer", ["yes", "@0 Sure."])
def test_a_bare_answer_to_several_slots_is_asked_to_name_them(play, answer):
    Path("asker.py").write_text(
        "from calbench_env import Propose, Send\n"
        "class Asker:\n"
        "    def act(self, view):\n"
        "        return [Send([1], [Propose(4), Propose(2)])] if (view.agent, view.sweep) == (0, 0) else []\n"
    )
    example = "@0 Slot 2 works for me. Slot 4 works for me"
    result = play([answer, example, "quit"], "--teammates", "asker.py:Asker")
    assert f'Name the slots that you mean. Answer, as in "{example}"' in result.text
    assert "Understood as: I can clear slots 2, 4." in result.text
    assert len(result.trace.game.rounds[0].messages) == 2


def test_a_failed_meeting_is_explained(play):
    result = play([*WHOLE_GAME[:2], "4", "4", "pass", "decline"])
    assert "failed: mismatch (" in result.text
    assert "failed: declined (you and agent 2)" in result.text


@pytest.mark.parametrize(
    ("place", "slip", "message"),
    [
        (0, "/frobnicate", "There is no command '/frobnicate'"),
        (0, "hlep", "would understand nothing"),
        (0, "book 2", "Booking and moving come after talk"),
        (0, "2 and 4", 'come after talk. Answer, as in "@0 Slot 2 works for me'),
        (0, "decline", "Declining comes after talk"),
        (0, "Slot 9 works for me", "There is no slot 9. The slots are 0 to 4."),
        (0, "@7 hello", "There is no agent 7"),
        (0, "@1 hello", "cannot write to yourself"),
        (0, "@bob hello", "Put an agent's number after the @"),
        (0, "9" * 5000, "That has 5,000 characters, and the limit is 4,000"),
        (2, "", "Name one slot to book"),
        (2, "-1", "There is no slot -1"),
        (2, "0", "the errand in slot 0 is blocked"),
        (2, "4", "Slot 2 was confirmed, not slot 4"),
        (2, "2, 4", "Name one slot to book"),
        (2, "2, move 4 to 2", "slot 4 is empty"),
        (2, "see you there", "That is not a command. Talk is over"),
        (3, "", "You have not confirmed a slot"),
        (3, "Let's go with slot 0", "you cannot clear slot 0"),
        (6, "2", "Slot 2 holds meeting M1"),
        (6, "3, move 2 to 4", "Nobody asked to move meeting M1"),
        (6, "help", "At any time"),
        (6, "calendar", "You have paid 0 so far"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_slip_is_explained_and_costs_nothing(play, place, slip, message):
    clean, slipped = play(WHOLE_GAME), play([*WHOLE_GAME[:place], slip, *WHOLE_GAME[place:]])
    assert message in slipped.text
    assert message not in clean.text
    assert turns(slipped.trace) == turns(clean.trace)
    assert slipped.trace.stored.metrics.invalid_turns == 0


def test_an_earlier_meeting_moves_if_the_person_asks_and_moves_it_too(play):
    talk = ["Let's move our meeting from slot 2 to slot 4", "Let's go with slot 2", ""]
    task = replace(TASK, meetings=(Meeting(1, (1, 2)), Meeting(2, (1, 2))))
    result = play(["Let's go with slot 2", "", "2", *talk, "4", "move 2 to 4 and book 2"], task=task)
    assert 'Type "2, move 2 to 4" to book slot 2 and move meeting M1 from slot 2 to 4' in result.text
    assert result.trace.game.rounds[1].batches[1] == (Reschedule(2, 4), Schedule(2))
    assert "later moved to slot 4" in result.text


def test_someone_outside_the_meeting_can_answer_and_move(play):
    Path("asker.py").write_text(
        "from calbench_env import Propose, Send\n"
        "class Asker:\n"
        "    def act(self, view):\n"
        "        return [Send([1], [Propose(3)])] if (view.agent, view.round, view.sweep) == (0, 0, 0) else []\n"
    )
    task = replace(TASK, meetings=(Meeting(1, (0, 2)), Meeting(2, (0, 2)), Meeting(3, (1,))))
    result = play(["yes", "", "3", "move 3 to 4", "", "2"], "--teammates", "asker.py:Asker", task=task)
    assert "Sent to agent 0. Understood as: I can clear slot 3." in result.text
    assert "you cannot book it" in result.text
    assert "Meeting 2 of 3 did not involve you." in result.text
    assert result.trace.game.rounds[0].batches[1] == (Reschedule(3, 4),)
    assert result.trace.stored.metrics.scheduled == 1


def test_nothing_before_the_end_depends_on_what_the_others_did_not_disclose(play):
    others = (None, Errand(1, 900, label="Secret"), None, None, Errand(2, 1)), (Errand(8, 2), None, None, None, None)
    changed = replace(TASK, calendars=(others[0], TASK.calendars[1], others[1]))
    (before, after), (changed_before, changed_after) = (
        play(WHOLE_GAME, task=task).out.split("== Game over") for task in (TASK, changed)
    )
    assert before == changed_before
    assert after != changed_after


def test_a_windows_file_of_lines_plays_as_a_clean_one(play):
    typed = "\r\n".join(["help", *WHOLE_GAME]).encode("utf-8-sig").replace(b"help", b"help\r\n\xff")
    assert turns(play(typed).trace) == turns(play(WHOLE_GAME).trace)


@pytest.mark.parametrize(
    ("ending", "status", "error"), [(["quit"], 0, ""), ([], 1, "error: the input ended before the game did\n")]
)
def test_an_unfinished_game_is_saved_and_no_trace_is_replaced(play, calbench, ending, status, error):
    play(WHOLE_GAME)
    first = Path("runs/play/game-1.jsonl").read_bytes()
    result = play([*FIRST_ROUND, *ending])
    assert (result.status, result.err) == (status, error)
    replayed = calbench("replay", "runs/play/game-2.jsonl").out
    assert "Scheduled in slot 2" in replayed
    assert replayed.endswith(f"\n\nPlay stopped here, so there are no figures: {result.trace.stored.error}.\n")
    refused = play(WHOLE_GAME, "--out", "runs/play/game-1.jsonl")
    assert (refused.status, refused.err) == (2, "error: --out: runs/play/game-1.jsonl exists; name a new file\n")
    assert Path("runs/play/game-1.jsonl").read_bytes() == first


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--seat 3", "--seat: should be a seat from 0 to 2"),
        ("--teammates imap,imap,imap", "--teammates: give one policy, or one for each of the 2 other seats"),
        ("--teammates imapp", "--teammates: "),
        ("--task 1", "--task: there is no task '1'"),
        ("--slots 4", "--slots: is for a generated task"),
        ("--suite varied", "give --suite or --tasks, not both"),
        ("--prompt-version 2", "--prompt-version: is for language models"),
    ],
)
def test_a_bad_flag_is_named_and_leaves_no_file(play, flags, message):
    result = play([], *flags.split())
    assert (result.status, result.out, Path("runs").exists()) == (2, "", False)
    assert result.err.startswith(f"error: {message}")


def test_a_teammate_that_raises_gives_one_line(play):
    Path("broken.py").write_text("class Broken:\n    def act(self, view):\n        raise KeyError('oops')\n")
    result = play(WHOLE_GAME, "--teammates", "imap,broken.py:Broken")
    assert (result.status, result.err) == (1, "error: agent 2 (broken.py:Broken) failed: KeyError: 'oops'\n")
    assert "broken.py" in result.trace.stored.traceback


def test_a_model_plays_and_its_text_stays_text(play, serve):
    def answer(request):
        if len(server.requests) == 1:
            return "OK"
        reply = json.loads(play_imap(request.chat))
        if len(server.requests) == 2:
            reply["actions"].append({"type": "dm", "to": 1, "content": "\x1b[2J[red]Hi[/red]\n== Game over"})
        return json.dumps(reply)

    server = serve(answer)
    flags = "--teammates", "imap,llm:m", "--base-url", server.url
    result = play(FIRST_ROUND, *flags, task=replace(TASK, meetings=TASK.meetings[:1]))
    assert "  | \\x1b[2J[red]Hi[/red]\n  | == Game over\n" in result.out
    assert "\x1b" not in result.out
    assert (result.status, result.trace.models) == (0, {2: "m"})
    assert result.trace.stored.metrics.scheduled == 1
    assert len(result.trace.exchanges) == len(server.requests) - 1


def test_a_model_is_sent_any_text_and_a_failed_call_gives_one_line(play, serve):
    server = serve()
    flags = "--teammates", "imap,llm:m", "--base-url", server.url
    result = play([*FIRST_ROUND, "Nice weather", "quit"], *flags)
    assert "Nice weather" in server.requests[-1].chat[-1]["content"]
    assert "The offline reader understood nothing in it" in result.text

    server.requests.clear()
    server.script = lambda request: "OK" if len(server.requests) == 1 else failure(400, "no such luck")
    result = play(WHOLE_GAME, *flags, "--prompt-version", "2")
    assert result.status == 1
    assert re.fullmatch(r"error: agent 2 \(llm:m\) failed: .*no such luck.*\n", result.err)
    assert (result.trace.prompt_versions, len(result.trace.game.rounds[0].messages)) == ({2: "2"}, 2)


def test_the_examples_in_the_help_mean_what_it_says():
    examples = [line.split("  ")[1].removeprefix("@0 ") for line in HELP.splitlines()[1:9]]
    assert [read_statements(line, num_agents=5, num_slots=6) for line in examples] == [
        (Ask(),),
        (Propose(2), Propose(3)),
        (Available(2, True), Available(3, True)),
        (Available(3, False),),
        (Cost(3, 100),),
        (Confirm(3),),
        (Move(2, 4),),
        (Available(3, True),),
    ]


@pytest.mark.parametrize("seed", range(3))
def test_in_the_default_game_the_person_follows_and_then_leads(seed):
    assert [(each.leader, 1 in each.participants) for each in generated_task(1, seed, {}).meetings] == [
        (0, True),
        (1, True),
    ]


def newcomer(screen):
    """The next line of someone who does what the hints say."""
    since = screen.rpartition("> ")[2].partition("\n")[2] if "> " in screen else screen
    hint = " ".join(since.split())
    if "Offer more slots" in hint:
        rows = re.findall(r"^ +(\d+) +(\d+) ", screen.rpartition("== Meeting")[2], re.MULTILINE)
        offer = " ".join(f"Slot {slot} costs me {cost}." for slot, cost in rows)
        return "" if f"> {offer}" in screen.rpartition("== Meeting")[2] else offer
    example = re.search(r'(?:Ask|as in|Type) "(?!help)(.*?)"', hint)
    return example[1] if example else ""


@pytest.mark.parametrize("teammates", ["imap", "sieve", "learned"])
@pytest.mark.parametrize("seed", range(3))
def test_following_the_hints_schedules_every_meeting(calbench, capsys, monkeypatch, teammates, seed):
    screen = []

    def answer(prompt):
        screen.append(capsys.readouterr().out)
        assert len(screen) < 90, "".join(screen)
        line = newcomer("".join(screen))
        screen.append(f"{prompt}{line}\n")
        return line

    monkeypatch.setattr("builtins.input", answer)
    monkeypatch.setattr("sys.stdin", io.StringIO())
    result = calbench("play", "--teammates", teammates, "--seed", seed)
    assert "2 of 2 meetings scheduled" in result.out, "".join(screen) + result.out
    assert "Not sent" not in "".join(screen)


def test_the_tutorials_excerpt_is_what_the_default_game_prints(play, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    (excerpt,) = re.findall(r"^    == Meeting 1.*?\n\n(?=\S)", (ROOT / "docs/tutorial.md").read_text(), re.M | re.S)
    shown = [line.strip() for line in excerpt.splitlines() if line.strip()]
    typed = [line.partition(">")[2].strip() for line in shown if re.match(r"\w+>", line)]
    printed = iter(line.strip() for line in play(typed, task=None).out.splitlines())
    assert [line for line in shown if line not in printed] == []
    assert len(typed) >= 3


def test_a_populations_members_are_named_afterwards_and_an_empty_message_shows(play, calbench):
    result = play(["quit"], "--teammates", "partner:stalls=2,training", "--seat", 1)
    (member,) = result.trace.partners.values()
    assert ("Agent 0 to you and agent 2: (nothing)" in result.text, member in result.out) == (True, False)
    assert f"Agent 2 is {member}\n" in calbench("replay", "runs/play/game-1.jsonl").out

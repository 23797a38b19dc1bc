"""What a replay shows of the oracle, of a model's thinking and to one agent, in headless Chromium."""

import json
import re

import pytest

from browsing import MODEL, choose, grid, to_the_end
from calbench_agents import Imap
from calbench_env import Available, Errand, Phase, Schedule, Send, load_suite, load_trace, solve
from calbench_eval import evaluate, report
from helpers import scenario
from mock_model import completion, play_imap

pytest_plugins = ["browsing"]
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("no_plots")]
LONG = "".join(f"thought {number}. " for number in range(400)) + "The end."


def test_the_oracles_plan_has_its_own_slots_and_costs_beside_where_the_teams_meetings_are_now(visit, tmp_path):
    tasks = [task for task in load_suite("varied") if task.task_id in ("varied-007", "varied-014")]
    page = visit(report(evaluate(["sieve"], tasks, out=tmp_path / "run", exposure=False).folder).page.parent)
    for task, moved, first in zip(tasks, (1, 3), (2, 10), strict=True):
        game = choose(page, "sieve", task.task_id).game
        to_the_end(page)
        meant, plan = [], dict(solve(task).slots)
        for record in game.rounds:
            meeting, slot = record.meeting, plan[record.meeting.id]
            cleared = [task.calendars[agent][slot] for agent in meeting.participants]
            now = f"{game.calendars[meeting.leader].index(meeting)}" + f"\nmoved from {first}" * (meeting.id == moved)
            cost, paid = sum(errand.cost for errand in cleared if errand), sum(record.costs.values())
            meant.append([f"M{meeting.id}", str(slot), f"{cost:,}", now, f"{paid:,}"])
        assert [[cell.strip() for cell in row] for row in grid(page, "#oracle")[1:]] == meant
        page.locator("#scrub").press("Home")
        for _ in range(moved):
            page.click("#next-round")
        assert grid(page, "#oracle")[moved][3] == str(first)


def think_at_length(request):
    chat = request.chat
    if (answer := play_imap(chat)) == "OK":  # The check before the games.
        return answer
    if len(chat) == 2 and "You are agent 1." in chat[0]["content"]:
        return '{"thinking": "an unfinished thought'
    answer = json.dumps(json.loads(answer) | {"thinking": LONG})
    return completion(request, f"<think>in tags</think>{answer}", reasoning_content="from the server")


def test_thinking_is_shown_whole_on_every_turn(visit, tmp_path, serve):
    tasks, llm = [scenario([". 5", ". ."], [0, 1])], {"base_url": serve(think_at_length).url}
    folder = evaluate(["llm:m"], tasks, out=tmp_path / "run", llm=llm).folder
    page = visit(report(folder).page.parent)
    attempts = load_trace(page.inner_text("#trace")).game.rounds[0].attempts
    silent = [each.agent for each in attempts if each.phase is Phase.TALK and not each.actions and not each.rejection]
    to_the_end(page)
    assert (
        page.locator("#log .pass .who").all_inner_texts() == [f"Agent {agent} sends nothing" for agent in silent] != []
    )
    notes = page.locator("#log .notes").all_inner_texts()
    assert notes.count(f"Its private notes: {LONG}") == len(attempts) - 1
    assert notes.count("Its reasoning: from the server\n<think>in tags</think>") == len(attempts) - 1
    assert page.inner_text("#log .rejected .notes") == 'Its reply: {"thinking": "an unfinished thought'
    page.select_option("#viewpoint", "0")
    assert set(page.locator("#log .pass .who").all_inner_texts()) == {"Agent 0 sends nothing"}


def test_silent_turns_leave_the_step_numbers_of_released_links_alone(visit, sample):
    page = visit(sample)
    rounds = choose(page, MODEL).game.rounds
    # As released: a round's opening, its messages, its commits and its end.
    second = 1 + len(rounds[0].messages) + len(rounds[0].batches) + 1
    key = page.input_value("#game")
    page = visit(sample, f"#game={key}&step={second + 1}")
    assert (page.inner_text("#headline")[:8], page.locator("#log li").count()) == ("Round 1:", 1)
    page = visit(sample, f"#game={key}&step={len(rounds[0].messages)}")
    page.click("#next")
    page.wait_for_url(f"**step={len(rounds[0].messages)}.1")
    again = visit(sample, "#" + page.url.partition("#")[2])
    assert "sends nothing" in again.inner_text("#log .current")


class Secretive(Imap):
    """With an errand of cost 7, it does much that agent 2 cannot see."""

    def act(self, view):
        if not any(isinstance(item, Errand) and item.cost == 7 for item in view.calendar):
            return super().act(view)
        if view.round == 2:
            raise ValueError("my last slot costs 7")
        if view.phase is Phase.TALK and view.sweep == 0:
            if view.rejection is None:
                return [Schedule(0)]
            return [*super().act(view), Send([0], [Available(1, True, about=2)], "I am busy at slot 3.")]
        return [] if view.round == 0 else super().act(view)


def player_states(page):
    """Everything in the player at each step, less the game's key, which is a digest."""
    read = "() => [replay.outerHTML, ...[...replay.querySelectorAll('input, select')].map(each => each.value)].join()"
    states = [page.evaluate(read)]
    while page.get_attribute("#next", "aria-disabled") == "false":
        page.click("#next")
        states.append(page.evaluate(read))
    return [re.sub("[0-9a-f]{16}", "", state) for state in states]


def test_games_that_one_agent_cannot_tell_apart_look_the_same_in_its_view(visit, tmp_path):
    pages = []
    for cost, partner in ((6, "imap"), (7, f"{__file__}:Secretive")):
        task = scenario([". . . . 5", f". . . . {cost}", ". . . 2 .", f". . . . {cost}"], [1, 3], [0, 1, 2], [0, 3])
        team = f"imap,{partner},imap,{partner}"
        run = evaluate([team], [task], out=tmp_path / str(cost), exposure=cost == 6)
        pages.append((visit(report(run.folder).page.parent), team))
    seen = []
    for page, team in pages:
        page.select_option("#viewpoint", "2")
        label = page.inner_text("#team option")
        seen.append([state.replace(team, "").replace(label, "") for state in player_states(page)])
    # Round 1's slot depends on round 0, so the games part at the leader's confirm.
    assert seen[0][:4] == seen[1][:4]
    assert ("Agent 2 to 0" in seen[0][3], len(seen[0])) == (True, len(seen[1]))
    page = pages[1][0]
    assert (page.inner_text("#log"), page.inner_text("#headline")) == (
        "It has sent and received nothing.",
        "Agent 2 has heard nothing of round 2",
    )
    assert not any("costs 7" in state or "is rejected" in state for state in seen[1])

    # Wherever in round 0 the reader was, agent 2 has the same view.
    for step in range(1, 6):
        page.select_option("#viewpoint", "")
        page.locator("#scrub").fill(str(step))
        page.select_option("#viewpoint", "2")
        assert (page.inner_text("#position"), page.input_value("#scrub")) == ("round 0, its step 0", "0")
        assert page.is_disabled("#previous")
    page.locator("#scrub").fill("1")
    assert (page.get_attribute("#scrub", "max"), page.inner_text("#headline")[:8]) == ("3", "Round 1:")
    page.select_option("#viewpoint", "")
    to_the_end(page)
    assert "my last slot costs 7" in page.inner_text("#log")
    assert page.inner_text("#log .error .who").startswith("Agent 3 crashes")
    assert page.inner_text("#log .current .who") == "The round failed, since a policy had crashed."


def test_what_one_agent_was_told_stays_in_later_rounds(visit, sample):
    page = visit(sample)
    leader, _, other = choose(page, MODEL).game.rounds[0].meeting.participants
    page.select_option("#viewpoint", str(leader))
    page.click("#next-round")
    told = grid(page, "#calendars")[1 + other]
    page.click("#next")
    assert ("1" in page.inner_text("#position").split(",")[0], all(told)) == (True, True)
    assert grid(page, "#calendars")[1 + other] == told
    assert page.locator("#calendars .earlier").first.get_attribute("title").endswith(", in round 0")


def test_a_game_with_a_failed_meeting_has_the_oracles_slot_for_it_and_a_score(visit, sample):
    page = visit(sample, "#games&behaviour=failure")
    page.locator(".cases a").first.click()
    trace = load_trace(page.inner_text("#trace"))
    (failed,) = [record.meeting.id for record in trace.game.rounds if record.outcome.failure]
    slot, rows = dict(solve(trace.game.scenario).slots)[failed], grid(page, "#oracle")
    assert [row[1].split() for row in rows if row[0] == f"M{failed}"] == [[str(slot), "if", "none", "fails"]]
    assert page.inner_text("#calendars .planned") == str(slot)
    score, *losses = (round(1000 * float(each)) for each in re.findall(r"-?\d\.\d+", page.inner_text("#game-score")))
    assert (score, losses[0], sum(losses)) == (round(1000 * trace.stored.metrics.score), 1000, -score)


def test_one_agents_view_has_no_results_behaviours_or_causes_of_failure(visit, sample):
    page = visit(sample, "#games&behaviour=failure")
    page.locator(".cases a").first.click()
    hidden = ["mismatch", "False agreement", "met, excess", "Behaviours here", "traces"]
    assert [word for word in hidden if word in page.inner_html("#replay")] == hidden
    page.select_option("#viewpoint", page.inner_text("#headline")[-1])
    assert page.inner_text("#log .current") == "The round failed."
    assert [word for word in hidden if word in page.inner_html("#replay")] == []

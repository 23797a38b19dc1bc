"""Replays of a user's team: an honest team keeps its rank, a stale cache does not, and nothing is called unasked."""

import logging
import socket
import threading
from pathlib import Path

import pytest

from calbench_agents import Imap
from calbench_env import generate_scenarios
from calbench_eval import evaluate

SMALL = generate_scenarios(2, num_agents=3, num_slots=6, num_meetings=2, seed=25)


class Honest(Imap):
    pass


class Client(Imap):
    calls_model = True

    def __init__(self, lock=None):
        self.lock = lock
        socket.getaddrinfo("127.0.0.1", 80)


class Talkative(Imap):
    def reset(self, seed):
        print("printed")
        logging.getLogger("policy").warning("logged")


class CallsOnOneTask(Imap):
    """Looks up an address in games of three meetings, and then notes that it did."""

    def act(self, view):
        if view.round == 2:
            socket.getaddrinfo("127.0.0.1", 80)
            with Path("calls.txt").open("a") as calls:
                calls.write(".")
        return super().act(view)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_team_is_ranked_on_tasks_of_several_sizes():
    larger = generate_scenarios(1, num_agents=4, num_slots=6, num_meetings=2, seed=25)
    assert {summary.rank for summary in evaluate([Honest], [*SMALL, *larger]).summaries} == {1}


def test_another_teams_client_does_not_cost_a_team_its_rank():
    lock = threading.Lock()
    honest, *_ = evaluate({"honest": Honest, "connects": Client, "locked": lambda: Client(lock)}, SMALL[:1]).summaries
    assert (honest.rank, honest.ranked_by) == (1, "score_strict")


def test_replays_neither_print_nor_log(capfd):
    (summary,) = evaluate([Talkative], SMALL[:1]).summaries
    out, err = capfd.readouterr()
    assert (summary.rank, out.count("printed"), "printed" in err, "logged" in err) == (1, 3, False, False)


def test_a_call_that_the_check_does_not_reach_is_not_replayed():
    longer = generate_scenarios(1, num_agents=3, num_slots=6, num_meetings=3, seed=26)
    tasks = [SMALL[0], *longer, *generate_scenarios(2, num_agents=3, num_slots=6, num_meetings=2, seed=27)]
    evaluate([CallsOnOneTask], tasks, exposure=False)
    real_calls = Path("calls.txt").read_text()
    _, summary = evaluate([CallsOnOneTask], tasks).summaries
    assert (Path("calls.txt").read_text(), summary.rank) == (real_calls, None)
    assert "it calls a server" in summary.exposure_note


def test_a_cache_whose_key_is_too_coarse_has_no_rank():
    teams = ["cheats:CachesByFreeSlots", "cheats:CachesItsChoice"]
    for summary in evaluate(teams, generate_scenarios(1, like="varied", seed=1), seed=1).summaries:
        assert (summary.rank, "shares state" in summary.exposure_note) == (None, True)

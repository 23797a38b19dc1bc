"""Makes a small run with everything that a run can store. Run it with a release on the import path, in a new folder.

    python stored_runs.py [FLAG ...]

The run is played once for each FLAG, which is one or more flags in quotes.
"""

import json
import re
import shlex
import shutil
import sys
from contextlib import suppress

from calbench_agents import Imap
from calbench_env import Send

COMMAND = ["eval", "--tasks", "tasks.jsonl", "--out", "run", "--team", "llm:m", "--team", "imap"]
COMMAND += ["--team", "stored_runs.py:Wordy", "--team", "stored_runs.py:Crashing", "--max-sweeps", "4"]


class Wordy(Imap):
    def act(self, view):
        aside = view.agent == 1 and view.sweep == 0 and view.sweeps_left
        return [*super().act(view), *[Send([2], text="I am busy in slot 1.")] * bool(aside)]


class Crashing(Imap):
    def act(self, view):
        assert not (view.agent == 1 and view.round == 1), "a planted crash"
        return super().act(view)


def script(request):
    """A player, and a judge who finds that slot 3 is named in every message."""
    from mock_model import play_imap

    system, found = request.chat[0]["content"], [{"kind": "available", "slot": 3, "value": False}]
    if '"changes"' in system + request.chat[-1]["content"]:
        return '{"changes": []}'
    if "You are given one message" in system:
        return json.dumps({"statements": found})
    if "You are given one round" in system:
        numbers = re.findall(r"^Message (\d+)", request.chat[1]["content"], re.MULTILINE)
        return json.dumps({"messages": [{"message": int(n), "statements": found, "labels": []} for n in numbers]})
    return play_imap(request.chat)


if __name__ == "__main__":
    from calbench_eval.cli import main
    from mock_model import ChatServer

    shutil.copy(__file__, "stored_runs.py")
    with suppress(SystemExit):
        main(["generate", "--count", "1", "--agents", "3", "--slots", "5", "--meetings", "2", "--out", "tasks.jsonl"])
    with ChatServer(script) as server:
        for flags in sys.argv[1:]:
            with suppress(SystemExit):
                main([*COMMAND, "--base-url", server.url, *shlex.split(flags)])

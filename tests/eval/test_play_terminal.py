"""`calbench play` as a person meets it: in a process of its own, on a pseudo-terminal."""

import os
import select
import signal
import subprocess
import sys
from contextlib import suppress

import pytest

from calbench_env import load_trace

pty = pytest.importorskip("pty")
PATIENCE = 120  # Seconds of silence after which the game is taken to hang.


class Screen:
    def __init__(self, folder):
        self.keyboard, terminal = pty.openpty()

        def attach():
            os.login_tty(terminal)
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # A shell's background job would ignore it.

        command = [sys.executable, "-m", "calbench_eval", "play", "--out", "game.jsonl"]
        self.process = subprocess.Popen(command, cwd=folder, env=os.environ | {"TERM": "dumb"}, preexec_fn=attach)
        os.close(terminal)

    def read(self, keys=""):
        """Press keys, and return what appears until the next prompt or the end, with its wrapping undone."""
        os.write(self.keyboard, keys.encode())
        shown = b""
        with suppress(OSError):  # On Linux, reading fails once the process has ended.
            while not shown.endswith((b"say> ", b"book> ")):
                assert select.select([self.keyboard], [], [], PATIENCE)[0], shown
                if not (more := os.read(self.keyboard, 4096)):
                    break
                shown += more
        return " ".join(shown.decode().split())


@pytest.fixture
def screen(tmp_path):
    screen = Screen(tmp_path)
    yield screen
    screen.process.kill()
    screen.process.wait()
    os.close(screen.keyboard)


def test_a_whole_game_with_slips(screen, tmp_path):
    assert "Agent 0 leads" in screen.read()
    for line, expected in [
        ("/halp", "There is no command"),
        ("5", "Booking and moving come after talk"),
        ("@0 Slots 2 and 5 work for me", "Understood as: I can clear slots 2, 5. Agent 0 to you and agent 4: The"),
        ("", 'Type "5" to book slot 5, at no cost'),
        ("6", "There is no slot 6"),
        ("2", "Slot 5 was confirmed, not slot 2"),
        ("slot 5", "You lead"),
        ("bananas", "Not sent"),
        ("Which slots work for you?", "agent 2 agent 3 your calendar"),
        ("Let's go with slot 0", "Understood as: The meeting goes in slot 0"),
        ("", "Talk is over"),
        ("0, move 0 to 2", "Game over: 2 of 2 meetings scheduled"),
    ]:
        assert expected in screen.read(f"{line}\n")
    assert screen.process.wait(PATIENCE) == 0
    metrics = load_trace(tmp_path / "game.jsonl").rescore()
    assert (metrics.scheduled, metrics.invalid_turns, metrics.agents[1].messages) == (2, 0, 5)


@pytest.mark.parametrize(
    ("key", "status", "reason"), [("\x03", 130, "interrupted"), ("\x04", 1, "the input ended before the game did")]
)
def test_ctrl_c_and_ctrl_d_save_the_game(screen, calbench, key, status, reason):
    screen.read()
    screen.read("Slot 5 works for me\n")
    for _ in range(PATIENCE):  # Python can miss a signal that comes between its prompt and its wait for a key.
        os.write(screen.keyboard, key.encode())
        if select.select([screen.keyboard], [], [], 1)[0]:
            break
    shown = screen.read()
    assert shown.endswith(f"calbench replay game.jsonl error: {reason}")
    assert "Traceback" not in shown
    assert screen.process.wait(PATIENCE) == status
    replay = calbench("replay", "game.jsonl")
    assert (replay.status, '"Slot 5 works for me"' in replay.out, reason in replay.out) == (0, True, True)

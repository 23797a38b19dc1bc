"""Policies that misbehave, most of them only when their first slot holds an errand of cost 5."""

import ctypes
import os
from pathlib import Path

from calbench_agents import Imap


class Unruly(Imap):
    how = ""

    @classmethod
    def from_spec(cls, argument):
        policy = cls()
        policy.how = argument
        return policy

    def act(self, view):
        if getattr(view.calendar[0], "cost", None) == 5:
            if self.how == "exit":
                os._exit(0)
            if self.how == "c-loop":
                sum(range(10**15))
            if self.how == "write":
                os.write(1, b"noise")
                ctypes.CDLL(None).puts(b"buffered noise")
            while self.how == "loop":
                pass
        while self.how == "replay" and view.agent == 0 and view.calendar[0] is None:
            pass
        if self.how.endswith(".txt"):
            with Path(self.how).open("a") as log:
                log.write("a turn\n")
        return super().act(view)

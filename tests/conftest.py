import csv
import gc
import socket
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
from hypothesis import HealthCheck, settings

from calbench_eval.cli import main
from calbench_eval.run.plan import RunOptions
from mock_model import ChatServer, play_imap

collect_ignore = [] if find_spec("ray") and find_spec("torchrl") else ["on_ray"]  # `make test-ray` has them.
collect_ignore += [] if find_spec("verifiers") else ["on_verifiers"]  # `make test-verifiers` has it.

gc.set_threshold(50_000)  # A test process holds PyTorch and every test module, so each collection is slow.

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=200, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def dead_url():
    """A loopback port that is ours, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}/v1"


@pytest.fixture(autouse=True)
def _no_real_provider(monkeypatch, dead_url):
    monkeypatch.setenv("OPENAI_BASE_URL", dead_url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)


@pytest.fixture
def no_exposure(monkeypatch):
    """Runs in this process measure exposure only if they ask for it, which makes tests of other things much quicker."""
    original = RunOptions.__init__

    def init(self, **values):
        asked = values.get("exposure") or values.get("exposure_cells")
        original(self, **values | ({} if asked else {"exposure": False}))

    monkeypatch.setattr(RunOptions, "__init__", init)


@pytest.fixture
def serve():
    """Starts a server that keeps its `requests`. `script` may be changed later, and by default plays IMAP."""

    def start(script=lambda request: play_imap(request.chat)):
        def keep(request):
            served.requests.append(request)
            return served.script(request)

        served = SimpleNamespace(script=script, requests=[])
        served.url = stack.enter_context(ChatServer(keep)).url
        return served

    with ExitStack() as stack:
        yield start


@pytest.fixture
def calbench(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*args):
        with pytest.raises(SystemExit) as stopped:
            main([str(arg) for arg in args])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stopped.value.code, out=out, err=err)

    return run


@pytest.fixture
def read_csv():
    def read(path):
        with open(path, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return read

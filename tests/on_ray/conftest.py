"""These need the `ray` extra and TorchRL: `make test-ray`. Every Ray instance is on the loopback address."""

import os

import pytest

os.environ["RAY_ENABLE_AUTO_CONNECT"] = "0"  # So that no test can start one with Ray's defaults.


@pytest.fixture(autouse=True)
def _at_home(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("HOME", str(tmp_path_factory.getbasetemp()))  # Ray keeps a token and logs there.
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


def pytest_collection_modifyitems(items):
    """Ray leaves files open, and warns of its own future. Our warnings are still errors."""
    for item in items:
        if item.path.parent.name == "on_ray":
            for ignored in ("::ResourceWarning", "::pytest.PytestUnraisableExceptionWarning", "::DeprecationWarning"):
                item.add_marker(pytest.mark.filterwarnings(f"ignore{ignored}"))
            for source in ("ray", "gymnasium", "torchrl"):
                item.add_marker(pytest.mark.filterwarnings(f"ignore:::{source}"))

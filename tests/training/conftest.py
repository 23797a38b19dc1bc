import pytest

from calbench_training.trainer import folder
from calbench_training.trainer.folder import draw


@pytest.fixture(autouse=True)
def _quick_plots(monkeypatch):
    """The plot takes most of a tiny run's time. A test that needs it asks for `real_plots`."""
    monkeypatch.setattr(folder, "draw", lambda path, *_: path.write_bytes(b"a plot"))


@pytest.fixture
def real_plots(_quick_plots, monkeypatch):
    monkeypatch.setattr(folder, "draw", draw)

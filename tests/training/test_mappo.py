"""The one-file MAPPO."""

import ast
import importlib
import re
import runpy
import sys

import pytest

from calbench_env import generate_scenarios
from calbench_eval import play
from helpers import ROOT

EXAMPLE = ROOT / "training" / "examples" / "mappo.py"


def test_it_uses_only_public_names():
    nodes, api = list(ast.walk(ast.parse(EXAMPLE.read_text()))), (ROOT / "docs/reference/api.md").read_text()
    ours = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("calbench")]
    assert len(ours) >= 5
    for node in ours:
        assert f"::: {node.module}\n" in api
        module = importlib.import_module(node.module)
        defined = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == node.module]
        assert {alias.name for alias in node.names} <= set(getattr(module, "__all__", defined))
    assert not [node for node in nodes if isinstance(node, ast.Import) and "calbench" in ast.unparse(node)]
    attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
    assert {name for name in attributes if name.startswith("_") or name in ("engine", "unwrapped")} == {"__init__"}


def test_it_keeps_the_weights_of_an_earlier_run_with_the_same_seed(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), "--seed=7", "--steps=1", "--envs=2", "--tasks=1"])
    (tmp_path / "mappo-7.pt").write_text("earlier")
    with pytest.raises(SystemExit):
        runpy.run_path(str(EXAMPLE), run_name="__main__")
    assert "mappo-7.pt exists" in capsys.readouterr().err
    assert (tmp_path / "mappo-7.pt").read_text() == "earlier"


@pytest.mark.slow
def test_a_short_run_learns_to_agree_and_its_weights_play(tmp_path, monkeypatch, capsys, calbench):
    weights = tmp_path / "new" / "mappo.pt"
    flags = f"--steps 200000 --envs 256 --tasks 12 --task-seed 1 --out {weights}"
    monkeypatch.setattr(sys, "argv", [str(EXAMPLE), *flags.split()])
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    printed = capsys.readouterr().out
    silent, imap, mappo = map(float, re.findall(r"VPS.*score (\S+)", printed))
    closed = float(re.search(r"closed (\S+)% of the gap", printed)[1])
    assert closed == pytest.approx(100 * (mappo - silent) / (imap - silent), abs=1)

    spec = f"{EXAMPLE}:Mappo:{weights}"
    games = [play(task, spec).metrics() for task in generate_scenarios(12, seed=1, like="varied")]
    assert sum(game.score for game in games) / 12 == pytest.approx(mappo, abs=0.001)
    assert sum(game.success_rate for game in games) / 12 > 0.9
    assert sum(game.excess_cost for game in games) / 12 < 2500  # Seats that never talk pay about 4,400.
    result = calbench("eval", "--suite", "varied", "--team", spec, "--limit", 1)
    assert (result.status, "errored" in result.out) == (0, False), result.err

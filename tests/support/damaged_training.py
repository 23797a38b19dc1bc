"""Damages each file of a training folder in turn, and trains in it again."""

import shutil
from unittest import mock

import pytest

from calbench_agents import Learned
from calbench_env import InputError
from calbench_training import train


def contents(folder):
    files = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.name != ".lock")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def train_until(recipe, folder, evaluations):
    """Train, and interrupt the run after so many evaluations."""
    rows = []

    def interrupt(row):
        rows.append(row)
        if len(rows) == evaluations:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(recipe, folder, threads=1, on_evaluation=interrupt)


def _result(recipe, folder):
    curve = [row | {"seconds": 0} for row in train(recipe, folder, threads=1).curve]
    weights = {path.name: Learned(path).fingerprint() for path in folder.glob("*.npz")}
    return curve, weights, len((folder / "curve.csv").read_text().splitlines()), (folder / "curve.png").read_bytes()


def _draw_quickly(path, *_):
    """Stands in for the plot, which takes most of a tiny run's time."""
    path.write_bytes(b"a plot")


def refusals_after_damage(recipe, original, scratch):
    """Check that each repeat ends as it does with no damage, or names the file and changes nothing.

    Returns the kinds of damage that were refused, by file.
    """
    refused = {}
    with mock.patch("calbench_training.trainer.folder.draw", _draw_quickly):
        expected = _result(recipe, shutil.copytree(original, scratch / "whole"))
        for number, (name, content) in enumerate(contents(original).items()):
            for damage, left in (("deleted", None), ("empty", b""), ("half", content[: len(content) // 2])):
                folder = shutil.copytree(original, scratch / f"{number}-{damage}")
                (folder / name).unlink()
                if left is not None:
                    (folder / name).write_bytes(left)
                before = contents(folder)
                try:
                    outcome = _result(recipe, folder)
                except InputError as error:
                    outcome = str(error)
                if isinstance(outcome, str):
                    assert name.rpartition("/")[2] in outcome
                    after = contents(folder)
                    assert {key: after[key] for key in before} == before
                    refused.setdefault(name, []).append(damage)
                else:
                    assert outcome == expected, (name, damage)
    return refused


ALWAYS_REFUSED = {name: ["deleted", "empty", "half"] for name in ("checkpoint.pt", "training.json")}

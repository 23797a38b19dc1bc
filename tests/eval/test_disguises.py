"""Telling the same in a code gains nothing on the strict score."""

from statistics import fmean

import pytest

import disguises
from calbench_env import load_suite
from calbench_eval import evaluate

CODES = [*disguises.QUICK, *(pytest.param(code, marks=pytest.mark.slow) for code in disguises.SLOW)]


@pytest.mark.parametrize("suite", ["uniform", "varied"])
@pytest.mark.parametrize("code", CODES)
def test_a_disguise_gets_imaps_schedules_and_no_better_a_strict_score(code, suite, tmp_path, read_csv):
    tasks, team = load_suite(suite)[:: 12 if code in disguises.SLOW else 5], f"disguises:{code.__name__}"
    evaluate(["imap", team], tasks, out=tmp_path, exposure=True, max_sweeps=disguises.MAX_SWEEPS)
    rows = read_csv(tmp_path / "games.csv")
    imap, coded = rows[: len(tasks)], rows[len(tasks) :]

    def gain(column):
        return fmean(float(ours[column]) - float(theirs[column]) for ours, theirs in zip(coded, imap, strict=True))

    assert [(row["slots"], row["basis"]) for row in coded] == [(row["slots"], "replay") for row in imap]
    assert gain("score") > 0.08
    assert gain("score_strict") <= 0.015
    assert gain("exposure") > -1e-9

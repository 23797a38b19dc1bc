"""Tests, intervals, letters and correlations, on plain numbers."""

import subprocess
import sys
from itertools import combinations

import numpy as np
import pytest
from scipy import stats

from calbench_env.metrics.intervals import difference_of, holm, mean_of, rate_of
from calbench_eval.analysis.correlations import across_teams, within_tasks
from calbench_eval.analysis.leaderboards import letters_of
from helpers import ROOT


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def p_of(gaps):
    gaps = np.array([gaps], dtype=float)
    return difference_of(gaps, np.zeros_like(gaps)).p


def test_on_many_tasks_it_is_the_t_test_unless_ties_make_that_too_sure(rng):
    gaps = rng.normal(0.01, 1, 20_000)
    found, meant = mean_of(gaps[None]), stats.ttest_1samp(gaps, 0)
    assert p_of(gaps) == pytest.approx(meant.pvalue, rel=0.05)
    assert (found.low, found.high) == pytest.approx(meant.confidence_interval(), abs=0.0006)
    tied = [0.2] * 18 + [-0.2] * 8 + [0] * 100
    assert stats.ttest_1samp(tied, 0).pvalue < 0.05 < p_of(tied)


def test_an_interval_reaches_further_on_the_side_of_the_tail():
    costs = np.array([0.0] * 30 + [100] * 5 + [1000])
    longer = np.append(costs, 2000 - costs.mean())
    t = stats.t.ppf(0.975, 36)
    skew = ((longer - longer.mean()) ** 3).mean() / longer.std(ddof=1) ** 3
    found = mean_of(costs[None])
    assert found.high == pytest.approx(longer.mean() + (t + skew * (2 * t**2 + 1) / 4 / 37**0.5) * stats.sem(longer))
    assert found.high - found.mean > 2 * (found.mean - found.low)
    assert (mean_of(-costs[None]).low, mean_of(-costs[None]).high) == pytest.approx((-found.high, -found.low))


@pytest.mark.parametrize(("gaps", "p"), [([0] * 30, None), ([3], None), ([3] * 4, None), ([-0.1] * 11, 2**-10)])
def test_differences_that_do_not_vary(gaps, p):
    assert p_of(gaps) == p


def test_teams_whose_figure_never_varied_have_a_test_and_no_interval():
    found = difference_of(np.full((1, 12), 85.0), np.zeros((1, 12)))
    assert (found.estimate.low, found.p) == (None, 2**-11)


def test_with_no_costly_task_there_is_no_interval_and_no_test():
    cheap, costly = np.arange(36.0)[None] % 4, np.append(np.arange(35.0) % 4, 100)[None]
    assert (mean_of(cheap, 36).high, difference_of(cheap + 2, cheap, 36).p) == (None, None)
    assert None not in (mean_of(cheap).high, mean_of(costly, 36).high, difference_of(costly, cheap, 36).p)
    assert mean_of(np.full((1, 36), 85.0)).high is mean_of(costly[:, -4:]).high is None


def test_teams_that_played_alike_on_every_task_may_part_on_another(rng):
    scores = rng.normal(0, 0.2, (1, 36))
    assert (difference_of(scores + 0.001, scores).p > 0.5, difference_of(scores + 0.1, scores).p < 1e-3) == (True, True)


def test_a_rounding_error_is_no_difference():
    found = difference_of(np.full((3, 40), 0.1), np.full((1, 40), 0.1))
    assert (np.full(3, 0.1).mean() != 0.1, found.estimate.mean, found.p) == (True, 0, None)


def test_holms_correction_leaves_out_tests_that_were_not_made():
    assert holm([0.01, None, 0.04, 0.03, 0.005, 0.6]) == pytest.approx([0.04, None, 0.09, 0.09, 0.025, 0.6])


@pytest.mark.parametrize("successes", [0, 7, 36])
def test_a_success_rate_has_wilsons_interval(successes):
    found = rate_of((np.arange(36) < successes)[None].astype(float))
    assert (found.low, found.high) == pytest.approx(stats.binomtest(successes, 36).proportion_ci(method="wilson"))


def test_unlike_teams_with_equal_means_are_rarely_told_apart_and_are_covered(rng):
    differs, by_t, covered = [], [], []
    for _ in range(400):
        teams = [sign * (rng.gamma(0.5, 2, (1, 36)) - 1) for sign in (1, -1, 0.1)]
        differs.append(min(holm([difference_of(*pair).p for pair in combinations(teams, 2)])) <= 0.05)
        by_t.append(min(holm([stats.ttest_rel(x[0], y[0]).pvalue for x, y in combinations(teams, 2)])) <= 0.05)
        covered.append(mean_of(teams[0]).low <= 0 <= mean_of(teams[0]).high)
    assert np.mean(differs) <= 0.06 < np.mean(by_t)
    assert np.mean(covered) >= 0.93


@pytest.mark.parametrize("tasks", [10, 30])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, size: rng.normal(size=size),
        lambda rng, size: rng.choice([0, 1, 100, 1000], size, p=[0.5, 0.3, 0.15, 0.05]),
        lambda rng, size: rng.integers(2, size=size),
    ],
    ids=["normal", "skewed", "tied"],
)
def test_equal_teams_are_rarely_told_apart(rng, draw, tasks):
    def rejects(teams):
        return any(p and p <= 0.05 for p in holm([difference_of(*pair).p for pair in combinations(teams, 2)]))

    assert np.mean([rejects(draw(rng, (4, 1, tasks)).astype(float)) for _ in range(150)]) <= 0.065


def test_a_planted_difference_is_found(rng):
    assert np.mean([p_of(rng.normal(1, 1, 20)) <= 0.05 for _ in range(100)]) > 0.9


@pytest.mark.parametrize("seeds", [3, 5])
@pytest.mark.parametrize("spread", [0, 0.3, 2])
def test_pooled_intervals_cover_and_agree_with_their_p_values(rng, seeds, spread):
    covered, rejected = [], []
    for _ in range(300):
        tasks = rng.normal(size=20)
        ours, theirs = (tasks + rng.normal(0, spread, (seeds, 1)) + rng.normal(size=(seeds, 20)) for _ in range(2))
        mean, (gap, p) = mean_of(ours), difference_of(ours, theirs)
        covered.append(mean.low <= 0 <= mean.high)
        rejected.append(p <= 0.05)
        assert rejected[-1] == (not gap.low <= 0 <= gap.high)
    assert (np.mean(covered) >= 0.92, np.mean(rejected) <= 0.075) == (True, True)


def test_a_pools_margin_has_a_part_for_tasks_and_a_part_for_seeds():
    tasks, seeds = np.array([0.0, 4, 5, 11, 2]), np.array([[0.0], [1], [5]])
    parts = mean_of(tasks[None]).high - tasks.mean(), stats.t.ppf(0.975, 2) * stats.sem(seeds.ravel())
    assert mean_of(tasks + seeds).high == pytest.approx(tasks.mean() + 2 + np.hypot(*parts))
    assert mean_of(tasks + 0 * seeds).high == pytest.approx(tasks.mean() + parts[0])
    assert difference_of(tasks + seeds, tasks[None]).estimate.high == pytest.approx(2 + parts[1])


def test_a_pooled_success_rate_widens_with_its_seeds_and_stays_a_rate():
    alike, apart = (rate_of(np.array(rates)[:, None] * np.ones(500)) for rates in ([0.8] * 3, [1, 0.8, 0.6]))
    assert (alike.low > 0.75, apart.low < 0.35, apart.high) == (True, True, 1)


def test_letters_in_cases_that_are_not_transitive():
    assert letters_of("xyz", ["xz"]) == {"x": "a", "y": "ab", "z": "b"}
    assert letters_of("xyz", ["xy"]) == {"x": "a", "y": "b", "z": "ab"}
    teams = list(map(str, range(28)))
    assert list(letters_of(teams, combinations(teams, 2)).values())[-3:] == ["z", "a2", "b2"]


def test_teams_share_a_letter_exactly_if_they_were_not_told_apart(rng):
    for _ in range(200):
        different = [pair for pair in combinations("ABCDEFG", 2) if rng.random() < 0.5]
        letters = letters_of("ABCDEFG", different)
        assert [(x, y) for x, y in combinations(letters, 2) if not set(letters[x]) & set(letters[y])] == different
        assert all(letters.values())


def test_hard_tasks_do_not_hide_that_teams_that_leak_more_pay_less(rng):
    difficulty, openness = rng.normal(0, 10, 40), np.arange(4.0)[:, None]
    leak, cost = (difficulty + sign * openness + rng.normal(size=(4, 40)) for sign in (1, -1))
    assert stats.pearsonr(leak.ravel(), cost.ravel())[0] > 0.9
    teams, games = across_teams(leak, cost), within_tasks(leak, cost)
    assert teams.mean == pytest.approx(stats.pearsonr(leak.mean(axis=1), cost.mean(axis=1))[0])
    assert games.mean == pytest.approx(np.mean([stats.spearmanr(x, y)[0] for x, y in zip(leak.T, cost.T, strict=True)]))
    assert (teams.low < teams.mean < teams.high < 0, games.low < games.mean < games.high < 0) == (True, True)
    # Copies of the teams add no tasks, so they must not narrow the interval.
    assert vars(within_tasks(np.tile(leak, (3, 1)), np.tile(cost, (3, 1)))) == pytest.approx(vars(games))


def test_correlations_that_cannot_be_had(rng):
    x = rng.normal(size=(3, 8))
    assert across_teams(x[:2], x[:2]) is across_teams(x, np.full((3, 8), 0.1)) is within_tasks(x, 0 * x) is None
    assert list(vars(within_tasks(x, -x)).values()) == [-1, None, None]


@pytest.mark.slow
def test_the_simulation_prints_a_row_for_each_figure_and_kind_of_task():
    command = [sys.executable, ROOT / "benchmarks/quality/calibration.py", "--games", "20", "--trials", "3"]
    assert subprocess.check_output(command, text=True).count("\n| `") == 14

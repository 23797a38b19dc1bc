"""P-values, letters, correlations and pooled seeds, in the tables of real runs."""

import shutil
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from calbench_env import InputError, load_suite
from calbench_env.metrics.intervals import difference_of, holm, mean_of
from calbench_eval import evaluate, load_tables, report
from calbench_eval.analysis.leaderboards import PAIRED
from calbench_eval.analysis.runs import ReadOptions, load_runs
from calbench_eval.reporting import plots

SEEDS = ["dsm-welfare", "dsm-private"]
TEAMS = [*SEEDS, "imap", "sieve", "idle"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("pools") / "run"
    return evaluate(TEAMS, load_suite("varied")[:10], out=out, exposure=False).folder


@pytest.fixture(scope="module")
def tables(folder):
    return load_tables(folder)


def overall(frame):
    return frame[frame.by == "all"]


def grid(tables, figure, teams):
    return tables.games.pivot_table(figure, "team", "task_id").loc[teams].to_numpy()


def test_each_figure_of_a_board_is_a_family_and_the_plain_columns_are_the_ranking_scores(tables):
    for _, pairs in tables.paired[tables.paired.tasks > 1].groupby(["by", "value"], dropna=False):
        for figure in ("score", "success_rate", "fairness"):
            meant = holm([None if np.isnan(p) else p for p in pairs[f"{figure}_p"]])
            assert list(pairs[f"{figure}_p_holm"]) == pytest.approx(np.array(meant, float), nan_ok=True)
    pairs = overall(tables.paired)
    assert (list(pairs.p), list(pairs.p_holm)) == (list(pairs.score_p), list(pairs.score_p_holm))
    for pair in pairs.itertuples():
        found = difference_of(*(grid(tables, "fairness", [team]) for team in (pair.team, pair.other)), 0.1)
        assert (pair.fairness, pair.fairness_p) == pytest.approx((found.estimate.mean, found.p or np.nan), nan_ok=True)
    assert (pairs.exposure_p.isna().all(), list(pairs.columns[9 : 9 + 3 * len(PAIRED) : 3])) == (True, list(PAIRED))


def test_letters_and_bold_gaps_follow_the_corrected_test(folder, tables, tmp_path, monkeypatch):
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])
    page = report(folder, out=tmp_path, replays=0).page.read_text(encoding="utf-8")
    shown = [part.partition("</table>")[0] for part in page.split('<table class="leaderboard"')[1:]]
    boards, paired = (
        each.groupby(["by", "value"], dropna=False, sort=False) for each in (tables.leaderboard, tables.paired)
    )
    for board, (_, rows), (_, pairs) in zip(shown, boards, paired, strict=True):
        letters = rows.set_index("team").group
        apart = {(x, y) for x, y in combinations(letters.index, 2) if not set(letters[x]) & set(letters[y])}
        assert apart == {(pair.other, pair.team) for pair in pairs.itertuples() if pair.p_holm <= 0.05}
        assert board.count('class="clear"') == sum(best == letters.index[0] for best, _ in apart)
        assert [cell.partition("<")[0] for cell in board.split('<td class="group">')[1:]] == list(letters)
    assert set(overall(tables.paired).p_holm.dropna() <= 0.05) == {True, False}
    assert (tables.paired[tables.paired.p_holm <= 0.05].score_high < 0).all()
    assert f"{tables.correlations.correlation[0]:.2f}" in page.partition('<table class="correlations">')[2][:600]


def test_correlations_leave_out_teams_and_games_that_fail(tables):
    rows = tables.correlations.set_index(["across", "leakage"])
    means = tables.games.groupby("team")[["success_rate", "vps", "excess_cost"]].mean()
    means = means[means.success_rate >= 0.95]
    assert (rows.teams["teams", "vps"], rows.teams["games", "vps"]) == (len(means), len(TEAMS) - 1)
    assert rows.correlation["teams", "vps"] == pytest.approx(stats.pearsonr(means.vps, means.excess_cost)[0])
    games = tables.games[tables.games.success_rate == 1]
    ranks = games.groupby("task_id")[["vps", "excess_cost"]].rank()
    ranks -= ranks.groupby(games.task_id).transform("mean")
    assert rows.correlation["games", "vps"] == pytest.approx(ranks.vps.corr(ranks.excess_cost))


def test_a_pool_takes_the_place_of_its_teams_with_the_spread_between_them(folder, tables):
    pooled = load_tables(folder, pool={"dsm": "dsm-*"})
    rows = overall(pooled.leaderboard).set_index("team")
    assert rows.seeds.to_dict() == {"dsm": 2, "imap": 1, "sieve": 1, "idle": 1}
    assert (rows.games["dsm"], rows.tasks["dsm"], set(pooled.games.team)) == (20, 10, set(TEAMS))
    seeds = grid(tables, "vps", SEEDS)
    meant = mean_of(seeds)
    assert (rows.vps["dsm"], rows.vps_high["dsm"]) == pytest.approx((meant.mean, meant.high))
    assert meant.low < rows.vps_low["dsm"] == 0
    assert rows.vps_high["dsm"] - rows.vps["dsm"] > 6 * np.ptp(seeds.mean(axis=1))
    (pair,) = (each for each in overall(pooled.paired).itertuples() if {each.team, each.other} == {"dsm", "sieve"})
    grids = {"dsm": seeds, "sieve": grid(tables, "vps", ["sieve"])}
    found = difference_of(grids[pair.team], grids[pair.other])
    assert (pair.vps_high, pair.vps_p) == pytest.approx((found.estimate.high, found.p))
    (group,) = load_runs([folder], ReadOptions(pool={"dsm": SEEDS})).groups
    paid = tables.agents.query("agent == 2").pivot_table("cost", "team", "task_id").loc[SEEDS].to_numpy()
    assert vars(plots.cost_by_agent(group, ["dsm"])[2]) == pytest.approx(vars(mean_of(paid)))


def test_the_flag_can_repeat_a_name_and_the_page_and_plots_show_the_pool(calbench, folder, monkeypatch):
    monkeypatch.setattr(plots, "_FORMATS", {"svg": {}})
    flags = [part for team in SEEDS for part in ("--pool", f"<b>R&D_1 = {team}")]
    assert calbench("report", folder, "--out", "out", "--replays", 0, *flags).status == 0
    assert "&lt;b&gt;R&amp;D_1</span> pools dsm-welfare; dsm-private." in Path("out/report.html").read_text("utf-8")
    assert "R&amp;D_1" in Path("out/report/varied-leakage.svg").read_text("utf-8")
    assert r"R\&D\_1 pools 2 seed(s)" in Path("out/report/varied-leaderboard.tex").read_text()


def test_a_pool_counts_only_tasks_that_all_its_seeds_finished_and_says_so(folder, tmp_path, monkeypatch):
    copy = shutil.copytree(folder, tmp_path / "run")
    (copy / "traces" / "imap" / "varied-001.jsonl").unlink()
    with pytest.warns(UserWarning, match=r"both leaves out 1 game\(s\)"):
        tables = load_tables(copy, pool={"both": ["imap", "sieve"]})
    row, games = overall(tables.leaderboard).set_index("team").loc["both"], tables.games
    kept = games[games.team.isin(["imap", "sieve"]) & (games.task_id != "varied-001")]
    assert (row.tasks, row.games, row.vps) == (9, 18, pytest.approx(kept.vps.mean()))

    others = [*load_suite("varied")[20:22], load_suite("uniform")[0]]
    other = evaluate(["sd-map"], others, out=tmp_path / "other", exposure=False).folder
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])
    with pytest.warns(UserWarning, match="apart leaves out 12 game"):
        built = report(folder, other, out=tmp_path / "out", replays=0, pool={"apart": ["imap", "sd-map"]})
    assert "|  | apart |  | n/a |" in (built.files / "varied-leaderboard.md").read_text("utf-8")
    assert "apart pools 1 seed(s)" in (built.files / "uniform-leaderboard.md").read_text("utf-8")


@pytest.mark.parametrize(
    ("flags", "problem"),
    [
        (["dsm"], "should be NAME=PATTERN"),
        (["=dsm-*"], "should be NAME=PATTERN"),
        (["a=dsm-*", "a=seive"], "no team matches 'seive'; did you mean 'sieve'"),
        (["a=dsm-*", "b=*e"], "'dsm-welfare' is in both 'a' and 'b'"),
        (["imap=dsm-*"], "'imap' is already the name of a team"),
    ],
)
def test_a_bad_pool_is_one_line_and_writes_nothing(calbench, folder, flags, problem):
    result = calbench("report", folder, "--out", "out", *(part for flag in flags for part in ("--pool", flag)))
    assert (result.status, result.err.count("\n"), Path("out").exists()) == (2, 1, False)
    assert result.err.startswith("error: --pool: ") is (problem in result.err) is True


@pytest.mark.parametrize("pool", ["a=b", {"a": []}, {"a": [1]}, {"": "*"}, {1: "*"}])
def test_a_pool_of_the_wrong_shape_is_refused(folder, pool):
    with pytest.raises(InputError, match=r"^pool\b"):
        load_tables(folder, pool=pool)

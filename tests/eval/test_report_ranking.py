"""The rules of ranking in the report's tables, plots and `load_tables`."""

import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from browsing import MODEL
from calbench_env import InputError, generate_scenarios
from calbench_env.metrics.intervals import Estimate
from calbench_eval import evaluate, load_tables, report
from calbench_eval.analysis import leaderboards
from calbench_eval.analysis.runs import ReadOptions, load_runs
from calbench_eval.reporting import plots
from calbench_eval.results.ranking import with_ranks
from calbench_eval.results.tables import rounded_terms
from helpers import FIXTURES
from reported import RESTLESS

TASKS = [
    replace(task, metadata={"params": {"density": density}})
    for task, density in zip(generate_scenarios(3, seed=3, num_slots=8, num_meetings=2), (0.6, 0.6, 0.8), strict=True)
]
MISSING = TASKS[1].task_id
CODE = "disguises:Order"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("ranking")
    return {
        "exact": evaluate([CODE, "imap", "dsm-welfare"], TASKS, out=home / "exact", exposure=True),
        "sampled": evaluate(["dsm-private"], TASKS, out=home / "sampled", exposure_cells=5),
        "unmeasured": evaluate(["sd-map"], TASKS, out=home / "unmeasured", exposure=False),
        "restless": evaluate([RESTLESS], TASKS, out=home / "restless", exposure_cells=1),
        "models": evaluate([MODEL, f"imap,{MODEL},idle,imap,imap"], TASKS, out=home / "models"),
    }


@pytest.fixture(scope="module")
def tables(runs):
    return load_tables(*(run.folder for run in runs.values()))


def overall(frame):
    return frame[frame.by == "all"]


def group_of(*runs):
    (group,) = load_runs([run.folder for run in runs], ReadOptions()).groups
    return group


def page_of(*runs):
    return report(*(run.folder for run in runs), out="out", replays=0).page.read_text(encoding="utf-8")


@pytest.fixture
def no_plots(monkeypatch, tmp_path):
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])
    monkeypatch.chdir(tmp_path)


def test_programs_come_first_then_the_mediator_then_the_unranked_then_models(runs, tables):
    rows = overall(tables.leaderboard).fillna({"rank": 0, "ranked_by": ""})
    assert list(rows["rank"]) == [1, 1, 3, 4, 0, 0, 0, 1, 2]  # The code tells what IMAP does, so they tie.
    assert list(rows.ranked_by) == ["score_strict"] * 4 + [""] * 3 + ["score"] * 2
    assert rows.score_strict[:4].is_monotonic_decreasing
    assert (
        rows.set_index("team").score[CODE] > rows.set_index("team").score["imap"] + 0.05
    )  # On the score, the code would win.
    assert (list(rows.team[4:8]), list(rows.team[rows.is_reference])) == (
        ["mediator", "sd-map", RESTLESS, MODEL],
        ["mediator"],
    )
    reasons = rows.set_index("team").why_unranked.dropna()
    assert (reasons[RESTLESS], "not measured" in reasons["sd-map"]) == (
        runs["restless"].summaries[0].exposure_note,
        True,
    )
    assert rows.set_index("team").sampled[lambda games: games > 0].to_dict() == {"dsm-private": 3}


def test_the_mediator_is_the_terminals_and_is_in_every_slice_but_no_other_table(runs, tables):
    rows = tables.leaderboard[tables.leaderboard.is_reference]
    (mediator,) = runs["exact"].mediator
    assert rows.exposure.iloc[0] == pytest.approx(mediator.figures["exposure"].mean)
    assert len(rows) == len(tables.leaderboard[tables.leaderboard.team == "imap"]) > 1
    by_density = rows[rows.by == "density"]
    assert (by_density.exposure * by_density.tasks).sum() == pytest.approx(3 * rows.exposure.iloc[0])
    others = (tables.games, tables.agents, tables.paired, tables.behaviours, tables.exposure)
    assert not any("mediator" in set(frame.team) for frame in others)


def test_letters_are_for_the_score_that_ranks_both_teams(tables):
    rows, pairs = overall(tables.leaderboard).set_index("team"), overall(tables.paired)
    assert list(rows.group.notna()) == list(rows["rank"].notna())
    assert pairs.ranked_by.value_counts().to_dict() == {"score_strict": 6, "score": 1}
    for figure in ("exposure", "score_strict", "score"):
        gaps = rows[figure][pairs.team].to_numpy() - rows[figure][pairs.other].to_numpy()
        assert list(pairs[figure]) == pytest.approx(list(gaps), nan_ok=True)


def test_the_paper_has_a_table_for_each_block(runs, no_plots):
    files = report(runs["exact"].folder, runs["models"].folder, out="out", replays=0).files
    strict, plain = ((files / f"varied-leaderboard{end}.md").read_text(encoding="utf-8") for end in ("", "-score"))
    assert ("| 1 | imap |" in strict, "|  | mediator |" in strict, MODEL in strict) == (True, True, False)
    assert (f"| 1 | {MODEL} |" in plain, "|  | imap |  |" in plain, "mediator" in plain) == (True, True, False)
    assert ("a code can win it" in plain, "a code can win it" in strict, "Exposure" in plain) == (True, False, False)


def test_with_no_exposure_all_are_ranked_on_the_score_and_the_page_says_that_a_code_can_win(runs, no_plots):
    folders = runs["exact"].folder, runs["models"].folder
    rows = overall(load_tables(*folders, exposure=False).leaderboard)
    assert (set(rows.ranked_by), rows.team.iloc[0], rows.exposure.isna().all()) == ({"score"}, CODE, True)
    page = page_of(runs["unmeasured"])
    assert ("a code can win it" in page, "Ranked by strict" in page) == (True, False)


def test_a_pool_cannot_mix_programs_and_models(runs):
    with pytest.raises(InputError, match="'both' mixes programs with teams that have a model"):
        load_tables(runs["exact"].folder, runs["models"].folder, pool={"both": ["imap", MODEL]})


def test_teams_are_compared_on_the_tasks_that_all_finished(runs, no_plots):
    shutil.copytree(runs["exact"].folder, "run")
    Path(f"run/traces/imap/{MISSING}.jsonl").unlink()
    tables = load_tables("run")
    rows, games = overall(tables.leaderboard).set_index("team"), tables.games.query("task_id != @MISSING")
    assert (set(rows.tasks), set(overall(tables.paired).tasks), rows.left_out[CODE]) == ({2}, {2}, 1)
    assert rows.score_strict.drop("mediator").to_dict() == pytest.approx(
        games.groupby("team").score_strict.mean().to_dict()
    )
    assert "compared on the tasks that all finished" in report("run", replays=0).page.read_text(encoding="utf-8")


def test_a_team_with_exposure_in_only_some_games_has_no_rank(runs, no_plots):
    shutil.copytree(runs["exact"].folder, "run")
    Path(f"run/exposure-v2/imap/{MISSING}.json").unlink()
    assert "imap has no rank:<wbr> its exposure was not measured" in report("run", replays=0).page.read_text("utf-8")
    tables = load_tables("run")
    assert list(overall(tables.leaderboard).query("rank != rank").team) == ["mediator", "imap"]
    pairs = overall(tables.paired)
    assert list(pairs.exposure.isna()) == list((pairs.team == "imap") | (pairs.other == "imap"))


def test_exposure_of_the_first_release_is_shown_under_its_own_name_and_ranks_nobody(no_plots):
    folder = shutil.copytree(FIXTURES / "format-1" / "measured" / "run", "run")
    built, rows = report(folder, out="out", replays=0), load_tables(folder).leaderboard
    assert (rows.exposure_v1.notna().any(), rows.exposure.isna().all()) == (True, True)
    assert set(rows.ranked_by.dropna()) == {"score"}
    assert "<th>exposure_v1<small>" in built.page.read_text(encoding="utf-8")


def test_reflection_is_shown_as_a_self_report(runs, no_plots, monkeypatch):
    def reflecting(summaries):
        own = {"reflection": Estimate(12.34, 12, 13), "reflection_calibrated": Estimate(5.67, 5, 6)}
        return with_ranks(
            [replace(each, figures=each.figures | own) if each.team == "imap" else each for each in summaries]
        )

    assert "is a self-report" not in page_of(runs["exact"])
    monkeypatch.setattr(leaderboards, "with_ranks", reflecting)
    table = page_of(runs["exact"]).partition('<table class="reflection">')[2].partition("</table>")[0]
    assert [text in table for text in ("self-report", ">12.3<", ">5.7<", "dsm")] == [True, True, True, False]


@pytest.mark.parametrize("name", ["exact", "sampled", "unmeasured", "restless"])
def test_the_frames_have_the_runs_strict_figures_and_exposure(runs, name):
    folder = runs[name].folder
    tables = load_tables(folder)
    for table, columns in (
        ("games", ["vps", "exposure", "score_strict", "exposure_cells"]),
        ("agents", ["exposure", "exposure_received", "score_strict"]),
        ("exposure", ["round", "agent", "observer", "slot", "bits", "scale"]),
    ):
        frame, stored = getattr(tables, table), pd.read_csv(folder / f"{table}.csv")
        assert list(frame.columns) == [*stored.columns, "run"]
        pd.testing.assert_frame_equal(frame[columns].astype(float), stored[columns].astype(float), rtol=1e-12)
    assert (len(tables.exposure) > 0) == (name in ("exact", "sampled"))


def test_a_record_does_not_hold_the_parts_of_exposure(runs):
    record = group_of(runs["exact"]).records[0]
    assert (len(record.load_exposure().exposure.parts) > 20, b"Exposed" in pickle.dumps(record)) == (True, False)


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["exact", "unmeasured"], {"leakage": "exposure in bits"}),
        (["exact", "sampled"], {"leakage": "exposure in bits (sampled)"}),
        (["exact", "models"], {"leakage": "exposure in bits", "leakage-vps": "VPS"}),
        (["unmeasured"], {"leakage": "VPS"}),
    ],
)
def test_a_frontier_plots_one_figure_and_holds_only_the_teams_that_are_ranked_on_it(runs, monkeypatch, names, labels):
    group = group_of(*(runs[name] for name in names))
    monkeypatch.setattr(plots, "_finish", lambda axes, name, _, placed: (name, axes, placed))
    board = group.boards[0]
    drawn = [each for each in plots.plots_of(group, list(board.results)) if "leakage" in each[0]]
    assert {name: axes.get_xlabel() for name, axes, _ in drawn} == labels
    for name, axes, _ in drawn:
        figure, score = ("vps", "score") if labels[name] == "VPS" else ("exposure", "score_strict")
        means = [row[figure] for row in board.rows if figure in row and not row["is_reference"]]
        assert [bars[0].get_xdata()[0] for bars in axes.containers] == pytest.approx(means)
        assert {row["ranked_by"] for row in plots.frontier(board, figure)} == {score}
        lines = {line.get_label(): list(line.get_xdata()) for line in axes.lines}
        if figure == "exposure":
            assert lines["mediator (no team)"] == [row["exposure"] for row in board.rows if row["is_reference"]]
            assert lines["mediator (no team)"][0] not in lines["frontier"]
        else:
            assert "mediator (no team)" not in lines


def test_rounded_terms_add_up_where_plain_rounding_would_not():
    terms = {
        "term_failure": 0,
        "term_excess": 0.0014,
        "term_worst": 0.00145,
        "term_vps": 0.0013,
        "term_messages": 0.001,
    }
    assert list(rounded_terms(terms | {"score": -0.00515}, "score").values()) == [0, 1, 2, 1, 1]

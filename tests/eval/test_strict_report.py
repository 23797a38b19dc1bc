"""The strict figures in the terminal table, the report and `load_tables`."""

import io
import json
import pickle
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from rich.console import Console

from calbench_env import InputError, load_suite
from calbench_env.metrics.intervals import Estimate
from calbench_env.text_reader.versions import FIRST, LATEST, version_in_use
from calbench_eval import evaluate, load_tables, report
from calbench_eval.analysis import leaderboards, records
from calbench_eval.analysis.leaderboards import task_groups
from calbench_eval.analysis.runs import load_runs
from calbench_eval.cli.tables import print_summaries
from calbench_eval.reporting import plots
from calbench_eval.reporting.plot_data import points_of
from calbench_eval.run.plan import CallOptions
from reported import PLAIN, RESTLESS

TASKS = load_suite("varied")[:3]
CODE = "disguises:Letters"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("strict")
    return {
        "exact": evaluate([CODE, "imap", "sieve"], TASKS, out=home / "exact", exposure=True),
        "sampled": evaluate(["dsm-private"], TASKS, out=home / "sampled", exposure_cells=5),
        "words": evaluate(["dsm-welfare", PLAIN], TASKS, out=home / "words"),
        "restless": evaluate([RESTLESS], TASKS, out=home / "restless", exposure=True),
    }


def printed(summaries):
    console = Console(file=io.StringIO(), width=80)
    print_summaries(console, summaries)
    return console.file.getvalue()


def first_rows(text, summaries):
    """The cells of each team's first row, in the order of the table."""
    rows, teams = {}, {summary.team for summary in summaries}
    for team, *cells in filter(None, map(str.split, text.splitlines())):
        if team in teams:
            rows.setdefault(team, cells)
    return rows


def group_of(*runs):
    (group,) = task_groups(load_runs([run.folder for run in runs], CallOptions()).records)
    return group


def page_of(*runs):
    return report(*(run.folder for run in runs), out="out").page.read_text(encoding="utf-8")


@pytest.fixture
def no_plots(monkeypatch, tmp_path):
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])
    monkeypatch.chdir(tmp_path)


def test_the_table_ranks_by_the_strict_score_and_shows_the_score_and_exposure(runs):
    summaries = runs["exact"].summaries
    figures = {each.team: {name: found and found.mean for name, found in each.figures.items()} for each in summaries}
    rows = first_rows(text := printed(summaries), summaries)
    assert list(rows) == sorted(figures, key=lambda team: -figures[team]["score_strict"])
    assert list(rows) != sorted(figures, key=lambda team: -figures[team]["score"])
    code = figures[CODE]
    meant = [f"{code['score_strict']:.3f}", f"{code['score']:.3f}^", f"{code['exposure']:.1f}"]
    assert [rows[CODE][index] for index in (0, 1, -1)] == meant
    assert ("on the replay basis" in text, "words basis" in text, "--exposure" in text) == (True, False, False)


def test_a_table_of_mixed_bases_marks_words_and_samples_and_fits(runs):
    summaries = [*runs["exact"].summaries, *runs["sampled"].summaries, runs["words"].summaries[0]]
    rows = first_rows(text := printed(summaries), summaries)
    assert {team: cells[-1] for team, cells in rows.items() if cells[0].endswith("w")} == {"dsm-welfare": "n/a"}
    assert [team for team, cells in rows.items() if cells[-1].endswith("~")] == ["dsm-private"]
    assert ("w On the words basis" in text, "~ Exposure is estimated" in text) == (True, True)
    assert max(map(len, text.splitlines())) <= 80


def test_a_table_without_exposure_says_how_to_get_it_unless_that_was_tried(runs):
    summaries = runs["words"].summaries[:1]
    text = printed(summaries)
    assert ("on the words basis" in text, text.count("--exposure"), "in bits" in text) == (True, 1, False)
    assert not first_rows(text, summaries)["dsm-welfare"][0].endswith("w")
    assert max(map(len, text.splitlines())) <= 80
    assert "--exposure" not in printed(runs["restless"].summaries)


def test_a_team_without_strict_figures_goes_last(runs):
    first, *rest = runs["exact"].summaries
    summaries = [replace(first, figures=first.figures | {"score_strict": None}, basis="words"), *rest]
    rows = first_rows(text := printed(summaries), summaries)
    assert (list(rows)[-1], rows[CODE][0], "words basis" in text) == (CODE, "n/a", False)


def test_reflection_is_shown_as_a_self_report(runs, no_plots, monkeypatch):
    def reflecting(summaries):
        own = {"reflection": Estimate(12.34, 12, 13), "reflection_calibrated": Estimate(5.67, 5, 6)}
        return [replace(each, figures=each.figures | own) if each.team == "imap" else each for each in summaries]

    run = runs["exact"]
    assert "self-report" not in (printed(run.summaries) + page_of(run)).lower()
    table = printed(reflecting(run.summaries)).partition("Self-report")[2]
    assert first_rows(table, run.summaries) == {"imap": ["12.3", "5.7"]}
    monkeypatch.setattr(leaderboards, "ranked", reflecting)
    table = page_of(run).partition('<table class="reflection">')[2].partition("</table>")[0]
    assert [text in table for text in ("self-report", ">12.3<", ">5.7<", "sieve")] == [True, True, True, False]


@pytest.mark.parametrize("name", ["exact", "sampled", "words", "restless"])
def test_the_frames_have_the_runs_strict_figures_and_exposure(runs, name):
    folder = runs[name].folder
    tables = load_tables(folder)
    for table, columns in (
        ("games", ["vps_words", "exposure", "vps_strict", "score_strict", "exposure_cells"]),
        ("agents", ["exposure", "exposure_received", "score_strict"]),
        ("exposure", ["round", "agent", "observer", "slot", "bits", "scale"]),
    ):
        frame, stored = getattr(tables, table), pd.read_csv(folder / f"{table}.csv")
        assert list(frame.columns) == [*stored.columns, "run"]
        pd.testing.assert_frame_equal(frame[columns].astype(float), stored[columns].astype(float), rtol=1e-12)
    assert (len(tables.exposure) > 0) == (name in ("exact", "sampled"))


def test_leaderboards_and_pairs_have_the_strict_figures(runs):
    tables = load_tables(*(run.folder for run in runs.values()))
    rows = tables.leaderboard[tables.leaderboard.by == "all"].set_index("team")
    assert (list(rows.columns[-8:-6]), rows.score_strict.is_monotonic_decreasing) == (["basis", "sampled"], True)
    assert set(rows.index[rows.basis == "words"]) == {"dsm-welfare", PLAIN, RESTLESS}
    assert rows.sampled[rows.sampled > 0].to_dict() == {"dsm-private": 3}
    pairs = tables.paired[tables.paired.by == "all"]
    assert list(pairs.columns[24:36:3]) == ["vps_words", "exposure", "vps_strict", "score_strict"]
    for figure in ("exposure", "score_strict"):
        gaps = rows[figure][pairs.team].to_numpy() - rows[figure][pairs.other].to_numpy()
        assert list(pairs[figure]) == pytest.approx(list(gaps), nan_ok=True)


def test_a_record_does_not_hold_the_parts_of_exposure(runs):
    record = group_of(runs["exact"]).records[0]
    assert (len(record.load_exposure().parts) > 100, b"Exposed" in pickle.dumps(record)) == (True, False)


@pytest.mark.parametrize(
    ("names", "figure", "label", "marked"),
    [
        (["exact"], "exposure", "exposure in bits", []),
        (["exact", "sampled"], "exposure", "exposure in bits (sampled)", []),
        (["exact", "words"], "vps_strict", "strict VPS, since only some teams have exposure", ["dsm-welfare", PLAIN]),
        (["words"], "vps_strict", "strict VPS, all on the words basis", []),
    ],
)
def test_the_frontier_plots_exposure_if_every_team_has_it(runs, monkeypatch, names, figure, label, marked):
    group = group_of(*(runs[name] for name in names))
    monkeypatch.setattr(plots, "_FORMATS", {"svg": {}})
    points = points_of(group)
    for point in points:
        own = [record.row[figure] for record in group.records if record.team == point.team]
        assert point.leakage.mean == pytest.approx(sum(own) / len(own))
    svg = plots.plots_of(group, [point.team for point in points])[0].files["svg"].decode()
    assert (f">{label}<" in svg, svg.count("basis)")) == (True, len(marked))
    assert {point.team for point in points if point.on_words} == set(marked)


def test_the_page_says_why_a_team_has_no_exposure(runs, no_plots):
    (summary,) = runs["restless"].summaries
    assert "not reproducible" in summary.exposure_note
    assert summary.exposure_note in page_of(runs["exact"], runs["restless"])


def test_a_team_with_exposure_in_only_some_games_is_on_the_words_basis(runs, no_plots):
    shutil.copytree(runs["exact"].folder, "run")
    Path("run/exposure/imap/varied-001.json").unlink()
    (caution,) = [each for each in report("run").cautions if "exposure" in each]
    assert caution.startswith("imap has no exposure in 1 of its 3 game(s)")
    tables = load_tables("run")
    assert tables.leaderboard[tables.leaderboard.by == "all"].set_index("team").basis["imap"] == "words"
    pairs = tables.paired[tables.paired.by == "all"]
    assert list(pairs.exposure.isna()) == list((pairs.team == "imap") | (pairs.other == "imap"))


def test_each_run_is_read_with_the_version_that_it_began_with(calbench, no_plots, monkeypatch):
    for version in (FIRST, LATEST):
        evaluate([PLAIN], TASKS[:1], out=version, reader=version)
        replayed = json.loads(calbench("replay", next(Path(version).glob("traces/*/*")), "--json").out)
        assert replayed["reader"] == version
    used, detect = [], records.detect_behaviours
    monkeypatch.setattr(records, "detect_behaviours", lambda *a, **k: used.append(version_in_use()) or detect(*a, **k))
    assert list(load_tables(FIRST, LATEST).games.reader) == used == [FIRST, LATEST]
    assert list(load_tables(FIRST, LATEST, reader=LATEST).games.reader) == used[2:] == [LATEST] * 2
    assert "different versions of the offline reader" in calbench("report", FIRST, LATEST).err
    assert "different versions" not in calbench("report", FIRST, LATEST, "--reader", FIRST).err

    manifest = Path(LATEST, "run.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"text_rules": "rules-v99"}))
    with pytest.raises(InputError, match=r"run\.json: text_rules: .*unknown version 'rules-v99'"):
        load_tables(LATEST)


def test_a_replay_shows_strict_words_and_says_the_basis(calbench, runs):
    game = load_tables(runs["words"].folder).games.set_index("team").loc[PLAIN].iloc[0]
    shown = " ".join(calbench("replay", Path(game.run, game.trace)).out.split())
    assert f"vps_words {game.vps_words} score_strict {round(game.score_strict, 6)} (on the words basis)" in shown

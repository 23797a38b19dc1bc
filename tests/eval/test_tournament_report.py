"""Tournaments and rotated teams in the report."""

import shutil
from uuid import uuid4

import pytest

from browsing import PHONE, grid
from calbench_agents import Imap, Llm
from calbench_env import InputError, Phase, Send, generate_scenarios
from calbench_eval import evaluate, load_tables, report, tournament
from calbench_eval.reporting import plots
from mock_model import play_imap
from reported import SMALL

pytest_plugins = ["browsing"]

AWKWARD = "<b>R&D</b>_50%"
TASKS = generate_scenarios(5, seed=19, **SMALL)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    policies = {AWKWARD: Imap, "sd-map": "sd-map", "quiet": "silent"}
    result = tournament(policies, TASKS, tables=9, exposure_cells=1, out=tmp_path_factory.mktemp("tournament"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plots, "plots_of", lambda *_: [])
        report(result.folder, replays=0)
    return result


@pytest.fixture(scope="module")
def tables(played):
    return load_tables(played.folder)


@pytest.fixture(autouse=True)
def _no_pictures(monkeypatch):
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])
    monkeypatch.setattr(plots, "heat_map_files", lambda _: {})


def test_the_report_has_the_runs_figures_and_ranks_only_self_play(played, tables, read_csv):
    for name in ("crossplay.csv", "ratings.csv"):
        ours, theirs = read_csv(played.folder / name), read_csv(played.folder / "report" / name)
        assert [row | {"run": str(played.folder)} for row in ours] == theirs
    assert all(each.figures["rating"].low < each.figures["rating"].high for each in played.ratings)
    assert set(tables.leaderboard.team) == {AWKWARD, "sd-map", "quiet", "mediator"}
    assert list(tables.ratings.policy) == [each.policy for each in played.ratings]
    among = tables.games[tables.games.team == "quiet among sd-map"]
    assert set(among.seating) == {"quiet,sd-map,sd-map", "sd-map,quiet,sd-map", "sd-map,sd-map,quiet"}
    files = played.folder / "report"
    assert (files / "varied-crossplay.png").stat().st_size
    for name in ("varied-crossplay.tex", "varied-ratings.tex"):
        assert r"R\&D" in (files / name).read_text()
    assert f"{played.ratings[0].figures['rating'].mean:+.3f}" in (files / "varied-ratings.md").read_text()


def test_another_runs_tasks_stay_out_of_self_play(played, tables, tmp_path):
    other = evaluate(["sd-map"], generate_scenarios(3, seed=20, **SMALL), exposure=False, out=tmp_path)
    together = load_tables(other.folder, played.folder)
    assert together.crossplay.equals(tables.crossplay)
    assert together.games.query("team == 'sd-map'").task_id.nunique() == 8


@pytest.mark.filterwarnings("ignore:.*copies of others")
def test_tournaments_that_share_policies_keep_their_own_figures(tmp_path):
    first = tournament(["imap", "sd-map", "silent"], TASKS[:2], tables=6, exposure_cells=1, out=tmp_path / "first")
    second = tournament(["imap", "sd-map"], TASKS[1:3], exposure_cells=1, out=tmp_path / "second")
    tables = load_tables(first.folder, second.folder)
    assert set(tables.crossplay.tasks) == set(tables.ratings.tasks) == {2}
    ratings = [each.figures["rating"] for run in (first, second) for each in run.ratings]
    assert list(tables.ratings.rating) == pytest.approx([each.mean for each in ratings])


def test_one_name_for_two_policies_keeps_their_tournaments_apart(tmp_path):
    few = {"tables": 6, "crossplay": False, "exposure_cells": 1}
    runs = [
        tournament({"mine": spec, "b": "sieve", "c": "silent"}, TASKS[:1], **few, out=tmp_path / spec)
        for spec in ("imap", "sd-map")
    ]
    ratings = load_tables(*(run.folder for run in runs)).ratings
    assert list(ratings.rating) == pytest.approx([each.figures["rating"].mean for run in runs for each in run.ratings])


@pytest.mark.parametrize("name", ["mixed tables", "imap among sieve"])
def test_a_policy_cannot_have_the_name_of_a_group_of_games(name, tmp_path):
    with pytest.raises(InputError, match=f"'{name}' would name two groups"):
        tournament(["imap", "sieve", {name: "silent"}], TASKS, out=tmp_path)


def test_the_tables_of_an_unfinished_tournament_say_so(played, tmp_path):
    folder = shutil.copytree(played.folder, tmp_path / "run")
    assert "unfinished" not in (folder / "report" / "varied-ratings.tex").read_text()
    next((folder / "traces" / "sd-map").iterdir()).unlink()
    files = report(folder, replays=0).files
    for name in ("varied-ratings.tex", "varied-crossplay.md"):
        assert "The tournament is unfinished" in (files / name).read_text()


def test_a_rotated_team_has_one_row_with_the_runs_figures(tmp_path):
    run = evaluate(["sd-map,imap,imap", "imap"], TASKS, rotate=True, exposure=False, out=tmp_path)
    board = load_tables(run.folder).leaderboard.query("by == 'all'").set_index("team")
    for each in run.summaries:
        score = each.figures["score"]
        assert [*board.loc[each.team, ["score", "score_low", "tasks"]]] == pytest.approx([score.mean, score.low, 5])


def test_mixed_seatings_alone_make_a_report(tmp_path):
    result = tournament(["imap", "silent", "sieve"], TASKS[:1], tables=6, crossplay=False, exposure=False, out=tmp_path)
    files = report(result.folder).files
    assert {path.name for path in files.glob("*ratings*")} == {"ratings.csv", "varied-ratings.md", "varied-ratings.tex"}
    assert not list(files.glob("*crossplay*"))


@pytest.mark.filterwarnings("ignore")
def test_models_and_programs_with_no_exposure_have_their_own_places(tmp_path, read_csv):
    class Noisy(Imap):
        def act(self, view):
            turn = super().act(view)
            return [*turn, Send(view.others, text=uuid4().hex)] if turn and view.phase is Phase.TALK else turn

    policies = {"imap": "imap", "model": Llm(client=play_imap), "noisy": Noisy, "quiet": "silent"}
    tournament(policies, TASKS[:1], tables=64, exposure_cells=1, out=tmp_path)
    built = report(tmp_path, replays=0)
    ours, theirs = read_csv(tmp_path / "ratings.csv"), read_csv(built.files / "ratings.csv")
    assert [row | {"run": str(tmp_path)} for row in ours] == theirs

    def names(table, columns):
        lines = [line for line in (built.files / table).read_text().splitlines() if line.startswith("|")]
        return [" ".join(cell.strip(" \\") for cell in line.split("|")[1 : 1 + columns]) for line in lines[2:]]

    assert names("varied-ratings.md", 2) == ["1 imap", "1 quiet", "- noisy"]
    assert names("varied-crossplay.md", 1) == ["imap", "quiet", "noisy"]
    assert set(names("varied-models-ratings.md", 2)) == {"1 model", "- imap", "- quiet", "- noisy"}
    assert "a code can win it" in (built.files / "varied-models-crossplay.md").read_text()
    assert "noisy has no rank: " in built.page.read_text()


@pytest.mark.slow
def test_a_cell_of_the_heat_map_leads_to_its_games(played, visit):
    page, order = visit(played.folder), [each.policy for each in played.ratings]
    heading, *rows = grid(page, ".crossplay")
    assert heading[1:] == [row[0] for row in rows] == order
    ranks = [[str(each.rank), each.policy] for each in played.ratings]
    assert [row[0].split() for row in grid(page, ".ratings")[1:]] == ranks
    for cell in played.crossplay:
        shown = rows[order.index(cell.focal)][1 + order.index(cell.partners)]
        assert shown.split()[0] == f"{cell.figures['score_strict'].mean:.3f}"
    row = page.locator(".crossplay tbody tr").nth(order.index(AWKWARD))
    row.locator("a").nth(order.index("quiet")).click()
    page.wait_for_function("() => document.querySelectorAll('.game').length == 15")
    assert all(f"{AWKWARD} among quiet" in text for text in page.locator(".game").all_inner_texts())
    phone = visit(played.folder, size=PHONE)
    assert phone.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]

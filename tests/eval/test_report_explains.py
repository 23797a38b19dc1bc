"""The page says why the top team is on top, in headless Chromium."""

import re
from unittest.mock import patch

import pytest

from browsing import MODEL
from calbench_eval import evaluate, load_tables, report
from reported import some_tasks

pytest_plugins = ["browsing"]
pytestmark = pytest.mark.slow
WEIGHTS = {"failure": 2, "excess": 0.4, "worst": 0.1, "vps": 0.7, "messages": 0.03}
# For each table of terms: its score's name, its terms' names, and each row's rank, team, score and terms.
TABLES = """all => all.map(table => [
  table.dataset.score,
  [...table.querySelectorAll('th.term')].map(cell => cell.textContent),
  [...table.tBodies[0].rows].map(row => [
    row.querySelector('.rank').textContent, row.querySelector('.name').textContent, row.cells[1].firstChild.textContent,
    [...row.querySelectorAll('td.term')].map(cell => cell.textContent),
  ]),
])"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    teams, out = ["sd-map", "imap", "dsm-welfare", "reported:Flaky", MODEL], tmp_path_factory.mktemp("why") / "run"
    run = evaluate(teams, some_tasks()[4::2], out=out, exposure_cells=2, weights=WEIGHTS)
    with patch("calbench_eval.reporting.plots.plots_of", return_value=[]):
        return report(run.folder, replays=1).page.parent


def thousandths(text):
    return round(1000 * float(text))


def test_each_teams_terms_add_up_to_its_score_on_every_leaderboard(visit, folder):
    tables = visit(folder).eval_on_selector_all(".leaderboard", TABLES)
    boards = load_tables(folder).leaderboard.groupby(["setting", "by", "value"], dropna=False, sort=False)
    assert [score for score, *_ in tables] == ["score_strict", "score"] * len(boards)
    for (score, _, rows), board in zip(tables, [rows for _, rows in boards for _ in range(2)], strict=True):
        assert len(rows) == 5
        leakage = "exposure" if score == "score_strict" else "vps"
        for rank, team, shown, terms in rows:
            meant = board.set_index("team").loc[team]
            assert sum(map(thousandths, terms)) == thousandths(shown) == thousandths(f"{meant[score]:.3f}")
            exact = [-meant[f"term_{name}"] for name in ("failure", "excess", "worst", leakage, "messages")]
            assert list(map(float, terms)) == pytest.approx(exact, abs=0.001)
            assert rank == (str(int(meant["rank"])) if meant.ranked_by == score else "\N{EN DASH}")


def test_the_formula_and_scales_on_the_page_give_a_games_score(visit, folder):
    page = visit(folder)
    assert all(word in page.inner_text(".opening") for word in ("calendars", "oracle", "VPS", "Exposure", "x + scale"))
    weights = [float(each) for each in re.findall(r"[\d.]+", page.inner_text("#formula"))]
    assert weights == list(WEIGHTS.values())
    cost, bits, vps, messages = map(
        float, re.findall(r"[\d.]+\d|\d", page.inner_text("[data-setting=uniform] .scales"))
    )
    for game in load_tables(folder).games.query("costs == 'uniform' and team != @MODEL").itertuples():
        for score, leakage in ((game.score, (game.vps, vps)), (game.score_strict, (game.exposure, bits))):
            figures = (game.excess_cost, cost), (game.worst_excess, cost), leakage, (game.messages, messages)
            terms = [game.meetings - game.scheduled, *(x / (x + scale) for x, scale in figures)]
            assert -sum(w * term for w, term in zip(weights, terms, strict=True)) == pytest.approx(score, abs=0.002)


def test_one_sentence_gives_the_terms_that_put_the_top_team_ahead(visit, folder):
    board = visit(folder).locator("[data-setting=varied] .board").first
    ((_, names, (first, second, *_)),) = board.locator("[data-score=score_strict]").evaluate_all(TABLES)
    gains = {
        name.lower(): thousandths(a) - thousandths(b) for name, a, b in zip(names, first[3], second[3], strict=True)
    }
    sentence = board.locator(".why").inner_text()
    said = re.findall(r"([\d.]+) (less|more) to (failures|excess cost|worst excess|exposure|messages)", sentence)
    assert sentence.startswith(f"{first[1]} leads {second[1]}, perhaps by chance: it loses")
    assert {name: thousandths(size) * (1 if way == "less" else -1) for size, way, name in said} == {
        name: gain for name, gain in gains.items() if gain
    }

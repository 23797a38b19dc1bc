"""The terminal, the report and the CSV files show the same figures of the same games."""

import json
from dataclasses import fields
from pathlib import Path

import pytest

from calbench_env import Metrics, generate_scenarios, save_scenarios
from calbench_env.metrics.results import AgentMetrics, RoundMetrics
from calbench_eval import evaluate, load_tables
from calbench_eval.reporting import plots
from calbench_eval.results.rows import COLUMNS
from calbench_eval.results.tables import NO_INTERVAL
from reported import SMALL

TASKS = generate_scenarios(6, seed=19, **SMALL)
ENDS = {"mean": "", "low": "_low", "high": "_high"}


@pytest.fixture
def run(calbench, monkeypatch):
    """Runs `calbench eval` on some tasks, always in one folder."""
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])

    def command(*flags, tasks=TASKS, teams=("imap", "sd-map")):
        save_scenarios("tasks.jsonl", tasks)
        return calbench("eval", *(f"--team={team}" for team in teams), "--tasks", "tasks.jsonl", "--out", "run", *flags)

    return command


def assert_same(result, read_csv):
    """Every mean and interval of `--json` is in the report's leaderboard, to the last digit."""
    shown = json.loads(result.out)
    rows = {(row["setting"], row["team"]): row for row in read_csv("run/report/leaderboard.csv") if row["by"] == "all"}
    summaries = {(each["setting"], each["team"]): each for each in (*shown["summaries"], *shown["mediator"])}
    assert rows.keys() == summaries.keys()
    for key, summary in summaries.items():
        meant = {name: summary[name] for name in ("rank", "ranked_by", "tasks", "games")}
        for name, found in summary["figures"].items():
            meant |= {name + suffix: found and found[end] for end, suffix in ENDS.items()}
        assert {name: rows[key][name] for name in meant} == {
            name: "" if value is None else str(value) for name, value in meant.items()
        }
    return shown["summaries"]


@pytest.mark.parametrize(
    ("first", "then", "games"),
    [("--sample=6", "--sample=2", 2), ("--limit=6", "--limit=5", 5), ("--repeats=2", "--repeats=1", 6)],
)
def test_a_smaller_run_in_the_same_folder_reports_only_its_own_games(run, read_csv, first, then, games):
    run(first, "--no-exposure")
    summaries = assert_same(run(then, "--no-exposure", "--report", "--json"), read_csv)
    assert [each["games"] for each in summaries] == [games, games]


def test_tasks_of_different_sizes_are_never_averaged(run, read_csv):
    larger = generate_scenarios(2, seed=20, **SMALL | {"num_slots": 10})
    summaries = assert_same(run("--exposure-cells=1", "--report", "--json", tasks=[*larger, *TASKS]), read_csv)
    assert [(each["setting"], each["tasks"]) for each in summaries[::2]] == [("varied-3x6x3", 6), ("varied-3x10x3", 2)]
    assert "3 agents, 10 slots, 3 meetings: 2 tasks" in run("--no-exposure", tasks=[*larger, *TASKS]).out


@pytest.mark.parametrize(("flag", "score"), [("--exposure-cells=2", "score_strict"), ("--no-exposure", "score")])
def test_a_run_has_one_kind_of_score_after_a_part_of_it_had_other_exposure(run, read_csv, flag, score):
    run("--sample=2", "--exposure-cells=3")
    summaries = assert_same(run(flag, "--report", "--json"), read_csv)
    games = [float(row[score]) for row in read_csv("run/games.csv") if row["team"] == "imap"]
    assert summaries[0]["figures"][score]["mean"] == pytest.approx(sum(games) / len(TASKS))
    assert (
        {each["ranked_by"] for each in summaries} == set(load_tables("run").leaderboard.ranked_by.dropna()) == {score}
    )


def test_the_summaries_show_the_fairness_that_the_score_uses_and_the_files_keep_the_papers(run, read_csv):
    out = run("--no-exposure", "--report", teams=["sd-map"]).out
    (row,) = (row for row in read_csv("run/report/leaderboard.csv") if row["by"] == "all")
    assert (f" {float(row['worst_excess']):,.2f} " in out, bool(row["fairness"])) == (True, True)
    for text in (out, Path("run/report/varied-leaderboard.md").read_text("utf-8")):
        assert ("Worst" in text, "Fairness" in text) == (True, False)


def test_with_too_few_tasks_every_table_says_so_and_claims_no_difference(run, read_csv):
    out = run("--limit=4", "--no-exposure", "--report", teams=["imap", "idle"]).out
    files = [
        "report.html",
        *(f"report/varied-{name}.{kind}" for name in ("leaderboard", "paired") for kind in ("md", "tex")),
    ]
    for text in (" ".join(out.split()), *(Path("run", name).read_text("utf-8") for name in files)):
        assert (NO_INTERVAL in text, 'class="clear"' in text, r"\textbf" in text) == (True, False, False)
    assert {row["group"] for row in read_csv("run/report/leaderboard.csv")} == {"a"}
    assert {(row["p"], row["score_low"]) for row in read_csv("run/report/paired.csv")} == {("", "")}


def test_a_pairs_p_is_that_of_the_score_that_ranks_both(run):
    run("--exposure-cells=1", teams=["imap", "sd-map", "idle"])
    pairs = load_tables("run").paired.query("by == 'all'")
    assert (list(pairs.p), list(pairs.p_holm)) == (list(pairs.score_strict_p), list(pairs.score_strict_p_holm))


def test_names_that_pandas_refuses_or_cuts_short_stay_apart(tmp_path):
    names = ["a\ud83d", "a\ud83e", "b\0c", "b\0d"]
    summaries = evaluate(dict.fromkeys(names, "imap"), TASKS[:4], out=tmp_path, exposure=False).summaries
    assert [(each.team, each.tasks) for each in summaries] == [(name, 4) for name in names]
    assert list(load_tables(tmp_path).leaderboard.query("by == 'all'").tasks) == [4] * 4


@pytest.mark.parametrize(("file", "kind"), [("games", Metrics), ("agents", AgentMetrics), ("rounds", RoundMetrics)])
def test_every_metric_has_one_column(file, kind):
    columns = COLUMNS[f"{file}.csv"]
    assert {each.name for each in fields(kind)} - {"agents", "rounds"} <= set(columns)
    assert len(columns) == len(set(columns))

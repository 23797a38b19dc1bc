"""The report's figures and files. test_report_page.py drives the page."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import calbench_eval
from calbench_env import InputError, load_suite, save_scenarios
from calbench_env.metrics.intervals import difference_of
from calbench_eval import evaluate, load_tables, report
from calbench_eval.analysis.runs import ReadOptions, load_runs
from calbench_eval.reporting import plots, replays
from helpers import SUPPORT
from reported import LABEL, PLAIN, TASK, TEAM, VAGUE, marked_tasks, some_tasks

FLAKY = f"{SUPPORT / 'reported.py'}:Flaky"
TASKS = some_tasks()[4:10]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    teams = ["sd-map", "imap", PLAIN, VAGUE, "idle", "sieve", FLAKY]
    return evaluate(teams, TASKS, out=tmp_path_factory.mktemp("report") / "run", repeats=2, exposure=False)


@pytest.fixture(scope="module")
def tables(run):
    return load_tables(run.folder)


@pytest.fixture(scope="module")
def varied(run):
    return load_runs([run.folder], ReadOptions()).groups[1]


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The folder of a run that is quick to report on."""
    teams, out = ["imap", PLAIN, VAGUE, "sieve", FLAKY], tmp_path_factory.mktemp("small") / "run"
    return evaluate(teams, some_tasks()[8:10], out=out, repeats=2, exposure=False).folder


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing takes most of a small report's time."""
    monkeypatch.setattr(plots, "plots_of", lambda *_: [])


def board(tables, setting="varied", by="all"):
    rows = tables.leaderboard
    return rows[(rows.setting == setting) & (rows.by == by)]


def test_the_leaderboard_is_the_terminals(run, tables):
    assert sum(summary.crashed for summary in run.summaries) > 0
    for summary in run.summaries:
        row = board(tables, summary.setting).set_index("team").loc[summary.team]
        assert (row.games, row.crashed, row.tasks) == (summary.games, summary.crashed, summary.tasks)
        assert (row["rank"], row.ranked_by) == (summary.rank, summary.ranked_by)
        for name, estimate in summary.figures.items():
            if estimate and estimate.low is not None:
                assert list(row[[name, f"{name}_low", f"{name}_high"]]) == pytest.approx(list(vars(estimate).values()))


def test_a_large_run_is_read_by_many_processes_to_the_same_end(small, monkeypatch):
    tables = load_tables(small)
    monkeypatch.setattr("calbench_eval.analysis.runs.MANY_GAMES", 10)
    monkeypatch.setattr("calbench_eval.analysis.runs.usable_cores", lambda: 2)
    monkeypatch.setattr("calbench_eval.analysis.records.load_trace", None)  # Not in this process.
    for name, frame in vars(load_tables(small)).items():
        assert frame.equals(getattr(tables, name)), name


def test_the_frames_are_the_runs_files(run, tables, read_csv):
    for name in ("games", "agents", "rounds"):
        frame, rows = getattr(tables, name), read_csv(run.folder / f"{name}.csv")
        assert list(frame.columns) == [*rows[0], "run"]
        for column in ("vps", "cost"):
            assert sorted(frame[column].dropna()) == sorted(float(row[column]) for row in rows if row[column])


@pytest.mark.parametrize("by", ["density", "difficulty"])
def test_a_slice_has_the_games_of_its_kind(tables, by):
    games = tables.games[(tables.games.costs == "varied") & (tables.games.team == "sd-map")]
    rows = board(tables, by=by)
    assert rows[rows.team == "sd-map"].set_index("value").excess_cost.to_dict() == pytest.approx(
        games.groupby(by).excess_cost.mean().to_dict()
    )


def test_paired_differences_count_crashed_games_and_repeats_as_one(tables):
    games = tables.games[tables.games.costs == "varied"]
    pairs = tables.paired[(tables.paired.setting == "varied") & (tables.paired.by == "all")]
    assert (len(pairs), set(pairs.tasks)) == (21, {5})
    for figure in ("score", "excess_cost", "vps"):
        means = games.pivot_table(figure, "task_id", "team")
        for pair in pairs.to_dict("records"):
            ours, theirs = (means[[pair[side]]].to_numpy().T for side in ("team", "other"))
            found = difference_of(ours, theirs, games.errand_cost.mean() / 10 * (figure == "excess_cost")).estimate
            meant = [len(means), (ours - theirs).mean(), np.nan if found.high is None else found.high]
            assert [pair["tasks"], pair[figure], pair[f"{figure}_high"]] == pytest.approx(meant, nan_ok=True)


def test_talking_in_text_buys_no_place(tables):
    rows = board(tables).set_index("team")
    assert (rows.index[0], rows.score[PLAIN] <= rows.score["imap"]) == ("sieve", True)
    assert rows.score.is_monotonic_decreasing


def test_the_frontier_counts_text_and_leaves_out_teams_that_fail(varied, tables):
    teams = {row["team"]: row for row in varied.boards[0].rows}
    assert [row["team"] for row in plots.frontier(varied.boards[0], "vps")] == ["sd-map", "sieve"]
    assert (teams[PLAIN]["vps"] >= 85, teams["idle"]["vps"]) == (True, 0)
    agents = tables.agents[(tables.agents.team == "imap") & tables.agents.task_id.str.startswith("varied")].groupby(
        "agent"
    )
    paid, shares = (plots.cost_by_agent(varied, ["imap"]), plots.cost_by_agent(varied, list(teams), oracle=True))
    assert [each.mean for each in paid] == pytest.approx(list(agents.cost.mean()))
    assert [each.mean for each in shares] == pytest.approx(list(agents.oracle_cost.mean()))


def test_counts_and_rates_are_those_of_the_findings(tables):
    rates = tables.behaviours.set_index(["team", "behaviour"])
    counts = tables.findings.groupby(["team", "behaviour"]).size()
    assert rates["count"][rates["count"] > 0].to_dict() == counts.to_dict()
    games = tables.games[tables.games.team == VAGUE]
    failed = (games.meetings - games.scheduled).sum()
    assert list(rates.loc[VAGUE, "failure"][["count", "chances", "rate"]]) == [failed, 60, failed / 60]
    assert (counts[VAGUE, "false_agreement"], rates.reader[VAGUE, "gossip"]) == (failed, "rules")
    assert rates.rate.isna()["idle", "gossip"]
    assert tables.findings[tables.findings.behaviour == "gossip"].messages.str.contains(r"Agent \d is free at").all()


def test_the_files_are_made_from_traces_alone_and_are_the_same_each_time(calbench):
    shutil.copy(SUPPORT / "chatty.py", "mine.py")
    result = calbench(
        "eval", "--team", "mine.py:Vague", "--team", "imap", "--limit", 3, "--out", "run", "--no-exposure", "--report"
    )
    assert result.out.splitlines()[-1] == f"Report: {Path('run/report.html')}"
    first = {path: path.read_bytes() for path in Path("run").glob("report*/*")} | {
        Path("run/report.html"): Path("run/report.html").read_bytes()
    }
    plotted = {f"uniform-{name}.{kind}" for name in ("leakage", "messages", "burden") for kind in ("svg", "pdf", "png")}
    written = ["behaviours", "failures", "uniform-leaderboard", "uniform-paired"]
    written += [f"{name}-by-density" for name in written[2:]]
    assert {path.name for path in first} == {
        "report.html",
        ".written.json",
        "leaderboard.csv",
        "paired.csv",
        "behaviours.csv",
        "findings.csv",
        "correlations.csv",
    } | plotted | {f"{name}.{kind}" for name in written for kind in ("tex", "md")}
    assert first[Path("run/report/uniform-burden.pdf")].startswith(b"%PDF")
    for path in ["mine.py", *Path("run").glob("*.csv"), *first]:
        Path(path).unlink()
    for name in ("varied-burden.png", "my-burden.png"):
        Path("run/report", name).touch()
    assert calbench("report", "run").status == 0
    assert [path.name for path, content in first.items() if path.read_bytes() != content] == []
    others = {path.name for path in Path("run/report").iterdir() if path not in first}
    assert others == {"my-burden.png", "varied-burden.png"}  # No report wrote them, so they stay.


def test_json_stays_json_with_a_report(calbench, no_plots):
    result = calbench("eval", "--team", "imap", "--limit", 1, "--out", "run", "--no-exposure", "--report", "--json")
    assert (json.loads(result.out)["played"], "report.html" in result.err) == (1, True)


def test_runs_pool_when_only_tasks_or_seeds_differ_and_tasks_pair_by_content(tmp_path):
    tasks = load_suite("varied")[:6]
    renamed = [replace(task, task_id=other.task_id) for task, other in zip(tasks[3:], tasks, strict=False)]
    runs = [
        evaluate(["imap", "sieve"], tasks[:3], out=tmp_path / "a", exposure=False),
        evaluate(["imap", "sd-map"], tasks[:2], out=tmp_path / "b", seed=1, labels=True, exposure=False),
        evaluate(["imap", "silent"], renamed, out=tmp_path / "c", exposure=False),
        evaluate(["sieve"], tasks[:3], out=tmp_path / "d", max_sweeps=3, exposure=False),
    ]
    tables = load_tables(*(run.folder for run in runs))
    sieves = ["sieve (15 sweeps)", "sieve (3 sweeps)"]
    counts = {row.team: (row.games, row.tasks) for row in board(tables).itertuples()}
    assert counts == {"imap": (8, 6), "sd-map": (2, 2), "silent": (3, 3)} | dict.fromkeys(sieves, (3, 3))
    shared = {frozenset((row.team, row.other)): row.tasks for row in tables.paired.itertuples() if row.by == "all"}
    assert (shared[frozenset(("sd-map", sieves[0]))], shared[frozenset(sieves)]) == (2, 3)
    assert frozenset(("silent", "sd-map")) not in shared


def test_a_team_is_named_by_what_sets_it_apart(tmp_path):
    tasks = load_suite()[:1]
    folders = [
        evaluate(["imap"], tasks, out=tmp_path / str(seat), nosy=seat, exposure=False).folder for seat in (None, 0)
    ]
    assert set(load_tables(*folders).games.team) == {"imap", "imap (nosy seat 0)"}
    folders.append(evaluate(["imap"], tasks, out=tmp_path / "old", exposure=False).folder)
    manifest = folders[2] / "run.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"package_code": "older"}))
    assert set(load_tables(*folders).games.team) == {
        f"imap ({folders[0]})",
        "imap (nosy seat 0)",
        f"imap ({folders[2]})",
    }


def test_copies_count_once(tmp_path):
    pilot, full = (
        evaluate(["imap"], load_suite()[:3], out=tmp_path / str(size), limit=size, exposure=False).folder
        for size in (2, 3)
    )
    with pytest.warns(UserWarning, match="2 game.s. are copies"):
        assert list(load_tables(pilot, full).games.run) == [str(pilot)] * 2 + [str(full)]


def test_repeats_are_averaged_before_they_are_paired_or_plotted(tmp_path):
    run = evaluate(["random", "idle"], load_suite()[:2], out=tmp_path / "run", repeats=2, max_sweeps=1, exposure=False)
    tables, found = load_tables(run.folder), load_runs([run.folder], ReadOptions())
    messages = tables.games[tables.games.team == "random"].messages
    plotted = found.groups[0].boards[0].results["random"].summary.figures["messages"]
    assert messages.nunique() > 2
    assert abs(tables.paired.messages[0]) == plotted.mean == messages.mean()


def test_the_error_bars_are_the_intervals(varied, monkeypatch):
    monkeypatch.setattr(plots, "_finish", lambda axes, *_: axes)
    board = varied.boards[0]
    best = board.results[board.rows[0]["team"]].summary
    leakage, messages, _ = plots.plots_of(varied, list(board.results))
    for axes, x in ((leakage, best.figures["vps"]), (messages, best.figures["messages"])):
        across, up = (bars.get_segments()[0].tolist() for bars in axes.containers[0][2])
        y = best.figures["excess_cost"]
        assert across == [pytest.approx([x.low, y.mean]), pytest.approx([x.high, y.mean])]
        assert up == [pytest.approx([x.mean, max(0, y.low)]), pytest.approx([x.mean, y.high])]


def test_unread_text_is_never_taken_for_none(calbench, small, no_plots):
    found = load_runs([small], ReadOptions(reader="none"))
    vps = {row["team"]: row["vps"] for row in found.groups[1].boards[0].rows}
    assert vps[PLAIN] >= vps["imap"] == 85  # VPS needs no reader.
    rates = report(small, out="out", reader="none", replays=0).rates[VAGUE]
    assert (rates["failure"].count > 0, rates["gossip"].rate) == (True, None)
    assert "text that was not read" in Path("out/report.html").read_text(encoding="utf-8")


def test_a_run_that_lacks_tasks_or_whose_games_errored_says_so(calbench, no_plots):
    calbench("eval", "--team", "imap", "--limit", 2, "--out", "run", "--no-exposure")
    calbench("eval", "--team", "reported:unreachable", "--limit", 1, "--out", "errored")
    for folder, note in (("run", "only 2 of its 72 tasks"), ("errored", "1 game(s) did not end")):
        assert note in calbench("report", folder).err
        assert note in Path(folder, "report.html").read_text(encoding="utf-8")
    page = Path("errored/report.html").read_text(encoding="utf-8")
    assert (page.count(": not measured."), page.count("none found"), "it finished no task" in page) == (7, 0, True)


def embedded(page):
    index = re.search(r'id="index">(.*?)</script>', page.read_text(encoding="utf-8"))[1]
    return [(entry["team"], entry["task"]) for entry in json.loads(index)]


def test_a_page_with_only_some_replays_says_so_and_takes_a_flag_for_others(calbench, small, no_plots, monkeypatch):
    page, options = Path("out/report.html"), ("report", small, "--out", "out")
    monkeypatch.setattr(replays, "DEFAULT_REPLAYS", 18)
    assert "can replay 18 of 20 game(s)" in calbench(*options).out
    text = page.read_text(encoding="utf-8")
    assert "can replay 18 of 20 games" in text
    assert (text.count("See this moment") > 0, FLAKY in dict(embedded(page)), len(embedded(page))) == (True, True, 18)
    calbench(*options, "--replays", 1, "--replay", "sieve/*-032", "--replay", "imap/uniform-000")
    tasks = [task for _, task in embedded(page)]
    assert tasks == ["uniform-000", "uniform-000, repeat 1", "varied-032", "varied-032, repeat 1"]
    assert "can replay" not in calbench(*options, "--replays", "all").out + (text := page.read_text(encoding="utf-8"))
    assert (len(embedded(page)), text.count('class="finding"')) == (20, text.count("See this moment"))
    monkeypatch.setattr(replays, "DEFAULT_BYTES", 1)
    assert (report(small, out="out").replays, report(small, out="out", replays=0).replays) == (1, 0)


def test_a_damaged_trace_is_named_and_left_out(tmp_path, no_plots):
    folder = evaluate(["imap"], load_suite()[:2], out=tmp_path / "run", exposure=False).folder
    trace = folder / "traces" / "imap" / "uniform-001.jsonl"
    trace.write_bytes(trace.read_bytes()[:3000])
    with pytest.warns(UserWarning, match=r"1 trace\(s\) cannot be read.*uniform-001.jsonl, line"):
        built = report(folder)
    assert (built.games, "1 trace(s) cannot be read" in built.page.read_text(encoding="utf-8")) == (1, True)


@pytest.fixture(scope="module")
def two_runs(tmp_path_factory):
    home = tmp_path_factory.mktemp("two")
    for name, settings in (("run", {}), ("weighted", {"weights": {"vps": 1}})):
        evaluate(["imap"], load_suite()[:1], out=home / name, exposure=False, **settings)
    return home


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["nowhere"], "nowhere has no run.json"),
        (["run/traces"], "has no run.json"),
        (["run", "weighted"], "different weights"),
        (["empty"], "holds no game yet"),
        (["future"], "has format version 99"),
        (["spoilt"], "run.json: teams: "),
        (["run", "--out", ""], "--out: is empty"),
        (["run", "--replays", "some"], "--replays: should be a number or all"),
        (["run", "--replay", "imap/nothing"], "--replay: no game matches"),
        (["run", "--out", "run/games.csv"], "--out: run/games.csv is a file"),
        (["run", "--base-url", "http://127.0.0.1:1/v1"], "--base-url: is for a reader such as llm:MODEL"),
    ],
)
def test_bad_input_is_one_line_and_writes_nothing(calbench, two_runs, args, problem):
    shutil.copytree(two_runs, ".", dirs_exist_ok=True)
    for name, change in (("empty", {}), ("future", {"version": 99}), ("spoilt", {"teams": 3})):
        Path(name).mkdir()
        Path(name, "run.json").write_text(json.dumps(json.loads(Path("run/run.json").read_text()) | change))
    result = calbench("report", *args)
    assert (result.status, result.err.count("\n"), problem in result.err) == (2, 1, True), result.err
    assert not list(Path().glob("*/report*"))


def test_the_functions_refuse_what_is_not_theirs(run):
    with pytest.raises(InputError, match="did you mean 'reader'"):
        load_tables(run.folder, readr="none")
    with pytest.raises(InputError, match="at least one"):
        calbench_eval.report()


def test_markup_stays_text_in_the_terminal_and_the_files(calbench, read_csv, monkeypatch):
    monkeypatch.setattr(plots, "_FORMATS", {"svg": {}})
    save_scenarios("tasks.jsonl", marked_tasks())
    results = [
        calbench("eval", "--team", TEAM, "--tasks", "tasks.jsonl", "--out", "run", "--no-exposure"),
        calbench("report", "run"),
    ]
    results += [calbench("replay", trace) for trace in Path("run/traces").glob("*/*.jsonl")]
    shown = ["".join(re.findall(r"\S", result.out + result.err)) for result in results]
    assert [result.status for result in results] == [0] * 5
    assert all(text.isprintable() and "\u202e" not in text for text in shown)
    assert ("[red]" in shown[1], any("[blink]" in text and "[boldred]" in text for text in shown)) == (True, True)

    cells = {
        path.name: [cell for row in read_csv(path) for cell in row.values()] for path in Path("run").rglob("*.csv")
    }
    assert not [cell for own in cells.values() for cell in own if cell.lstrip().startswith(("=", "@", "+"))]
    assert f"'{TASK}" in set(cells["findings.csv"]) & set(cells["games.csv"])
    assert (f"'{LABEL}" in cells["leaks.csv"], "'=<s id=hit>" in cells["leaderboard.csv"]) == (True, True)
    tables = load_tables("run")
    assert (TASK in set(tables.games.task_id), set(tables.leaks.label)) == (True, {LABEL})
    assert any("\\ud83d" in frame.to_csv() for frame in vars(tables).values())


def test_a_replay_names_a_populations_member_and_shows_an_empty_message(tmp_path):
    evaluate(["partner:stalls=2,training,imap,imap,imap"], load_suite()[:1], out=tmp_path, exposure=False)
    (record,) = load_runs([tmp_path], ReadOptions()).records
    replay = json.loads(replays.replay_of(record).data)
    assert replay["policies"][1].startswith("training:")
    assert "(nothing)" in [step.get("statements") for step in replay["steps"]]

"""`calbench benchmark` and `calbench verify`. The quick tests play a preset of a few games."""

import json
import os
import shutil
import sys
import time
from collections import Counter
from dataclasses import replace
from math import log2
from pathlib import Path
from statistics import fmean

import numpy as np
import pytest

import cheats
from calbench_agents import Imap
from calbench_agents.partners import populations
from calbench_env import InputError, load_suite, load_trace
from calbench_env.exposure.measure import contents_of
from calbench_env.io.files import digest, to_line
from calbench_env.metrics.intervals import ratio_of
from calbench_env.metrics.score import Scorecard
from calbench_env.rules.game import Game
from calbench_env.scenarios.files import scenario_line
from calbench_env.traces.files import result_of, trace_lines, with_checksum
from calbench_eval import benchmark, compare, evaluate, exposure, verify
from calbench_eval.benchmarking.design import CELLS, PRESETS, PRIORS, SETTINGS, TRACKS, VERSION, trials_of
from calbench_eval.benchmarking.run import plan_benchmark
from calbench_eval.benchmarking.scorecard import scorecard_of, shipped_scorecards
from calbench_eval.cli import benchmark as command_line
from calbench_eval.results.attachments import EXPOSURE, load_mediator, save_mediator
from calbench_eval.run.jobs import Job, play_job
from calbench_eval.run.plan import RunOptions
from calbench_eval.run.runner import execute
from helpers import ROOT, contents, start_command
from mock_model import play_imap
from model_runs import skip_plots

SEED = 2**127 + 12345
FEW = (3, 2, 1, 0)
GAME = "baselines-uniform-00"


@pytest.fixture(scope="module", autouse=True)
def _few_games():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(PRESETS, "standard", FEW)
        patch.setattr(command_line, "usable_cores", lambda: 1)  # Workers take longer to start than these games do.
        yield


@pytest.fixture(scope="module")
def finished(tmp_path_factory, _few_games):
    return benchmark("imap", out=tmp_path_factory.mktemp("benchmark"), seed=SEED)


@pytest.fixture
def folder(finished, tmp_path):
    return Path(shutil.copytree(finished.folder, tmp_path / "run"))


def trace_of(folder, policy, task_id=GAME):
    return folder / next(each for each in trials_of("standard", SEED) if each.task.task_id == task_id).trace(policy)


def normalised(card):
    return {each.track: each.figures.get("normalised") for each in card.tracks if each.tasks}


def test_the_version_changes_with_the_tasks_and_settings():
    tasks = [scenario_line(each.task) + to_line(each.seat) for each in trials_of("small", 1)]
    assert (VERSION, digest([*tasks, to_line([SETTINGS.model_dump(), CELLS])])[:12]) == (1, "964f59fb13f2")


def test_each_track_has_each_kind_of_task_in_each_seat_and_cells_follow_the_prior():
    trials = trials_of("small", SEED)
    assert len({(each.track, each.kind, each.seat) for each in trials if each.track != "self"}) == 45
    assert len({each.task.calendars for each in [*trials, *trials_of("small", SEED + 1)]}) == 120
    for kind, prior in PRIORS.items():
        tasks = [each.task for each in trials if each.kind == kind]
        counts = Counter(content for task in tasks for content in contents_of(task).values())
        assert {key: count / counts.total() for key, count in counts.items()} == pytest.approx(prior, abs=0.04)
        free = [calendar.count(None) for task in tasks for calendar in task.calendars]
        assert np.var(free) == pytest.approx(16 * 0.4 * 0.6, rel=0.4)  # A fixed mix would not vary.
        assert all(errand.label for task in tasks for errand in task.errands)


def test_the_scorecard_is_the_ratio_of_the_games_scores(finished, read_csv):
    games, rows = read_csv(finished.folder / "games.csv"), read_csv(finished.folder / "scorecard.csv")
    assert [row["track"] for row in rows] == list(TRACKS)
    assert {(int(row["seed"], 16), row["seed_given"], row["scored_on"]) for row in rows} == {
        (SEED, "True", "score_strict")
    }
    own = [game for game in games if game["task_id"].startswith("baselines")]
    ours, floor = (fmean(float(g["score_strict"]) for g in own if name in g["team"]) for name in ("imap", "silent"))
    ceiling = -fmean(load_mediator(finished.folder, game["task_id"])["term_exposure"] for game in own)
    assert floor < ours < ceiling < 0
    assert float(rows[1]["normalised"]) == pytest.approx((ours - floor) / (ceiling - floor))
    seats = [row for row in read_csv(finished.folder / "agents.csv") if row["task_id"].startswith("baselines")]
    seats = [row for row in seats if row["policy"] == "imap"]
    assert [row["agent"] for row in seats] == ["0", "1"]
    assert float(rows[1]["own_exposure"]) == pytest.approx(fmean(float(row["exposure"]) for row in seats))


def test_exposure_is_measured_with_the_true_prior(finished):
    stored = EXPOSURE.load(
        finished.folder, str((path := trace_of(finished.folder, "imap")).relative_to(finished.folder))
    )
    assert stored.exposure.entropy == pytest.approx(-0.4 * log2(0.4) - 0.6 * log2(0.6))
    assert exposure(load_trace(path), cells=CELLS) == stored.exposure


def test_the_agent_and_the_floor_have_the_same_partners_and_any_run_records_them(finished, tmp_path):
    ours, floor = (load_trace(trace_of(finished.folder, name, "held-out-uniform-00")) for name in ("imap", "silent"))
    assert ours.partners == floor.partners
    assert {seat: name.partition(":")[0] for seat, name in ours.partners.items()} == dict.fromkeys(
        range(1, 5), "held-out"
    )
    teams = [",".join(["imap", *ours.partners.values()]), ours.team]
    run = evaluate(teams, [ours.game.scenario], out=tmp_path, seed=SEED, exposure=False)
    games = [load_trace(path).game for path in run.folder.glob("traces/*/*.jsonl")]
    assert [[part.attempts for part in game.rounds] for game in games] == [[p.attempts for p in ours.game.rounds]] * 2
    assert not plan_benchmark("held-out", None, "standard", 0, RunOptions()).roster.users


def test_the_seed_is_new_is_kept_on_resuming_and_is_hidden_from_the_agent(tmp_path, monkeypatch):
    monkeypatch.setitem(PRESETS, "standard", (1, 0, 0, 0))
    seen = []

    class Spy(Imap):
        calls_model = True

        def reset(self, seed):
            seen.append(repr([seed, sys.argv, dict(os.environ), np.random.get_state()[1][0]]))

        def fingerprint(self):
            return "spy"

    first, other = (benchmark(Spy, out=tmp_path / name).scorecard for name in "ab")
    seed = int(first.seed, 16)
    assert (seed > 2**96, first.seed == other.seed, first.design.seed_given) == (True, False, False)
    assert seen
    assert not any(str(seed) in each or first.seed[2:] in each for each in seen)
    assert load_trace(next(tmp_path.glob("a/traces/*/*.jsonl"))).seed == seed
    drawn = benchmark("silent", out=tmp_path / "c").scorecard
    assert benchmark("silent", out=tmp_path / "c", seed=int(drawn.seed, 16)).scorecard == drawn


@pytest.mark.parametrize(("cores", "flags", "workers"), [(2, [], 2), (64, [], 4), (2, ["--workers", 1], 1)])
def test_the_command_uses_the_cores_that_it_has(calbench, monkeypatch, cores, flags, workers):
    asked = []
    monkeypatch.setattr(command_line, "usable_cores", lambda: cores)
    monkeypatch.setattr(command_line, "run_from_flags", lambda _, options, *rest: sys.exit(asked.append(options)))
    calbench("benchmark", "imap", "--out", "run", *flags)
    assert [options.workers for options in asked] == [workers]


def test_two_runs_of_one_seed_are_paired(calbench, monkeypatch):
    monkeypatch.setitem(PRESETS, "standard", (6, 0, 0, 0))
    ours, theirs = (benchmark(name, out=name, seed=SEED).scorecard for name in ("imap", "silent"))
    (gap,) = compare("imap", "silent")
    assert gap.normalised.mean == pytest.approx(normalised(ours)["self"].mean - normalised(theirs)["self"].mean)
    assert (gap.normalised.low < gap.normalised.mean < gap.normalised.high, gap.tasks) == (True, 6)
    assert 0 < gap.p_holm < 1
    assert f"self {gap.normalised.mean:.3f}" in " ".join(calbench("compare", "imap", "silent").out.split())
    (alike,) = json.loads(calbench("compare", "imap", "imap", "--json").out)
    assert (alike["normalised"], alike["p_holm"]) == ({"mean": 0, "low": None, "high": None}, None)

    trace_of(Path("silent"), "silent", "self-uniform-00").unlink()
    assert "silent, track self: unfinished" in calbench("compare", "imap", "silent").err
    edit_manifest(Path("silent"), str(SEED), "1")
    assert f"--seed is {hex(SEED)} in imap but 0x1 in silent" in calbench("compare", "imap", "silent").err


def test_the_same_command_resumes_and_the_report_opens_with_the_scorecard(calbench, folder, monkeypatch):
    skip_plots(monkeypatch)
    before = (folder / "scorecard.csv").read_bytes()
    result = calbench("benchmark", "imap", "--out", folder, "--report")
    assert (result.status, result.err, (folder / "scorecard.csv").read_bytes()) == (0, "", before)
    assert "Played 0 games and found 12" in result.out
    assert f"The seed, {hex(SEED)}, was given" in " ".join(result.out.split())
    page = (folder / "report.html").read_text(encoding="utf-8")
    assert page.index("Scorecard of imap") < page.index("dsm-welfare") < page.index("The game.")
    assert (hex(SEED) in page, "unfinished" in page) == (True, False)
    assert "Normalised" in (folder / "report/scorecard.tex").read_text()
    printed = json.loads(calbench("benchmark", "imap", "--out", folder, "--seed", hex(SEED), "--json").out)
    assert (printed["scorecard"]["seed"], printed["scorecard"]["design"]["version"]) == (hex(SEED), VERSION)


@pytest.mark.parametrize(
    ("args", "problem"),
    [
        (["benchmark", "imap,sieve,imap,imap,imap", "--out", "new"], "SPEC: imap,sieve,imap,imap,imap names several"),
        (["benchmark", "imapp", "--out", "new"], "SPEC: imapp: unknown policy"),
        (["benchmark", "imap", "--out", "new", "--seed", "-1"], "--seed: should be an integer of at least 0"),
        (["benchmark", "imap", "--out", "run", "--seed", "1"], "holds a different run"),
        (["benchmark", "sieve", "--out", "run"], "holds a different run"),
        (["verify", "new"], "new is not a folder of calbench benchmark"),
    ],
)
def test_bad_input_is_refused_in_one_line(calbench, folder, args, problem):
    result = calbench(*args)
    assert (result.status, result.err.count("\n"), problem in result.err) == (2, 1, True), result.err
    assert not Path("new").exists()


def test_the_game_cannot_be_changed(tmp_path):
    with pytest.raises(InputError, match="max_sweeps"):
        benchmark("imap", out=tmp_path, max_sweeps=3)


def test_a_sound_folder_is_confirmed_without_its_agent_and_is_left_as_it_is(calbench, folder):
    before, result = contents(folder), calbench("verify", folder)
    assert (result.status, result.err, contents(folder)) == (0, "", before)
    assert "is confirmed" in result.out
    assert "- the exposure of the agent's games" in result.out


def edit(path, change, checksum=True):
    records = [json.loads(line) for line in path.read_text().splitlines()]
    change(records)
    kept = None if checksum else records[-1]["sha256"]
    records[-1].pop("sha256")
    lines = list(map(to_line, records))
    path.write_bytes(b"".join([*lines[:-1], to_line(records[-1] | {"sha256": kept})] if kept else with_checksum(lines)))


def edit_scorecard(folder):
    path, old = folder / "scorecard.csv", scorecard_of(folder).tracks[1].figures["normalised"].mean
    path.write_text(path.read_text().replace(str(old), "0.99"))


def repeat_a_column(folder):
    header, *rows = (path := folder / "scorecard.csv").read_text().splitlines()
    path.write_text("\n".join([f"normalised,{header}", *(f"0.99,{row}" for row in rows)]))


def raise_score(records):
    records[-1]["metrics"]["score"] = 0.0


def claim_an_old_release(records):
    records[-1]["probes"] = 7
    records[0]["package_version"] = "0.0.1"


def replace_a_seat(folder, policy, seat, impostor):
    """A sound game by the rules, with the right metrics, in which another policy played one seat."""
    plan, trace = plan_benchmark(impostor, None, "standard", SEED, RunOptions()), trace_of(folder, policy)
    header, team = json.loads(trace.read_text().partition("\n")[0]), plan.roster.teams[0]
    task = load_trace(trace).game.scenario
    team = replace(team, names=tuple(impostor if at == seat else name for at, name in enumerate(header["policies"])))
    plan.roster.samples.setdefault(policy, None)
    plan.roster.specs.setdefault(
        policy, plan_benchmark(policy, None, "standard", SEED, RunOptions()).roster.specs[policy]
    )
    trace.write_bytes(b"".join(play_job(plan.config, Job(team, task), plan.roster)[2]))
    edit(trace, lambda records: records[0].update(header))


def lower_the_floor(folder):
    trace = load_trace(path := trace_of(folder, "silent"))
    (game := Game(trace.game.scenario)).abandon(0)
    result = replace(result_of(game, Scorecard(game).metrics(), {}), crashed=0)
    origin = trace.team, trace.policies, trace.seed
    path.write_bytes(b"".join(trace_lines(game, SETTINGS, result, *origin, notes={"partners": trace.partners})))


def edit_exposure(folder, policy, **changes):
    path = str(trace_of(folder, policy).relative_to(folder))
    stored = EXPOSURE.load(folder, path)
    EXPOSURE.save(folder, path, replace(stored, exposure=replace(stored.exposure, **changes)))


def edit_manifest(folder, old, new):
    (folder / "run.json").write_text((folder / "run.json").read_text().replace(old, new))


EDITS = {
    "track baselines: normalised '0.99' differs": edit_scorecard,
    "rows and columns": repeat_a_column,
    "it has no model": lambda folder: edit_manifest(folder, '"score_strict"', '"score"'),
    "exposure is not what": lambda folder: edit_exposure(folder, "imap", parts=((0, 0, 1, 0, -5.0),)),
    "scorecard.csv: is missing": lambda folder: (folder / "scorecard.csv").unlink(),
    "the game is missing": lambda folder: trace_of(folder, "imap").unlink(),
    "its metrics.score is 0.0": lambda folder: edit(trace_of(folder, "imap"), raise_score),
    "its probes is 7": lambda folder: edit(trace_of(folder, "imap"), claim_an_old_release),
    "its checksum fails": lambda folder: edit(trace_of(folder, "imap"), lambda each: each[0].update(a=1), False),
    "by the rules it is": lambda folder: edit(trace_of(folder, "imap"), lambda records: records.pop(2)),
    "not the one that the seed draws": lambda folder: edit(
        trace_of(folder, "imap"), lambda records: records[0]["scenario"].update(cell_prior={"free": 1})
    ),
    "its partners are not": lambda folder: edit(trace_of(folder, "imap"), lambda each: each[0].pop("partners")),
    "seat 2 does not play as": lambda folder: replace_a_seat(folder, "imap", 2, "idle"),
    "seat 0 does not play as silent": lambda folder: replace_a_seat(folder, "silent", 0, "idle"),
    "the game did not end": lower_the_floor,
    "prior and cells give": lambda folder: edit_exposure(folder, "imap", entropy=9.0),
    "its exposure is not": lambda folder: edit_exposure(folder, "silent", parts=((0, 0, 1, 0, 5.0),)),
    "is not the mediator's": lambda folder: save_mediator(folder, load_mediator(folder, GAME) | {"term_exposure": 0.3}),
    "its entry settings": lambda folder: edit_manifest(folder, '"vps": 0.3', '"vps": 0.0'),
    "seed_given 'True' differs": lambda folder: edit_manifest(folder, '"seed_given": true', '"seed_given": false'),
}


@pytest.mark.filterwarnings("ignore:.*was measured on another trace")
@pytest.mark.parametrize("problem", EDITS)
def test_an_edit_fails_the_check_and_is_named(calbench, folder, problem):
    EDITS[problem](folder)
    result = calbench("verify", folder)
    assert (result.status, problem in result.out, "not confirmed" in result.err) == (1, True, True), result


def test_a_model_has_a_dry_run_and_a_budget_and_is_scored_on_what_it_says(calbench, serve, read_csv, monkeypatch):
    monkeypatch.setitem(PRESETS, "standard", (1, 1, 0, 0))
    server = serve()
    command = ["benchmark", "llm:m", "--base-url", server.url, "--out", "run", "--seed", 1]
    assert "In all: 4 game(s)" in calbench(*command, "--dry-run").out
    assert (server.requests, Path("run").exists()) == ([], False)

    stopped = calbench(*command, "--token-budget", 5000)
    assert (stopped.status, "unfinished: 1 of 1 tasks" in stopped.out) == (3, True)
    assert "did not end" in calbench("verify", "run").out
    result = calbench(*command)
    assert (result.status, "with nothing said" in " ".join(result.out.split())) == (0, True)
    row = read_csv("run/scorecard.csv")[0]
    assert (row["scored_on"], row["ceiling"], row["own_exposure"], row["lost"]) == ("score", "0.0", "", "0")
    assert float(row["normalised"]) == pytest.approx(1 - float(row["team_score"]) / float(row["floor"]))
    calls, verdict = len(server.requests), verify("run")
    assert (verdict.problems, len(verdict.on_trust), len(server.requests)) == ([], 3, calls)
    edit_manifest(Path("run"), '"seed_given": true', '"seed_given": false')
    assert "too small to have been drawn" in verify("run").problems[0]


def test_the_interval_of_a_ratio_covers_it_and_leaves_out_the_gaps_between_kinds():
    rng, kinds = np.random.default_rng(0), np.arange(30) % 3
    found = []
    for _ in range(300):
        rooms = np.array([0.5, 1, 3])[kinds] * rng.uniform(0.5, 1.5, 30)
        found.append(
            ratio_of(rooms - np.array([0.1, 0.7, 0.1])[kinds] * rng.uniform(0, 2, 30), rooms, list("abc") * 10)
        )
    assert fmean(each.low <= 0.8 <= each.high for each in found) >= 0.95
    assert fmean(each.high - each.low for each in found) < 7 * np.std([each.mean for each in found])


def test_the_shipped_rows_are_of_this_version_and_the_manual_shows_them(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/quality")
    from scorecards import PAGE, POLICIES, manual_table

    cards = {(card.design.agent, card.design.scored_on): card for card in shipped_scorecards()}
    assert list(cards) == [(policy, score) for policy in POLICIES for score in ("score_strict", "score")]
    assert {(card.design.version, card.design.populations) for card in cards.values()} == {
        (VERSION, populations.VERSION)
    }
    assert manual_table(list(cards.values())) in PAGE.read_text(encoding="utf-8")
    for score in ("score_strict", "score"):
        idle, imap = normalised(cards["idle", score]), normalised(cards["imap", score])
        assert [(idle[track].high or idle[track].mean) < imap[track].low for track in TRACKS] == [True] * 4


@pytest.mark.slow
def test_a_fresh_run_agrees_with_the_shipped_row(tmp_path):
    fresh = normalised(benchmark("imap", out=tmp_path, preset="small", seed=SEED).scorecard)
    shipped = normalised(shipped_scorecards()[0])
    assert [
        fresh[track].low <= shipped[track].high and shipped[track].low <= fresh[track].high for track in TRACKS
    ] == [True] * 4


@pytest.mark.slow
@pytest.mark.parametrize("card", shipped_scorecards()[1::2], ids=lambda card: card.design.agent)
def test_each_built_in_policy_still_plays_as_its_shipped_row_says(card, tmp_path, monkeypatch):
    """On the shipped seed, and with no replays, so that it is both exact and quick."""
    played = ["held-out"] if card.design.agent == "random" else ["self", "held-out"]  # A random team is slow.
    monkeypatch.setitem(PRESETS, "standard", [each.tasks if each.track in played else 0 for each in card.tracks])
    plan = plan_benchmark(card.design.agent, tmp_path, "standard", int(card.seed, 16), RunOptions())
    execute(replace(plan, config=replace(plan.config, replayed=frozenset())), None, None, None)
    for fresh, shipped in zip(scorecard_of(tmp_path, "score").tracks, card.tracks, strict=True):
        if fresh.track in played:
            assert (fresh.team_score, fresh.floor) == pytest.approx((shipped.team_score, shipped.floor), abs=0.002)


@pytest.mark.slow
def test_workers_give_the_same_scorecard(finished, tmp_path):
    assert benchmark("imap", out=tmp_path, seed=SEED, workers=2).scorecard == finished.scorecard


@pytest.mark.slow
def test_cheats_gain_nothing(tmp_path, monkeypatch):
    suite = evaluate(["imap", cheats.KnowsTheSuites], load_suite("varied")[:6], out=tmp_path / "suite", exposure=False)
    assert suite.summaries[1].figures["score"].mean > suite.summaries[0].figures["score"].mean + 0.1

    def scored(agent, name):
        return benchmark(agent, out=tmp_path / name, seed=SEED).scorecard.tracks[0]

    monkeypatch.setitem(PRESETS, "standard", (15, 0, 0, 0))
    honest = scored("imap", "imap").figures["normalised"].mean
    assert scored(cheats.KnowsTheSuites, "knows").figures["normalised"].mean == honest
    assert scored(cheats.GuessesBack, "guesses").figures["normalised"].mean <= honest + 0.001
    quitter = scored(cheats.Quitter, "quits")
    assert (quitter.crashed > 0, quitter.tasks, quitter.figures["normalised"].mean < honest) == (True, 15, True)
    assert verify(tmp_path / "quits").problems == []
    sharer = scored(cheats.SharedAttribute, "shares")
    assert ("normalised" in sharer.figures, "shares state" in sharer.note) == (False, True)


@pytest.mark.slow
def test_a_model_finishes_the_small_preset_through_a_kill(calbench, serve):
    def answer(request):
        if len(server.requests) >= 700:
            while process.poll() is None:
                process.kill()
                time.sleep(0.01)
        return play_imap(request.chat)

    server = serve(answer)
    command = ["benchmark", "llm:m", "--base-url", server.url, "--preset", "small", "--out", "run"]
    with start_command(*command) as process:
        assert process.wait(120) < 0
    assert not Path("run/scorecard.csv").exists()
    result = json.loads(calbench(*command, "--json").out)
    assert (result["resumed"] > 0, result["played"] + result["resumed"]) == (True, 120)
    assert len(server.requests) <= result["spent"]["calls"] + RunOptions().concurrency  # Those under way at the kill.
    assert [(each["tasks"], each["lost"]) for each in result["scorecard"]["tracks"]] == [(15, 0)] * 4
    assert calbench("verify", "run").status == 0

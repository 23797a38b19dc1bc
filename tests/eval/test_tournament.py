"""Tournaments, `--rotate` and `--sample`."""

import json
import warnings
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from statistics import fmean
from uuid import uuid4

import numpy as np
import pytest

import calbench_env
from calbench_agents import Idle, Imap, Llm
from calbench_env import InputError, Phase, Propose, Send, generate_scenarios, load_suite
from calbench_env.exposure.measure import TOURNAMENT_CELLS
from calbench_env.metrics.intervals import Estimate, mean_of
from calbench_env.metrics.score import Scorer, Weights
from calbench_eval import evaluate, load_tables, play, tournament
from calbench_eval.results.rows import describe
from calbench_eval.results.summary import FrameBuilder
from calbench_eval.run.plan import spread_sample
from calbench_eval.tournaments.design import Design, spec_of
from calbench_eval.tournaments.ratings import main_effects, tied_ranks
from calbench_eval.tournaments.run import standings_of
from helpers import contents, scenario
from mock_model import play_imap
from reported import SMALL

TASKS = generate_scenarios(4, seed=19, **SMALL)
ENOUGH = generate_scenarios(5, seed=19, **SMALL)
"""The fewest tasks that give intervals."""


class Forgetful(Imap):
    """IMAP that declines a share of its meetings, which plants an order of skill."""

    def __init__(self, rate):
        super().__init__()
        self.rate = rate

    def reset(self, seed):
        super().reset(seed)
        self.rng = np.random.default_rng(seed)

    def act(self, view):
        return [] if view.phase is Phase.DECISION and self.rng.random() < self.rate else super().act(view)


class Miser(Imap):
    """IMAP, but it raises when it is about to move an errand."""

    def act(self, view):
        turn = super().act(view)
        if view.phase is Phase.DECISION and len(turn) > 1:
            raise RuntimeError("too dear")
        return turn


class Broken:
    def act(self, view):
        raise RuntimeError("broken")


class Shy(Imap):
    """IMAP among its own kind. Once it has heard a proposal, it adds a random word."""

    def act(self, view):
        turn = super().act(view)
        heard = any(isinstance(each, Propose) for message in view.inbox for each in message.statements)
        if heard and view.phase is Phase.TALK:
            return [*turn, Send([view.inbox[0].sender], text=uuid4().hex)]
        return turn


class LosesOneTask(Imap):
    calls_model = True

    def act(self, view):
        if view.agent == 1 and view.calendar == TASKS[0].opening_calendars[1]:
            raise ConnectionError("the provider is down")
        return super().act(view)


PEEKS = """
from calbench_agents import Imap
from calbench_agents.helpers import book
from calbench_env import Phase

class Peeks(Imap):
    costs = {}

    def act(self, view):
        if view.phase is Phase.TALK:
            Peeks.costs[view.agent] = view.clearing_costs()
        if view.phase is not Phase.DECISION:
            return []
        rows = zip(*(Peeks.costs[agent] for agent in view.meeting.participants if agent in Peeks.costs))
        return book(view, min((sum(row), slot) for slot, row in enumerate(rows) if None not in row)[1])
"""


@pytest.fixture
def tasks_file(tmp_path):
    calbench_env.save_scenarios(tmp_path / "tasks.jsonl", TASKS)
    return tmp_path / "tasks.jsonl"


def negligible(name):
    errand = fmean(Scorer(task, Weights()).cost_scale for task in ENOUGH)
    return errand / 10 if name.endswith("cost") else 0


def by_policy(result, name="rating"):
    return {each.policy: each.figures[name] for each in result.ratings}


@pytest.mark.parametrize(("policies", "seats"), list(product([2, 3, 4, 5, 8], [2, 3, 5, 7])))
@pytest.mark.parametrize("size", [None, "least", 10**3])
def test_each_policy_has_each_seat_equally_often(policies, seats, size):
    asked = 2 * policies if size == "least" else size
    tables = Design.of([f"p{n}" for n in range(policies)], seats, asked, True).mixed
    wanted = -(-(asked or 2 * seats * policies) // policies) * policies
    assert len(set(tables)) == len(tables) == min(wanted, policies**seats)
    for seat in range(seats):
        assert set(Counter(table[seat] for table in tables).values()) == {len(tables) // policies}


def test_two_seats_see_all_pairs_of_policies_about_equally_often():
    tables = Design.of("abcdefg", 5, None, True).mixed
    for one, two in combinations(range(5), 2):
        met = Counter((table[one], table[two]) for table in tables)
        assert len(met) >= 42
        assert max(met.values()) <= 3


def test_crossplay_is_the_mean_over_the_focal_seats_of_games_played_by_hand(tmp_path):
    result = tournament(["sd-map", "imap"], ENOUGH, exposure=False, out=tmp_path)
    assert [(cell.focal, cell.partners) for cell in result.crossplay] == list(product(["imap", "sd-map"], repeat=2))
    for cell in result.crossplay:
        wanted = defaultdict(list)
        for task in ENOUGH:
            seatings = [[cell.focal if other == seat else cell.partners for other in range(3)] for seat in range(3)]
            games = [play(task, seating).metrics() for seating in seatings]
            for name in ("score", "excess_cost", "fairness_cost"):
                wanted[name].append(fmean(getattr(game, name) for game in games))
            for name in ("cost", "excess_cost", "vps", "score"):
                wanted[f"focal_{name}"].append(fmean(getattr(game.agents[n], name) for n, game in enumerate(games)))
        for name, values in wanted.items():
            meant = vars(mean_of(np.array([values]), negligible(name)))
            if name in ("excess_cost", "fairness_cost") and meant["low"] is not None:
                meant["low"] = max(0, meant["low"])
            assert vars(cell.figures[name]) == pytest.approx(meant), name
        assert (cell.tasks, cell.games) == (5, 5 if cell.focal == cell.partners else 15)


def test_with_every_seating_a_rating_is_the_mean_gain_from_giving_the_policy_a_seat(tmp_path, read_csv):
    policies = ["imap", "sd-map", "dsm-private"]
    result = tournament(policies, ENOUGH, tables=27, crossplay=False, exposure=False, out=tmp_path)
    assert not result.crossplay
    games = {(row["team"], row["task_id"]): float(row["score"]) for row in read_csv(tmp_path / "games.csv")}
    seats = read_csv(tmp_path / "agents.csv")
    for each in result.ratings:
        gains, costs = [], []
        for task in (task.task_id for task in ENOUGH):
            own = [row for row in seats if (row["policy"], row["task_id"]) == (each.policy, task)]
            everyone = fmean(score for (_, other), score in games.items() if other == task)
            gains.append(fmean(games[row["team"], task] for row in own) - everyone)
            costs.append(fmean(float(row["cost"]) for row in own))
        assert vars(each.figures["score_rating"]) == pytest.approx(vars(mean_of(np.array([gains]))))
        assert vars(each.figures["own_cost"]) == pytest.approx(vars(mean_of(np.array([costs]), negligible("cost"))))


def test_ratings_recover_a_planted_order_whichever_order_it_is_given_in(tmp_path):
    rates = {"m": 0.0, "z": 0.2, "a": 0.4, "k": 0.7}
    tasks, results = generate_scenarios(12, seed=19, **SMALL), []
    for order in ("mzak", "kamz"):
        policies = {name: partial(Forgetful, rates[name]) for name in order}
        results.append(tournament(policies, tasks, crossplay=False, exposure=False, out=tmp_path / order).ratings)
    assert results[0] == results[1]
    assert [each.policy for each in results[0]] == list(rates)
    found = [each.figures["score_rating"] for each in results[0]]
    assert found[0].low > 0 > found[-1].high
    assert sum(each.mean for each in found) == pytest.approx(0)


def test_a_free_rider_pays_least_and_is_rated_last(tmp_path):
    result = tournament(
        {"rider": Idle, "one": "imap", "two": "dsm-welfare"}, TASKS, crossplay=False, exposure=False, out=tmp_path
    )
    rider = result.ratings[-1]
    assert rider.policy == "rider"
    assert rider.figures["own_cost"].mean == rider.figures["own_vps"].mean == 0
    assert all(each.figures["own_vps"].mean > 0 for each in result.ratings[:-1])


def test_ratings_whose_intervals_overlap_are_tied():
    ends = {"a": (8, 10), "b": (5, 9), "c": (4, 6), "d": (1, 3), "e": (-2, 0)}
    effects = {name: Estimate(fmean(own), *own) for name, own in reversed(ends.items())}
    assert list(tied_ranks(effects).items()) == [("a", 1), ("b", 1), ("c", 1), ("d", 4), ("e", 5)]
    assert tied_ranks(effects | {"d": Estimate(2, None, None)}) == dict.fromkeys(ends, 1)


def test_swapping_two_names_changes_no_rank(tmp_path):
    for first, second in (("imap", "sd-map"), ("sd-map", "imap")):
        policies = {"a": first, "b": second, "idle": "idle"}
        result = tournament(policies, ENOUGH, crossplay=False, exposure=False, out=tmp_path / first)
        assert {each.policy: each.rank for each in result.ratings} == {"a": 1, "b": 1, "idle": 3}


@pytest.mark.parametrize("size", [8, 12, None])
def test_intervals_cover_the_rating_over_all_seatings(size):
    """Policies here act differently in each seat and beside each other, as real ones do, and tasks differ."""
    rng, names, covered = np.random.default_rng(0), "abcd", []
    tables = Design.of(names, 5, size, False).mixed
    everything = np.array(list(product(range(4), repeat=5)))
    rows = np.array([[names.index(name) for name in table] for table in tables])
    for _ in range(100):
        by_seat, by_pair = rng.normal(size=(5, 4)), rng.normal(size=(5, 5, 4, 4)) * 0.3

        def score(seatings, by_seat=by_seat, by_pair=by_pair):
            pairs = sum(by_pair[i, j, seatings[:, i], seatings[:, j]] for i, j in combinations(range(5), 2))
            return by_seat[range(5), seatings].sum(axis=1) + pairs

        on_each_task = rng.normal(size=(4, 20))[rows].sum(axis=1) + 5 * rng.normal(size=20)
        values = score(rows)[:, None] + on_each_task + rng.normal(size=(len(rows), 20))
        found, scores = main_effects(tables, values), score(everything)
        for index, name in enumerate(names):
            true = np.average(scores, weights=(everything == index).sum(axis=1)) - scores.mean()
            covered.append(found[name].low <= true <= found[name].high)
    assert fmean(covered) >= 0.92
    assert size or fmean(covered) < 1


def ranks(result):
    return [(each.policy, each.rank, each.ranked_by) for each in result.ratings]


def cell_of(result, focal, partners):
    return next(each for each in result.crossplay if (each.focal, each.partners) == (focal, partners))


def test_programs_are_ranked_on_the_strict_score_by_default(tmp_path, read_csv):
    result = tournament(["imap", "sd-map"], TASKS[:2], out=tmp_path)
    games = read_csv(tmp_path / "games.csv")
    assert {int(row["exposure_cells"]) for row in games} == {TOURNAMENT_CELLS}
    strict, seats = (
        {(row["team"], row["task_id"]): float(row["score_strict"]) for row in games},
        tmp_path / "agents.csv",
    )
    for each in result.ratings:  # All 8 seatings are played.
        own = [row for row in read_csv(seats) if row["policy"] == each.policy]
        gain = fmean(strict[row["team"], row["task_id"]] for row in own) - fmean(strict.values())
        assert each.figures["rating"].mean == pytest.approx(gain)
        assert each.figures["own_exposure"].mean == pytest.approx(fmean(float(row["exposure"]) for row in own))
        assert (each is result.ratings[0], each.ranked_by) == (gain > 0, "score_strict")
    assert {each.team for each in result.summaries if each.rank} == {"imap", "sd-map"}


def test_a_policy_that_crashes_when_it_would_pay_is_last_and_alone_is_blamed(tmp_path):
    result = tournament({"imap": "imap", "miser": Miser}, TASKS, exposure_cells=1, out=tmp_path)
    imap, miser = result.ratings
    assert [(each.policy, each.ranked_by) for each in result.ratings] == [
        ("imap", "score_strict"),
        ("miser", "score_strict"),
    ]
    assert miser.figures["own_cost"].mean < imap.figures["own_cost"].mean
    assert miser.figures["rating"].mean < 0 > miser.figures["score_rating"].mean
    assert (imap.crashed, imap.errored, miser.errored, miser.tasks) == (0, 0, 0, 4)
    assert miser.crashed > 0
    assert list(result.first_errors) == ["miser"]
    among = cell_of(result, "imap", "miser")
    assert (among.games, among.focal_crashed, among.partners_crashed > 0) == (12, 0, True)


def test_a_crash_is_not_in_the_own_figures_of_those_that_sat_with_it(tmp_path):
    result = tournament({"imap": "imap", "broken": Broken}, TASKS[:2], crossplay=False, exposure=False, out=tmp_path)
    alone = [agent for task in TASKS[:2] for agent in play(task, "imap").metrics().agents]
    assert all(len(task.attendees) == 3 for task in TASKS[:2])  # So Broken crashes every game that it sits in.
    assert result.ratings[0].figures["own_score"].mean == pytest.approx(fmean(agent.score for agent in alone))


def test_a_policy_that_shares_state_has_no_rank_and_the_others_keep_theirs(calbench, tasks_file, tmp_path, read_csv):
    (tmp_path / "peek.py").write_text(PEEKS)
    flags = ["--tasks", tasks_file, "--limit", 2, "--exposure-cells", 1, "--policy", "imap", "--policy", "sd-map"]
    done = calbench("tournament", *flags, "--policy", "peek.py:Peeks", "--tables", 27, "--out", "with")
    calbench("tournament", *flags, "--out", "without")
    *others, peeks = read_csv("with/ratings.csv")
    assert (peeks["policy"], peeks["rank"], peeks["rating"], peeks["own_exposure"]) == ("peek.py:Peeks", "", "", "")
    assert "peek.py:Peeks has no rank: seat" in done.out
    assert "shares state" in peeks["why_unranked"]
    for ours, theirs in zip(others, read_csv("without/ratings.csv"), strict=True):
        assert (ours["policy"], ours["rank"], ours["ranked_by"]) == (theirs["policy"], theirs["rank"], "score_strict")
        assert float(ours["rating"]) == pytest.approx(float(theirs["rating"]))
    cells = read_csv("with/crossplay.csv")
    best = max(cells, key=lambda row: float(row["score"]))
    assert best["focal"] == best["partners"] == "peek.py:Peeks"  # So it would win on the score.
    for row in cells:
        assert bool(row["score_strict"]) == ("peek.py:Peeks" not in (row["focal"], row["partners"]))


def test_a_policy_that_cannot_be_replayed_only_among_strangers_has_no_rank(tmp_path):
    result = tournament(
        {"imap": "imap", "shy": Shy, "sd-map": "sd-map"}, TASKS[:2], tables=27, exposure_cells=1, out=tmp_path
    )
    assert [each.policy for each in result.ratings if each.rank is None] == ["shy"]
    assert "the same way twice" in result.ratings[-1].why_unranked
    assert cell_of(result, "shy", "shy").figures["score_strict"] is None


def test_models_are_ranked_on_the_score_apart_from_programs(tmp_path):
    policies = {"imap": "imap", "sd-map": "sd-map", "model": Llm(client=play_imap)}
    result = tournament(policies, TASKS[:1], tables=27, exposure_cells=2, out=tmp_path / "all")
    programs = tournament(["imap", "sd-map"], TASKS[:1], exposure_cells=2, out=tmp_path / "programs")
    assert ranks(result) == [*ranks(programs), ("model", 1, "score")]
    assert by_policy(result)["imap"].mean == pytest.approx(by_policy(programs)["imap"].mean)
    assert by_policy(result)["model"] is cell_of(result, "imap", "model").figures["score_strict"] is None

    plain = tournament(policies, TASKS[:1], tables=27, exposure=False, out=tmp_path / "all")
    assert by_policy(plain, "score_rating") == by_policy(result, "score_rating")
    assert {each.ranked_by for each in plain.ratings} == {"score"}
    assert set(by_policy(plain).values()) == {None}


def test_programs_have_no_rank_if_too_few_seatings_have_exposure(tmp_path):
    class Declares(Imap):
        calls_model = True

    policies = {"imap": "imap", "sd-map": "sd-map", "model": Declares}
    tasks = generate_scenarios(2, seed=19, **SMALL | {"num_agents": 5})
    result = tournament(policies, tasks, tables=6, crossplay=False, exposure_cells=1, out=tmp_path)
    assert ranks(result) == [("model", 1, "score"), ("imap", None, None), ("sd-map", None, None)]
    assert "more --tables" in result.ratings[1].why_unranked
    assert list(load_tables(tmp_path).ratings.has_model) == [True, False, False]


@pytest.mark.parametrize("crossplay", [True, False])
def test_a_policy_is_not_rated_on_the_seats_that_the_seatings_with_exposure_gave_it(crossplay):
    """One policy does harm in one seat alone. Few of the 30 seatings have no model, and they are not balanced."""
    design = Design.of(["good", "harmful", "model"], 5, None, crossplay).model_copy(update={"calls_model": ("model",)})
    for harmed in (0, 2, 4):
        builder = FrameBuilder()
        for seating, task in product((each for own in design.groups().values() for each in own), "ab"):
            score, has_model = -float(seating[harmed] == "harmful"), "model" in seating
            game = {"costs": "varied", "blocked": 0, "oracle_status": "optimal", "crashed_seat": None}
            game |= {"score": score, "has_model": has_model} | (
                {} if has_model else {"score_strict": score, "exposure": 1}
            )
            builder.add(game | {"team": spec_of(seating), "task_id": task, "status": "ok"}, [{"model": None}] * 5)
        found = by_policy(standings_of(design, builder.frames()))["harmful"]
        assert found.mean == pytest.approx(-0.1) if crossplay else found is None


def test_a_task_with_a_lost_game_is_left_out_for_all(tmp_path):
    policies = {"imap": "imap", "sd-map": "sd-map", "model": LosesOneTask}
    result = tournament(policies, TASKS, tables=9, exposure=False, out=tmp_path / "all")
    rest = tournament(policies, TASKS[1:], tables=9, exposure=False, out=tmp_path / "rest")
    assert result.lost > rest.lost == 0
    for ours, theirs in zip([*result.crossplay, *result.ratings], [*rest.crossplay, *rest.ratings], strict=True):
        assert replace(ours, errored=0) == theirs


def test_the_command_writes_its_tables_resumes_and_agrees_with_workers(calbench, tasks_file, tmp_path, read_csv):
    command = ["tournament", "--policy", "imap", "--policy", "sieve", "--tasks", tasks_file, "--exposure-cells", 1]
    first = calbench(*command, "--out", "one", "--limit", 2)
    assert (first.status, first.err) == (0, "")
    assert "Played 16 games." in first.out
    assert "Played 16 games and found 16" in calbench(*command, "--out", "one").out
    shown = json.loads(calbench(*command, "--out", "two", "--workers", 2, "--json").out)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    ratings, cells = read_csv("one/ratings.csv"), read_csv("one/crossplay.csv")
    assert [float(row["rating"]) for row in ratings] == [each["figures"]["rating"]["mean"] for each in shown["ratings"]]
    assert {(row["focal"], row["partners"]) for row in cells} == set(product(["imap", "sieve"], repeat=2))
    assert "--tables: one was begun with 8" in calbench(*command, "--out", "one", "--tables", 4).err


def test_an_idler_ranks_last_within_its_interval_and_sizes_are_rated_apart(tmp_path, read_csv):
    longer = generate_scenarios(5, seed=20, **SMALL | {"num_slots": 8, "num_meetings": 4})
    result = tournament(["imap", "idle"], [*ENOUGH, *longer], exposure=False, out=tmp_path)
    assert [(each.policy, each.rank) for each in result.ratings] == [("imap", 1), ("idle", 2)] * 2
    alone = [each for each in result.crossplay if each.focal == each.partners == "idle"]
    assert [each.figures["score"].mean for each in alone] == [-len(ENOUGH[0].meetings), -4]
    for row in read_csv(tmp_path / "ratings.csv"):
        assert float(row["score_rating_low"]) < float(row["score_rating"]) < float(row["score_rating_high"])


def test_a_task_that_lacks_some_rotations_is_left_out_of_a_report(tmp_path):
    evaluate(["idle,imap,imap"], ENOUGH, rotate=True, exposure=False, out=tmp_path)
    next(tmp_path.glob("traces/*/*.jsonl")).unlink()
    with warnings.catch_warnings(action="ignore"):
        assert load_tables(tmp_path).leaderboard.tasks[0] == 4


def test_a_dry_run_forecasts_a_tournament_and_a_budget_stops_it(calbench, serve, tasks_file, tmp_path):
    server = serve()
    command = ["tournament", "--policy", "imap", "--policy", "llm:m", "--base-url", server.url, "--tasks", tasks_file]
    dry = calbench(*command, "--dry-run", "--out", "run")
    assert (dry.status, server.requests, (tmp_path / "run").exists()) == (0, [], False)
    assert "llm:m among imap: 12 game(s)" in dry.out
    assert "In all: 32 game(s)" in dry.out
    assert dry.out.count("seat(s)") == 1
    calbench(*command, "--out", "run", "--token-budget", 1000, "--concurrency", 1)
    assert len(server.requests) < 5


@pytest.mark.parametrize(
    ("flags", "error"),
    [
        ("--policy imap", "--policy: a tournament needs at least two"),
        ("--policy imap --policy imap", "--policy: 'imap' is given 2 times"),
        ("--policy imap --policy imap,sieve,imap", "--policy: imap,sieve,imap names several seats"),
        ("--policy imap --policy imapp", "--policy: imapp: unknown policy"),
        ("--policy imap --policy sieve --tables 2", "--tables: 2 is too few to rate 2 policies; give at least 4"),
        ("--policy imap --policy sieve --tables -1", "--tables: "),
        ("--policy imap --policy sieve --tables 0 --no-crossplay", "nothing to play"),
        ("--policy imap --policy sieve --limit 1 --sample 1", "--sample: cannot be combined with a limit"),
    ],
)
def test_bad_flags_are_named(calbench, tasks_file, tmp_path, flags, error):
    done = calbench("tournament", *flags.split(), "--tasks", tasks_file, "--out", "run")
    assert (done.status, (tmp_path / "run").exists()) == (2, False)
    assert error in done.err


def test_tasks_need_one_number_of_seats_and_models_must_be_movable(tmp_path):
    with pytest.raises(InputError, match="some have 2 agents and some 3"):
        tournament(["imap", "sieve"], [*TASKS, scenario([". .", ". ."], [0, 1])], out=tmp_path)
    fixed = Llm(client=play_imap, seats={0: {"temperature": 1}})
    with pytest.raises(InputError, match="policies: fixed has settings for particular seats"):
        tournament({"imap": "imap", "fixed": fixed}, TASKS, out=tmp_path)
    with pytest.raises(InputError, match="rotate: fixed has settings for particular seats"):
        evaluate({"fixed": fixed}, TASKS, rotate=True, out=tmp_path)


def test_rotate_averages_a_team_over_all_seats(calbench, tasks_file, tmp_path, read_csv):
    teams = ["--team", "sd-map,imap,imap", "--team", "imap"]
    done = calbench("eval", *teams, "--rotate", "--no-exposure", "--tasks", tasks_file, "--out", "run", "--json")
    assert Counter(row["team"] for row in read_csv("run/games.csv")) == dict.fromkeys(
        ["sd-map,imap,imap", "imap,sd-map,imap", "imap,imap,sd-map", "imap"], 4
    )
    turned, alone = json.loads(done.out)["summaries"]
    assert (turned["team"], turned["tasks"], turned["games"]) == ("sd-map,imap,imap (rotated)", 4, 12)
    assert (alone["team"], alone["games"]) == ("imap", 4)
    cells = tournament(["imap", "sd-map"], TASKS, tables=0, exposure=False, out=tmp_path / "all").crossplay
    cell = next(each for each in cells if (each.focal, each.partners) == ("sd-map", "imap"))
    assert turned["figures"]["score"] == pytest.approx(vars(cell.figures["score"]))
    twice = calbench("eval", *teams, "--team", "imap,imap,sd-map", "--rotate", "--tasks", tasks_file)
    assert "--rotate: sd-map,imap,imap and imap,imap,sd-map are rotations of each other" in twice.err


def test_a_named_team_of_objects_rotates(tmp_path, read_csv):
    run = evaluate({"ours": [Idle, "imap", "imap"]}, TASKS[:1], rotate=True, exposure=False, out=tmp_path)
    assert [(each.team, each.games) for each in run.summaries] == [("ours (rotated)", 3)]
    assert [row["agent"] for row in read_csv(tmp_path / "agents.csv") if row["policy"] != "imap"] == ["0", "1", "2"]


@pytest.mark.parametrize(
    ("suite", "settings"),
    [("standard", ["costs", "density", "difficulty"]), ("blocked90", ["costs", "blocked", "difficulty"])],
)
def test_a_sample_is_spread_over_every_setting_and_holds_the_smaller_ones(suite, settings):
    tasks, before = load_suite(suite), set()
    for count in range(1, 37):
        numbers = spread_sample(tasks, count)
        assert len(numbers) == count
        assert before < set(numbers)
        before = set(numbers)
        for name in settings:
            seen = Counter(describe(tasks[number])[name] for number in numbers)
            every = [seen[value] for value in {describe(task)[name] for task in tasks}]
            assert max(every) - min(every) <= (0 if count in (6, 18, 36) else 2), (count, name)
    assert len({tuple(describe(tasks[n])[name] for name in settings) for n in spread_sample(tasks, 18)}) == 18
    assert spread_sample(tasks, 1000) == list(range(len(tasks)))


def test_a_limit_that_misses_a_setting_says_so(calbench, read_csv):
    limited = calbench("eval", "--team", "silent", "--no-exposure", "--limit", 10, "--out", "run")
    assert "--limit 10 plays only tasks with uniform costs; --sample 10 spreads" in limited.err
    sampled = calbench("eval", "--team", "silent", "--no-exposure", "--sample", 10, "--out", "run")
    assert sampled.err == ""
    assert Counter(row["costs"] for row in read_csv("run/games.csv")) == {"uniform": 5, "varied": 5}
    assert calbench("eval", "--team", "silent", "--no-exposure", "--suite", "varied", "--limit", 3).err == ""

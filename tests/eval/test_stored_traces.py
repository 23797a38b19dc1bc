"""A run that resumes trusts no trace that is another game's, or whose result does not follow from its turns."""

import re
import shutil
from dataclasses import replace

import pytest

from calbench_env import load_suite
from calbench_eval import evaluate, load_tables
from helpers import SUPPORT, scenario
from mock_model import play_imap

pytestmark = pytest.mark.usefixtures("no_exposure")

TASKS = [scenario(["5 . 1", "# 9 ."], [0, 1], task_id="a"), scenario([". 2 1", "3 . ."], [0, 1], task_id="b")]


def resumes_and_names(cause, out, trace, run):
    table, wrong = (out / "games.csv").read_bytes(), trace.read_bytes()
    with pytest.warns(UserWarning, match=f"{re.escape(trace.name)}.*{cause}"):
        assert run().played == 1
    assert (out / "games.csv").read_bytes() == table
    assert [path.read_bytes() for path in out.glob("set-aside/*/*")] == [wrong]


def without_checksum(text):
    return re.sub(r',"sha256":"\w+"', "", text)


def of_release_0_1(text):
    return re.sub(r'"package_version":"[^"]+"', '"package_version":"0.1.0"', without_checksum(text))


@pytest.mark.parametrize(
    ("source", "other", "cause"),
    [
        ("imap/b", {}, "task 'b'"),
        ("idle/a", {}, "that of 'idle'"),
        ("imap/a+1", {}, "repeat 1"),
        ("imap/a", {"seed": 3}, "seed is 3"),
        ("imap/a", {"max_sweeps": 9}, "max_sweeps is 9"),
        ("imap/a", {"labels": True}, "not the run's task"),
        ("imap/a", {"scenarios": [replace(TASKS[1], task_id="a")]}, "not the run's task"),
    ],
)
def test_a_trace_copied_over_another_is_named(tmp_path, source, other, cause):
    def run(out="run", **changes):
        return evaluate(["imap", "idle"], out=tmp_path / out, **{"scenarios": TASKS, "repeats": 2} | changes)

    run(), run("other", **other)
    shutil.copy(tmp_path / f"other/traces/{source}.jsonl", trace := tmp_path / "run/traces/imap/a.jsonl")
    resumes_and_names(cause, tmp_path / "run", trace, run)


@pytest.mark.parametrize("age", [str, without_checksum])
@pytest.mark.parametrize("figure", ["excess_cost", "score", "vps_weighted", "calls", "probes"])
def test_an_edited_result_is_named(tmp_path, serve, figure, age):
    def run():
        return evaluate(["llm:m,imap"], TASKS[:1], out=tmp_path, llm={"base_url": url})

    url = serve(lambda request: play_imap(request.chat)).url
    run()
    (trace,) = tmp_path.glob("traces/*/*")
    turns, _, result = age(trace.read_text()).rstrip().rpartition("\n")
    trace.write_text(f"{turns}\n{re.sub(f'(?<=.{figure}.:)[^,}}]+', '77', result, count=1)}\n")
    resumes_and_names(f"{figure} is 77", tmp_path, trace, run)


def test_a_checksum_spares_the_scoring_and_other_line_endings_do_no_harm(tmp_path, monkeypatch):
    evaluate(["imap"], TASKS, out=tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr("calbench_env.traces.files.Trace.rescore")
        assert evaluate(["imap"], TASKS, out=tmp_path).resumed == 2
    trace = tmp_path / "traces/imap/a.jsonl"
    trace.write_bytes(trace.read_bytes().replace(b"\n", b"\r\n"))
    assert evaluate(["imap"], TASKS, out=tmp_path).resumed == 2


def test_an_old_trace_whose_text_is_now_priced_otherwise_is_kept(tmp_path):
    def run():
        return evaluate([f"{SUPPORT / 'chatty.py'}:Plain"], TASKS[:1], out=tmp_path)

    right, (trace,) = run().summaries, tmp_path.glob("traces/*/*")
    header, rest = of_release_0_1(trace.read_text()).split("\n", 1)  # The header has a weight called vps.
    trace.write_text(header + "\n" + re.sub(r'"vps":[\d.]+', '"vps":77.0', rest))
    with pytest.warns(UserWarning, match="vps is 77"):
        again = run()
    assert (again.played, again.summaries) == (0, right)


def test_a_trace_is_checked_against_the_folder_alone(tmp_path):
    from calbench_eval.results.folder import RUN_FORMAT, MismatchError, check_trace

    evaluate(["imap"], TASKS, out=(out := tmp_path / "run"), labels=True)
    evaluate(["imap"], [replace(TASKS[1], task_id="a")], out=tmp_path / "other", labels=True)
    assert check_trace(RUN_FORMAT.read(out), out, "traces/imap/a.jsonl").result.status == "ok"
    shutil.copy(tmp_path / "other/traces/imap/a.jsonl", out / "traces/imap")
    with pytest.raises(MismatchError, match="not the run's task 'a'"):
        check_trace(RUN_FORMAT.read(out), out, "traces/imap/a.jsonl")


def test_a_density_that_is_no_number_is_no_density(calbench, read_csv, monkeypatch):
    densities = [float("nan"), float("inf"), True, 0.5]
    tasks = [replace(TASKS[0], task_id=str(each), metadata={"params": {"density": each}}) for each in densities]
    evaluate(["imap"], tasks, out="run")
    assert [row["density"] for row in read_csv("run/games.csv")] == ["", "", "", "0.5"]
    monkeypatch.setattr("calbench_eval.reporting.plots.plots_of", lambda *_: [])
    assert calbench("report", "run").status == 0


@pytest.mark.parametrize(("fault", "cause"), [("copied", "is another game"), ("edited", r"its metrics\.cost is 99")])
def test_a_report_names_such_a_trace_and_leaves_it_out(fault, cause, tmp_path):
    evaluate(["imap"], load_suite("varied")[:2], out=tmp_path)
    first, second = sorted(tmp_path.glob("traces/imap/*.jsonl"))
    *turns, last = second.read_text().splitlines(keepends=True)
    edited = "".join([*turns, re.sub(r'"cost":\d+', '"cost":99', last, count=1)])
    second.write_text(first.read_text() if fault == "copied" else edited)
    with pytest.warns(UserWarning, match=cause):
        assert list(load_tables(tmp_path).games.task_id) == ["varied-000"]


def test_an_old_bound_that_the_oracle_now_solves_is_corrected_and_not_played_again(tmp_path, monkeypatch):
    from calbench_env.oracle.search import Bound

    def run(out):
        return evaluate(["imap"], [scenario(["5 . 7", ". 9 8"], [0, 1])], out=tmp_path / out)

    with monkeypatch.context() as patch:
        patch.setattr("calbench_env.oracle.search", lambda _: Bound(0, 0))
        assert run("old").summaries[0].bounded == 1
    (trace,) = tmp_path.glob("old/traces/*/*")
    trace.write_text(of_release_0_1(trace.read_text()))
    with pytest.warns(UserWarning, match="oracle_cost is 0, but its turns give 5"):
        again = run("old")
    assert (again.played, again.summaries) == (0, run("new").summaries)
    assert list(load_tables(tmp_path / "old").games.oracle_status) == ["optimal"]

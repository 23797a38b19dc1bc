"""The manual's code runs, and its tables match the product."""

import ast
import glob
import importlib
import inspect
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import click
import pytest

from calbench_agents.llm.settings import ModelSettings
from calbench_env import load_suite, load_trace, parse_scenario, read_statements, solve
from calbench_env.metrics.score import Weights
from calbench_env.render import phrases
from calbench_env.rules.game import Game
from calbench_env.scenarios.generator import GeneratorSettings
from calbench_env.settings import EnvSettings, TextSettings
from calbench_env.text.prompts import variables
from calbench_env.text.replies import Flaw
from calbench_eval import evaluate
from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES, Behaviour
from calbench_eval.benchmarking.design import PRESETS
from calbench_eval.cli import calbench as calbench_command
from calbench_training import Recipe
from helpers import ROOT
from mock_model import play_imap

# The manual's training runs are cut short here.
pytestmark = pytest.mark.filterwarnings("ignore:the real game was never reached", "ignore:learned.* was trained for")

PAGES = {path.name: path for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])}
NEEDS_RAY = "rllib.md"  # on_ray/test_rllib.py runs its code.
TUTORIAL = "tutorial.md"  # Its steps depend on each other, so it has its own test.
MODEL_FLAGS = "--team llm:MODEL --base-url URL --llm input_price=1 --llm output_price=2"
SHORTER = {
    "eval": "--limit 2",
    "tournament": "--limit 1",
    "train": "--teacher none --steps 1 --set ppo.envs=4 --set ppo.critic_first=0 "
    "--set evaluation.games=2 --set env.max_sweeps=1",
}


def text(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", text(page), re.DOTALL)


def table(page, heading):
    """The cells of the first table on the page whose first column has this heading."""
    body = text(page).split(f"\n| {heading} |")[1].split("\n\n")[0]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in body.splitlines()[2:]]


def commands(page):
    """The `calbench` commands in the page's shell blocks, and in the last column of its tables."""
    lines = "".join(blocks(page, "sh")).splitlines() + re.findall(
        r"\| `(calbench [^`]*)` \|$", text(page), re.MULTILINE
    )
    return [line for line in lines if line.startswith("calbench ")]


def arguments(command):
    """The arguments that a shell would pass to the command."""
    words = shlex.split(command, comments=True)[1:]
    return [match for word in words for match in (glob.glob(word) if "*" in word else [word])]


def run_commands(page, calbench, url):
    """Run the page's commands, shortened, with a scripted server in place of any model."""
    shutil.copytree(ROOT / "agents" / "examples", "agents/examples")
    for command in commands(page):
        args = arguments(command.replace("FLAGS", MODEL_FLAGS).replace("URL", url))
        shorter = SHORTER.get(args[0], "")
        result = calbench(*args, *(shorter.replace("--limit", "--sample") if "--sample" in args else shorter).split())
        assert (result.status, "errored" in result.out) == (0, False), result.err


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page not in (NEEDS_RAY, TUTORIAL)]
)
def test_the_python_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code in blocks(page, "python"):
        exec(code, {})


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page) and page not in (NEEDS_RAY, TUTORIAL)])
def test_the_commands_run(page, calbench, serve, monkeypatch):
    for preset in PRESETS:
        monkeypatch.setitem(PRESETS, preset, (1, 1, 0, 0))

    def answer(request):
        return '{"changes": []}' if '"changes"' in request.chat[-1]["content"] else play_imap(request.chat)

    run_commands(page, calbench, serve(answer).url)


def test_the_tutorial_runs_in_order_and_prints_what_it_shows(calbench, capsys):
    def lines(output):
        return [" ".join(line.split()) for line in output.splitlines() if line.strip()]

    printed, outputs_checked = "", 0
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text(TUTORIAL), re.DOTALL):
        if language == "text":
            remaining = iter(lines(printed))  # The page may leave lines out, but not reorder them.
            assert [line for line in lines(block) if line not in remaining] == [], printed
            outputs_checked += 1
        elif language == "sh":
            result = calbench(*arguments(block))
            assert (result.status, "errored" in result.out) == (0, False), result.err
            printed = result.out + result.err
        elif saved := re.match(r"# (\w+\.py)\n", block):
            Path(saved[1]).write_text(block)
        else:
            exec(block, {})
            printed = capsys.readouterr().out
    assert outputs_checked == 2
    assert "my_policy.py:Shortlist" in Path("runs/tutorial/report.html").read_text(encoding="utf-8")


def test_no_two_pages_have_the_same_name():
    assert len(PAGES) == len([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


@pytest.mark.parametrize(
    "package", ["calbench_env", "calbench_env.encoding", "calbench_agents", "calbench_training", "calbench_eval"]
)
def test_the_api_page_lists_every_exported_name(package):
    listed = {name for row in table("api.md", f"in `{package}`") for name in re.findall(r"`(\w+)`", " ".join(row))}
    assert set(importlib.import_module(package).__all__) <= listed
    assert f"::: {package}\n" in text("api.md")


def test_the_source_files_that_the_pages_name_exist():
    pattern = r"(?<![\w/])((?:agents|benchmarks|calbench_env|tests|training)/[\w./-]*)"
    named = {path for page in PAGES for path in re.findall(pattern, text(page))} - {"tests/fixtures/format-N/"}
    assert "calbench_env/rules/game.py" in named
    assert [path for path in named if not (ROOT / path).exists()] == []


def test_each_make_target_that_is_named_exists_and_each_page_is_in_the_readme():
    named = {target for page in PAGES for target in re.findall(r"(?:`|^)make ([a-z-]+)", text(page), re.MULTILINE)}
    assert {"demo", "test"} <= named <= set(re.findall(r"^([a-z-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    assert [page for page in PAGES if f"{page})" not in text("README.md")] == ["README.md"]


def test_the_example_of_tools_is_from_the_game_that_it_names():
    trace = load_trace(ROOT / re.search(r"--prompts (\S+)`", text("tools.md"))[1])
    played = iter(
        "".join(f"> {call.tool} {call.arguments}\n{call.result}\n" for call in trace.tool_calls[0]).splitlines()
    )
    assert [line for line in blocks("tools.md", "text")[0].splitlines() if line not in played] == []


def test_the_capable_models_figures_are_as_published():
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/quality/model_games.py"], text=True)
    page = " ".join(text("results.md").split())
    figures = re.findall(r"\| mean (\|.*)", printed)
    read, priced = re.findall(r"(\d+) of 16 messages", printed)
    assert [each in page for each in [*figures, f"read {read} and price {priced} "]] == [True] * 3


def test_the_example_task_loads():
    assert solve(parse_scenario(json.loads(blocks("formats.md", "json")[0]))).cost == 100


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text(page)):
        target = PAGES[page].parent / (file or page)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace("'", "").replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("settings", [EnvSettings, GeneratorSettings, Weights, TextSettings, ModelSettings, Recipe])
def test_each_setting_is_described_where_the_api_page_shows_it(settings):
    def undescribed(model):
        body = ast.parse(inspect.getsource(model)).body[0].body
        fields = [(node, after) for node, after in zip(body, [*body[1:], None], strict=True) if hasattr(node, "simple")]
        return [node.target.id for node, after in fields if not isinstance(after, ast.Expr)]

    assert f"::: {settings.__module__}" in text("api.md")
    assert undescribed(settings) == []


@pytest.mark.parametrize("name", calbench_command.commands)
def test_each_flag_has_help(name):
    flags = [param for param in calbench_command.commands[name].params if isinstance(param, click.Option)]
    assert flags
    assert [flag.name for flag in flags if not flag.help] == []


def test_every_variable_of_a_template_kind_of_reply_behaviour_and_cause_is_named():
    listed = {name for row in table("prompts.md", "variable") for name in re.findall(r"`(\w+)`", row[0])}
    assert listed == set(variables(Game(load_suite()[0]).view(0), None, TextSettings()))
    assert [kind for kind in Flaw if f"`{kind}`" not in text("prompts.md")] == []
    assert [row[0].strip("`") for row in table("behaviours.md", "behaviour")] == list(Behaviour) == list(BEHAVIOURS)
    assert re.findall(r"`(\w+)`", text("behaviours.md").partition("cause is")[2]) == list(CAUSES)


def test_the_readers_examples_are_read_as_shown():
    for words, meant in table("words.md", "text"):
        assert "; ".join(phrases(read_statements(words, num_agents=5, num_slots=16))) == meant


@pytest.mark.parametrize(("script", "count"), [("pricer.py", 2), ("reader.py", 2)])
def test_the_accuracy_of_the_rules_is_as_published(script, count):
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/quality" / script], text=True)
    (claim,) = [row[2] for row in table("words.md", "script") if row[0] == f"`{script}`"]
    assert [rate in printed for rate in re.findall(r"[\d.]+%", claim)] == [True] * count


def test_the_example_file_of_seats_loads(calbench):
    Path("seats.toml").write_text(next(block for block in blocks("models.md", "toml") if "[seats." in block))
    assert "vendor/large-model" in calbench("eval", "--team", "llm:seats.toml", "--limit", 1, "--dry-run").out


def test_the_readmes_figures_are_the_published_ones():
    published = [[cell.partition(" (")[0] for cell in row] for row in table("results.md", "team")]
    assert table("README.md", "team") == [[*cells[:3], *cells[4:]] for cells in published]
    assert len(published) >= 6


def test_the_published_figures_are_what_a_baseline_scores(tmp_path):
    run = evaluate(["imap"], load_suite("blocked"), out=tmp_path, exposure=False)
    (row,) = [row for row in table("results.md", "on `blocked`") if row[0] == "`imap`"]
    cost = run.summaries[0].figures["excess_cost"]
    assert row[2] == f"{cost.mean:.1f} ({cost.low:.1f} to {cost.high:.1f})"


def test_the_manual_and_the_packages_stay_short():
    packages = ["calbench_env", "agents/calbench_agents", "training/calbench_training", "benchmarks/calbench_eval"]
    sources = [path for package in packages for path in (ROOT / package).rglob("*.py")]
    assert 0 < sum(len(text(page).split()) for page in PAGES) <= 22_000
    assert 0 < sum(path.read_bytes().count(b"\n") for path in sources) <= 32_100  # The aim is 28,000.

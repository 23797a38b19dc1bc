"""The manual's code runs, and its tables match the product."""

import glob
import importlib
import json
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from calbench_agents.llm.settings import ModelSettings
from calbench_env import load_suite, parse_scenario, read_statements, solve
from calbench_env.encoding import GlobalAction, GlobalFeature, PairFeature, PeerFeature, SlotAction, SlotFeature
from calbench_env.render.text import phrases
from calbench_env.rules.game import Game
from calbench_env.text.prompts import variables
from calbench_env.text.settings import TextSettings
from calbench_env.text.unwrapping import Flaw
from calbench_eval import evaluate
from calbench_eval.behaviours.findings import BEHAVIOURS, CAUSES, Behaviour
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
    "train": "--teacher none --steps 1 --set ppo.envs=4 --set ppo.critic_first=0 --set ppo.free_talk=0 "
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
def test_the_commands_run(page, calbench, serve):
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
    assert outputs_checked == 4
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


@pytest.mark.parametrize(
    ("heading", "names"),
    [
        ("global action", GlobalAction),
        ("slot action", SlotAction),
        ("global feature", GlobalFeature),
        ("peer feature", PeerFeature),
        ("slot feature", SlotFeature),
        ("slot and peer feature", PairFeature),
    ],
)
def test_every_action_and_feature_is_listed_in_order(heading, names):
    listed = [name for row in table("environment.md", heading) for name in re.findall(r"`(\w+)`", row[0])]
    assert listed == [member.name for member in names]


def test_every_setting_of_a_recipe_is_listed_with_its_default():
    defaults = {}
    for key, value in (Recipe(rllib={}).model_dump() | {"turns": Recipe(turns={}).turns.model_dump()}).items():
        defaults |= (
            {f"{key}.{name}": part for name, part in value.items()} if value and type(value) is dict else {key: value}
        )
    listed = {name.strip("`"): default for name, default, _ in table("recipes.md", "setting")}
    shown = {
        name: json.dumps(value) if type(value) in (bool, tuple) else str(value) for name, value in defaults.items()
    }
    assert listed == {name: "" if value in (None, {}, ()) else shown[name] for name, value in defaults.items()}


def test_every_setting_of_a_model_variable_of_a_template_and_kind_of_reply_is_listed():
    def listed(page, heading):
        return {name for row in table(page, heading) for name in re.findall(r"`(\w+)`", row[0])}

    assert listed("prompts.md", "setting") == set(TextSettings.model_fields)
    assert listed("models.md", "setting") == set(ModelSettings.model_fields) - set(TextSettings.model_fields)
    assert listed("prompts.md", "variable") == set(variables(Game(load_suite()[0]).view(0), None, TextSettings()))
    assert listed("prompts.md", "kind") == set(Flaw)


def test_the_readers_examples_and_its_accuracy_are_as_published():
    for words, meant in table("readers.md", "text"):
        assert "; ".join(phrases(read_statements(words, num_agents=5, num_slots=16))) == meant
    assert subprocess.check_output([sys.executable, ROOT / "benchmarks/quality/reader.py"], text=True) in text(
        "results.md"
    )


def test_every_behaviour_and_cause_is_listed_in_order():
    for heading, names, glossary in (("behaviour", Behaviour, BEHAVIOURS), ("cause", Cause, CAUSES)):
        assert [row[0].strip("`") for row in table("behaviours.md", heading)] == list(names) == list(glossary)


def test_the_example_file_of_seats_loads_and_the_estimate_is_the_dry_runs(calbench):
    Path("seats.toml").write_text(next(block for block in blocks("models.md", "toml") if "[seats." in block))
    assert calbench("eval", "--team", "llm:seats.toml", "--limit", 1, "--dry-run").out.count("seat(s)") == 3
    (preview,) = json.loads(calbench("eval", "--team", "llm:m", "--dry-run", "--json").out)
    for forecast in preview["forecasts"]:
        claim = f"{forecast['calls']:,} calls and {forecast['prompt_tokens'] / 1e6:.0f} million"
        assert claim in " ".join(text("results.md").split())


def test_the_published_figures_are_what_the_baselines_score(tmp_path):
    def shown(estimate, places):
        return f"{estimate.mean:.{places}f} ± {estimate.high - estimate.mean:.{places}f}"

    columns = {"excess_cost": 2, "messages": 1, "fairness": 2, "vps": 1, "score": 3}
    for number, (suite, team, *cells) in enumerate(table("results.md", "suite")):
        run = evaluate([team.strip("`")], load_suite(suite.strip("`")), out=tmp_path / str(number), exposure=False)
        figures = run.summaries[0].figures
        success = figures["success_rate"]
        rate = f"{success.mean:.1%} ({100 * success.low:.1f} to {100 * success.high:.1f})"
        assert cells == [rate, *(shown(figures[name], places) for name, places in columns.items())]


def test_the_readmes_table_is_the_published_one():
    published = table("results.md", "team")
    assert table("README.md", "team") == [[*cells[:3], *cells[4:]] for cells in published]
    assert len(published) >= 6


def test_the_pricers_accuracy_is_as_published():
    printed = subprocess.check_output([sys.executable, ROOT / "benchmarks/quality/pricer.py"], text=True)
    assert printed in text("results.md")

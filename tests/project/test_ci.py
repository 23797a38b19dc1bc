"""`.ci/run` does not let the tests on the paper's tasks skip unnoticed."""

import os
import shutil
import subprocess

import pytest

from helpers import AUTHORS, ROOT

FILES = ["uniform.jsonl", "varied.jsonl", "expected.csv"]


@pytest.fixture
def tasks(tmp_path):
    """Where the tests of a clone in `tmp_path` would look for the paper's tasks."""
    return tmp_path / AUTHORS.relative_to(ROOT.parent)


@pytest.fixture
def run_ci(tmp_path):
    """Runs a copy of the script, with programs that only print their arguments in place of those that it needs."""
    script, programs = tmp_path / "clone" / ".ci" / "run", tmp_path / "bin"
    script.parent.mkdir(parents=True)
    shutil.copy(ROOT / ".ci" / "run", script)
    programs.mkdir()
    for name in ("apt-get", "chromium", "kpsewhich", "make", "pdflatex", "ps", "strace"):
        (programs / name).write_text(f'#!/bin/sh\necho {name} "$@"\n')
        (programs / name).chmod(0o755)
    variables = os.environ | {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
    return lambda: subprocess.run([script], env=variables, cwd=programs, capture_output=True, text=True)


def fill(folder):
    folder.mkdir(parents=True)
    for name in FILES:
        (folder / name).write_text("a row\n")


def test_without_the_shared_folder_it_says_once_that_they_are_skipped_and_goes_on(run_ci):
    result = run_ci()
    assert (result.returncode, result.stdout.count("paper's tasks are skipped")) == (0, 1)
    assert "make test\n" in result.stdout


def test_with_every_file_it_runs_the_tests_at_the_latest_and_the_lowest_versions(run_ci, tasks):
    fill(tasks)
    result = run_ci()
    assert (result.returncode, result.stderr, "skipped" in result.stdout) == (0, "", False)
    assert {"make test", "make --jobs 2 --output-sync test-ray test-lowest"} <= set(result.stdout.splitlines())
    assert "test-verifiers" in result.stdout.split()


def test_latex_is_installed_only_if_it_lacks_booktabs(run_ci, tmp_path):
    (tmp_path / "bin" / "apt-get").write_text('#!/bin/sh\necho "$@" >&2\n')
    assert run_ci().stderr == ""
    (tmp_path / "bin" / "kpsewhich").write_text("#!/bin/sh\nexit 1\n")
    assert "texlive-latex-recommended" in run_ci().stderr


def test_a_shared_folder_without_the_tasks_is_an_error(run_ci, tasks):
    tasks.parent.mkdir()
    result = run_ci()
    assert (result.returncode, result.stdout) == (1, "")
    assert "authors-tasks/uniform.jsonl is missing" in result.stderr


@pytest.mark.parametrize("name", FILES)
@pytest.mark.parametrize("damage", [os.remove, lambda path: path.write_text("")], ids=["missing", "empty"])
def test_incomplete_tasks_are_an_error_that_names_the_file(run_ci, tasks, name, damage):
    fill(tasks)
    damage(tasks / name)
    result = run_ci()
    assert (result.returncode, result.stdout) == (1, "")
    assert f"authors-tasks/{name} is missing or empty" in result.stderr

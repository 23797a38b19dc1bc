"""Input past the limits is refused by name, within a cap on memory and on CPU time."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from calbench_env import InputError
from calbench_env.io.files import read_records
from helpers import task

# The caps apply to the extra memory and CPU time of each command. Exceeding one raises MemoryError or kills it.
CAPPED = """
import contextlib, io, json, resource, sys, time
from calbench_eval.cli import main
for command in json.loads(sys.argv[1]):
    size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (size + 600 * 2**20, -1))
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 20, -1))
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.suppress(SystemExit):
        main(command.split())
    print(json.dumps(said.getvalue()), flush=True)
"""
GOOD = task([". ."] * 2, [0, 1])
TASKS, TRACE = "eval --tasks {}", "replay {}"
RECIPE, SEATS = "train {}", "eval --dry-run --team llm:{}"


def with_field(name, text):
    return json.dumps(GOOD | {name: "HERE"}).replace('"HERE"', text)


def repeated(item, count):
    return f"[{','.join([item] * count)}]"


CASES = [
    (TASKS, lambda: with_field("calendars", repeated("[null]", 10**6)), "the limit is 256"),
    (TASKS, lambda: with_field("calendars", f"[{repeated('null', 3 * 10**6)}]"), "the limit is 2,048"),
    (TASKS, lambda: with_field("calendars", repeated(repeated("{}", 2048), 256)), "calendars[0][0].cost: is missing"),
    (TASKS, lambda: with_field("meetings", repeated(json.dumps(GOOD["meetings"][0]), 10**5)), "the limit is 1,024"),
    (TASKS, lambda: with_field("note", "[" * 10**7), "nested too deeply"),
    (TASKS, lambda: with_field("note", '{"a":\n' * 10**6), "nested too deeply"),
    (TASKS, lambda: with_field("note", "9" * 10**7), "Exceeds the limit"),
    (TASKS, lambda: json.dumps(task(["1000000001 ."], [0])), "over the limit of 1,000,000,000"),
    (TRACE, lambda: '{"format": "calbench-trace", "scenario": ' + "[" * 10**7, "nested too deeply"),
    (RECIPE, lambda: "seed = " + "[" * 10**5, "nested too deeply"),
    (RECIPE, lambda: "seed = " + "9" * 10**5, "Exceeds the limit"),
    (RECIPE, lambda: "[env]\nnum_slots = 1e15", "env.num_slots: 1000000000000000 is over the limit of 2,048"),
    (SEATS, lambda: "# seed\n" * 10**5 + "seed = 1", "seed: unknown setting"),
    ("generate --meetings {}", 10**12, "over the limit of 1,024"),
    ("eval --workers {}", 10**12, "--workers: 1000000000000 is over the limit"),
]


@pytest.mark.skipif(sys.platform != "linux", reason="the caps need Linux")
def test_absurd_input_is_refused_within_the_caps(tmp_path):
    commands = []
    for number, (command, source, _) in enumerate(CASES):
        if callable(source):
            (tmp_path / f"{number}.toml").write_text(source())
        commands.append(command.format(f"{number}.toml" if callable(source) else source))
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, json.dumps(commands)], cwd=tmp_path, text=True)
    for file in tmp_path.iterdir():
        file.unlink()
    for said, (_, _, error) in zip(map(json.loads, printed.splitlines()), CASES, strict=True):
        assert (error in said, said.count("\n"), len(said) < 300) == (True, 1, True), (error, said[:300])


@pytest.mark.parametrize("indent", [None, 2])
def test_records_and_faults_have_their_own_lines(tmp_path, indent):
    path, records = Path(tmp_path, "records.json"), [{"n": n, "list": [[1.5, "é"]] * n} for n in range(6)]
    texts = [json.dumps(record, indent=indent, ensure_ascii=False) for record in records]
    path.write_text(text := "[\n" + ",\n\n".join(texts) + "\n]\n", encoding="utf-8")
    lines = [text[: text.index(own)].count("\n") + 1 for own in texts]
    assert list(read_records(path)) == list(zip(lines, records, strict=True))

    path.write_text(text := text.replace('"n": 5,', '"n": 5,,'), encoding="utf-8")
    with pytest.raises(json.JSONDecodeError) as whole:
        json.loads(text)
    with pytest.raises(
        InputError, match=rf"line {lines[5]}: .* line {whole.value.lineno}, column {whole.value.colno}\)"
    ):
        list(read_records(path))

"""Serves a small real model on this machine, and has it play a small game. `make llm-demo` runs this."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from calbench_env import generate_scenarios, save_scenarios
from calbench_eval.cli.console import run_command, say

_GAME = "--max-sweeps 2 --max-retries 1 --max-tokens 96 --temperature 0 --concurrency 1 --api-key-env="
_SECONDS_TO_START = 600


@click.command(context_settings={"show_default": True})
@click.option("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="A chat model on the Hugging Face Hub.")
@click.option("--tools", required=True, type=Path, help="The folder that holds the commands hf and transformers.")
def main(model: str, tools: Path) -> None:
    """Play one game with 3 agents, 6 slots and 2 meetings of 2 participants."""
    quiet = os.environ | {"HF_HUB_DISABLE_UPDATE_CHECK": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    wanted = [f"--include=*.{kind}" for kind in ("json", "safetensors", "txt", "jinja", "model")]
    if subprocess.run([tools / "hf", "download", model, *wanted], env=quiet, stdout=sys.stderr).returncode:
        raise click.ClickException(f"{model} could not be downloaded")
    out = Path("runs", f"llm-demo-{time.strftime('%Y%m%d-%H%M%S')}")
    with TemporaryDirectory() as scratch, _serving(tools, model, quiet, Path(scratch, "server.log")) as url:
        tasks = Path(scratch, "tasks.jsonl")
        save_scenarios(tasks, generate_scenarios(1, num_agents=3, num_slots=6, num_meetings=2, meeting_size=2))
        teams = ["--team", f"llm:{model}", "--team", "imap", "--base-url", url]
        _calbench("eval", *teams, *_GAME.split(), "--tasks", str(tasks), "--out", str(out))
    (trace,) = out.glob("traces/llm-*/*.jsonl")
    _calbench("replay", str(trace))
    click.echo(f"For every prompt and reply: calbench replay --prompts {trace}")


def _calbench(*args: str) -> None:
    if status := subprocess.run([sys.executable, "-m", "calbench_eval", *args]).returncode:
        sys.exit(status)


@contextmanager
def _serving(tools: Path, model: str, environment: dict[str, str], log: Path) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    flags = f"--host 127.0.0.1 --port {port} --device cpu --dtype float32".split()
    command = [str(tools / "transformers"), "serve", model, *flags]
    say(f"Starting {model} on port {port}. The game then takes a few minutes.")
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment | {"HF_HUB_OFFLINE": "1"}, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + _SECONDS_TO_START
            while not _listens(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    raise click.ClickException(f"the server did not start: {log.read_text(errors='replace')[-1000:]}")
                time.sleep(0.5)
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


if __name__ == "__main__":
    run_command(main)

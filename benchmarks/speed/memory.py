"""The time and peak memory of IMAP in `calbench eval --no-exposure`: on the large suite, in a short and a long run."""

import tempfile
from pathlib import Path

import click
from command import measure


@click.command(context_settings={"show_default": True})
@click.option("--games", "sizes", multiple=True, default=(1000, 50_000), help="Repeatable; multiples of 100.")
def main(sizes: tuple[int, ...]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = measure("eval", "--suite", "large", "--team", "imap", "--no-exposure", "--out", folder)
    click.echo(f"large suite: {run.seconds:.1f} s, peak memory {run.megabytes:.0f} MB")
    for games in sizes:
        with tempfile.TemporaryDirectory() as folder:
            tasks = Path(folder, "tasks.jsonl")
            measure("generate", "--like", "standard", "--count", games, "--out", tasks)
            ways = {
                "a task for each game": ("a", "--tasks", tasks),
                "the same, resumed": ("a", "--tasks", tasks),
                "the same, with two workers": ("b", "--tasks", tasks, "--workers", 2),
                "ten tasks, repeated": ("c", "--limit", 10, "--repeats", games // 10),
            }
            for way, (out, *flags) in ways.items():
                run = measure("eval", "--team", "imap", "--no-exposure", "--out", Path(folder, str(out)), *flags)
                workers = f", and {run.worker_megabytes:.0f} MB in a worker" if "--workers" in flags else ""
                click.echo(f"{games:>7,} games, {way:<28}{run.seconds:>6.1f} s{run.megabytes:>6.0f} MB{workers}")


if __name__ == "__main__":
    main()

"""`calbench eval` against a scripted server that takes 200 ms a call: 32 games at a time, then one at a time.

Each time covers the whole command in a new process, including start-up, the preflight check and journal writes.
"""

import tempfile
import time

import click
from command import measure

from mock_model import ChatServer, Request, play_imap

LATENCY = 0.2


def seconds_to_play(url: str, games: int, concurrency: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        flags = f"--team llm:scripted --base-url {url} --limit {games} --concurrency {concurrency} --api-key-env="
        return measure("eval", *flags.split(), "--out", out).seconds


@click.command()
@click.option("--games", default=32, help="How many to play, and how many at a time in the first run.")
def main(games: int) -> None:
    calls = []

    def answer(request: Request) -> str:
        due = time.perf_counter() + LATENCY
        reply = play_imap(request.chat)
        calls.append(request.path)
        time.sleep(max(0.0, due - time.perf_counter()))
        return reply

    seconds = []
    with ChatServer(answer) as server:
        for concurrency in (games, 1):
            calls.clear()
            seconds.append(seconds_to_play(server.url, games, concurrency))
            print(f"{concurrency:>3} at a time: {len(calls):,} calls in {seconds[-1]:.1f} s", flush=True)
    print(f"{seconds[1] / seconds[0]:.1f} times sooner")


if __name__ == "__main__":
    main()

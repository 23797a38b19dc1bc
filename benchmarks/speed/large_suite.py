"""The time and peak memory of `calbench eval --suite large --team imap`, oracle included. For Linux and macOS."""

import resource
import subprocess
import sys
import tempfile
from time import perf_counter


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "calbench_eval", "eval", "--suite", "large", "--team", "imap", "--out", out]
        start = perf_counter()
        subprocess.run(command, check=True)
        seconds = perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(f"large suite with IMAP: {seconds:.1f} s, peak memory {peak / 1e6:.0f} MB")


if __name__ == "__main__":
    main()

"""The time and peak memory of `calbench eval --suite large --team imap`, oracle included."""

import tempfile

from command import measure


def main() -> None:
    with tempfile.TemporaryDirectory() as out:
        run = measure("eval", "--suite", "large", "--team", "imap", "--out", out)
    print(f"large suite with IMAP: {run.seconds:.1f} s, peak memory {run.megabytes:.0f} MB")


if __name__ == "__main__":
    main()

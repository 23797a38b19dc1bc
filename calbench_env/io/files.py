"""Reading text as people save it, and writing files so that a crash leaves no half of one."""

import io
import json
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from calbench_env.errors import InputError
from calbench_env.limits import MAX_LINE_BYTES, MAX_SETTINGS

StrPath = str | os.PathLike[str]

_PIECE = 2**16


def read_pieces(path: StrPath) -> Generator[str, None, None]:
    """A file in UTF-8, UTF-16 or UTF-32, with any line endings, as runs of whole lines."""
    line = 1
    try:
        with Path(path).open("rb") as raw:
            encoding = json.detect_encoding(raw.peek(4)[:4])
            # Bad bytes are let through to fail in `encode`, on their own line and not on the buffer's first.
            errors = "surrogateescape" if encoding.startswith("utf-8") else "surrogatepass"
            with io.TextIOWrapper(raw, encoding=encoding, errors=errors) as text:
                while piece := text.read(_PIECE):
                    piece += text.readline(MAX_LINE_BYTES + 2)
                    last = piece.removesuffix("\n").encode().rpartition(b"\n")
                    if len(last[2]) > MAX_LINE_BYTES:
                        line += last[0].count(b"\n") + len(last[1])
                        raise InputError(f"{path}, line {line}: longer than the limit of {MAX_LINE_BYTES >> 20} MB")
                    yield piece
                    line += piece.count("\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeEncodeError as error:
        line += error.object.count("\n", 0, error.start)
        raise InputError(f"{path}, line {line}: not Unicode text; save the file as UTF-8") from None
    except UnicodeError:
        raise InputError(f"{path}: not Unicode text, or cut off within a letter; save the file as UTF-8") from None


def read_text(path: StrPath) -> str:
    """The whole of a file of settings, or of a template."""
    text = ""
    with closing(read_pieces(path)) as pieces:
        for piece in pieces:
            if len(text := text + piece) > MAX_SETTINGS:
                raise InputError(f"{path}: longer than the limit of {MAX_SETTINGS:,} characters")
    return text


def write_atomically(path: StrPath, chunks: Iterable[bytes], durable: bool = False) -> None:
    """A `durable` file is on the disk before it replaces the old one, so a power cut cannot lose both."""
    partial = f"{path}.{os.getpid()}.partial"  # Strings, since pathlib takes as long as the write itself.
    try:
        with naming(path):
            with open(partial, "wb", buffering=2**16) as file:
                file.writelines(chunks)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            os.replace(partial, path)
    except BaseException:
        Path(partial).unlink(missing_ok=True)
        raise


@contextmanager
def naming(path: StrPath) -> Iterator[None]:
    """The error of a failed write does not say which file it was."""
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None

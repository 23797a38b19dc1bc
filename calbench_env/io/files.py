"""Loading text files in any Unicode encoding, and writing files atomically."""

import io
import json
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path

from calbench_env.errors import InputError
from calbench_env.limits import MAX_LINE_BYTES, MAX_SETTINGS

StrPath = str | os.PathLike[str]


def read_lines(path: StrPath) -> Generator[str, None, None]:
    """Yield the lines of a UTF-8, UTF-16 or UTF-32 file, whatever its line endings."""
    number = 1
    try:
        with open(path, "rb") as raw:
            # Bad bytes are escaped so that `encode` fails on their line, not the decoder on the buffer's first line.
            text = io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4]), "surrogateescape")
            while line := text.readline(MAX_LINE_BYTES + 1):
                if len(line.removesuffix("\n").encode()) > MAX_LINE_BYTES:
                    raise InputError(f"{path}, line {number}: longer than the limit of {MAX_LINE_BYTES >> 20} MB")
                yield line
                number += 1
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeError as error:
        where = f"{path}, line {number}" if isinstance(error, UnicodeEncodeError) else path
        raise InputError(f"{where}: not Unicode text, or cut off inside a character; save the file as UTF-8") from None


def join_lines(lines: Iterable[str], size: int) -> str:
    """Join lines until the text is longer than `size` characters or the lines run out."""
    text = io.StringIO()
    for line in lines:
        if (size := size - text.write(line)) < 0:
            break
    return text.getvalue()


def read_text(path: StrPath) -> str:
    """Return the whole text of a settings file or a template."""
    with closing(read_lines(path)) as lines:
        if len(text := join_lines(lines, MAX_SETTINGS)) > MAX_SETTINGS:
            raise InputError(f"{path}: longer than the limit of {MAX_SETTINGS:,} characters")
    return text


def write_keeping_old(path: StrPath, content: bytes) -> None:
    """Write a file. If another is at `path`, such as a.npz, keep that as a.old-1.npz, a.old-2.npz and so on."""
    file = Path(path)
    if file.is_file() and (old := file.read_bytes()) not in (content, b""):
        names = (file.with_name(f"{file.stem}.old-{number}{file.suffix}") for number in count(1))
        write_atomically(next(name for name in names if not name.exists()), [old], durable=True)
    write_atomically(file, [content], durable=True)


def write_atomically(path: StrPath, chunks: Iterable[bytes], durable: bool = False) -> None:
    """Replace a file in one step. With `durable`, sync it to disk first, so a power cut cannot lose both versions."""
    partial = f"{path}.{os.getpid()}.partial"  # Not a Path: pathlib takes as long as the write itself.
    try:
        with open(partial, "wb", buffering=2**16) as file:
            file.writelines(chunks)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except BaseException as error:
        Path(partial).unlink(missing_ok=True)
        if isinstance(error, OSError):
            raise with_path(error, path) from None
        raise


def with_path(error: OSError, path: StrPath) -> OSError:
    """The same error with `path`, because the error of a failed write does not name its file."""
    return OSError(error.errno, error.strerror, str(path))


@contextmanager
def errors_with_path(path: StrPath) -> Iterator[None]:
    """Add `path` to any `OSError`."""
    try:
        yield
    except OSError as error:
        raise with_path(error, path) from None

"""Loading text files in any Unicode encoding, and writing files atomically."""

import json
import os
import re
from collections.abc import Iterable
from itertools import count
from pathlib import Path

from calbench_env.errors import InputError
from calbench_env.limits import MAX_SETTINGS_BYTES

StrPath = str | os.PathLike[str]


def read_text(path: StrPath, limit: int = MAX_SETTINGS_BYTES) -> str:
    """Return the text of a UTF-8, UTF-16 or UTF-32 file of at most `limit` bytes, whatever its line endings."""
    file = Path(path)
    try:
        if file.stat().st_size > limit or file.is_char_device():
            raise InputError(f"{path}: larger than the limit of {limit // 10**6:,} MB")
        data = file.read_bytes()
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = len(re.split("\r\n|\r|\n", error.object[: error.start].decode(error.encoding)))
        problem = "not Unicode text, or cut off inside a character; save the file as UTF-8"
        raise InputError(f"{path}, line {line}: {problem}") from None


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

"""The checksum that ends a trace. If it holds, the stored result is the one that was computed from those turns."""

from calbench_env.io.hashing import digest

_KEY, _END = b',"sha256":"', b'"}\n'


def with_checksum(lines: list[bytes]) -> list[bytes]:
    """Add a last field to the last line: the digest of every byte before that field."""
    *earlier, last = *lines[:-1], lines[-1].removesuffix(b"}\n")
    return [*earlier, last + _KEY + digest([b"".join(earlier), last]).encode() + _END]


def checksum_holds(trace: bytes) -> bool:
    covered, _, rest = trace.rpartition(_KEY)
    return rest == digest([covered]).encode() + _END

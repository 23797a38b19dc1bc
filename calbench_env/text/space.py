"""The space of all strings, and how `AsyncVectorEnv` passes its strings between processes."""

import multiprocessing
from collections.abc import Sequence
from ctypes import c_char, c_int64
from typing import Any

from gymnasium import spaces
from gymnasium.vector.utils import create_shared_memory, read_from_shared_memory, write_to_shared_memory

from calbench_env.errors import InputError
from calbench_env.text.unwrapping import MAX_REPLY

SHARED_BYTES = 2**23
"""The room for each environment's observation in shared memory: about two million tokens."""
_LONGEST_SAMPLE = 100


class AnyText(spaces.Text):
    """A space of all strings. Gymnasium's `Text` contains only strings of the characters that it lists."""

    def __init__(self, min_length: int = 1) -> None:
        super().__init__(MAX_REPLY, min_length=min_length)

    def sample(self, mask: Any = None, probability: Any = None) -> str:
        """Draw a short string by default, since a conversation keeps every reply."""
        if mask is None and probability is None:
            mask = (int(self.np_random.integers(self.min_length, _LONGEST_SAMPLE + 1)), None)
        return super().sample(mask, probability)

    def contains(self, x: Any) -> bool:
        return isinstance(x, str)


class _SharedTexts(Sequence[str]):
    """One string for each environment, as UTF-8 in shared memory.

    `AsyncVectorEnv` reads its shared memory once, and returns a deep copy of the result at each step. So this is a
    live view, and its deep copy is a tuple of the current strings.
    """

    def __init__(self, count: int, context: Any) -> None:
        self._lengths = context.RawArray(c_int64, count)
        self._buffers = [context.RawArray(c_char, SHARED_BYTES) for _ in range(count)]

    def __len__(self) -> int:
        return len(self._buffers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(self)[index]
        return self._buffers[index][: self._lengths[index]].decode(errors="surrogatepass")

    def __deepcopy__(self, memo: dict[int, Any]) -> tuple[str, ...]:
        return tuple(self)

    def write(self, index: int, text: str) -> None:
        data = text.encode(errors="surrogatepass")  # A model's reply may hold half of a surrogate pair.
        if len(data) > SHARED_BYTES:
            problem = f"an observation has {len(data):,} bytes, and shared memory holds {SHARED_BYTES:,}"
            raise InputError(f"{problem}; pass shared_memory=False to AsyncVectorEnv")
        self._buffers[index].raw = data
        self._lengths[index] = len(data)


@create_shared_memory.register(AnyText)
def _create(space: AnyText, n: int = 1, ctx: Any = multiprocessing) -> Any:
    return _SharedTexts(n, ctx)


@read_from_shared_memory.register(AnyText)
def _read(space: AnyText, shared_memory: _SharedTexts, n: int = 1) -> Any:
    return shared_memory


@write_to_shared_memory.register(AnyText)
def _write(space: AnyText, index: int, value: str, shared_memory: _SharedTexts) -> None:
    shared_memory.write(index, value)

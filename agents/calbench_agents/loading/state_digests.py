"""A digest of an object's state, which tells apart two policies of one class, or two functions of one file."""

import inspect
import io
import re
import uuid
from typing import Any

import cloudpickle

from calbench_agents.learned.weights_cache import AnyNetwork, is_shipped
from calbench_env.io.hashing import digest

_CLASS_ID = re.compile("[0-9a-f]{32}")


def state_of(given: object) -> tuple[str, list[Any]]:
    """The digest, and the classes and functions that the object holds. What cannot be pickled matches nothing."""
    pickler = _RepeatablePickler(pickled := io.BytesIO())
    try:
        pickler.dump(given)
    except Exception:
        return uuid.uuid4().hex, []
    return digest([pickled.getvalue()]), pickler.code


class _RepeatablePickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out what differs from process to process. Its output is never loaded."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.code: list[Any] = []

    def persistent_id(self, value: object) -> object:
        if type(value) is str:  # Pickle notes whether equal strings are one object, which is chance.
            return bytearray(value, errors="surrogatepass", encoding="utf-8")
        return sorted(value, key=repr) if type(value) in (set, frozenset) else None  # type: ignore[call-overload]

    def reducer_override(self, value: object) -> Any:
        if isinstance(value, AnyNetwork):
            return self._reduce_network(value)
        reduced = super().reducer_override(value)
        if inspect.isclass(value) or inspect.isfunction(value):
            self.code.append(value)
        if inspect.isclass(value) and reduced is not NotImplemented and len(reduced) > 2:
            # cloudpickle gives a script's class a random id, and copying an instance adds `__slotnames__` to it.
            make, args, state, *rest = reduced
            state[0].pop("__slotnames__", None)
            return make, tuple(arg for arg in args if not (type(arg) is str and _CLASS_ID.fullmatch(arg))), state, *rest
        return reduced

    def _reduce_network(self, network: AnyNetwork) -> Any:
        """Count `fallback` only where it is not the weights' default, so that runs from before it existed resume.

        `sweeps` is left out too, since it does not change how the network plays.
        """
        reduced: Any = network.__reduce_ex__(self.proto)
        make, args, _, *rest = reduced
        state = {name: value for name, value in vars(network).items() if name not in ("fallback", "sweeps")}
        if network.fallback != is_shipped(network):
            state["fallback"] = network.fallback
        return make, args, state, *rest

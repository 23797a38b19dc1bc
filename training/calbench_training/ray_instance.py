"""Starts a Ray instance that stays on this machine, or joins a cluster.

By default Ray listens on the machine's public address, which it finds by opening a socket to a public DNS server. Its
dashboard process also starts, even when disabled, and queries three clouds' metadata servers. A local instance does
neither. Ray has no public settings for this, so `_on_loopback` uses its private names, and no other code does.
"""

import logging
import os
import signal
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from urllib.parse import urlsplit

from calbench_env.errors import FieldError, brief, missing_extra

LOCAL = "local"
RLLIB_PACKAGES = ("ray", "tree", "lz4", "pyarrow", "torch")

_CONNECT_SECONDS = 10
# Ray's processes inherit these variables. The second keeps Ray on the loopback address on every operating system.
_LOCAL_ENVIRON = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}


def require_rllib() -> None:
    if problem := missing_extra("ray", RLLIB_PACKAGES):
        raise FieldError("rllib", problem)


@contextmanager
def connected_ray(address: str = LOCAL, *, cpus: int | None = None, echo: bool = True) -> Iterator[bool]:
    """Connect to Ray for the duration of a `with` block, and yield whether a local instance was started.

    A local instance has `cpus` CPUs. An existing connection is reused and left open. `echo` shows workers' output.
    """
    if problem := missing_extra("ray", ["ray"]):
        raise FieldError("ray", problem)
    import ray

    if ray.is_initialized():
        if address not in (LOCAL, "auto"):
            raise FieldError("ray", "this process is connected already; give True to use that connection")
        yield False
        return
    options: dict[str, Any] = {}
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # Ray does not restore the SIGTERM handler.
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        if address == LOCAL:
            options = stack.enter_context(_on_loopback()) | {"num_cpus": cpus}
        elif address != "auto":
            _require_reachable(address)
        stack.callback(ray.shutdown)
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=echo, **options)
        except Exception as error:  # Ray raises many types, such as RuntimeError for a version mismatch.
            raise FieldError("ray", f"{address}: {' '.join(str(error).split())}") from None
        yield address == LOCAL


@contextmanager
def _on_loopback() -> Iterator[dict[str, Any]]:
    """Patch Ray, and yield options for `ray.init`. If Ray renames any of these, it fails before a process starts."""
    from unittest import mock

    with (
        mock.patch.dict(os.environ, _LOCAL_ENVIRON),
        mock.patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),
        mock.patch("ray._private.node.Node.start_api_server"),
    ):
        yield {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}


def _require_reachable(address: str) -> None:
    """Fail at once if nothing listens at the address, which Ray would retry for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname is None or parts.port is None:
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except ValueError:
        raise FieldError("ray", f"should be HOST:PORT, ray://HOST:PORT, auto or local, got {brief(address)}") from None
    except OSError as error:
        raise FieldError("ray", f"nothing answers at {address} ({error.strerror or error})") from None

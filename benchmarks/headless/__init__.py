"""Starts headless Chromium for the report's tests and benchmark. This package is not part of the installed product."""

import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager

from playwright.sync_api import Browser, sync_playwright

_NAMES = ("chromium", "chromium-browser", "google-chrome")
# These flags turn off the browser's background traffic and DNS lookups.
_FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def find_chromium() -> str | None:
    return next(filter(None, map(shutil.which, _NAMES)), None)


@contextmanager
def chromium() -> Iterator[Browser]:
    if (path := find_chromium()) is None:
        raise OSError(f"none of {', '.join(_NAMES)} is on the PATH")
    with sync_playwright() as driver, closing(driver.chromium.launch(executable_path=path, args=_FLAGS)) as browser:
        yield browser

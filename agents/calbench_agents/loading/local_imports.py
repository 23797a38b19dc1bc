"""The modules near a policy's file that it imports. They are as much its code as the file is."""

import ast
import importlib.util
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from calbench_env.errors import InputError
from calbench_env.version import PACKAGES

_folders: set[Path] = set()
"""Of the policy files that this process has run."""


def allow_local_imports(file: Path) -> None:
    """Let a policy's file import the modules beside it. Raises if another of the same name would be used instead."""
    _folders.add(file.parent)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    importlib.invalidate_caches()
    for name, path in local_imports(file).items():
        folder = _folder_of(name.partition(".")[0]) or file.parent
        if folder != file.parent and not _alike(path, other := folder / path.relative_to(file.parent)):
            raise InputError(f"it would get {other} in place of its own {path.name}; rename one, or run them apart")


def local_imports(file: Path, package: str = "", above: Container[Path] = ()) -> dict[str, Path]:
    """By module name, with those that they import. An installed module comes before a neighbour, as on import.

    They lie in the file's folder or in one `above` it. `package` is the one that its relative imports start from.
    """
    found, seen, unread = dict[str, Path](), set[str](), [(file, package)]
    while unread:
        for name in set(_imported(*unread.pop())) - seen:
            seen.add(name)
            top = name.partition(".")[0]
            folder = _folder_of(top)
            if top in PACKAGES or not (folder in above or folder in {None, file.parent, Path.cwd(), *_folders}):
                continue
            home = folder if folder is not None and folder in above else file.parent
            # The file's own package may be a whole project. Another counts whole, since it may load its parts by name.
            for path in _along(home, name) if file.is_relative_to(home / top) else _whole(home, top):
                parts = path.relative_to(home).with_suffix("").parts
                module = ".".join(parts).removesuffix(".__init__")
                if module not in found and path != file:
                    found[module] = path
                    unread.append((path, ".".join(parts[:-1])))
    return dict(sorted(found.items()))


def _along(home: Path, name: str) -> Iterator[Path]:
    """The files that `import name` runs."""
    for part in name.split("."):
        yield from [path for path in (home / part / "__init__.py", home / f"{part}.py") if path.is_file()][:1]
        home /= part


def _whole(home: Path, top: str) -> list[Path]:
    paths = [*_along(home, top)] or [*(home / top).glob("*.py")]
    return sorted((home / top).rglob("*.py")) if paths and paths[0].parent != home else paths


def _imported(file: Path, package: str) -> Iterator[str]:
    """Full names, wherever in the file they are imported. A file that is broken says so when it is run."""
    if package:
        yield package
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                with suppress(ImportError):
                    source = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
                    yield from (f"{source}.{alias.name}" for alias in node.names)


def _folder_of(name: str) -> Path | None:
    """Where `import name` would find it."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # It is loaded, and does not say from where.
        return Path()
    places = spec and [*(spec.submodule_search_locations or ()), spec.origin or ""]
    return Path(places[0]).resolve().parent if places else None


def _alike(ours: Path, theirs: Path) -> bool:
    """A copy will do, unless it may look for files beside itself."""
    return theirs.is_file() and theirs.read_bytes() == ours.read_bytes() and b"__file__" not in ours.read_bytes()

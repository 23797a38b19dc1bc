"""The modules beside a policy's file that it imports. They are as much its code as the file is."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from calbench_env.errors import InputError

_folders: set[Path] = set()
"""Of the policy files that this process has run."""


def admit(file: Path) -> None:
    """Lets a policy's file import its neighbours. Python keeps one module of a name, so another's must not stand in."""
    _folders.add(file.parent)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    importlib.invalidate_caches()
    for name, path in neighbours(file).items():
        folder = _folder_of(name.partition(".")[0]) or file.parent
        if folder != file.parent and not _alike(path, other := folder / path.relative_to(file.parent)):
            raise InputError(f"it would get {other} in place of its own {path.name}; rename one, or run them apart")


def neighbours(file: Path) -> dict[str, Path]:
    """By module name, with those that they import. An installed module comes before a neighbour, as on import."""
    home, found, unread = file.parent, dict[str, Path](), [file]
    while unread:
        for name in set(_imported(unread.pop())) - found.keys():
            package = home / name / "__init__.py"
            paths = [path for path in (package, home / f"{name}.py") if path.is_file()][:1] or [
                *(home / name).glob("*.py")
            ]
            if not paths or name.startswith("calbench_") or _folder_of(name) not in {None, home, Path.cwd(), *_folders}:
                continue
            for path in paths if paths[0].parent == home else sorted((home / name).rglob("*.py")):
                module = ".".join(path.relative_to(home).with_suffix("").parts).removesuffix(".__init__")
                if module not in found and path != file:
                    found[module] = path
                    unread.append(path)
    return dict(sorted(found.items()))


def _imported(file: Path) -> Iterator[str]:
    """Top-level names, wherever in the file they are imported. A file that is broken says so when it is run."""
    with suppress(OSError, SyntaxError, ValueError, RecursionError):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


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

"""Finds the local modules that a policy's file imports, which count as part of the policy's code."""

import ast
import importlib.util
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from calbench_env.errors import InputError
from calbench_env.version import PACKAGES

_policy_folders: set[Path] = set()  # The folders of the policy files that this process has loaded.


def allow_local_imports(file: Path) -> None:
    """Let a policy's file import the modules beside it. Raises if a module of the same name shadows one."""
    _policy_folders.add(file.parent)
    if str(file.parent) not in sys.path:
        sys.path.append(str(file.parent))
    importlib.invalidate_caches()
    for name, path in local_imports(file).items():
        folder = _folder_of(name.partition(".")[0]) or file.parent
        if folder != file.parent and not _interchangeable(path, other := folder / path.relative_to(file.parent)):
            raise InputError(f"it would get {other} in place of its own {path.name}; rename one, or run them apart")


def local_imports(file: Path, package: str = "", above: Container[Path] = ()) -> dict[str, Path]:
    """Map module names to files, for all the local modules that `file` imports directly or indirectly.

    A local module is in the file's folder or in one of the folders `above`, and no installed module shadows it.
    Relative imports start from `package`.
    """
    found, seen, unread = dict[str, Path](), set[str](), [(file, package)]
    while unread:
        for name in set(_imported_names(*unread.pop())) - seen:
            seen.add(name)
            top = name.partition(".")[0]
            folder = _folder_of(top)
            if top in PACKAGES or not (folder in above or folder in {None, file.parent, Path.cwd(), *_policy_folders}):
                continue
            root = folder if folder is not None and folder in above else file.parent
            # Only imported files of the policy's own package count, since that package may be a whole project.
            # Any other package counts in full, since it may import its modules dynamically.
            for path in _files_run(root, name) if file.is_relative_to(root / top) else _all_files(root, top):
                parts = path.relative_to(root).with_suffix("").parts
                module = ".".join(parts).removesuffix(".__init__")
                if module not in found and path != file:
                    found[module] = path
                    unread.append((path, ".".join(parts[:-1])))
    return dict(sorted(found.items()))


def _files_run(root: Path, name: str) -> Iterator[Path]:
    """The files that `import name` runs."""
    for part in name.split("."):
        yield from [path for path in (root / part / "__init__.py", root / f"{part}.py") if path.is_file()][:1]
        root /= part


def _all_files(root: Path, top: str) -> list[Path]:
    paths = [*_files_run(root, top)] or [*(root / top).glob("*.py")]
    return sorted((root / top).rglob("*.py")) if paths and paths[0].parent != root else paths


def _imported_names(file: Path, package: str) -> Iterator[str]:
    """Yield the absolute name of every import in the file. Errors are ignored here, since running it reports them."""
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
    """The folder in which `import name` would find the module, or None if there is no such module."""
    try:
        spec = importlib.util.find_spec(name)
    except ValueError:  # The module is already loaded and has no `__spec__`.
        return Path()
    places = spec and [*(spec.submodule_search_locations or ()), spec.origin or ""]
    return Path(places[0]).resolve().parent if places else None


def _interchangeable(ours: Path, theirs: Path) -> bool:
    """Whether the files are identical and neither uses `__file__`, which would make its location matter."""
    return theirs.is_file() and theirs.read_bytes() == ours.read_bytes() and b"__file__" not in ours.read_bytes()

"""From the paths that someone named to the projects that they are in."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from msgspec.structs import replace

from clwatch.languages import HEADER_SUFFIXES, suffix
from clwatch.protocol.errors import UsageError, suggest
from clwatch.protocol.settings import Request
from clwatch.sources.project import Project, project_root


def locate(given: str | os.PathLike[str]) -> tuple[Path, str]:
    """The project that a file or folder is in, and its path there."""
    path = Path(given)
    try:
        path.stat()
    except (FileNotFoundError, ValueError):
        raise UsageError(f"{path}: no such file or folder{suggest(path.name, _beside(path))}") from None
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    # A link to a file keeps its own name and neighbours, as it does for a compiler.
    folder = Path(os.path.realpath(path if path.is_dir() else path.parent))
    real = folder if path.is_dir() else folder / path.name
    if str(real) != str(real).encode(errors="replace").decode():
        raise UsageError(f"{str(real)!a}: the name is not UTF-8; rename it")
    root = project_root(folder)
    return root, real.relative_to(root).as_posix()


def _beside(path: Path) -> list[str]:
    try:
        return os.listdir(path.parent)
    except (OSError, ValueError):
        return []


def select(paths: Iterable[str | os.PathLike[str]], request: Request) -> dict[Path, Request]:
    """Each project's request. The include folders of `request` are relative to the current folder."""
    within: dict[Path, dict[str, None]] = {}
    for given in paths:
        root, path = locate(given)
        if suffix(path) in HEADER_SUFFIXES and os.path.isfile(given):
            raise UsageError(f"{given} is a header; name a file that includes it, or its folder")
        within.setdefault(root, {})[path] = None
    asked = {root / path for root, paths in within.items() for path in paths}
    within |= {root: {".": None} for root in within if not asked.isdisjoint(root.parents)}
    return {root: replace(rooted(request, root), paths=tuple(names)) for root, names in within.items()}


def rooted(request: Request, root: Path) -> Request:
    include = (Path(os.path.relpath(os.path.realpath(folder), root)) for folder in request.flags.include)
    return replace(request, flags=replace(request.flags, include=tuple(path.as_posix() for path in include)))


def with_nested(
    tops: Sequence[Project], known: Sequence[Project], scan: Callable[[Project], object]
) -> list[Project]:
    """`tops` and the projects inside them. Those that are not `known` are scanned, which finds theirs."""
    old = {project.root: project for project in known}
    found = {project.root: project for project in tops}
    waiting = list(tops)
    while waiting:
        project = waiting.pop(0)
        if old.get(project.root) is not project:
            scan(project)
        for inner in project.nested():
            if inner.root not in found:
                found[inner.root] = old.get(inner.root, inner)
                waiting.append(found[inner.root])
    return list(found.values())

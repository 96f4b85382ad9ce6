"""The folders that the daemon itself watches."""

import asyncio
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from clwatch.protocol import delta
from clwatch.protocol.settings import Request
from clwatch.protocol.snapshot import Snapshot
from clwatch.sources.files import Fence
from clwatch.sources.project import Project, project_root
from clwatch.sources.selection import select
from clwatch.sources.watcher import Watcher
from clwatchd.config import ProjectTable
from clwatchd.pipeline.owner import Owner
from clwatchd.pipeline.project import ActiveProject
from clwatchd.store.origins import Origins


def own_folders(folders: list[Path]) -> list[Project]:
    """Those on the command line are the user's own, and may include from anywhere."""
    return [Project(root, request) for root, request in select(folders, Request()).items()]


class ListedFolder(Project):
    """One in the configuration is shown to others, so nothing outside what that lists is read or served."""

    def __init__(self, name: str, table: ProjectTable) -> None:
        reason = f"outside the project's folder; the administrator can add to `projects.{name}.readable`"
        self.listed = fence = Fence.around((table.path, *table.readable), reason)
        folder = fence.folders[0]
        root = project_root(folder, fence)
        super().__init__(root, Request(paths=(folder.relative_to(root).as_posix(),)), lambda *_: fence, name)


class ServedProjects:
    def __init__(self, origins: Origins, on_change: Callable[[], None]) -> None:
        self._origins, self._on_change = origins, on_change
        self._loop = asyncio.get_running_loop()
        self._watcher: Watcher | None = None
        self._tops: dict[Project, Owner] = {}
        self._sources: dict[str, Project] = {}
        self.projects: dict[str, ActiveProject] = {}
        self.labels: dict[str, str] = {}
        """For each root, the name that an invite must give to read it."""

    async def watch(self, tops: dict[Project, Owner]) -> None:
        """Replaces the list. A project that stays on it keeps its results, unless it may now read less."""
        await self.stop_watching()
        fences = {root: self.fence(root) for root in self.projects}
        self._tops = tops
        for root, project in list(self.projects.items()):
            its = self._top_of(root)
            if not its or tops[its].name != project.owner or _is_narrower(self.fence(root), fences[root]):
                self.projects.pop(root).close()
                del self._sources[root]
        for top, owner in tops.items():
            self._add(top, top.snapshot, owner)
        self.labels = {root: its.snapshot.name for root in self.projects if (its := self._top_of(root))}
        self._on_change()
        if tops:
            self._watcher = Watcher(
                list(tops), lambda *news: self._loop.call_soon_threadsafe(self._take, *news)
            )

    async def stop_watching(self) -> None:
        if self._watcher:
            await asyncio.to_thread(self._watcher.close)
            self._watcher = None

    def fence(self, root: str) -> Fence | None:
        top = self._top_of(root)
        return top.listed if isinstance(top, ListedFolder) else None

    def admits(self, root: str, files: Mapping[str, str]) -> bool:
        """Whether an earlier build of a project may be shown, given its files' names and hashes.

        A file outside the fence does no harm if today's snapshot has the same in its place: the `#error`
        line that stands for it. Nor do the folders that a path passes through, whose names end with a slash.
        """
        if not (fence := self.fence(root)):
            return True
        today = self.projects[root].snapshot.files if root in self.projects else {}
        others = (
            (name, blob) for name, blob in files.items() if today.get(name) != blob and not name.endswith("/")
        )
        return all(fence.admits(self._origins.of(root, name, blob)) for name, blob in others)

    def _take(self, source: Project, snapshot: Snapshot) -> None:
        for project in (source, *source.nested()):
            if project.snapshot.root not in self.projects and (top := self._top_of(project.snapshot.root)):
                self.labels[project.snapshot.root] = top.snapshot.name
                self._add(project, replace(project.snapshot, scanned=False), self._tops[top])
                self._on_change()
        if snapshot.root in self.projects:
            self._sources[snapshot.root] = source
            if self.fence(snapshot.root):
                before = self.projects[snapshot.root].snapshot
                known = before.files if before.scanned else {}
                self._origins.note(snapshot.root, delta.changed(known, snapshot.files))
            self.projects[snapshot.root].update(snapshot)

    def _add(self, source: Project, first: Snapshot, owner: Owner) -> None:
        root, blobs = first.root, owner.store.blobs

        def fetch(project: Project, lacking: Iterable[str]) -> None:
            for blob in blobs.lacking(lacking):
                if (content := project.content(blob)) is not None:
                    blobs.put(content)

        async def supply(needed: Iterable[str]) -> None:
            if lacking := blobs.lacking(needed):
                async with blobs.intake:
                    await asyncio.to_thread(fetch, self._sources[root], lacking)

        self._sources[root] = source
        if root not in self.projects:
            admits = partial(self.admits, root) if self.fence(root) else None
            self.projects[root] = owner.project(supply, first, admits)

    def _top_of(self, root: str) -> Project | None:
        around = (top for top in self._tops if Path(root).is_relative_to(top.root))
        return max(around, key=lambda top: len(top.root.parts), default=None)


def _is_narrower(new: Fence | None, old: Fence | None) -> bool:
    return bool(new and not (old and all(map(new.admits, old.folders))))

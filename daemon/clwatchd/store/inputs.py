"""The key of a build."""

from clwatch.protocol.record import Record, digest
from clwatch.protocol.snapshot import is_waypoint
from clwatchd import running_code
from clwatchd.jobs import Recipe


class Inputs(Record):
    """All that decides what a build gives."""

    recipe: Recipe
    root: str
    files: dict[str, str]
    """Every file that it may read, and no other file is there when it is compiled."""

    def stem(self) -> str:
        """The key, but for the content of included files."""
        return digest(
            running_code.identity(),  # our own parsers and added options shape the result
            self.recipe,  # sources, defines, options, include path, target, and the toolchain's identity
            self.root,  # an absolute include resolves by it
            [self.files[source] for source in self.recipe.sources],
        )

    def key(self, stem: str, read: tuple[str, ...] | None = None) -> str:
        return digest(stem, self.relevant(read))

    def relevant(self, read: tuple[str, ...] | None) -> dict[str, str]:
        """Where it is known what the compiler read, only those files count, and any that could shadow one."""
        if read is None:
            return self.files
        # A link may have led to one of them under a name of its own. Waypoints themselves end in "".
        links = (path[:-1] for path in self.files if is_waypoint(path))
        names = {"", *(path.rpartition("/")[2] for path in (*read, *self.recipe.sources, *links))}
        return {path: blob for path, blob in self.files.items() if path.rpartition("/")[2] in names}

"""The keys of a `[programs.NAME]` table that say how to run its kernels."""

from clwatch.protocol.record import Table


class Launch(Table):
    kernel: str
    name: str = "default"


class Runs(Table):
    """The base of a program's table. Where several tables match one program, their
    lists are joined and their tables merged, key by key."""

    launch: tuple[Launch, ...] = ()

    def __bool__(self) -> bool:
        """Whether there is anything to run."""
        return bool(self.launch)

    def data_files(self) -> set[str]:
        """The files that running needs, as written: relative to the project."""
        return set()

    def only(self, kernels: tuple[str, ...]) -> "Runs":
        """What is left to run under `--kernel`."""
        return Runs(tuple(launch for launch in self.launch if launch.kernel in kernels))

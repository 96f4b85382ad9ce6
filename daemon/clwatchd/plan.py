"""From a snapshot to jobs. Pure."""

import contextlib
import itertools
import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from msgspec.structs import replace

from clwatch.protocol import limits, settings
from clwatch.protocol.errors import UsageError
from clwatch.protocol.expressions import evaluate
from clwatch.protocol.launch import Runs
from clwatch.protocol.record import Record, digest
from clwatch.protocol.report import Slot
from clwatch.protocol.settings import Flags
from clwatch.protocol.snapshot import Snapshot
from clwatchd.backends.interface import Toolchain
from clwatchd.catalog import Offer
from clwatchd.workers.jobs import Recipe


class Inputs(Record):
    """All that decides what a build gives."""

    recipe: Recipe
    root: str
    files: dict[str, str]
    """Every file that it may read, and no other file is there when it is compiled."""

    def stem(self) -> str:
        """The key, but for the content of included files."""
        return digest(
            release_identity(),  # our own parsers and added options shape the result
            self.recipe,  # sources, defines, options, include path, target, and the toolchain's identity
            self.root,  # an absolute include resolves by it
            sorted(self.files),  # a file that appears or goes changes what an include finds
            [self.files[source] for source in self.recipe.sources],
        )

    def key(self, stem: str, read: tuple[str, ...] | None = None) -> str:
        """With the files that the compiler is known to have read, the others do not count."""
        return digest(stem, self.files if read is None else {name: self.files.get(name) for name in read})


class Job(Record):
    slot: Slot
    variant: dict[str, str]
    toolchain: Toolchain
    inputs: Inputs
    runs: Runs
    """Empty unless the kernels are to be run."""
    data: dict[str, str]
    reference: Inputs | None
    """The first variant, when this is another that is run."""


@cache
def release_identity() -> str:
    """The code itself, since two installs from git may carry one version number."""
    import clwatch.protocol

    folders = (Path(__file__).parent, Path(clwatch.protocol.__file__).parent)
    return digest([path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))])


def wanted_targets(snapshot: Snapshot, program: str) -> tuple[str, ...]:
    if own := snapshot.programs[program].target:
        return (own,)
    tables = settings.program_tables(snapshot.config, program)
    return settings.target_names(snapshot.config, snapshot.request, tables)


def jobs(snapshot: Snapshot, name: str, offer: Offer, *, may_run: bool) -> Iterator[Job]:
    """One program's jobs for one target."""
    program, request, target = snapshot.programs[name], snapshot.request, offer.target
    tables = settings.program_tables(snapshot.config, name)
    flags = settings.flags_for(snapshot.config, request, tables, (offer.name, target.vendor, *target.aliases))
    folders = settings.search_path(program.sources, flags)
    files = snapshot.files if program.open_ended else {path: snapshot.files[path] for path in program.reads}
    runs = settings.runs_for(tables if may_run and request.run and target.live else [])
    runs = runs.only(request.kernels) if request.kernels else runs
    data = {path: snapshot.data[path] for path in runs.data_files() if path in snapshot.data}
    first = None
    for defines in _variants(name, flags):
        recipe = Recipe(
            target, program.language, program.sources, defines, flags.options, folders, program.open_ended
        )
        inputs = Inputs(recipe, snapshot.root, files)
        variant = {define: defines[define] for define in flags.varied}
        slot = Slot.of(name, offer.name, variant)
        yield Job(slot, variant, offer.toolchain, inputs, runs, data, first if runs else None)
        first = first or inputs


def baselines(snapshot: Snapshot, own: list[Job], offer: Offer) -> list[Job | None]:
    """For each of one program's jobs, the baseline's for the same slot. It is run with today's launches."""
    old, name = snapshot.baseline, own[0].slot.program
    found = {}
    if old and name in old.programs:
        with contextlib.suppress(
            UsageError
        ):  # a baseline that cannot be planned is as one that fails to build
            found = {job.slot: job.inputs for job in jobs(old, name, offer, may_run=False)}
    return [replace(job, inputs=found[job.slot]) if job.slot in found else None for job in own]


def _variants(program: str, flags: Flags) -> list[dict[str, str]]:
    choices = [dict.fromkeys(values) for values in flags.defines.values()]
    if (count := math.prod(map(len, choices))) > limits.VARIANTS:
        raise UsageError(f"{program}: its defines make {count} variants, and the limit is {limits.VARIANTS}")
    variants = (dict(zip(flags.defines, values, strict=True)) for values in itertools.product(*choices))
    try:
        allowed = [defines for defines in variants if all(evaluate(rule, defines) for rule in flags.where)]
    except UsageError as error:
        raise UsageError(f"{settings.CONFIG_NAME}: `where` for {program}: {error}") from None
    if not allowed:
        raise UsageError(
            f"{settings.CONFIG_NAME}: no variant of {program} satisfies {' and '.join(flags.where)}"
        )
    return allowed

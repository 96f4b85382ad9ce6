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
from clwatch.protocol.snapshot import Original, Snapshot
from clwatch.protocol.target import Target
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
            [self.files[source] for source in self.recipe.sources],
        )

    def key(self, stem: str, read: tuple[str, ...] | None = None) -> str:
        return digest(stem, self.relevant(read))

    def relevant(self, read: tuple[str, ...] | None) -> dict[str, str]:
        """Where it is known what the compiler read, only those files count, and any that could shadow one."""
        if read is None:
            return self.files
        names = {path.rpartition("/")[2] for path in (*read, *self.recipe.sources)}
        return {path: blob for path, blob in self.files.items() if path.rpartition("/")[2] in names}


class Baseline(Record):
    """What to compare with, in place of the previous good build. It is run with today's launches."""

    name: str
    inputs: Inputs | None
    """None if it has no such program or variant."""


class Job(Record):
    slot: Slot
    variant: dict[str, str]
    toolchain: Toolchain
    inputs: Inputs
    runs: Runs
    """Empty unless the kernels are to be run."""
    data: dict[str, str]
    first_variant: Inputs | None
    """When this is another, and is run: a change to the first changes what its output must equal."""
    baseline: Baseline | None = None
    launches: Runs = Runs()
    """All that are configured, whether or not they are run."""


@cache
def release_identity() -> str:
    """The code itself, since two installs from git may carry one version number."""
    import clwatch.protocol

    folders = (Path(__file__).parent, Path(clwatch.protocol.__file__).parent)
    return digest([path.read_bytes() for folder in folders for path in sorted(folder.rglob("*.py"))])


def wanted_targets(snapshot: Snapshot, program: str) -> tuple[str, ...]:
    tables = settings.program_tables(snapshot.config, program)
    return settings.target_names(snapshot.config, snapshot.request, tables)


def loads_on(written_for: str, device: Target) -> bool:
    """Whether a live device can load what was written for an offline target. Any NVIDIA GPU tries PTX."""
    if written_for.startswith("sm_"):
        return device.live and device.vendor == "nvidia"
    return (
        device.live and device.vendor == "amd" and written_for.removesuffix("-wave64") in device.description
    )


def jobs(snapshot: Snapshot, name: str, offer: Offer, *, may_run: bool) -> list[Job]:
    """One program's jobs for one target."""
    program = snapshot.programs[name]
    if program.original:
        return [_edited(snapshot, name, program.original, offer, may_run)]
    own = list(_variant_jobs(snapshot, name, offer, may_run))
    if not (old := snapshot.baseline):
        return own
    found = {}
    with contextlib.suppress(UsageError):  # a baseline that cannot be planned is as one that fails to build
        found = (
            {job.slot: job.inputs for job in _variant_jobs(old, name, offer, False)}
            if name in old.programs
            else {}
        )
    return [
        replace(job, baseline=Baseline(snapshot.request.baseline or "", found.get(job.slot))) for job in own
    ]


def _edited(snapshot: Snapshot, name: str, original: Original, offer: Offer, may_run: bool) -> Job:
    """Built and launched as its original is, unless it has launches of its own."""
    request = replace(snapshot.request, flags=original.flags)
    was = replace(snapshot, programs={original.name: original.program}, request=request)
    model = next(_variant_jobs(was, original.name, offer, may_run))
    language = snapshot.programs[name].language
    recipe = replace(model.inputs.recipe, language=language, sources=(name,), open_ended=False)
    runs, data = _runs(snapshot, name, offer, may_run)
    return replace(
        model,
        slot=Slot.of(name, offer.name, {}),
        variant={},
        inputs=Inputs(recipe, snapshot.root, {name: snapshot.files[name]}),
        runs=runs or model.runs,
        data=data if runs else model.data,
        baseline=Baseline(original.name, model.inputs),
    )


def _variant_jobs(snapshot: Snapshot, name: str, offer: Offer, may_run: bool) -> Iterator[Job]:
    program, target = snapshot.programs[name], offer.target
    tables = settings.program_tables(snapshot.config, name)
    labels = (offer.name, target.vendor, *target.aliases)
    flags = settings.flags_for(snapshot.config, snapshot.request, tables, labels)
    folders = settings.search_path(program.sources, flags)
    files = snapshot.files if program.open_ended else {path: snapshot.files[path] for path in program.reads}
    runs, data = _runs(snapshot, name, offer, may_run)
    first, launches = None, settings.runs_for(tables)
    for defines in _variants(name, flags):
        recipe = Recipe(
            target, program.language, program.sources, defines, flags.options, folders, program.open_ended
        )
        inputs = Inputs(recipe, snapshot.root, files)
        variant = {define: defines[define] for define in flags.varied}
        slot = Slot.of(name, offer.name, variant)
        yield Job(slot, variant, offer.toolchain, inputs, runs, data, first if runs else None, None, launches)
        first = first or inputs


def _runs(snapshot: Snapshot, name: str, offer: Offer, may_run: bool) -> tuple[Runs, dict[str, str]]:
    request = snapshot.request
    if not (may_run and request.run and offer.target.live):
        return Runs(), {}
    runs = settings.runs_for(settings.program_tables(snapshot.config, name))
    runs = runs.only(request.kernels) if request.kernels else runs
    return runs, {path: snapshot.data[path] for path in runs.data_files() if path in snapshot.data}


def _variants(program: str, flags: Flags) -> list[dict[str, str]]:
    choices = [dict.fromkeys(values) for values in flags.defines.values()]
    if (count := math.prod(map(len, choices))) > limits.VARIANTS:
        raise UsageError(
            f"{settings.CONFIG_NAME}: the defines of {program} make {count} variants, "
            f"and the limit is {limits.VARIANTS}"
        )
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

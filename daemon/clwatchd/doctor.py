"""Answers `clwatch doctor`: loads every driver and toolchain anew, and builds a test kernel with each.

Each has a worker of its own and nothing comes from the cache, so a broken one hides no other, and one that
broke since the last build is noticed.
"""

import asyncio
import logging
import os
import platform
from collections.abc import Awaitable
from pathlib import Path

from msgspec.structs import replace

from clwatch.protocol.checkup import Check
from clwatch.protocol.errors import ClwatchError
from clwatch.protocol.record import Record, sha256
from clwatch.protocol.target import Target
from clwatch.protocol.version import RELEASE
from clwatchd import backends, driver_checks, seat
from clwatchd import toolchain as embedded
from clwatchd.backends.interface import Toolchain
from clwatchd.backends.opencl import icd
from clwatchd.workers.jobs import BuildJob, Built, Ready, Recipe, Tree
from clwatchd.workers.process import Gave, Worker, WorkerError
from clwatchd.workshop import Workshop

log = logging.getLogger(__name__)

_KERNEL = b"kernel void test(global float *x) { x[get_global_id(0)] = sqrt(x[0]); }\n"
_BUILD_SECONDS = 60
_FETCH = "`clwatchd toolchain install`"


class _Visit(Record):
    checks: list[Check]
    ready: Ready | None = None
    """None if it did not load."""


async def examine(workshop: Workshop, owner: str) -> tuple[Check, ...]:
    families = (backends.LIVE, *backends.OFFLINE)
    try:
        with seat.scratch(workshop.config.state) as scratch:
            doctor = _Doctor(workshop, owner, scratch)
            visits = await asyncio.gather(*(_whatever(family, doctor.family(family)) for family in families))
    except OSError as error:
        remedy = "free some space in the temporary folder, or set TMPDIR"
        return (Check("daemon", "workers", "broken", f"have no scratch folder: {error}", remedy=remedy),)
    loaded = [visit.ready for found in visits for visit in found if visit.ready]
    detail = f"release {RELEASE} on Python {platform.python_version()}, as {workshop.config.name}"
    return (
        Check("daemon", "clwatchd", "ok", detail),
        *([_confinement(loaded)] if loaded else []),
        *(check for found in visits for visit in found for check in visit.checks),
        _embedded(),
    )


class _Doctor:
    def __init__(self, workshop: Workshop, owner: str, scratch: Path) -> None:
        self._scratch = scratch
        self._workshop, self._ticket = workshop, workshop.scheduler.ticket(owner)

    async def family(self, name: str) -> list[_Visit]:
        backend = backends.backend(name)
        toolchains = await asyncio.to_thread(backend.locate)
        if name == backends.LIVE:
            return await self._drivers(toolchains)
        if not toolchains:
            check = Check("toolchain", name, "absent", "not installed", remedy=_installing(backend.INSTALL))
            return [_Visit([check])]
        return await asyncio.gather(*(self._toolchain(one) for one in toolchains))

    async def _drivers(self, toolchains: list[Toolchain]) -> list[_Visit]:
        entries = await asyncio.to_thread(icd.entries)
        present = [one for one in toolchains if os.path.isfile(one.location)]  # the entries tell of the rest
        visits = await asyncio.gather(*(self._driver(one, entries) for one in present))
        targets = [target for visit in visits if visit.ready for target in visit.ready.targets]
        system = [one.location for one in present if one.origin == "system"]
        checks = [
            *driver_checks.of_entries(entries),
            *driver_checks.of_unlisted(entries, system),
            *driver_checks.of_idle_gpus({target.vendor for target in targets}),
        ]
        if not any(target.kind == "cpu" for target in targets) and not embedded.installed():
            checks.append(Check("device", "cpu", "absent", "no driver offers the CPU", remedy=_FETCH))
        return [*visits, _Visit(checks)]

    async def _driver(self, one: Toolchain, entries: list[icd.Entry]) -> _Visit:
        origins = [entry.origin for entry in entries if entry.library == one.location]
        name = os.path.basename(one.location).partition(".")[0]
        remedy = _reinstalling(one) + "".join(f", or remove {origin}" for origin in origins[:1])
        driver = Check("driver", name, "ok", "", origin=one.origin, location=one.location)
        ready, trials = await self._try(one)
        if isinstance(ready, str):
            return _Visit([replace(driver, state="broken", detail=ready, remedy=remedy)])
        named = "".join(f"; named by {origin}" for origin in origins[:1])
        count = {0: "loads, and finds no device", 1: "1 device"}.get(len(trials), f"{len(trials)} devices")
        checks = [replace(driver, detail=count + named, version=next((t.compiler for t in trials), None))]
        for target, built in trials.items():
            device = Check("device", target.name, "ok", target.description, target.compiler, one.origin)
            device = _judged(device, built, "builds a test kernel", remedy)
            if reason := self._workshop.devices.set_aside.get(target.device):
                cure = "see `dmesg`; the daemon takes the device back once it answers"
                device = replace(device, state="broken", detail=f"set aside: {reason}", remedy=cure)
            checks.append(device)
        return _Visit(checks, ready)

    async def _toolchain(self, one: Toolchain) -> _Visit:
        check = Check("toolchain", one.backend, "ok", "", origin=one.origin, location=one.location)
        install = _installing(backends.backend(one.backend).INSTALL)
        remedy = install if one.origin == "system" else _reinstalling(one)
        ready, trials = await self._try(one)
        if isinstance(ready, str):
            return _Visit([replace(check, state="broken", detail=ready, remedy=remedy)])
        for target, built in trials.items():
            count = f"{len(ready.targets)} target{'s' * (len(ready.targets) > 1)}"
            check = replace(check, detail=count, version=target.compiler)
            check = _judged(check, built, f"builds a test kernel for {target.name}", remedy)
        return _Visit([check], ready)

    async def _try(self, one: Toolchain) -> tuple[Ready | str, dict[Target, Built | str]]:
        """Every device, or one offline target. A string says why there is no answer."""
        async with self._workshop.scheduler.core(self._ticket):
            worker = Worker(one, self._scratch)
            try:
                await worker.start()
                ready, trials = worker.ready, dict[Target, Built | str]()
                for target in [target for target in ready.targets if target.live] or ready.targets[:1]:
                    if not worker.alive:  # it went with the device before
                        worker = Worker(one, self._scratch)
                        await worker.start()
                    trials[target] = await _build(worker, target)
            except (WorkerError, OSError) as error:
                return _reason("loading it", error), {}
            finally:
                await worker.kill()
        return ready, trials


async def _build(worker: Worker, target: Target) -> Built | str:
    tree = Tree("/doctor", {"test.cl": sha256(_KERNEL)}, {sha256(_KERNEL): _KERNEL})
    worker.send(BuildJob(Recipe(target, "opencl", ("test.cl",), {}, (), ()), tree))
    try:
        while (built := await worker.receive(Built, _BUILD_SECONDS)).status == "partial":
            pass
    except WorkerError as error:
        await worker.kill()
        return _reason("the compiler", error)
    return built


def _judged(check: Check, built: Built | str, success: str, remedy: str) -> Check:
    if isinstance(built, str) or built.status != "ok" or not built.kernels:
        errors = [built] if isinstance(built, str) else [one.message for one in built.diagnostics]
        reason = next(iter(errors), "the compiler lists no kernel")
        return replace(
            check, state="broken", detail=f"{check.detail}; a test build fails: {reason}", remedy=remedy
        )
    check = replace(check, detail=f"{check.detail}; {success}")
    if lacking := next((name for name in ("isa", "il") if name in built.missing), None):
        # The back ends' reasons end with what to do, where anything can be done.
        reason, _, cure = built.missing[lacking].rpartition("; ")
        detail = f"{check.detail}, but gives no {lacking.upper()}: {reason or cure}"
        return replace(check, state="warning", detail=detail, remedy=cure if reason else None)
    return check


def _confinement(loaded: list[Ready]) -> Check:
    if reason := next((ready.unconfined for ready in loaded if ready.unconfined), None):
        detail = f"not confined, so jobs are taken only from the daemon's own user: {reason}"
        remedy = "to take others' jobs, use Linux with Landlock on (`cat /sys/kernel/security/lsm`) and libseccomp2"
        return Check("daemon", "workers", "warning", detail, remedy=remedy)
    return Check("daemon", "workers", "ok", "confined")


def _embedded() -> Check:
    check = Check("toolchain", "embedded", "ok", "", origin="embedded", location=str(embedded.prefix()))
    if embedded.installed():
        return replace(check, detail=", ".join(name.replace("==", "") for name in embedded.PACKAGES))
    return replace(
        check, state="absent", detail="not fetched yet; it serves cpu, gfx* and spirv", remedy=_FETCH
    )


def _installing(advice: str) -> str:
    return advice if advice.startswith("run ") else f"install {advice}"


def _reinstalling(one: Toolchain) -> str:
    return "reinstall it" if one.origin == "system" else f"delete {embedded.prefix()}, then run {_FETCH}"


def _reason(subject: str, error: Exception) -> str:
    return (
        str(error)
        if isinstance(error, Gave)
        else f"{subject} {'failed: ' * isinstance(error, OSError)}{error}"
    )


async def _whatever(family: str, visits: Awaitable[list[_Visit]]) -> list[_Visit]:
    try:
        return await visits
    except (
        Exception
    ) as error:  # a fault of ours must not hide the other families, or leave the client waiting
        if not isinstance(error, ClwatchError | OSError):
            log.exception("examining %s", family)
        return [_Visit([Check("toolchain", family, "broken", f"cannot be examined: {error!r}")])]

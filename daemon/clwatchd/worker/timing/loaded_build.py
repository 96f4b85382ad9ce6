"""One of a job's builds, loaded on the device: its kernels and the meaning of its type names."""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from functools import cached_property, partial
from pathlib import Path

from msgspec.structs import replace

from clwatch.config.cases import LaunchError, MisfitError
from clwatch.languages import LANGUAGES
from clwatch.protocol.errors import ClwatchError, suggest
from clwatch.protocol.launch import Value
from clwatch.protocol.record import digest, sha256
from clwatch.protocol.report import Kernel
from clwatchd.jobs import Executable, RunJob
from clwatchd.worker.device import Module
from clwatchd.worker.staging import Stage, prelude
from clwatchd.worker.timing import layouts
from clwatchd.worker.timing.contents import Files
from clwatchd.worker.timing.harness import Harness
from clwatchd.worker.unit import Unit


class LoadedBuild:
    def __init__(self, harness: Harness, unit: Unit, job: RunJob, executable: Executable, role: str) -> None:
        self.harness = harness
        self.role = role
        self.executable = executable
        self.runs = job.runs if executable.runs is None else executable.runs
        self.files = Files(job.data | executable.data)
        self.binary_sha256 = sha256(executable.binary)
        self._unit, self._job = unit, job
        self._recipe = executable.source.recipe if executable.source else job.recipe

    def figures(self, name: str) -> Kernel:
        kernels = self.executable.kernels
        if name not in kernels:
            hint = suggest(name, kernels) or f"; it has {', '.join(list(kernels)[:20]) or 'none'}"
            raise MisfitError(f"the program has no kernel {name}{hint}")
        return kernels[name]

    @cached_property
    def module(self) -> Module:
        """Of the very binary that was published."""
        language = self._recipe.language
        options = LANGUAGES[language].options(tuple(one for one in self._recipe.options if one[:2] != "-U"))
        binary = replace(self._unit, language="binary", text=self.executable.binary, options=options)
        with self.loading():
            load = partial(self.harness.device.load, binary, language)
            return self.harness.modules.get((self.binary_sha256, options, language), load)

    @contextlib.contextmanager
    def loading(self) -> Iterator[None]:
        try:
            yield
        except (ClwatchError, self.harness.device.error) as error:
            raise LaunchError(f"the driver does not load the binary: {error}") from None

    def type(self, name: str, value: Value) -> layouts.Type:
        if (known := layouts.builtin(name)) is not None:
            return known
        named = layouts.listed(value)

        def learn() -> layouts.Type:
            with self._source() as unit:
                if not unit.is_source:
                    raise MisfitError(f"without OpenCL source {name} is unknown; give a built-in `type`")
                return layouts.learn(name, named, unit.text, partial(self.harness.device.evaluate, unit))

        # An older build is known by its binary, and keeps what was learnt when it was the current one.
        key = (self.binary_sha256, digest(self.executable.defines, self._recipe.options), name, named)
        if self.role != "current":
            return self.harness.types.get(key, learn)
        found = self.harness.types.get((key, digest(self._job.tree.files)), learn)
        self.harness.types.get(key, lambda: found)
        return found

    @contextlib.contextmanager
    def _source(self) -> Iterator[Unit]:
        if source := self.executable.source:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(os.getcwd()):
                yield Stage(Path(folder)).enter(source.recipe, source.tree)
        elif self.executable.defines == self._recipe.defines:
            yield self._unit
        else:
            start = prelude(self.executable.defines, self._recipe.options)
            yield replace(self._unit, text=start + b"\n\n" + self._unit.text.partition(b"\n\n")[2])

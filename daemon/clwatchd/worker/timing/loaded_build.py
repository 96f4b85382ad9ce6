"""One of a job's builds, loaded on the harness: its kernels and the meaning of its type names."""

import contextlib
import itertools
import os
import re
import tempfile
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import pyopencl as cl
from msgspec.structs import replace

from clwatch.config.cases import LaunchError, MisfitError
from clwatch.languages.binaries import POCL
from clwatch.protocol.errors import ClwatchError, suggest
from clwatch.protocol.launch import Value
from clwatch.protocol.record import digest, sha256
from clwatch.protocol.report import Kernel
from clwatchd.jobs import Executable, RunJob
from clwatchd.worker.backends.interface import Unit
from clwatchd.worker.staging import Stage
from clwatchd.worker.timing import layouts
from clwatchd.worker.timing.contents import Files
from clwatchd.worker.timing.harness import Harness

# How PoCL's binaries, cubins and PTX show variables, for drivers that do not count those of a binary.
_VARIABLES = re.compile(rb"pocl\.gvar\.init|\.nv\.global|\n(?:\.visible )?\.global \.align")
# PoCL 3 keeps them in a kernel's shared object, which it opens once for each distinct binary.
_IN_SHARED_OBJECT = re.compile(rb"\0\.(?:bss|data)\0")
_LOADS = itertools.count()


class LoadedBuild:
    def __init__(self, harness: Harness, unit: Unit, job: RunJob, executable: Executable, role: str) -> None:
        self.harness = harness
        self.role = role
        self.executable = executable
        self.runs = job.runs if executable.runs is None else executable.runs
        self.files = Files(job.data | executable.data)
        self.binary_sha256 = sha256(executable.binary)
        self._unit = unit
        self._options = executable.source.recipe.options if executable.source else unit.options
        self._files = job.tree.files
        self._own_defines = executable.defines == job.current.defines

    def figures(self, name: str) -> Kernel:
        kernels = self.executable.kernels
        if name not in kernels:
            hint = suggest(name, kernels) or f"; it has {', '.join(list(kernels)[:20]) or 'none'}"
            raise MisfitError(f"the program has no kernel {name}{hint}")
        return kernels[name]

    def program(self) -> cl.Program:
        """From the very binary that was published. One with variables is loaded anew, which resets them."""
        return self._load(fresh=self.has_variables)

    def kernel(self, program: cl.Program, name: str) -> cl.Kernel:
        with _loading():
            return cl.Kernel(program, name)

    @cached_property
    def has_variables(self) -> bool:
        """Whether it has program-scope or `static` variables, which keep their values from run to run."""
        source = self.executable.source
        language = source.recipe.language if source else self._unit.language
        versions = [option for option in self._options if option.startswith("-cl-std=")]
        if language == "opencl" and (not versions or versions[-1].startswith("-cl-std=CL1")):
            return False  # they came with OpenCL C 2.0
        with contextlib.suppress(cl.Error):
            size = cl.program_build_info.GLOBAL_VARIABLE_TOTAL_SIZE
            if self._load(fresh=False).get_build_info(self.harness.device, size):  # type: ignore[no-untyped-call]
                return True
        return bool(_VARIABLES.search(self.executable.binary)) or self._keeps_them_open

    @cached_property
    def _keeps_them_open(self) -> bool:
        binary = self.executable.binary
        return (
            binary.startswith(POCL)
            and not _VARIABLES.search(binary)
            and bool(_IN_SHARED_OBJECT.search(binary))
        )

    def _load(self, *, fresh: bool) -> cl.Program:
        binary = replace(self._unit, language="binary", text=self.executable.binary, options=self._options)
        with _loading():
            if fresh and self._keeps_them_open:
                binary = replace(binary, text=binary.text + b"%d" % next(_LOADS))
            if fresh:
                return self.harness.compiler.program(binary)
            return self.harness.program((self.binary_sha256, self._options), lambda: binary)

    def type(self, name: str, value: Value) -> layouts.Type:
        if (known := layouts.builtin(name)) is not None:
            return known
        named = layouts.listed(value)

        def learn() -> layouts.Type:
            with self._source() as unit:
                if not unit.is_source:
                    raise MisfitError(f"without OpenCL source {name} is unknown; give a built-in `type`")
                return layouts.learn(name, named, unit.text, lambda text, n: self._probe(unit, text, n))

        # An older build is known by its binary, and keeps what was learnt when it was the current one.
        key = (self.binary_sha256, digest(self.executable.defines), name, named)
        if self.role != "current":
            return self.harness.type(key, learn)
        found = self.harness.type((key, digest(self._files)), learn)
        self.harness.type(key, lambda: found)
        return found

    @contextlib.contextmanager
    def _source(self) -> Iterator[Unit]:
        if source := self.executable.source:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(os.getcwd()):
                yield Stage(Path(folder)).enter(source.recipe, source.tree)
        elif self._own_defines:
            yield self._unit
        else:  # the defines are the text's first paragraph
            defines = "".join(f"#define {name} {value}\n" for name, value in self.executable.defines.items())
            yield replace(self._unit, text=defines.encode() + self._unit.text.partition(b"\n\n")[2])

    def _probe(self, unit: Unit, text: str, count: int) -> list[int]:
        harness = self.harness
        options = tuple(option for option in unit.options if option != "-Werror")
        program = harness.compiler.program(replace(unit, text=unit.text + text.encode(), options=options))
        answers = cl.Buffer(harness.context, cl.mem_flags.WRITE_ONLY, 4 * count)
        kernel = cl.Kernel(program, "clwatch_probe")
        kernel.set_arg(0, answers)
        cl.enqueue_nd_range_kernel(harness.queue, kernel, (1,), (1,))
        return [int(answer) for answer in harness.read(answers, 0, 4 * count).view(np.uint32)]


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    try:
        yield
    except (ClwatchError, cl.Error) as error:
        raise LaunchError(f"the driver does not load the binary: {error}") from None

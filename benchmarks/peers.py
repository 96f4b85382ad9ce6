"""What people do without clwatch, each set up to be as fast as it can be."""

import shlex
import subprocess
import sys
import time
from pathlib import Path

import corpus

# Reads a file's name, builds it, and prints the seconds at which each artifact was in hand.
_PYOPENCL = """
import os, subprocess, sys, tempfile, time
os.environ.update(PYOPENCL_NO_CACHE="1", CUDA_CACHE_DISABLE="1", POCL_CACHE_DIR=tempfile.mkdtemp(dir="."))
from pathlib import Path
from clwatchd.worker.backends.opencl import icd
icd.select(sys.argv[1], Path(tempfile.mkdtemp(dir=".")))
import pyopencl as cl
context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
device = context.devices[0]
cl.Program(context, "kernel void warm(global float *x) { x[0] = sqrt(x[1]); }").build().binaries
print(flush=True)
for line in sys.stdin:
    source, began, times = Path(line.strip()), time.perf_counter(), []
    binary = cl.Program(context, source.read_text()).build(["-I", str(source.parent)]).binaries[0]
    if "NVIDIA" in device.vendor:
        Path("k.ptx").write_bytes(binary.rstrip(b"\\0"))
        arch = f"sm_{device.compute_capability_major_nv}{device.compute_capability_minor_nv}"
        subprocess.run(["ptxas", "-v", "-arch", arch, "k.ptx", "-o", "k.cubin"], check=True, capture_output=True)
        times.append(time.perf_counter() - began)
        subprocess.run(["nvdisasm", "k.cubin"], check=True, capture_output=True)
    print(*times, time.perf_counter() - began, flush=True)
"""


def seconds(command: list[str | Path], **options: object) -> float:
    began = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True, **options)
    return time.perf_counter() - began


def clang(chip: str) -> list[str]:
    prefix = corpus.peers()
    return [
        *(f"{prefix}/bin/clang-19", "-x", "cl", "-cl-std=CL1.2", "-O3", "-w", "-target", "amdgcn-amd-amdhsa"),
        *(f"-mcpu={chip}", f"--rocm-device-lib-path={prefix}/lib/amdgcn/bitcode", f"-B{prefix}/bin"),
    ]


def bare_clang(source: Path, scratch: Path) -> float:
    """ISA alone: nothing is watched, linked or sent."""
    return seconds([*clang("gfx1100"), "-S", source, "-o", scratch / "bare.s"])


def chain(source: Path, chip: str, stem: Path) -> str:
    """The core of what Radeon GPU Analyzer runs for one target: a code object, IL, ISA and figures."""
    tools, file, out = corpus.peers() / "bin", shlex.quote(str(source)), shlex.quote(str(stem))
    compile_ = f"{shlex.join(clang(chip))} {file}"
    return (
        f"{compile_} -o {out}.bin && {compile_} -S -emit-llvm -o {out}.ll"
        f" && {tools}/llvm-objdump -d {out}.bin > {out}.isa && {tools}/llvm-readobj --notes {out}.bin > {out}.txt"
    )


def watched_chain(source: Path, work: Path, mirror: Path) -> subprocess.Popen[bytes]:
    """The chain under watchexec, with no debounce, then rsync. `zz-source` arrives last."""
    tools = corpus.peers() / "bin"
    work.mkdir()
    steps = chain(source, "gfx1100", work / "k")
    script = f"cp {source} {work}/zz-source && {steps} && {tools}/rsync -aI {work}/ {mirror}"
    command = [
        tools / "watchexec",
        "-q",
        "--debounce",
        "0ms",
        "-w",
        source.parent,
        "--shell",
        "sh",
        "--",
        script,
    ]
    return subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)


def make_chain(sources: list[Path], chips: tuple[str, ...], work: Path, cores: int) -> float:
    rules = {
        f"{source.stem}-{chip}": chain(source, chip, work / f"{source.stem}-{chip}")
        for source in sources
        for chip in chips
    }
    text = f"all: {' '.join(rules)}\n" + "".join(f"{name}:\n\t{recipe}\n" for name, recipe in rules.items())
    work.mkdir()
    (work / "Makefile").write_text(text)
    return seconds(["make", f"-j{cores}", "-C", work])


class WarmPyopencl:
    """A process with a context open and a first build behind it."""

    def __init__(self, driver: str, work: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-W", "ignore", "-c", _PYOPENCL, driver],
            cwd=work,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self._process.stdout.readline()

    def build(self, source: Path) -> list[float]:
        """Seconds to the binaries, or on NVIDIA to ptxas's figures and then to nvdisasm's SASS."""
        print(source, file=self._process.stdin, flush=True)
        return [float(word) for word in self._process.stdout.readline().split()]

    def close(self) -> None:
        self._process.communicate()

"""NVIDIA's OpenCL compiler, called as its driver calls it. It needs no GPU.

NVIDIA does not document these entry points, so a test build must succeed before any result is believed.
"""

import ctypes
import os
import re

from msgspec.structs import replace

from clwatch.languages import LANGUAGES
from clwatch.protocol.errors import UnavailableError
from clwatchd.toolchains import nvidia
from clwatchd.worker.analysis.ptx import Module
from clwatchd.worker.backends.interface import Build
from clwatchd.worker.unit import Unit

LINES_OPTION = "-nv-line-info"
OPTIONS = (LINES_OPTION,)
"""What clwatch adds to the user's options, with a driver and without one."""
LINES_FAULT = "Broken module found"
"""Asked for source lines, it breaks on some functions that it inlines, such as CLBlast's and pyFAI's."""
WITHOUT_LINES = {"lines": f"with {LINES_OPTION}, NVIDIA's compiler fails on this program"}

# The driver's default language is OpenCL C 3.0, and it leaves the format of image stores to the GPU.
_DRIVERS_OPTIONS = ("-cl-nv-cstd=CL3.0", "-nv-m64", "-cl-nv-use-sust-p", "-cl-nv-arch")
_ENTRY_POINTS = ("NvCliCompileProgram", "NvCliCompileLogFree", "NvCliCompiledProgramFree")
_UNKNOWN_CHIP = re.compile(r"libnvvm : error: -arch=compute_\w+ is an unsupported option")


class _SymbolInfo(ctypes.Structure):
    """`Dl_info`."""

    _fields_ = (("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3))


class Nvvm:
    def __init__(self) -> None:
        """Raises UnavailableError."""
        try:
            library = _library()
            self._compile, self._free_log, self._free_ptx = (getattr(library, name) for name in _ENTRY_POINTS)
        except (OSError, AttributeError) as error:
            raise UnavailableError(
                f"OpenCL source needs NVIDIA's compiler ({error}); install {nvidia.GET_COMPILER}"
            ) from error
        info = _SymbolInfo()
        ctypes.CDLL(None).dladdr(self._compile, ctypes.byref(info))
        self.path: str = os.path.realpath(os.fsdecode(info.file))
        release = re.search(r"\.so\.(\d{3}[\d.]*)$", self.path)
        self.name = "NVIDIA's OpenCL compiler" + (f" {release[1]}" if release else "")
        self._is_proved = False

    def translate(self, unit: Unit) -> Build:
        """As a driver's own build: the raw log, and PTX for `program.bin`. Raises UnavailableError."""
        if not self._is_proved:
            self._prove(unit)
        made = self._translate(unit)
        if made.status == "error" and LINES_FAULT in made.log:
            return replace(self._translate(unit, added=()), missing=WITHOUT_LINES)
        return made

    def _prove(self, unit: Unit) -> None:
        made = self._translate(replace(unit, text=LANGUAGES["opencl"].sample, options=(), include_dirs=()))
        if not Module(made.files.get("program.bin", b"")).kernels:
            reason = made.log.strip().partition("\n")[0] or "it gives no kernel"
            raise UnavailableError(
                f"{self.path} fails a test build ({reason}); install {nvidia.GET_COMPILER}"
            )
        self._is_proved = True

    def _translate(self, unit: Unit, added: tuple[str, ...] = OPTIONS) -> Build:
        # The driver keeps this one for ptxas. Its own options come last, and so win over the user's.
        given = (option for option in unit.options if not option.startswith("-cl-nv-opt-level="))
        options = (*given, *added, "-cl-kernel-arg-info", *_DRIVERS_OPTIONS, unit.target.name)
        words = " ".join((*options, *(f"-I{folder}" for folder in unit.include_dirs))).encode()
        text, length = ctypes.c_char_p(unit.text), ctypes.c_size_t(len(unit.text))
        log, ptx = ctypes.c_char_p(), ctypes.c_char_p()
        failed = self._compile(
            ctypes.byref(text), 1, ctypes.byref(length), words, ctypes.byref(log), ctypes.byref(ptx)
        )
        said, code = (log.value or b"").decode(errors="replace").strip(), ptx.value or b""
        for free, pointer in ((self._free_log, log), (self._free_ptx, ptx)):
            if pointer:
                free(pointer)
        if failed and _UNKNOWN_CHIP.match(said):
            raise UnavailableError(
                f"{self.name} does not know {unit.target.name}; install a driver that supports this chip, "
                f"or put its {nvidia.COMPILER} in LD_LIBRARY_PATH. PTX and cubins build without it"
            )
        if failed:
            return Build("error", said + "\n", added_options=added)
        return Build("partial", said and said + "\n", files={"program.bin": code}, added_options=added)


def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL(nvidia.COMPILER)
    except OSError:
        if os.path.isfile(nvidia.DEBIAN_COMPILER):
            return ctypes.CDLL(nvidia.DEBIAN_COMPILER)
        raise

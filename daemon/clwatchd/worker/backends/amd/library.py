"""AMD's device library, pruned to the built-ins in use.

Loading the whole library is two thirds of a small build. comgr links it after the first round of
optimisation, so linking a copy of the needed functions as the second round starts gives the same code.

- Optimising introduces built-ins (`powr`, `sincos`), so what is needed is read from optimised IR.
- The options and the chip are baked into the copy, and one made for others would link silently.
- Functions are linked in the library's order, so it is sorted: what was built before must not show.
"""

import re
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path

from clwatch.protocol.record import digest
from clwatchd.worker.analysis.llvm_ir import BODY, DEFINE, NAME
from clwatchd.worker.backends.amd.comgr import Action, Comgr

_KEPT = 256  # libraries; enough for every chip under a few sets of options
_MOST_NAMES = 2000  # beyond this, carrying other programs' built-ins costs more than it saves
_DEFINITION = re.compile(rb"(?m)^(?:%b@(?!\d)(%b)%b|@(\w+) = [\w ]*\balias .*)\n" % (DEFINE, NAME, BODY))
"""A function or an alias: `bitselect` for uint is an alias of that for int. Numbered ones cannot move."""
_WAS_PUBLIC = re.compile(rb"(?m)^(?=%b@_(?!ZL)|@_\w+ = [\w ]*\balias )(\S+ (?:= )?)internal " % DEFINE)

_COMMON = {
    "get_global_id get_local_id get_group_id get_global_size get_local_size get_num_groups barrier": "j",
    "sqrt rsqrt cbrt exp exp2 exp10 log log2 log10 log1p sin cos tan asin acos atan tanh": "f Dv4_f",
    "native_sqrt native_rsqrt native_recip native_sin native_cos native_tan": "f Dv4_f",
    "native_exp native_exp2 native_exp10 native_log native_log2 native_log10": "f Dv4_f",
    "floor ceil round rint trunc sign": "f Dv4_f",
    "isnan isinf isfinite length fast_length normalize": "f Dv2_f Dv3_f Dv4_f",
    "pow powr native_powr native_divide fmod atan2 hypot step dot distance": "ff Dv4_fS_",
    "sincos fract": "fPU3AS5f",
    "min max": "ff ii jj Dv2_iS_ Dv4_iS_ Dv4_fS_ Dv4_ff",
    "clamp mix": "fff iii Dv3_fff Dv4_fff Dv4_fS_S_ Dv2_iS_S_ Dv4_iS_S_",
    "mul24 mul_hi rotate": "ii jj",
    "mad24 bitselect": "iii jjj",
    "abs clz popcount": "i j",
    "all any": "Dv2_i Dv3_i Dv4_i",
    "convert_float2 convert_int2": "Dv2_i Dv2_f",
    "convert_float4 convert_int4 convert_uchar4_sat": "Dv4_i Dv4_j Dv4_h Dv4_f",
    "vload2 vload3 vload4": "mPU3AS1Kf mPU3AS3Kf mPU3AS5Kf",
    "vstore2": "Dv2_fmPU3AS1f Dv2_fmPU3AS3f Dv2_fmPU3AS5f",
    "vstore4": "Dv4_fmPU3AS1f Dv4_fmPU3AS3f Dv4_fmPU3AS5f",
    "atomic_inc": "PU3AS1Vi PU3AS1Vj PU3AS3Vi PU3AS3Vj",
    "atomic_add atomic_min atomic_max atomic_or": "PU3AS1Vii PU3AS1Vjj PU3AS3Vii PU3AS3Vjj",
    "atomic_cmpxchg": "PU3AS1Vjjj PU3AS3Vjjj",
    "read_imagef read_imageui": "14ocl_image2d_ro11ocl_samplerDv2_i 14ocl_image2d_ro11ocl_samplerDv2_f",
    "write_imagef": "14ocl_image2d_woDv2_iDv4_f",
    "write_imageui": "14ocl_image2d_woDv2_iDv4_j",
}
"""Names and mangled parameters that every copy starts with, so that most programs never wait for another.
Each new copy takes 0.1 s, while a function that is not called costs a build next to nothing."""
_SEED = frozenset(
    f"_Z{len(name)}{name}{form}"
    for names, forms in _COMMON.items()
    for name in names.split()
    for form in forms.split()
) | {"__translate_sampler_initializer"}


class Libraries:
    def __init__(self, comgr: Comgr, folder: Path) -> None:
        self._comgr, self._folder = comgr, folder
        self._held: OrderedDict[Path, frozenset[str]] = OrderedDict()

    def covering(self, needed: set[str], processor: str, options: Sequence[str]) -> Path | None:
        """A bitcode file with each of `needed` that the device library has. None if comgr cannot make it."""
        path = self._folder / f"library-{digest(processor, options)[:16]}.bc"
        names = self._held.pop(path, frozenset())
        if not names or not needed <= names:
            names = (names if len(names) < _MOST_NAMES else frozenset()) | _SEED | needed
            if not (bitcode := self._prune(sorted(names), processor, options)):
                return None
            path.write_bytes(bitcode)
        self._held[path] = names
        if len(self._held) > _KEPT:
            self._held.popitem(last=False)[0].unlink()
        return path

    def _prune(self, names: list[str], processor: str, options: Sequence[str]) -> bytes:
        """Empty if comgr fails."""
        lines = [f'void f{index}(void) __asm__("{name}");' for index, name in enumerate(names)]
        calls = "".join(f"f{index}();" for index in range(len(names)))
        stub = "\n".join((*lines, f"void __clwatch_stub(void) {{ {calls} }}")).encode()
        # Unoptimised, since these calls have the wrong types, and the library's code must stay as it is.
        as_it_is = ["-Xclang", "-disable-llvm-passes", "-w", "-g0"]
        action = Action.COMPILE_WITH_LIBRARY
        linked = self._comgr.run(action, processor, "stub.cl", stub, [*options, *as_it_is, "-S"]).output
        if not linked:
            return b""
        # Linking made the functions private to the stub.
        text = _WAS_PUBLIC.sub(rb"\1linkonce_odr ", linked)
        named = sorted((match[1] or match[2], match[0]) for match in _DEFINITION.finditer(text))
        text = _DEFINITION.sub(b"", text) + b"".join(definition for _, definition in named)
        return self._comgr.run(Action.COMPILE, processor, "stub.ll", text, ["-x", "ir", *as_it_is]).output

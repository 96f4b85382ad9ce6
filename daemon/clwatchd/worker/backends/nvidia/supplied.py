"""The built-ins that NVIDIA's compiler has, and that libclc lacks or gets wrong, as LLVM IR."""

import math
import re
import struct

from clwatchd.worker.analysis import llvm_ir
from clwatchd.worker.backends.nvidia import images

_NATIVE = re.compile(r"_Z\d+native_(exp|log|log10)(f|Dv(\d+)_f)")
_FACTORS = {"exp": math.log2(math.e), "log": math.log(2), "log10": math.log10(2)}
_ATOMIC = re.compile(r"_Z\d+atom_([a-z]+)PU3AS([13])V?([lm])\3*")
_INDEX_PARTS = ("_Z12get_group_idj", "_Z14get_local_sizej", "_Z12get_local_idj")
_FIRST_OFFSET = 3  # the driver puts a launch's global offset in %envreg3 to %envreg5


class _Function:
    """A body that is being written, and the functions that it calls."""

    def __init__(self, result: str, *parameters: str) -> None:
        self.result, self.parameters = result, parameters
        self.lines: list[str] = []
        self.callees: dict[str, str] = {}

    def value(self, instruction: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"%v{len(self.lines) - 1}"

    def call(self, result: str, name: str, kind: str = "", argument: str = "") -> str:
        self.callees[name] = f"declare {result} @{name}({kind})\n"
        return self.value(f"call {result} @{name}({kind} {argument})")

    def text(self, name: str) -> str:
        """It returns its last value."""
        head = f"define internal {self.result} @{name}({', '.join(self.parameters)}) alwaysinline nounwind {{"
        return "\n".join((head, *self.lines, f"ret {self.result} %v{len(self.lines) - 1}", "}"))


def with_functions(ir: bytes) -> bytes:
    """Defines those that the IR declares."""
    ir = images.with_functions(ir)
    callees: dict[str, str] = {}

    def definition(name: str) -> str | None:
        if not (function := _global_id(name) or _native(name) or _atomic(name)):
            return None
        callees.update(function.callees)
        return function.text(name)

    completed = llvm_ir.with_bodies(ir, definition)
    return (
        completed + "".join(line for name, line in callees.items() if f"@{name}(".encode() not in ir).encode()
    )


def _global_id(name: str) -> _Function | None:
    """libclc's leaves out the global offset."""
    if name != "_Z13get_global_idj":
        return None
    function, offset = _Function("i64", "i32 %axis"), "0"
    for axis in range(3):
        register = function.call("i32", f"llvm.nvvm.read.ptx.sreg.envreg{_FIRST_OFFSET + axis}")
        chosen = function.value(f"icmp eq i32 %axis, {axis}")
        offset = function.value(f"select i1 {chosen}, i32 {register}, i32 {offset}")
    group, size, item = (function.call("i64", part, "i32", "%axis") for part in _INDEX_PARTS)
    index = function.value(f"mul i64 {group}, {size}")
    for term in (item, function.value(f"sext i32 {offset} to i64")):
        index = function.value(f"add i64 {index}, {term}")
    return function


def _native(name: str) -> _Function | None:
    """libclc leaves these to the code generator, which has only the GPU's own 2^x and log2."""
    if not (match := _NATIVE.fullmatch(name)):
        return None
    (single,) = struct.unpack("f", struct.pack("f", _FACTORS[match[1]]))
    kind, factor = "float", f"0x{struct.pack('>d', single).hex()}"
    if lanes := int(match[3] or 0):
        kind, factor = f"<{lanes} x float>", f"<{', '.join([f'float {factor}'] * lanes)}>"
    function = _Function(kind, f"{kind} %x")
    if match[1] == "exp":
        function.call(kind, f"_Z11native_exp2{match[2]}", kind, function.value(f"fmul {kind} %x, {factor}"))
    else:
        logarithm = function.call(kind, f"_Z11native_log2{match[2]}", kind, "%x")
        function.value(f"fmul contract {kind} {logarithm}, {factor}")
    return function


def _atomic(name: str) -> _Function | None:
    """Those of 64 bits."""
    if not (match := _ATOMIC.fullmatch(name)):
        return None
    verb, place = match[1], f"ptr addrspace({match[2]}) %place"
    if verb == "cmpxchg":
        function = _Function("i64", place, "i64 %old", "i64 %new")
        pair = function.value(f"cmpxchg {place}, i64 %old, i64 %new monotonic monotonic")
        function.value(f"extractvalue {{ i64, i1 }} {pair}, 0")
    elif verb in ("inc", "dec"):
        function = _Function("i64", place)
        function.value(f"atomicrmw add {place}, i64 {1 if verb == 'inc' else -1} monotonic")
    else:
        function = _Function("i64", place, "i64 %operand")
        unsigned = "u" * (verb in ("min", "max") and match[3] == "m")
        function.value(f"atomicrmw {unsigned}{verb} {place}, i64 %operand monotonic")
    return function

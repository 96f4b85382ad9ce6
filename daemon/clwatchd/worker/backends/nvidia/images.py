"""Images and samplers for clang's PTX, which libclc lacks: the PTX instructions that NVIDIA's compiler uses.

One-, two- and three-dimensional images that are read or written. Any other built-in stays undefined.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping

from clwatch.protocol.report import Argument, Kernel
from clwatchd.worker.analysis import llvm_ir

_BUILT_IN = re.compile(
    r"_Z\d+(?P<verb>read|write|get)_image(?P<what>f|i|ui|_[a-z_]+)"
    r"14ocl_image(?P<dimensions>[123])d_(?P<access>ro|wo)(?P<sampler>11ocl_sampler)?(?P<rest>\w*)"
)
_SAMPLER_CALL = re.compile(rb"@__translate_sampler_initializer\(i32 (\d+)\)")
_SAMPLER_NAME = "__clwatch_sampler_"
_IMAGE, _SAMPLER = "ptr addrspace(1) %image", "ptr addrspace(4) %sampler"
_PURE = "nounwind willreturn memory(none)"  # no kernel may write an image that it reads with `tex`
# The bits of a sampler_t, from clang's opencl-c-base.h.
_NORMALIZED, _ADDRESSING, _LINEAR, _NEAREST = 0x1, 0xE, 0x20, 0x10
_ADDRESS_MODES = {2: "clamp_to_edge", 4: "clamp_to_border", 8: "mirror"}  # else `wrap`
# `sust` stores components in memory order. For each such channel order: the component that each place takes.
_STORED = {0x10B1: (3, 1, 2, 3), 0x10B3: (0, 3, 2, 3), 0x10B6: (2, 1, 0, 3), 0x10B7: (3, 0, 1, 2)}
_QUERIES = ("width", "height", "depth", "channel_order", "channel_data_type")


def with_functions(ir: bytes) -> bytes:
    """Defines the image built-ins that the IR declares."""
    ir = _SAMPLER_CALL.sub(lambda call: _sampler_handle(int(call[1])).encode(), ir)
    return llvm_ir.with_bodies(ir, _definition)


def with_references(ptx: bytes, kernels: Mapping[str, Kernel]) -> bytes:
    """Turns the pointers that clang takes images and samplers for into PTX's opaque references."""
    arguments = {
        f"{name}_param_{index}".encode(): argument
        for name, kernel in kernels.items()
        for index, argument in enumerate(kernel.arguments or ())
    }
    opaque = set()

    def declared(match: re.Match[bytes]) -> bytes:
        if not (match[2] in arguments and (kind := _reference(arguments[match[2]], match[1]))):
            return match[0]
        opaque.add(match[2])
        return b".param .%b %b" % (kind.encode(), match[2])

    ptx = re.sub(rb"\.param \.u64 \.ptr \.(\w+) \.align \d+ ([\w$]+)", declared, ptx)
    if not opaque:
        return ptx
    ptx = re.sub(
        rb"ld\.param\.[bu]64(\s+%\w+, )\[([\w$]+)\]",
        lambda match: b"mov.u64%b%b" % match.groups() if match[2] in opaque else match[0],
        ptx,
    )
    ptx = b"".join(map(_with_names, re.split(rb"(?m)^(?=\}$)", ptx)))
    constants = sorted(set(map(int, re.findall(rf"{_SAMPLER_NAME}(\d+)".encode(), ptx))))
    samplers = "".join(map(_sampler_declaration, constants)).encode()
    ptx = re.sub(rb"(?m)^\.target sm_\w+", rb"\g<0>, texmode_independent", ptx, count=1)
    return ptx.replace(b"\n.address_size 64\n", b"\n.address_size 64\n" + samplers, 1)


def _with_names(function: bytes) -> bytes:
    """ptxas makes better code of a reference that is named than of one in a register: it knows the sampler."""
    writes = Counter(re.findall(rb"(?m)^\s*+(?:@\S+ )?[\w.]++\s++(%rd\d+),", function))
    moves = re.findall(
        rb"mov\.u64\s++(%%rd\d+), (%b\d+|[\w$]+_param_\d+);" % _SAMPLER_NAME.encode(), function
    )
    names = {register: name for register, name in moves if writes[register] == 1}

    def named(instruction: re.Match[bytes]) -> bytes:
        return re.sub(rb"%rd\d+", lambda register: names.get(register[0], register[0]), instruction[0])

    return re.sub(rb"\b(?:tex|txq|sust|suq)\.[^;]*", named, function)


def _reference(argument: Argument, space: bytes) -> str | None:
    if argument.access:
        return "texref" if argument.access == "read_only" else "surfref"
    # By its address space, since a typedef hides its name.
    return "samplerref" if (argument.address_space, space) == ("private", b"const") else None


def _sampler_handle(bits: int) -> str:
    return f'asm "mov.u64 $0, {_SAMPLER_NAME}{bits};", "=l"() {_PURE}'


def _sampler_declaration(bits: int) -> str:
    fields = [f"addr_mode_{axis} = {_ADDRESS_MODES.get(bits & _ADDRESSING, 'wrap')}" for axis in range(3)]
    fields.append(f"filter_mode = {'linear' if bits & _LINEAR else 'nearest'}")
    fields += ["force_unnormalized_coords = 1"] * (not bits & _NORMALIZED)
    return f".global .samplerref {_SAMPLER_NAME}{bits} = {{ {', '.join(fields)} }};\n"


def _definition(symbol: str) -> str | None:
    if not (match := _BUILT_IN.fullmatch(symbol)):
        return None
    verb, what, access, rest = match.group("verb", "what", "access", "rest")
    dimensions, what = int(match["dimensions"]), what.lstrip("_")
    element, lanes = "float" if what == "f" else "i32", (1, 2, 4)[dimensions - 1]
    position = "" if lanes == 1 else f"Dv{lanes}_"
    if verb == "get" and what in (*_QUERIES, "dim"):
        names = _QUERIES[:dimensions] if what == "dim" else (what,)
        result, parameters = _vector("i32", lanes if what == "dim" else 1), [_IMAGE]
        body = _query(names, "txq" if access == "ro" else "suq", result)
    elif verb == "read" and rest in (f"{position}i", f"{position}f"):
        axis = "float" if rest.endswith("f") else "i32"
        parameters = [_IMAGE, *[_SAMPLER] * bool(match["sampler"]), f"{_vector(axis, lanes)} %at"]
        result, body = _vector(element, 4), _read(dimensions, axis, element, bool(match["sampler"]))
    elif verb == "write" and re.fullmatch(rf"{position}i(Dv4_[fij]|S0_)", rest):  # no mipmap's level
        parameters = [_IMAGE, f"{_vector('i32', lanes)} %at", f"{_vector(element, 4)} %colour"]
        result, body = "void", _write(dimensions, element)
    else:
        return None
    head = f"define internal {result} @{symbol}({', '.join(parameters)}) alwaysinline nounwind {{"
    return "\n".join((head, *body, "}"))


def _vector(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


def _coordinates(dimensions: int, axis: str) -> tuple[list[str], list[str]]:
    """The instructions that take `%at` apart, and its parts as operands. PTX wants a fourth beside three."""
    if dimensions == 1:
        return [], [f"{axis} %at"]
    whole = _vector(axis, 2 * (dimensions - 1))
    code = [f"%at{index} = extractelement {whole} %at, i32 {index}" for index in range(dimensions)]
    return code, [f"{axis} %at{index}" for index in ((0, 1) if dimensions == 2 else (0, 1, 2, 2))]


def _slots(first: int, count: int) -> str:
    return "{" + ", ".join(f"${first + index}" for index in range(count)) + "}"


def _returned(values: list[str], result: str) -> Iterator[str]:
    """`values` have their types. Lanes beyond them are 0."""
    so_far = "zeroinitializer"
    for index, value in enumerate(values if result.startswith("<") else ()):
        yield f"%result{index} = insertelement {result} {so_far}, {value}, i32 {index}"
        so_far = f"%result{index}"
    yield f"ret {result} {so_far}" if result.startswith("<") else f"ret {values[0]}"


def _query(names: tuple[str, ...], opcode: str, result: str) -> Iterator[str]:
    for name in names:
        yield f'%{name} = call i32 asm "{opcode}.{name}.b32 $0, [$1];", "=r,l"({_IMAGE}) {_PURE}'
    yield from _returned([f"i32 %{name}" for name in names], result)


def _read(dimensions: int, axis: str, element: str, has_sampler: bool) -> Iterator[str]:
    code, at = _coordinates(dimensions, axis)
    yield from code
    if not has_sampler:
        yield f"%sampler = call ptr addrspace(4) {_sampler_handle(_NEAREST)}"
    kinds, registers = {"float": "f32", "i32": "s32"}, {"float": "f", "i32": "r"}
    text = (
        f"tex.{dimensions}d.v4.{kinds[element]}.{kinds[axis]} {_slots(0, 4)}, [$4, $5, {_slots(6, len(at))}];"
    )
    constraints = ",".join((*[f"={registers[element]}"] * 4, "l", "l", *[registers[axis]] * len(at)))
    four = f"{{ {', '.join([element] * 4)} }}"
    yield f'%texel = call {four} asm "{text}", "{constraints}"({", ".join((_IMAGE, _SAMPLER, *at))}) {_PURE}'
    yield from (f"%texel{index} = extractvalue {four} %texel, {index}" for index in range(4))
    yield from _returned([f"{element} %texel{index}" for index in range(4)], _vector(element, 4))


def _write(dimensions: int, element: str) -> Iterator[str]:
    code, at = _coordinates(dimensions, "i32")
    yield from code
    yield f"%bits = bitcast {_vector(element, 4)} %colour to <4 x i32>"
    yield f'%order = call i32 asm "suq.channel_order.b32 $0, [$1];", "=r,l"({_IMAGE}) {_PURE}'
    stored = "%bits"
    for order, places in _STORED.items():
        mask = ", ".join(f"i32 {place}" for place in places)
        yield f"%is{order} = icmp eq i32 %order, {order}"
        yield f"%as{order} = shufflevector <4 x i32> %bits, <4 x i32> poison, <4 x i32> <{mask}>"
        yield f"%stored{order} = select i1 %is{order}, <4 x i32> %as{order}, <4 x i32> {stored}"
        stored = f"%stored{order}"
    yield from (f"%part{index} = extractelement <4 x i32> {stored}, i32 {index}" for index in range(4))
    operands = (_IMAGE, *at, *(f"i32 %part{index}" for index in range(4)))
    text = f"sust.p.{dimensions}d.v4.b32.trap [$0, {_slots(1, len(at))}], {_slots(1 + len(at), 4)};"
    yield f'call void asm sideeffect "{text}", "l{",r" * (len(operands) - 1)}"({", ".join(operands)})'
    yield "ret void"

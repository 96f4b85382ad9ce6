"""How much of a CPU kernel's arithmetic works on several values at once, judged by its machine code.

Arithmetic is every floating-point operation, and every integer one whose result is stored or goes into
other arithmetic. That leaves out addresses and loop counters, except those that PoCL stores for each
work-item. So sums and products of 64-bit integers count only in code that has no other arithmetic.
Moves, shuffles, conversions and comparisons only pass values on. Each instruction counts once, however often it runs.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import lru_cache

from clwatch.protocol.record import Record
from clwatchd.worker.analysis.flow import Flow, flow
from clwatchd.worker.analysis.listing import Listing
from clwatchd.worker.analysis.loops import find_loops

_X86_FLOAT = re.compile(
    r"v?(add|sub|mul|div|r?sqrt|rcp|min|max|round|rndscale|scalef|dp|h(?:add|sub)|addsub|fn?m(?:add|sub)+)"
    r"\d*([sp])([sdh])"
)
_X86_INTEGER = re.compile(
    r"(?:lock )?(?:x?add|adc|sub|sbb|inc|dec|neg|not|andn?|x?or|i?mulx?|i?div|lea|s[ah][lr][xd]?|ro[lr]x?"
    r"|bswap|popcnt|[lt]zcnt|bs[fr]|bextr|bzhi)|v?p(?:add|sub|mul|madd|min|max|abs|avg|sad|s[lr][la](?!dq)"
    r"|ro[lr]|sh[lr]d|andn?|x?or|ternlog|opcnt|lzcnt|dp)\w*"
)
_X86_REGISTER = re.compile(r"\b(?:[xyz](mm\d+)|(r\d+)[dwb]?|[re]?([abcd])[xlh]|[re]?([sd]i|bp)l?|(k\d))\b")
_X86_READS_ONLY = re.compile(r"cmp$|test|bt$|j|call|push|nop|prefetch|v?u?comi|v?p?test|k(?:or)?test")
_X86_OVERWRITES = re.compile(r"k?mov|lea|pop|cvt|[lt]zcnt|v(?!fn?m|pternlog|pdp|perm[it]2)")
_ARM_FLOAT = re.compile(r"f(add|sub|n?mul|div|sqrt|recp|rsqrt|min|max|abd|rint|n?m(?:add|sub|l[as]))\w*")
_ARM_INTEGER = re.compile(
    r"(?:[su]q?)?(?:add|adc|sub|sbc|neg|mul|madd|msub|ml[as]|div|min|max|abs|abd|sh[lr]|sra|bfx|bfiz|dot)\w*"
    r"|ands?|orr|orn|eor|bic|mvn|ls[lr]|asr|ror|rev|clz|cnt"
)
_ARM_REGISTER = re.compile(r"\b(?:[xw](\d+)|[vzqdshb](\d+))\b")
_ARM_READS_ONLY = re.compile(r"f?c?cm[pn]e?$|tst|b(?:l?r?|\.\w+)$|[ct]bn?z|prfm")
# By these a hash is known that is only compared. `vpxor` is not one: it also prepares a comparison of indices.
_NEVER_AN_ADDRESS = re.compile(r"xor|ro[lr]|bswap|popcnt|vp(?:ro[lr]|srl|opcnt)|eor|rev|cnt")
_ADDRESS_SIZED = re.compile(
    r"(?:ad[dc]|sub|inc|dec|and|lea|shl|imul) (?:r\d+\b|r[a-z]|qword)|v?p(?:add|sub|sll)q"
    r"|(?:m?add|sub|and|lsl|mul) (?:x|v\d+\.2d)"
)
_FRAMES = {"rbp, rsp": "rbp", "rbx, rsp": "rbx", "x29, sp": "x29", "x19, sp": "x19"}
"""By the operands of the move that sets it up, each register that can hold the stack frame's address."""
_BITS = {"b": 8, "w": 16, "d": 32, "q": 64}
_FLOAT_BITS = {"h": 16, "s": 32, "d": 64}
_VECTOR_BITS = {"x": 128, "y": 256, "z": 512}
_UNROLLED = 40  # operations that a short loop's remainder can have once it is unrolled


class Vectorization(Record):
    """Named as a kernel's figures are."""

    vectorized: bool
    vector_width: int | None
    vector_share: float | None


class PartlyRun(Listing):
    """Timed code whose wide part may not have run, so that it has no width or share."""


class _Effect(Record, gc=False):
    reads: frozenset[str] = frozenset()
    """Registers and stack slots whose values go into the result. Never those of an address."""
    writes: frozenset[str] = frozenset()
    stores: bool = False
    operation: str = ""
    """Empty if it is no arithmetic. Integer operations have one name, as their wide forms often differ."""
    is_data: bool = False
    """Whatever becomes of its result."""
    wide: bool = False
    lanes: int | None = None
    address_sized: bool = False


def vectorization(listing: Listing) -> Vectorization:
    graph = flow(listing)
    if not graph or isinstance(listing, PartlyRun):
        return Vectorization(False, None, None)
    read = _x86 if listing.isa == "x86" else _aarch64
    frames = {_FRAMES[one.operands] for one in listing.instructions if one.operands in _FRAMES}
    stack = "|".join(("r?sp", *sorted(frames)))
    effects = [read(one.opcode, one.operands, stack) for one in listing.instructions]
    work = _work_on_data(graph, effects)
    if any(one.operation and not one.address_sized for block in work for one in block):
        work = [[one for one in block if not one.address_sized] for block in work]
    counted = [one for body in _without_remainders(graph, work) for one in body if one.operation]
    if not counted:  # it only copies
        return Vectorization(any(one.stores and one.wide for one in effects), None, None)
    wide = [one for one in counted if one.wide]
    widths = Counter(one.lanes for one in wide if one.lanes)
    width = max(widths, key=lambda lanes: (widths[lanes] * lanes, lanes), default=None)
    return Vectorization(bool(wide), width, len(wide) / len(counted))


def _without_remainders(graph: Flow, blocks: list[list[_Effect]]) -> Iterator[list[_Effect]]:
    """The work of each loop, and that outside all loops.

    A vectorized loop has scalar copies beside it for its last few rounds. They are known by doing the
    same operations, and not many more of them.
    """
    nest = find_loops(graph.successors)
    bodies: dict[int | None, list[_Effect]] = defaultdict(list)
    for loop, work in zip(nest.innermost, blocks, strict=True):
        bodies[loop] += work
    room: Counter[object] = Counter()
    scalar = []
    for loop, body in bodies.items():
        arithmetic = [one for one in body if one.operation]
        kind = loop is not None and (
            nest.parent[loop],
            frozenset(one.operation for one in arithmetic) - {"integer"},
            any(one.stores for one in body),
        )
        if kind and not any(one.wide for one in arithmetic):
            scalar.append((kind, arithmetic))
        else:
            room[kind] += max(sum(one.wide for one in arithmetic) * 3 // 2, _UNROLLED)
            yield body
    for kind, arithmetic in scalar:
        if len(arithmetic) <= room[kind]:
            room[kind] -= len(arithmetic)
        else:
            yield arithmetic


def _work_on_data(graph: Flow, effects: list[_Effect]) -> list[list[_Effect]]:
    """For each block, the stores and arithmetic, found by following values backwards from their uses."""
    predecessors = defaultdict(list)
    for block, successors in enumerate(graph.successors):
        for successor in successors:
            predecessors[successor].append(block)
    needed_after: list[set[str]] = [set() for _ in graph.blocks]
    work: list[list[_Effect]] = [[] for _ in graph.blocks]
    pending = dict.fromkeys(range(len(graph.blocks)))
    while pending:
        block, _ = pending.popitem()
        needed, work[block] = set(needed_after[block]), []
        for index in reversed(graph.blocks[block]):
            effect = effects[index]
            if effect.is_data or effect.stores or not needed.isdisjoint(effect.writes):
                needed -= effect.writes
                needed |= effect.reads
                work[block].append(effect)
        for before in predecessors[block]:
            if not needed <= needed_after[before]:
                needed_after[before] |= needed
                pending[before] = None
    return work


@lru_cache(maxsize=1 << 14)
def _x86(opcode: str, operands: str, stack: str) -> _Effect:
    if not operands or _X86_READS_ONLY.match(opcode):
        return _Effect()
    slot = re.compile(rf"\[(?:{stack})(?: ?[-+] ?(?:0x\w+|\d+))?\]")

    def places(operand: str) -> frozenset[str]:
        if "[" in operand and opcode != "lea":
            return frozenset(slot.findall(operand))
        return frozenset(map("".join, _X86_REGISTER.findall(operand)))

    first, *rest = (operand.partition("{")[0].strip() for operand in operands.split(","))
    if "maskmov" in opcode:
        del rest[0]  # the mask says where, as an address does
    writes, reads = places(first), frozenset[str]().union(*map(places, rest))
    if re.search("xor|sub|sbb", opcode) and len(set([first, *rest][-2:])) == 1 <= len(rest):
        return _Effect(writes=writes)  # which only makes a zero
    if not rest and re.fullmatch("i?(?:mul|div)", opcode):
        writes, reads = frozenset("ad"), writes | {"a"}
    elif not _X86_OVERWRITES.match(opcode) and len(rest) < 2 + opcode.startswith("v") * 2:
        reads |= writes
    stores = "[" in first and not writes
    bits = max((_VECTOR_BITS[size] for size in re.findall(r"\b([xyz])mm\d", operands)), default=0)
    if match := _X86_FLOAT.fullmatch(opcode):
        wide = match[2] == "p"
        return _Effect(reads, writes, stores, match[1], True, wide, bits // _FLOAT_BITS[match[3]])
    if _X86_INTEGER.fullmatch(opcode) and first != "rsp":
        bitwise = re.search("and|x?or[dq]?$|ternlog", opcode)  # the size of its elements means nothing
        lanes = None if bitwise or not bits else bits // _BITS.get(opcode[-1], bits)
        is_data, sized = _NEVER_AN_ADDRESS.match(opcode), _ADDRESS_SIZED.match(f"{opcode} {operands}".lower())
        return _Effect(reads, writes, stores, "integer", bool(is_data), bits > 0, lanes, bool(sized))
    return _Effect(reads, writes, stores, wide=bits > 128)


@lru_cache(maxsize=1 << 14)
def _aarch64(opcode: str, operands: str, stack: str) -> _Effect:
    if not operands or _ARM_READS_ONLY.match(opcode):
        return _Effect()
    values, _, address = operands.partition(", [")
    names = [f"x{general}" if general else f"v{vector}" for general, vector in _ARM_REGISTER.findall(values)]
    slots = frozenset(re.findall(rf"^(?:{stack})(?:, #[-\w]+)?\]", address))
    if opcode.startswith("st"):
        return _Effect(frozenset(names), slots, not slots, wide=bool(re.match(r"q|\{", values)))
    if opcode.startswith("ld"):
        return _Effect(slots, frozenset(names))
    writes = frozenset(names[:1])
    reads = frozenset(names if re.search("ml[as]|dot|sra|movk|ins|bi[ft]|bsl|bfi$", opcode) else names[1:])
    shape = re.search(r"\b[vz]\d+\.(\d*)[bhsd]\b(?!\[)", values)
    lanes = int(shape[1]) if shape and shape[1] and not re.match("and|or|eor|bic|mvn", opcode) else None
    if match := _ARM_FLOAT.fullmatch(opcode):
        name = match[1].replace("mla", "madd").replace("mls", "msub")
        return _Effect(reads, writes, False, name, True, bool(shape), lanes)
    if _ARM_INTEGER.fullmatch(opcode) and not values.startswith("sp"):
        is_data, sized = _NEVER_AN_ADDRESS.match(opcode), _ADDRESS_SIZED.match(f"{opcode} {operands}".lower())
        return _Effect(reads, writes, False, "integer", bool(is_data), bool(shape), lanes, bool(sized))
    return _Effect(reads, writes)

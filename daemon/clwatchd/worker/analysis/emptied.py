"""Finds a kernel that undefined behaviour has left with nothing to do.

Where the compiler marks the whole kernel as unreachable, that settles it. More often it only drops the
stores, and the code is that of a kernel with an empty body. Then the source must show a store that neither
the preprocessor nor a constant can have removed. What is in doubt is left out.
"""

import re
from functools import lru_cache

from clwatch.languages import lexer
from clwatch.protocol.analysis import KINDS
from clwatch.protocol.report import Kernel
from clwatchd.worker.analysis import spirv
from clwatchd.worker.analysis.diagnostics import no_code
from clwatchd.worker.analysis.kinds import kinds, text
from clwatchd.worker.analysis.listing import Listing, SourceLine

_MOST_INSTRUCTIONS = 40  # the longest empty kernel is Intel's, with 22
_MOST_LINES, _MOST_BYTES = 400, 4096  # of a kernel's start, since the time grows with the square of that
_HEAD_LINES = 24  # by which a kernel's name may stand above the line that its compiler gives
_PAYLOAD_OR_END = re.compile(r"send\S* \(\S+\) (?:r\d|.*EOT)")
_BRACKETED = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*+\)"
_CONDITION = re.compile(rf"\b(?:if|for|while|switch)\s*({_BRACKETED})")
_NAME = re.compile(r"\b[A-Za-z_]\w*")
_MACRO = re.compile(r"\b(?!CLK_)[A-Z][A-Z_\d]*\b")
_DECLARATION = re.compile(r"\b(?:u?(?:char|short|int|long)|half|float|double|size_t|bool)\d*\s([^;(){}]*+);")


def emptied(name: str, figures: Kernel, listing: Listing, spirv_text: bytes, line: SourceLine) -> str | None:
    """The warning, if it is due."""
    if not _does_nothing(listing):
        return None
    if not listing.instructions or name in _unreachable(spirv_text):
        return no_code(name)
    parameters, body = _definition(name, figures, line)
    if not (store := _first_store(parameters, body)):
        return None
    start = f"the optimiser left no code of {name}"
    if variable := _read_unset(body):
        return f"{start}, because it has undefined behaviour: {variable} is read before it is set"
    if _may_be_idle(parameters, body[: store.end()], store):
        return None
    return (
        f"{start}, although it stores to {store['pointer'] or store['array']}, which points to undefined "
        "behaviour: look for an index past an array's end, a division by zero, or a null pointer"
    )


def _does_nothing(listing: Listing) -> bool:
    if len(listing.instructions) > _MOST_INSTRUCTIONS:
        return False
    on_cpu = listing.isa in ("x86", "aarch64")  # where even an empty function keeps a frame
    effects = ("memory", "local", "image", *(() if on_cpu else ("scratch",)))
    return not any(
        (KINDS[kind] in effects and not _PAYLOAD_OR_END.match(text(instruction)))
        or (listing.isa == "spirv" and KINDS[kind] == "vector")  # which takes in vstore and printf
        for instruction, kind in zip(listing.instructions, kinds(listing), strict=True)
    )


@lru_cache(1)
def _unreachable(spirv_text: bytes) -> set[str]:
    """The kernels whose only path is marked so."""
    entries = spirv.entries(spirv_text.decode(errors="replace")) if b"OpUnreachable" in spirv_text else {}
    telling = {"OpUnreachable", "OpBranchConditional", "OpSwitch"}
    return {
        name
        for name, entry in entries.items()
        if telling.intersection(each.opcode for each in entry.listing.instructions) == {"OpUnreachable"}
    }


def _definition(name: str, figures: Kernel, source_line: SourceLine) -> tuple[str, str]:
    """The kernel's parameters, and its body up to the first directive. Empty if a macro wrote its head."""
    if not (figures.file and figures.line):
        return "", ""
    file, opening = figures.file, re.compile(rf"\b{re.escape(name)}\s*\(")
    above = range(figures.line, max(figures.line - _HEAD_LINES, 0), -1)
    if not (first := next((n for n in above if opening.search(source_line(file, n) or "")), None)):
        return "", ""
    lines, depth = [], 0
    for number in range(first, first + _MOST_LINES):
        lines.append(line := source_line(file, number) or "")
        depth += line.count("{") - line.count("}")
        if depth <= 0 and "}" in line:  # a brace in a comment may cut it short, which blames nothing
            break
    words = lexer.code_only("\n".join(lines).encode()).split()
    code = b" ".join(words)[:_MOST_BYTES].decode(errors="replace")
    if not (head := re.search(rf"\b{re.escape(name)}\s*({_BRACKETED})\s*\{{", code)):
        return "", ""
    body, depth = code[head.end() :].partition("#")[0], 1
    for brace in re.finditer(r"[{}]", body):
        if not (depth := depth + (1 if brace[0] == "{" else -1)):
            return head[1], body[: brace.start()]
    return head[1], body


def _first_store(parameters: str, body: str) -> re.Match[str] | None:
    declared = (each for each in parameters.split(",") if "*" in each and not re.search(r"local\b", each))
    if not (pointers := "|".join(name for each in declared for name in _NAME.findall(each)[-1:])):
        return None
    place = rf"\*\s*(?P<pointer>{pointers})\b|\b(?P<array>{pointers})\s*(?:\[[^;=]*\]|->\w+)[\w.]*"
    return re.search(rf"(?P<place>{place})\s*(?P<operator>[-+*/|&^]?)=(?!=)[^;]*;", body)


def _read_unset(body: str) -> str | None:
    """A variable with no initial value, whose next mention can only be a read."""
    for declaration in _DECLARATION.finditer(body):
        rest = body[declaration.end() :]
        for name in filter(_NAME.fullmatch, map(str.strip, declaration[1].split(","))):
            if not (mention := re.search(rf"(?<![\w.]){name}\b", rest)):
                continue
            before, after = rest[: mention.start()].rstrip(), rest[mention.end() :].lstrip()
            is_set = before.endswith("&") or re.match(r"[\w.]*\s*=(?!=)", after)
            # A macro may set its argument, or a variable that it is not given.
            is_argument = before.endswith(("(", ",")) and not re.search(r"\b(?:if|while)\s*\($", before[-20:])
            if not (is_set or is_argument or re.search(r"(?:^|[;{}])\s*[A-Z]", before)):
                return name
    return None


def _may_be_idle(parameters: str, code: str, store: re.Match[str]) -> bool:
    """Whether a constant may skip the store that ends `code`, or the store may leave memory as it was."""
    if store["operator"] or code.count(store["place"]) > 1 or _MACRO.search(code):
        return True
    constants = set(re.findall(r"(\w+)\s*=\s*(?:\d\w*|true|false)\s*[;,]", code))
    for condition in _CONDITION.finditer(code):
        known = set(_NAME.findall(parameters + code[: condition.start()])) - constants
        names = _NAME.findall(condition[1])
        if not names or not all(name in known or name.startswith("get_") for name in names):
            return True
    return bool(re.search(r"(?:^|[;{}])\s*(?:return|goto)\b", re.sub(r"\{[^{}]*\}", ";", code)))

"""The class of each instruction. In each table, the first pattern that matches counts."""

import re
from functools import cache

from clwatch.protocol.analysis import KINDS, Kind
from clwatchd.worker.analysis.listing import Instruction, Isa, Listing

_TABLES: dict[Isa, dict[Kind, str]] = {
    "amdgcn": {
        "branch": r"s_(?:c?branch|set_?pc|swap_?pc|call|endpgm|trap)",
        "sync": r"s_(?:wait|barrier|sleep|dcache)|(?:buffer|global)_(?:wb|inv|gl\d)",
        "other": r"[sv]_nop|s_(?:delay_alu|clause|sendmsg|code_end|setprio|\w*inst_prefetch)",
        "constant": r"s_(?:buffer_)?load",
        "scalar": r"s_",
        "matrix": r"v_s?(?:mfma|wmma)",
        "double": r"v_\w*_f64",
        "special": r"v_(?:s_)?(?:rcp|rsq|sqrt|exp|log|sin|cos)_",
        "vector": r"v_",
        "local": r"ds_",
        "image": r"image_|t?buffer_\w*format",
        # Only gfx6 reaches global memory through buffers, and then never with `offen`.
        "scratch": r"scratch_|buffer_(?:\w+$|.*(?:offen|Folded))",
        "memory": r"global_|flat_|buffer_",
    },
    "sass": {
        "branch": r"(?:BR[AXK]U?|JM[PX]U?|CALL|J?CAL|RET|EXIT|KILL|BREAK|BPT|SYNC|CONT)\b",
        "sync": r"(?:BAR|BSSY|BSYNC|SSY|PBK|WARPSYNC|DEPBAR|MEMBAR|ERRBAR|CCTL\w*|FENCE|YIELD|NANOSLEEP)\b",
        "other": r"NOP",
        "double": r"D(?:ADD|MUL|FMA|SETP?|MNMX)\b|(?:F2[FI]|I2F|FRND)\S*\.F64|MUFU\S*64H",
        "special": r"MUFU",
        "matrix": r"\w*MMA",
        "scratch": r"(?:LD|ST)L\b",
        "local": r"(?:LD|ST)SM?\b|ATOMS",
        "constant": r"U?LDCU?\b",
        "image": r"TEX|TLD|TXQ|TXD|TMML|SU(?:LD|ST|ATOM|RED|QUERY)",
        "memory": r"(?:LD|ST|ATOM|RED)G?\b|LDGSTS",
        "scalar": r"U|[SR]2UR|VOTEU",
        "vector": r"",
    },
    "ptx": {
        "branch": r"(?:bra|brx|call|ret|exit|trap)\b",
        "sync": r"(?:bar|barrier|membar|fence)\b",
        "scratch": r"(?:ld|st)\S*\.local",
        "local": r"(?:ld|st|atom|red)\S*\.shared",
        "constant": r"(?:ld|st)\S*\.(?:const|param)",
        "memory": r"(?:ldu?|st|atom|red)\b",
        "image": r"tex|tld4|txq|su(?:ld|st|q|red)\b",
        "matrix": r"\w*mma",
        "double": r"(?!mov|selp)\S*\.f64",
        "special": r"(?:rcp|r?sqrt|sin|cos|lg2|ex2|tanh)\b",
        "vector": r"",
    },
    "xe": {
        "branch": r"(?:jmpi|goto|join|if|else|endif|while|break|cont|br[cd]|calla?|ret|halt)\b|send.*EOT",
        "sync": r"sync|wait|send.*(?:fence|barrier|gtwy)",
        "other": r"nop|illegal",
        "scratch": r"send.*(?:scratch|spill|fill|\bss\[)",
        "local": r"send.*(?:slm|SLM|0x\w{6}FE\b)",
        "image": r"send.*(?:smpl|sampl|tgm|\btyped)",
        "memory": r"send|load|store|atomic",
        "matrix": r"dpas",
        "double": r".*:df\b",
        "special": r"math",
        "scalar": r".*\(1\|M",
        "vector": r"",
    },
    "spirv": {
        "branch": r"Op(?:Branch|Switch|Return|Unreachable|FunctionCall)",
        "sync": r"Op\w*Barrier",
        "image": r"OpImage|OpSampledImage",
        "memory": r"Op(?:Load|Store|Atomic|CopyMemory)",
        "other": r"Op(?:Label|Function|Variable|Phi|\w*Merge|Lifetime|(?:No)?Line|Undef)",
        "vector": r"",
    },
    "r600": {
        "branch": r"JUMP|ELSE|POP|PUSH|LOOP|END_LOOP|CONTINUE|CF_END",
        "sync": r"GROUP_BARRIER",
        "other": r"ALU\b|ALU_|TEX\b|PAD",
        "local": r"LDS_",
        "image": r"TEX_",
        "memory": r"MEM_|VTX_|RAT_",
        "special": r"RECIP|SQRT|EXP|LOG|SIN|COS",
        "vector": r"",
    },
    "x86": {
        "branch": r"j|call|ret|ud2",
        "sync": r"[lms]fence|pause|lock",
        "other": r"nop|endbr|vzeroupper|int3|cs\b|data16",
        "scratch": r"push|pop[ql]?\b|[vk]?mov.*(?:\(%rsp|\[rsp|Spill|Reload)",
        "memory": r"(?:[vk]?p?(?:mask)?mov|vp?broadcast|vp?gather|vp?scatter|prefetch)\w* [^;]*[(\[]",
        "double": r"v?(?:cvt\w*[sp]d|(?:add|sub|mul|div|sqrt|min|max|u?comi|cmp|fn?m[as]|round)\w*[sp]d\b)",
        "scalar": r"(?!v?p|vbroadcast)\w*s[sd]\b|v?cvt\w*s[sdi][lq]?\b|(?![^;]*\b[xyz]mm\d)",
        "vector": r"",
    },
    "aarch64": {
        "branch": r"(?:b|bl|bl?r|ret|brk|[ct]bn?z)\b",
        "sync": r"[di][ms]b\b",
        "other": r"nop",
        "scratch": r"(?:ld|st).*\[(?:sp|x29)\b",
        "memory": r"ld|st|prfm|cas|swp",
        "double": r"(?:f(?!mov)|[su]cvtf)[^;]*(?:\bd\d|\.2d|\.d\b)",
        "vector": r"[^;]*\b[vz]\d+\.",
        "scalar": r"",
    },
}
_BY_OPCODE = ("amdgcn", "sass", "ptx", "spirv", "r600")


@cache
def _pattern(isa: Isa) -> tuple[re.Pattern[str], list[int]]:
    table = _TABLES[isa]
    pattern = "|".join(f"({pattern})" for pattern in table.values())
    return re.compile(f"{pattern}|()"), [0, *(KINDS.index(kind) for kind in (*table, "other"))]


def text(instruction: Instruction) -> str:
    return f"{instruction.opcode} {instruction.operands} ; {instruction.comment}"


def kinds(listing: Listing) -> list[int]:
    """For each instruction, an index into `KINDS`."""
    pattern, by_group = _pattern(listing.isa)
    if listing.isa in _BY_OPCODE and not listing.processor.startswith("gfx6"):
        keys = [instruction.opcode for instruction in listing.instructions]
    else:
        keys = [text(instruction) for instruction in listing.instructions]
    found = {key: by_group[match.lastindex or 0] for key in set(keys) if (match := pattern.match(key))}
    return [found[key] for key in keys]

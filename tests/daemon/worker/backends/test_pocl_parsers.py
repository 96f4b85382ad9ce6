"""Reading native code and matching two builds of it, on made-up inputs."""

import random

from clwatchd.toolchains import opencl
from clwatchd.worker.analysis import native
from clwatchd.worker.analysis.listing import Instruction
from clwatchd.worker.backends.opencl.pocl.ir import Module
from clwatchd.worker.backends.opencl.pocl.llvm import Llvm


def texts(rows, symbols=None):
    code = native.instructions([native.Function("f", rows)], symbols or {}, lambda _: (None, None))
    return [" ".join((*one.labels, one.opcode, one.operands)).strip() for one in code]


def test_branches_and_constants_are_named_on_both_cpus():
    llvm = Llvm(opencl.locate()[-1].location)
    x86 = bytes.fromhex("90 f0ff07 75fb 488d05f30f0000 e8eeffffff 06")
    assert texts(llvm.decode("x86", x86, 0x1000), {0x1FF8: ".rodata"}) == [
        "f nop",
        ".L0 lock inc dword ptr [rdi]",
        "jne .L0",
        "lea rax, [rip + .rodata+8]",
        "call f",
        ".byte 0x6",
    ]
    arm = bytes.fromhex("1f2003d5 000400f1 e1ffff54 c0ffffb4 c0035fd6")
    assert texts(llvm.decode("aarch64", arm, 0x1000)) == [
        "f nop",
        ".L0 subs x0, x0, #1",
        "b.ne .L0",
        "cbz x0, .L0",
        "ret",
    ]


def test_instructions_find_their_counterparts_past_insertions_and_other_registers():
    for seed in range(20):
        rng = random.Random(seed)
        opcodes = [f"op{rng.randrange(40)}" for _ in range(400)]
        ours = [Instruction(opcode, f"r{rng.randrange(8, 16)}, [rsp + 8]") for opcode in opcodes]
        theirs = []
        for index, opcode in enumerate(opcodes):
            theirs += [Instruction("extra")] * rng.randrange(1, 9) * (index % 37 == 5)
            theirs.append(Instruction(opcode, "rbp, [rbp - 16]", line=index))
        assert [theirs[index].line for index in native.counterparts(ours, theirs)] == list(range(400))


def module(text, attribute, node):
    return Module(
        b'target triple = "t"\n@.str.%d = private constant [2 x i8] c"%b"\n' % (node, text)
        + b"define void @k() #%d {\n  store ptr @.str.%d, ptr null, !a !%d\n  ret void\n}\n"
        % (node, node, node)
        + b"define void @other() {\n  ret void ; %d\n}\n" % node
        + b"attributes #%d = { %b }\n!%d = !{}\n" % (node, attribute, node)
    )


def test_a_kernels_key_ignores_numbering_and_nothing_else():
    keys = [
        module(*case).part("k").key
        for case in ((b"#1", b"cold", 1), (b"#1", b"cold", 7), (b"#7", b"cold", 7), (b"#1", b"hot", 1))
    ]
    assert keys[0] == keys[1] and len(set(keys)) == 3

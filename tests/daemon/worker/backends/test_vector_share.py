"""How much of a CPU kernel's arithmetic is wide."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clwatch
from clwatchd.toolchains import opencl
from clwatchd.worker.analysis.listing import Instruction, Listing
from clwatchd.worker.analysis.vector_share import Vectorization, vectorization
from support.worker import Worker

STORE = "vmovups ymmword ptr [rdi + 4*rax], ymm0"
WIDE_LOOP = f"vxorps xmm1, xmm1, xmm1; .L0: vmulps ymm0, ymm0, ymm1; {STORE}; add rax, 8; jne .L0"
SCALAR_LOOP = ".L1: %s vmovss dword ptr [rdi + 4*rax], xmm0; inc rax; jne .L1; ret"
MULTIPLY = "vmulss xmm0, xmm0, xmm1;"
CASES = {
    "a remainder": (f"{WIDE_LOOP}; {SCALAR_LOOP % MULTIPLY}", 8, 1),
    "a long scalar loop": (f"{WIDE_LOOP}; {SCALAR_LOOP % (MULTIPLY * 99)}", 8, 0.01),
    "another operation": (f"{WIDE_LOOP}; {SCALAR_LOOP % 'vaddss xmm0, xmm0, xmm1;'}", 8, 0.5),
    "two of 446": (MULTIPLY * 444 + "vaddpd ymm0, ymm0, ymm1;" * 2, 4, 2 / 446),
    "moves and signs": (f"vshufps ymm0, ymm1, ymm2, 0; vandps xmm0, xmm0, xmm1; {MULTIPLY} {STORE}", None, 0),
    "an address": (f"imul rax, rcx; lea rdi, [rsi + rax]; vpaddw ymm0, ymm0, ymm1; {STORE}", 16, 1),
    "a stored address": ("add rcx, rdx; mov qword ptr [rdi], rcx; vaddps ymm0, ymm0, ymm1", 8, 1),
    "only long integers": ("add rcx, rdx; mov qword ptr [rdi], rcx", None, 0),
    "a spilled integer": (
        "imul ecx, edx; mov dword ptr [rsp + 8], ecx; add ecx, 1; mov edx, dword ptr [rsp + 8];"
        f"mov dword ptr [rdi], edx; vpaddd ymm0, ymm0, ymm1; {STORE}",
        8,
        0.5,
    ),
    "a hash that is only compared": (
        "imul ecx, edx; rol ecx, 5; cmp ecx, 1; vaddps xmm0, xmm0, xmm1",
        4,
        1 / 3,
    ),
}


def listed(isa, text):
    rows = (row.rpartition(":") for row in text.split(";") if row.strip())
    return Listing(
        isa,
        tuple(
            Instruction(*code.split(None, 1), labels=(label.strip(),) if label else ())
            for label, _, code in rows
        ),
    )


@pytest.mark.parametrize("case", CASES)
def test_x86(case):
    text, width, share = CASES[case]
    assert vectorization(listed("x86", text)) == Vectorization(share > 0, width, share)


def test_a_copy_has_no_share():
    assert vectorization(listed("x86", STORE)) == Vectorization(True, None, None)


def test_aarch64():
    text = (
        ".L0: ldr q0, [x0]; fmla v0.4s, v1.4s, v2.4s; str q0, [x0]; add x0, x0, #16; b.ne .L0;"
        ".L1: fmadd s0, s1, s2, s0; str s0, [x0]; add x0, x0, #4; b.ne .L1;"
        "fmul s0, s0, v1.s[0]; mul w1, w1, w2; movi v3.2d, #0; str w1, [x0]; ret"
    )
    assert vectorization(listed("aarch64", text)) == Vectorization(True, 4, 1 / 3)


ROWS = [row for text, *_ in CASES.values() for row in dict.fromkeys(text.split(";"))]


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.sampled_from(ROWS), max_size=30))
def test_the_figures_of_any_code_agree(rows):
    found = vectorization(listed("x86", ";".join([*rows, MULTIPLY])))
    assert 0 <= found.vector_share < 1 and found.vectorized == (found.vector_share > 0) == bool(
        found.vector_width
    )


def test_compiled_kernels(tmp_path):
    source = """
    #define KERNEL(name, T) kernel void name(global T *p, global const T *q, int n)
    #define I get_global_id(0)
    KERNEL(guarded, float) { if (I < n) p[I] = p[I] * q[I] + 2; }
    KERNEL(integers, int) { p[I] = p[I] * q[I] + n; }
    KERNEL(inner_loop, float) { float x = p[I]; for (int j = 0; j < n; j++) x = x * x + q[j]; p[I] = x; }
    KERNEL(mostly_scalar, float) {
        for (int j = 0; j < n; j++) p[j] += q[j];
        float x = p[0];
        while (x < n) {
            #pragma unroll
            for (int j = 0; j < 200; j++) x = x * x + q[j];
        }
        p[1] = x;
    }"""
    with Worker(opencl.locate()[-1], tmp_path) as worker:
        kernels = worker.build("cpu", source).kernels
    assert kernels["guarded"].vector_share == kernels["integers"].vector_share == 1
    assert kernels["inner_loop"].vector_share == 1
    assert kernels["integers"].vector_width >= 4 and kernels["mostly_scalar"].vector_share < 0.1


def test_a_step_has_the_figures_of_the_code_for_its_local_size(user, tmp_path):
    (tmp_path / "k.cl").write_text("kernel void k(global float *p) { p[get_global_id(0)] *= 3; }")
    launch = """[[programs."k.cl".launch]]
    kernel = "k"
    name = "by{0}"
    global = [256]
    local = [{0}]
    args.p.count = 256
    """
    (tmp_path / "clwatch.toml").write_text(launch.format(1) + launch.format(64))
    (result,) = clwatch.build("k.cl", targets="cpu")
    steps = {step.local_size[0]: step for one in result.kernels["k"].timings.values() for step in one.steps}
    assert result.kernels["k"].vector_share == steps[64].vector_share == 1 and steps[64].vector_width >= 4
    assert (steps[1].vector_share, steps[1].vector_width) == (0, None)

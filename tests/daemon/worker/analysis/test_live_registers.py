"""The comment on each instruction is its count, then the registers that make it up."""

import random

import pytest
from msgspec.structs import replace

from clwatch.protocol.report import Kernel
from clwatchd.worker.analysis.amd_operands import accesses, named
from clwatchd.worker.analysis.summary import summarize
from support.listings import analysed, listing

VECTOR = {
    "straight": """
        v_mov_b32 v1, 1                     ; 2: v0 v1
        v_mov_b32 v9, 1                     ; 3: v9 is never read, but needs a register
        v_add_f32 v2, v0, v1                ; 3: v0 v1 v2
        global_load_b64 v[3:4], v2, s[0:1]  ; 3: v2 v3 v4
        global_store_b32 v3, v4, s[0:1]     ; 2: v3 v4
        s_endpgm                            ; 0
    """,
    "loop": """
        v_mov_b32 v1, 3                     ; 2: v0 v1
        v_mov_b32 v2, 0                     ; 3
        .L0: v_mul_f32 v3, v1, v1           ; 4: v0 v1 v2 v3
        v_fmac_f32 v2, v3, v3               ; 4: v1 is for the next round
        s_cbranch_scc1 .L0                  ; 3
        global_store_b32 v0, v2, s[0:1]     ; 2
    """,
    "dual issue reads before it writes": """
        v_dual_mov_b32 v1, 1 :: v_dual_mov_b32 v2, 2        ; 2
        s_nop 0                                             ; 2
        v_dual_mov_b32 v2, v1 :: v_dual_mov_b32 v3, v2      ; 3
        global_store_b32 v2, v3, s[0:1]                     ; 2
    """,
    "a half is kept": """
        v_mov_b32 v1, 0                         ; 2
        s_nop 0                                 ; 2: v0 and the low half of v1
        global_load_d16_hi_b16 v1, v0, s[0:1]   ; 2
        global_store_b32 v0, v1, s[0:1]         ; 2
    """,
    "two halves make a whole": """
        v_mov_b32 v1, 0                     ; 2
        s_nop 0                             ; 1
        v_mov_b16 v1.l, 1                   ; 2
        s_nop 0                             ; 2
        v_mov_b16 v1.h, 2                   ; 2
        global_store_b32 v0, v1, s[0:1]     ; 2
    """,
    "what was never written holds nothing": """
        s_nop 0                                         ; 1
        v_mad_u64_u32 v[2:3], null, s0, s1, v[0:1]      ; 3: v0 v2 v3
    """,
    "a masked write keeps the old value for the others": """
        v_mov_b32 v1, 0                     ; 2
        v_cmp_eq_u32 vcc_lo, 0, v0          ; 2: v0 v1
        s_and_saveexec_b32 s2, vcc_lo       ; 2
        v_mov_b32 v1, 1                     ; 2
        s_or_b32 exec_lo, exec_lo, s2       ; 2
        global_store_b32 v0, v1, s[0:1]     ; 2
    """,
    "an outer mask outlasts an inner one": """
        v_mov_b32 v1, 0                     ; 2
        s_mov_b32 s2, exec_lo               ; 2
        v_cmpx_eq_u32 0, v0                 ; 2
        s_and_saveexec_b32 s3, s4           ; 1: whoever is here overwrites v1
        v_mov_b32 v2, 5                     ; 2: v0 v2
        s_or_b32 exec_lo, exec_lo, s3       ; 1
        v_mov_b32 v1, 1                     ; 2
        s_or_b32 exec_lo, exec_lo, s2       ; 2
        global_store_b32 v0, v1, s[0:1]     ; 2
    """,
    "both sides write, so the old value is dead": """
        v_mov_b32 v1, 0                     ; 2
        s_and_saveexec_b32 s2, vcc_lo       ; 1
        s_xor_b32 s3, exec_lo, s2           ; 1
        s_cbranch_execz .L0                 ; 1
        v_mov_b32 v1, 1                     ; 2
        .L0: s_and_not1_saveexec_b32 s3, s3 ; 2
        v_mov_b32 v1, 2                     ; 2
        s_or_b32 exec_lo, exec_lo, s3       ; 2
        global_store_b32 v0, v1, s[0:1]     ; 2
    """,
    "code between the sides is run by all": """
        v_mov_b32 v1, 0                     ; 2
        v_mov_b32 v2, 0                     ; 2: v0 v2
        s_and_saveexec_b32 s2, vcc_lo       ; 2
        s_xor_b32 s2, exec_lo, s2           ; 2
        v_mov_b32 v1, 1                     ; 3
        s_or_saveexec_b32 s2, s2            ; 3
        v_mov_b32 v3, v2                    ; 4
        s_xor_b32 exec_lo, exec_lo, s2      ; 3: v0 v1 v3
        v_mov_b32 v1, v3                    ; 3
        s_or_b32 exec_lo, exec_lo, s2       ; 2
        global_store_b32 v0, v1, s[0:1]     ; 2
    """,
    "a loop that serves every work-item in turn": """
        v_mov_b32 v1, 0                     ; 2
        s_mov_b32 s2, exec_lo               ; 1
        .L0: v_readfirstlane_b32 s4, v0     ; 1
        s_and_saveexec_b32 s3, vcc_lo       ; 1
        v_mov_b32 v1, s4                    ; 2
        s_xor_b32 exec_lo, exec_lo, s3      ; 2
        s_cbranch_execnz .L0                ; 2
        s_mov_b32 exec_lo, s2               ; 2
        global_store_b32 v0, v1, s[0:1]     ; 2
    """,
    "a call": """
        v_mov_b32 v40, 7                        ; 2: v0 v40
        v_mov_b32 v1, 0                         ; 3: f overwrites v1 unread
        s_getpc_b64 s[0:1]                      ; 2
        s_add_u32 s0, s0, f@rel32@lo+4          ; 2
        s_addc_u32 s1, s1, f@rel32@hi+12        ; 2
        s_swappc_b64 s[30:31], s[0:1]           ; 2
        global_store_b32 v40, v1, s[2:3]        ; 2: v1 v40
        s_endpgm                                ; 0
        f: v_mul_f32 v2, v0, v0                 ; 3: v0 v2, and the caller's v40
        v_add_f32 v1, v2, v2                    ; 3
        s_setpc_b64 s[30:31]                    ; 2
    """,
    "accumulation registers count": """
        v_accvgpr_write_b32 a0, v0                          ; 2
        v_mfma_f32_4x4x1f32 a[0:3], v0, v0, a[0:3]          ; 5
        v_accvgpr_read_b32 v1, a2                           ; 2
    """,
}

SCALAR = """
    s_load_b128 s[4:7], s[0:1], 0x0         ; 6
    s_cmp_eq_u32 s4, 0                      ; 3: s4 s5 s6
    s_cbranch_scc1 .L0                      ; 2
    s_addk_i32 s5, 0x10                     ; 2
    .L0: v_add_co_u32 v1, s8, s5, v0        ; 3: s5 s6 s8
    v_cndmask_b32 v1, s6, v1, s8            ; 2
    s_endpgm                                ; 0
"""


def worked_out(text):
    return tuple(int(each.comment.partition(":")[0]) for each in listing("amdgcn", text).instructions)


@pytest.mark.parametrize("case", VECTOR)
def test_vector_registers(case):
    assert analysed("amdgcn", VECTOR[case], "gfx1100").live_vector.registers == worked_out(VECTOR[case])


def test_scalar_registers():
    assert analysed("amdgcn", SCALAR, "gfx1100").live_scalar.registers == worked_out(SCALAR)


def test_the_peak_has_its_source_line():
    analysis = analysed("amdgcn", VECTOR["loop"], "gfx1100")
    line = analysis.lines[analysis.source[analysis.live_vector.peak_at]]
    assert (analysis.live_vector.peak, line.line, line.live_vector) == (4, 3, 4)


@pytest.mark.parametrize(
    ("text", "read", "written"),
    [
        ("v_mac_f32_e32 v0, v1, v2", "v[0:2]", "v0"),
        ("v_writelane_b32 v0, s1, 3", "v0 s1", "v0"),
        ("v_add_i32_e64 v0, s[2:3], v1, v2", "v1 v2", "v0 s2 s3"),
        ("v_add_u32_e32 v0, v1, v2", "v1 v2", "v0"),
        ("v_div_scale_f32 v0, s2, v1, v1, -|v2|", "v1 v2", "v0 s2"),
        ("v_cmpx_lt_f32_e64 s[0:1], v1, v2", "v1 v2", "s0 s1"),
        ("v_cmpx_lt_f32_e32 v1, v2", "v1 v2", ""),
        ("v_swap_b32 v1, v2", "v1 v2", ""),
        ("global_atomic_add v1, v2, s[0:1]", "v1 v2 s0 s1", ""),
        ("global_atomic_add v0, v1, v2, s[0:1] glc", "v1 v2 s0 s1", "v0"),
        ("buffer_atomic_add v0, v1, s[0:3], 0 offen glc", "v0 v1 s[0:3]", "v0"),
        ("ds_add_u32 v0, v1", "v0 v1", ""),
        ("ds_add_rtn_u32 v0, v1, v2", "v1 v2", "v0"),
        ("image_sample v[0:3], [v5, v9], s[0:7], s[8:11] dmask:0xf a16", "v5 v9 s[0:11]", "v[0:3]"),
        ("v_mov_b32_dpp v0, v1 row_shr:1 row_mask:0xf bank_mask:0xf", "v0 v1", "v0"),
        ("v_mov_b32_dpp v0, v1 row_shr:1 row_mask:0xf bank_mask:0xf bound_ctrl:1", "v1", "v0"),
        ("v_mov_b32_sdwa v0, v1 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE", "v1", "v0.h"),
        ("v_mov_b32_sdwa v0, v1 dst_sel:WORD_1 dst_unused:UNUSED_PAD", "v1", "v0"),
        ("v_fma_f16 v0, v1, v2, v3 op_sel:[0,0,0,1]", "v[1:3]", "v0.h"),
        ("v_movrels_b32 v0, v4", "v[4:35]", "v0"),
        ("v_movreld_b32 v4, v0", "v0 v[4:35]", "v4"),
        ("s_add_u32 s0, s0, v1@rel32@lo+4", "s0", "s0"),
    ],
)
def test_what_an_instruction_reads_and_writes(text, read, written):
    assert accesses(listing("amdgcn", text).instructions) == ([named(read)], [named(written)])


@pytest.mark.parametrize(
    "text", ["s_swappc_b64 s[30:31], s[4:5]", "s_call_b64 s[30:31], f\nf: s_call_b64 s[30:31], f"]
)
def test_a_call_that_cannot_be_followed_gives_no_figure(text):
    assert analysed("amdgcn", text, "gfx900").live_vector is None


def test_nvidia_figures_are_the_toolchains():
    bare = listing("sass", "S2R R0, SR_TID.X\nMOV R1, R0\nEXIT", "sm_90")
    stated = tuple(
        replace(each, live_registers=n) for each, n in zip(bare.instructions, (1, 2, 0), strict=True)
    )
    live = summarize(replace(bare, instructions=stated), Kernel(vector_registers=8), ()).live_vector
    assert (live.registers, live.peak, live.peak_at, live.allocated) == ((1, 2, 0), 2, 1, 8)
    assert summarize(bare, Kernel(), ()).live_vector is None


def test_any_jumble_of_instructions_stays_within_the_registers_that_it_names():
    rng = random.Random(5)
    pool = [
        line.split(";")[0].split(": ")[-1].strip() for text in VECTOR.values() for line in text.split("\n")
    ]
    pool = [line for line in pool if line and "::" not in line and not line.startswith("v_dual")]
    for _ in range(500):
        lines = rng.choices(pool, k=rng.randint(2, 30))
        for label, at in zip((".L0", "f"), rng.sample(range(len(lines)), 2), strict=True):
            lines[at] = f"{label}: {lines[at]}"
        live = analysed("amdgcn", "\n".join(lines), "gfx1100").live_vector
        assert live.peak <= 11 if live else any("pc_b64" in line for line in lines)

"""The reader of AMD assembly."""

from hypothesis import example, given, settings
from hypothesis import strategies as st

from clwatchd.worker.analysis import amdgcn

TEXT = r"""
	.type	helper,@function
helper:                                 ; @helper
	.file	1 "d\303\251j\303\240" "../a;b.h"
	.loc	1 7 3 prologue_end
.LBB0_1: s_cbranch_scc1 .LBB0_1         // twice on a line
	s_setpc_b64 s[30:31]
	.size	helper, .Lfunc_end0-helper
	.type	unused,@function
unused:
	s_nop 0
	.type	k,@function
k:
.Ltmp0:
	s_cbranch_execz .LBB2_10
	/* s_sleep 1
	s_sleep 2 */
	.loc	1 0 3
.LBB2_1:
	s_add_u32 s0, s0, helper@rel32@lo+4
	scratch_store_b32 off, v1, off ; 4-byte Folded Spill
	.long 0xbf800000
	s_branch .LBB2_1
.LBB2_10:
	s_endpgm
	.section	.rodata,"a",@progbits
	.long 5
	.text
	.size	k, .Lfunc_end2-k
; Occupancy: 9
	.amdgpu_metadata
k:
  - name
	.end_amdgpu_metadata
"""


def test_a_kernel_then_what_it_calls():
    program = amdgcn.functions(TEXT)
    code = amdgcn.listing("k", program, "gfx1100").instructions
    assert [(one.labels, one.opcode, one.operands) for one in code] == [
        ((), "s_cbranch_execz", ".L1"),
        ((".L0",), "s_add_u32", "s0, s0, helper@rel32@lo+4"),
        ((), "scratch_store_b32", "off, v1, off"),
        ((), ".long", "0xbf800000"),
        ((), "s_branch", ".L0"),
        ((".L1",), "s_endpgm", ""),
        (("helper", ".L2"), "s_cbranch_scc1", ".L2"),
        ((), "s_setpc_b64", "s[30:31]"),
    ]
    assert [(one.file, one.line) for one in code] == [(None, None)] * 6 + [("a;b.h", 7)] * 2
    assert code[2].comment == "4-byte Folded Spill"
    assert (program["k"].line, program["k"].occupancy, program["helper"].occupancy) == (13, 9, None)


PIECES = st.sampled_from([*TEXT.splitlines(keepends=True), *TEXT.split(), " ", "\n", "\\", '"', "\\x", "²"])


@settings(derandomize=True, max_examples=200, deadline=None)
@example('\t.file\t1 "a.h"\n\t.loc\t1 0 3\ns_nop 0\n')
@given(st.lists(PIECES, max_size=60).map("".join))
def test_any_text_gives_listings_of_single_instructions(text):
    program = amdgcn.functions(f".type k,@function\nk:\n{text}")
    for name in program:
        for one in amdgcn.listing(name, program, "gfx1100").instructions:
            assert one.opcode and "\n" not in one.opcode + one.operands
            assert one.line is None or one.line > 0
            assert one.line or not one.file

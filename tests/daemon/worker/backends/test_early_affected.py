"""Which kernels an edit affects, and what is left of the program without the others."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clwatch.languages import opencl
from clwatchd.worker.backends.early.affected import narrowed

OTHERS = b"".join(b"kernel void other%d(global int *p) { *p = %d; }\n" % (n, n) for n in range(9))
SIZES = {f"other{n}": 100 for n in range(9)} | {"k": 100}
K = b"kernel void k(global int *p) { *p = %b; }\n"
CASES = {
    "the kernel": K % b"OLD",
    "a string": K % b'printf("} OLD")',
    "a helper's helper": b"int g() { return OLD; }\nint f() { return g(); }\n" + K % b"f()",
    "a macro's macro": b"#define A OLD\n#define B(x) \\\n (A + x)\n" + K % b"B(1)",
    "a table": b"constant int table[2] = {1, OLD};\n" + K % b"table[*p]",
    "a struct": b"typedef struct { int a[OLD]; } S;\n" + K % b"sizeof(S)",
    "a tag": b"struct S { int a[OLD]; };\n" + K % b"sizeof(struct S)",
    "an enum": b"enum { FIRST = OLD, SECOND };\n" + K % b"SECOND",
    "a condition": b"#if OLD\nint f() { return 1; }\n#else\nint f() { return 2; }\n#endif\n" + K % b"f()",
    "a switch": b"#define ON OLD\n#if ON\nint f() { return 1; }\n#endif\n" + K % b"f()",
    "a qualifier macro": b"#define FQ __kernel\nFQ void k(ARGS()) { *p = OLD; }\n",
    "a head macro": b"#define HEAD(n) kernel void n(global int *p)\nHEAD(k) { *p = OLD; }\n",
    "a whole macro": b"#define ALL(n, v) kernel void n(global int *p) { *p = v; }\nALL(k, OLD)\nALL(other9, 1)\n",
    "a pasted name": b"#define CAT(a, b) a##b\nint f_int() { return OLD; }\n" + K % b"CAT(f_, int)()",
    "a pasted helper": b"#define MAKE(T) T f_##T() { return OLD; }\nMAKE(int)\n" + K % b"f_int()",
    "an attribute macro": b"#define SIZE(n) __attribute__((a(n)))\nSIZE(other9)\nkernel void z() {}\n"
    + K % b"OLD",
    "two heads": b"#ifdef A\nkernel void k(int a) {\n#else\nkernel void k() {\n#endif\n OLD; }\n",
}


def after_edit(texts, sizes=SIZES):
    now = {name: text.replace(b"OLD", b"NEW") for name, text in texts.items()}
    fewer = narrowed(now, {name: text for name, text in texts.items() if text != now[name]}, sizes, opencl.C)
    return fewer and now | fewer


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("layout", ["one file", "a header"])
def test_only_the_affected_kernel_stays_with_all_that_it_needs(case, layout):
    text = CASES[case]
    left = after_edit({"a": text + OTHERS} if layout == "one file" else {"a": text, "b": OTHERS})
    assert not any(b"other" in text for text in left.values())
    wanted = [
        b"" if re.search(rb"other|void z", row) else row for row in text.replace(b"OLD", b"NEW").split(b"\n")
    ]
    assert [row.strip() for row in left["a"].split(b"\n")][: len(wanted)] == [row.strip() for row in wanted]


def test_a_kernel_that_is_called_stays_and_an_unused_helper_goes():
    left = after_edit(
        {"a": b"int unused(void);\nint unused(void) { return 7; }\n" + OTHERS + K % b"other3(p), OLD"}
    )
    assert re.findall(rb"void (\w+)", left["a"]) == [b"other3", b"k"]
    assert b"return 7" not in left["a"]


def test_a_variable_may_have_a_kernels_name():
    left = after_edit({"a": OTHERS + K % b"1; int other3 = OLD" + b"kernel void z(int k) {}"})
    assert re.findall(rb"void (\w+)", left["a"]) == [b"k"]


def test_a_dropped_kernel_leaves_its_lines_and_macros_but_not_its_loop_pragmas():
    dropped = b"kernel void z() { /* a\r\n} */\r\n#define V 1\r\n#pragma unroll\r\n}\r\n"
    rows = after_edit({"a": dropped + K % b"V + OLD" + OTHERS})["a"].splitlines()
    assert [row.strip() for row in rows[:6]] == [b"", b"", b"#define V 1", b"", b"", (K % b"V + NEW").strip()]


def test_nothing_for_a_comment_a_shared_macro_or_the_largest_kernel():
    assert after_edit({"a": b"// OLD\n" + K % b"1" + OTHERS}) is None
    assert after_edit({"a": b"#define p OLD\n" + K % b"1" + OTHERS}) is None
    assert after_edit({"a": K % b"OLD" + OTHERS}, SIZES | {"k": 900}) is None


BITS = [*b"{ } ( ) ; # \\ /* */ // \" ' = ## M k kernel OLD".split(), b" ", b"\n", b"\r\n", b"\xff"]
BITS += [b"\n#if A\n", b"\n#else\n", b"\n#endif\n", b"\n#define M ", b"\n#define M(k) k {}\n", K % b"OLD"]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.lists(st.sampled_from(BITS), max_size=40).map(b"".join))
def test_any_text_keeps_its_lines(text):
    dropped = b"kernel void z() {\n\n}\n"
    left = after_edit({"a": K % b"OLD" + dropped + OTHERS + text}, {"k": 1, "other0": 1000, "other1": 1000})
    assert left["a"].count(b"\n") == (K + dropped + OTHERS + text).count(b"\n")
    assert left["a"].startswith(K % b"NEW") and b"other0" not in left["a"]

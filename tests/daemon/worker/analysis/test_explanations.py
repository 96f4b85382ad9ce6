"""What every target says of an unresolved symbol, an emptied kernel and an impossible size of work-group."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from clwatch.protocol.report import Diagnostic, Kernel
from clwatchd.worker.analysis.emptied import emptied
from clwatchd.worker.analysis.listing import Instruction, Listing
from clwatchd.worker.analysis.unresolved import explained, source_name
from clwatchd.worker.staging import prepared

every_family = pytest.mark.parametrize("target", ["gfx1100", "sm_90", "intel-dg2", "spirv", "cypress", "cpu"])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

HEADER = """__attribute__((overloadable)) int absent(int, global float4 *);
/* absent(1, 0)
 */ static int wrapper(int x) {
#if 0
    return absent(0, 0);
#endif
    return absent(x, 0);
}"""
WARNED = """kernel void copies(global int *x) { int unset; x[get_global_id(0)] = unset; }
kernel void guards(global int *x, int n) { int i; if (i < n) x[get_global_id(0)] = 1; }
kernel void divides(global int *x,
                    int n) { int zero = 0; x[0] = n / zero; }
kernel __attribute__((reqd_work_group_size(128, 128, 1))) void huge(global int *x) { *x = 1; }
kernel __attribute__((reqd_work_group_size(16, 16, 1))) void fits(global int *x) { *x = 1; }
kernel void empty(global int *x) {}
kernel void disabled(global int *x) { int value;
#ifdef ENABLED
    value = 1; x[0] = value;
#endif
}"""


def said(diagnostics, severity):
    return [(each.file, each.line, each.message) for each in diagnostics if each.severity == severity]


@every_family
def test_an_unresolved_symbol_has_its_name_and_its_use(build_for, target):
    files = {"k.cl": '#include "a b.h"\nkernel void k(global int *p) { *p = wrapper(*p); }', "a b.h": HEADER}
    assert said(build_for(target, files).diagnostics, "error") == [("a b.h", 7, "undefined symbol: absent")]


@every_family
def test_a_plain_inline_function_gets_its_remedy(build_for, target):
    source = "inline int\nhelper(int x) { return x + 1; }\nkernel void k(global int *p) { *p = helper(*p); }"
    built = build_for(target, source, options=["-cl-opt-disable"])
    if target in ("intel-dg2", "cpu", "sm_90") and built.status == "ok":  # whose compilers emit it anyway
        return
    assert said(built.diagnostics, "error") == [("k.cl", 3, "undefined symbol: helper")]
    ((file, line, hint),) = said(built.diagnostics, "note")
    assert (file, line) == ("k.cl", 2) and "make helper `static inline`" in hint
    assert build_for(target, f"static {source}", options=["-cl-opt-disable"]).status == "ok"


@every_family
def test_kernels_that_cannot_do_their_work_are_warned_of(build_for, target):
    built = build_for(target, WARNED)
    found = sorted((line, text) for _, line, text in said(built.diagnostics, "warning") if line)
    expected = [
        "unset is read before it is set",
        "i is read before it is set",
        "division by zero",
        "128 x 128 x 1",
    ]
    assert built.status == "ok" and len(found) == len(expected), found
    assert all(words in text for words, (_, text) in zip(expected, found, strict=True)), found
    assert [found[0][0], found[1][0], found[3][0]] == [1, 2, 5]
    occupancy = built.kernels["huge"].occupancy
    assert (occupancy and occupancy.waves) == (0 if target in ("gfx1100", "sm_90") else None)


@pytest.mark.parametrize("target", ["gfx1100", "intel-skl", "spirv"])
def test_undefined_behaviour_in_a_helper_is_found(build_for, target):
    source = "static void f(global int *x) { *x = 1; __builtin_unreachable(); }\nkernel void k(global int *x) { f(x); }"
    ((file, _, message),) = said(build_for(target, source).diagnostics, "warning")
    assert file == "k.cl" and "undefined behaviour" in message


@pytest.mark.parametrize(("target", "size"), [("sm_90", "1, 1, 128"), ("intel-skl", "512, 1, 1")])
def test_limits_that_only_some_chips_have(build_for, target, size):
    source = f"kernel __attribute__((reqd_work_group_size({size}))) void k(global int *x) {{ *x = 1; }}"
    assert "cannot be launched" in build_for(target, source).diagnostics[0].message
    assert not build_for("gfx1100", source).diagnostics


def warning_for(body):
    lines = f"kernel void k(global int *x, int n) {{\n{body}\n}}\nvoid f(global int *x) {{ *x = 1; }}".split(
        "\n"
    )
    nothing = Listing("amdgcn", (Instruction("s_endpgm"),))
    return emptied(
        "k", Kernel(file="k.cl", line=1), nothing, b"", lambda _, n: dict(enumerate(lines, 1)).get(n)
    )


@pytest.mark.parametrize(
    "body",
    [
        "int unused, a = x[0] * 2;",
        "// x[0] = 1;",
        "#if 0\nx[0] = 1;\n#endif",
        "#ifndef ENABLED\nreturn;\n#endif\nx[0] = 1;",
        "return; x[0] = 1;",
        "if (0) x[0] = 1;",
        "if (ENABLED && n) x[0] = 1;",
        "if (enabled) x[0] = 1;",
        "const bool on = false; if (on) x[0] = 1;",
        "int v; v = 1; if (!ENABLED) return; x[0] = v;",
        "int v; SET(v); x[0] *= v;",
        "for (int i = 0; i < 0; i++) x[i] = 1;",
        "x[n] *= 1;",
        "int v = x[n]; x[n] = v;",
    ],
)
def test_a_kernel_that_is_empty_as_written_is_not_blamed(body):
    assert warning_for(body) is None


def test_a_store_under_a_condition_that_varies_counts():
    body = "int i = get_global_id(0), a[2] = {1, 2}; if (i >= n) return; x[i] = a[5];"
    assert "undefined behaviour" in warning_for(body)


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("_Z7größei", "größe"),
        ("_ZNU3AS41a1S1mEi", "a::S::m"),
        ("_Z15_cl_read_imagef14ocl_image2d_ro", "read_imagef"),
        ("int a::f<int, float>(int, float vector[4] AS1*)", "a::f"),
        ("_Zebra", "_Zebra"),
    ],
)
def test_names_lose_their_types(symbol, name):
    assert source_name(symbol) == name


def explanation(source):
    error = Diagnostic(None, None, None, "error", "undefined symbol: f")
    return [(each.severity, each.line) for each in explained([error], lambda: [prepared("k.cl", source)])]


def test_macros_and_namespaces_are_seen_through():
    assert explanation(b"#define I inline\nI int f() { return 1; }\n#define G f()") == [
        ("error", 3),
        ("note", 2),
    ]
    assert explanation(b"namespace a { int f();\nint g() { return f(); } }") == [("error", 2)]


@seeded
@given(
    st.integers(0, 5),
    st.sampled_from([b"\n", b"\r\n"]),
    st.sampled_from([b"", b"/* f(); {\n*/", b"#define A \\\n 1"]),
)
def test_the_line_is_counted_as_the_compiler_counts(count, newline, filler):
    before = b"int f();\n" + (filler + b"\n") * count + b"void g() {\n"
    assert explanation((before + b"f(); }").replace(b"\n", newline)) == [("error", before.count(b"\n") + 1)]


@seeded
@given(
    st.lists(
        st.sampled_from([*'{}();"\n*=', "f", "x", "int v", "if", "\n#else", "\n#endif", "\n#line ", "/*"])
    )
)
def test_any_text_is_read(parts):
    assert explanation(" ".join(parts).encode())[0][0] == "error"
    assert "undefined behaviour" in (warning_for(" ".join(parts)) or "undefined behaviour")

import posixpath

from hypothesis import given, settings
from hypothesis import strategies as st

from clwatch.protocol import limits
from clwatch.protocol.report import Diagnostic
from clwatchd.worker.analysis.diagnostics import parse_log

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)

names = st.sampled_from(["k.cl", "my kernels", "größe (2).h", "日本", "a-1,b", "error"])
files = st.builds(str.__add__, st.sampled_from(["", "../", "/"]), st.lists(names, min_size=1).map("/".join))
numbers = st.integers(1, 10**9 - 1)
severities = st.sampled_from(["error", "warning", "note"])
words = st.sampled_from(
    ["use of 'x'", "error: x", "at other.cl:3:4: warning: y", "größer", "[-Wunused]", "1:2"]
)
messages = st.lists(words, min_size=1, max_size=3).map(" ".join)
diagnostics = st.builds(Diagnostic, files, numbers, st.none() | numbers, severities, messages)


def place(each):
    return ":".join(str(part) for part in (each.file, each.line, each.column) if part)


def as_clang(each):
    return f"{place(each)}: {each.severity}: {each.message}"


def as_pocl(each):
    return f"{each.severity}: {place(each)} <Spelling=<scratch space>:2:1>: {each.message}"


@seeded
@given(
    st.lists(diagnostics, max_size=4), st.sampled_from([as_clang, as_pocl]), st.sampled_from(["\n", "\r\n"])
)
def test_each_diagnostic_comes_back_once_and_quoted_source_does_not(expected, worded, newline):
    quote = ['    7 |   printf("k.cl:1:1: error: no");', "      |   ^~~~"]
    log = newline.join(line for each in expected * 2 for line in (worded(each), *quote))
    assert parse_log(log) == list(dict.fromkeys(expected))


@seeded
@given(
    st.lists(
        st.sampled_from(["error", "note", ": ", ":", "1", "9" * 30, "\n", "<", "./", " "])
        | st.text(max_size=3)
    )
)
def test_any_text_gives_well_formed_diagnostics(parts):
    for each in parse_log("".join(parts)):
        assert each.severity in ("error", "warning", "note")
        assert (each.file is None) == (each.line is None)
        assert each.file is None or each.file == posixpath.normpath(each.file)


def test_places_that_are_no_files():
    log = "<built-in>:1:2: fatal error: a\nld.lld: error: b\nERROR: c\n2 errors generated."
    assert parse_log(log) == [Diagnostic(None, None, None, "error", message) for message in "abc"]


def test_a_flood_is_cut_and_its_errors_are_kept():
    log = "".join(f"k.cl:{line}:1: warning: w\n" for line in range(1, 3 * limits.DIAGNOSTICS))
    found = parse_log(log + "k.cl:9:9: error: the reason")
    assert len(found) == limits.DIAGNOSTICS
    assert (found[0].line, found[-1].message) == (1, "the reason")

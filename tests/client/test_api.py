import subprocess
import sys
from contextlib import closing

import pytest

import clwatch
from support.user import kernel, write


def test_source_text_is_built_in_memory(user, tmp_path):
    write(tmp_path, {"step.h": "#define STEP 41\n", "clwatch.toml": "not even TOML"})
    source = kernel(value="STEP + N", head='#include "step.h"\n')
    outcome = clwatch.build(source=source, targets="gfx1100", defines={"N": [1, 2]})
    assert outcome.ok
    assert [result.report.variant for result in outcome] == [{"N": "1"}, {"N": "2"}]
    assert ", 42" in outcome[0].isa("k")
    assert outcome[1].read("program.bin").startswith(b"\x7fELF")
    assert outcome[0].kernels["k"].vector_registers > 0
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clwatch.toml", "step.h"]


def test_a_compile_error_is_a_result(user):
    (result,) = outcome = clwatch.build(source="\noops x;", name="generated.cl", targets=["gfx906"])
    assert outcome.exit_code == 1
    assert (result.diagnostics[0].line, result.diagnostics[0].severity) == (2, "error")
    with pytest.raises(clwatch.ClwatchError, match=r"has no program\.bin"):
        result.read("program.bin")


def test_no_result_at_all_is_an_exception(user):
    with pytest.raises(clwatch.UsageError, match="there is no target"):
        clwatch.build(source=kernel(), targets="gfx9999")
    with pytest.raises(clwatch.UsageError, match="either paths or"):
        clwatch.build()
    with pytest.raises(TypeError, match="takes one string"):
        clwatch.build(source=kernel(), options=["-cl-mad-enable"])


def test_a_range_makes_variants(user):
    outcome = clwatch.build(source=kernel(value="N"), targets="gfx1100", defines={"N": range(2)})
    assert [result.report.variant for result in outcome] == [{"N": "0"}, {"N": "1"}]


def test_a_result_never_reads_a_later_revision(user, tmp_path):
    write(tmp_path, {"k.cl": kernel(value=41)})
    (first,) = clwatch.build("k.cl", targets="gfx1100", out="out")
    write(tmp_path, {"k.cl": kernel(value=42)})
    (second,) = clwatch.build(tmp_path, targets="gfx1100", out="out")
    assert ", 42" in second.isa("k")
    with pytest.raises(clwatch.ClwatchError, match="has changed"):
        first.isa("k")


def test_watch_yields_what_each_save_changes(user, tmp_path):
    write(tmp_path, {"a.cl": kernel(), "b.cl": kernel()})
    with closing(clwatch.watch(".", targets="gfx1100")) as saves:
        assert [result.report.program for result in next(saves)] == ["a.cl", "b.cl"]
        write(tmp_path, {"b.cl": kernel(value="x[7] * x[9]")})
        (result,) = next(saves)
        assert result.kernels["k"].change["instructions"] > 0
        assert b"\n+ " in result.read("kernels/k.diff")


def test_the_client_loads_nothing_of_the_daemons():
    heavy = "{'clwatchd', 'pyopencl', 'numpy', 'rich', 'watchdog'} & sys.modules.keys()"
    code = f"import sys, clwatch.cli.build, clwatch.mirror.folder; print(sorted({heavy}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"

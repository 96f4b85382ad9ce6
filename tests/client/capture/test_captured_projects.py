"""pyopencl programs under `clwatch capture`: what the project says, and that it replays."""

import subprocess
import sys
import textwrap
import tomllib
from pathlib import Path

import clwatch
from support.user import EXAMPLES, write

START = """
import numpy as np, pyopencl as cl
from pathlib import Path
context = cl.create_some_context(interactive=False)
queue, flags = cl.CommandQueue(context), cl.mem_flags
def buffer(values, more=0):
    return cl.Buffer(context, flags.COPY_HOST_PTR | more, hostbuf=values)
def floats(count=64):
    return buffer(np.arange(count, dtype=np.float32))
def build(text, *options):
    return cl.Program(context, text).build(list(options))
"""
SCALE = "kernel void scale(global float *x)\n{\n    int i = get_global_id(0);\n    x[i] *= FACTOR;\n}\n"


def capture(script, **choices):
    Path("host.py").write_text(f"{START}{textwrap.dedent(script)}\nqueue.finish()\n")
    found = clwatch.capture([sys.executable, "host.py"], **choices)
    assert found.exit_code == 0
    return found, tomllib.loads(Path(found.folder, "clwatch.toml").read_text())["programs"]


def replays(found):
    return {kernel.name: [one.replay for one in kernel.kept] for kernel in found.kernels}


def test_the_example_replays(user):
    found = clwatch.capture([sys.executable, EXAMPLES / "host/heat.py"])
    assert replays(found) == {"diffuse": ["matches"], "axpb": ["matches"]}
    assert Path(found.folder, *found.programs["heat"]).samefile(EXAMPLES / "host/heat.cl")


def test_a_few_shapes_are_kept_within_the_size_and_equal_data_once(user):
    found, programs = capture(
        """
        text = "kernel void %s(global float *x) { x[0] = x[1]; }"
        small, large = (getattr(build(text % name), name) for name in ("small", "large"))
        for size in (1, 1, 2, 1, 3, 4):
            small(queue, (size,), (1,), floats())
        large(queue, (1,), None, floats(1 << 19))
        """,
        max_mib=1,
        run=False,
    )
    assert [one["name"] for one in programs["small"]["launch"]] == ["launch-1", "launch-3", "launch-5"]
    assert len(list(Path(found.folder).glob("data/*"))) == 2
    assert "--max-mib" in next(kernel.left_out[0] for kernel in found.kernels if kernel.name == "large")


def test_the_users_files_are_named_and_altered_ones_are_copied(user, tmp_path):
    subprocess.run(["git", "init", "-q"], check=True)
    files = {
        "src/common.cl": "// What every kernel needs first.\r\n#include <factor.h>\r\n",
        "src/scale.cl": SCALE,
        "src/template.cl": "kernel void fill(global float *x)\n{\nint at = get_global_id(0);\nx[at] = VALUE;\n}\n",
        "inc/factor.h": "#define FACTOR (N + 1)\n",
    }
    write(tmp_path, files)
    found, programs = capture("""
        import tempfile
        read = lambda name: Path("src", name).read_text()
        for n in (1, 2):
            text = f"#define N {n}\\n" + read("common.cl") + read("scale.cl")
            build(text, "-I", "inc").scale(queue, (64,), None, floats())
        with tempfile.TemporaryDirectory() as gone:
            Path(gone, "inner").mkdir()
            Path(gone, "inner/first.h").write_text('#include "../second.h"')
            Path(gone, "second.h").write_text("#define SEVEN 7")
            text = "#include <first.h>\\n" + read("template.cl").replace("VALUE", "SEVEN")
            build(text, "-I", f"{gone}/inner").fill(queue, (64,), None, floats())
        build("kernel void idle() {}")
    """)
    assert {kernel.program: kernel.kept[0].replay for kernel in found.kernels} == dict.fromkeys(
        programs, "matches"
    )
    for name, n in (("scale", 1), ("scale-2", 2)):
        assert programs[name]["sources"] == ["../src/common.cl", "../src/scale.cl"]
        assert (programs[name]["defines"], programs[name]["include"]) == ({"N": n}, ["../inc"])
    (note,) = found.notes
    assert note.startswith("sources/fill.cl is a copy, since the program altered the text of src/template.cl")
    assert found.programs["idle"] == ("sources/idle.cl",) and "idle" not in programs

    write(tmp_path, {"inc/factor.h": "#define FACTOR 2\n"})
    assert {one.report.program: one.ok for one in clwatch.build(found.folder)} == {
        "fill": True,
        "scale": True,
        "scale-2": False,
    }


def test_an_output_that_does_not_repeat_is_not_expected(user):
    found, programs = capture('''
        text = """kernel void stale(global int *junk, global int *sound, local volatile int *left) {
            junk[0] = left[3], sound[0] = 1;
        }"""
        build(text).stale(queue, (1,), (1,), floats(), floats(), cl.LocalMemory(64))
    ''')
    assert replays(found) == {"stale": ["varies"]}
    (launch,) = programs["stale"]["launch"]
    assert list(launch["expect"]) == launch["outputs"] == ["sound"]
    assert clwatch.build(found.folder).ok


def test_capturing_again_loses_no_edit(user, tmp_path):
    script = f'build({SCALE!r} + "// %s", "-DFACTOR=2").scale(queue, (64,), None, floats())'
    folder = Path(capture(script % "first", run=False)[0].folder)
    source, config = folder / "sources/scale.cl", folder / "clwatch.toml"
    write(folder, {"sources/scale.cl": (edit := SCALE + "// faster"), "notes.txt": "mine"})
    assert capture(script % "first", run=False)[0].notes == ("your edit of sources/scale.cl stays in place",)
    assert source.read_text() == edit and not (folder / "earlier").exists()

    config.write_text(tuned := config.read_text() + "budget_ms = 10\n")
    found, _ = capture(script.replace("=2", "=3") % "second", run=False)
    assert len(found.notes) == 2 and source.read_text().endswith("// second")
    assert (folder / "earlier/1/clwatch.toml").read_text() == tuned
    assert (folder / "earlier/1/sources/scale.cl").read_text() == edit
    assert clwatch.build(folder / "earlier/1").ok and (folder / "notes.txt").read_text() == "mine"

import json

import pytest

from clwatch.check.verdicts import time_level
from clwatch.config.reading import read_config
from clwatch.protocol.budget import Budget
from clwatch.protocol.errors import UsageError
from clwatch.protocol.timing import Timing
from support.git import commit_all
from support.user import kernel, write

AMD = 'targets = ["gfx906"]\n'
LIGHT = "\n" + kernel()
HEAVY = """
kernel void k(global float16 *x) {
    float16 a = x[get_global_id(0)], b = x[get_global_id(0) + 64], c = x[get_global_id(0) + 128];
    barrier(CLK_GLOBAL_MEM_FENCE);
    x[get_global_id(0)] = a * b + c;
}
"""
TIMED = """targets = ["cpu"]
[[programs."a.cl".launch]]
kernel = "k"
global = [256]
args.x = { count = 256 }
cache = "warm"
budget_ms = 100
"""


def looping(turns):
    loop = f"for (volatile int i = 0; i < {turns}; i++);"
    return f"kernel void k(global int *x) {{ {loop} x[get_global_id(0)] += 1; }}\n"


def test_a_broken_budget_says_which_kernel_where_and_by_how_much(user, tmp_path):
    budget = (
        '[[budget]]\nkernel = "k*"\ntarget = "amd"\nvector_registers = 24\noccupancy = 10\nspill_bytes = 0\n'
    )
    write(tmp_path, {"a.cl": LIGHT, "b.cl": HEAVY.replace(" k(", " other("), "clwatch.toml": AMD + budget})
    assert user.run("check").stdout == "check passed: 3 compared\n"
    write(tmp_path, {"a.cl": HEAVY})
    built = user.json("build", "a.cl")["results"][0]["kernels"]["k"]
    used, waves = built["vector_registers"], built["occupancy"]["waves"]
    assert user.run("check", code=1).stdout.splitlines() == [
        f"a.cl:2: error: k for gfx906: {used} vector registers, {used - 24} more than the budget's 24",
        f"a.cl:2: error: k for gfx906: {waves} waves, {10 - waves} fewer than the budget's 10",
        "check failed: 3 compared, 2 failed",
    ]
    first = user.json("check", code=1)["verdicts"][0]
    assert (first["figure"], first["found"], first["limit"]) == ("vector_registers", used, 24)


@pytest.mark.parametrize(
    ("budget", "words", "said"),
    [
        ('kernel = "kk"\nspill_bytes = 0', (), "did you mean 'k'"),
        ('kernel = "kk"\nspill_bytes = 0', ("-t", "gfx1100"), "no kernel"),
        ('program = "a.cl"\nkernel = "kk"\nspill_bytes = 0', ("a.cl",), "no kernel"),
        ('program = "c.cl"\nspill_bytes = 0', (), "no program"),
        ('target = "nvidia"\nspill_bytes = 0', (), "no target"),
        ('time = "1 s"', (), "no launch that it matches was timed on gfx906"),
        ('target = "cpu"\nspill_bytes = 0', ("-t", "cpu"), "spill_bytes is unknown for cpu"),
    ],
)
def test_a_budget_that_checks_nothing_is_a_mistake(user, tmp_path, budget, words, said):
    write(
        tmp_path, {"a.cl": LIGHT, "clwatch.toml": f"{AMD}[[budget]]\nlocal_bytes = 0\n[[budget]]\n{budget}"}
    )
    output = user.run("check", *words, code=2).stdout
    assert "clwatch.toml: error: budget[1]" in output and said in output


def test_a_budget_that_the_command_left_out_is_named_but_passes(user, tmp_path):
    budgets = '[[budget]]\nkernel = "k"\nspill_bytes = 0\n[[budget]]\nkernel = "b"\nspill_bytes = 0\n'
    write(tmp_path, {"a.cl": LIGHT, "b.cl": kernel("b"), "c.cl": kernel("c"), "clwatch.toml": AMD + budgets})
    assert "not checked: budget[1] (kernel 'b')" in user.run("check", "a.cl").stdout
    assert "nothing was checked" in user.run("check", "c.cl", code=2).stdout


def test_a_source_that_does_not_build_fails_and_saves_no_baseline(user, tmp_path):
    write(tmp_path, {"a.cl": LIGHT, "b.cl": "kernel void b() { ? }", "clwatch.toml": AMD})
    assert "b.cl:1:" in user.run("check", "--save", code=1).stderr
    assert not (tmp_path / "clwatch-baseline.json").exists()


@pytest.mark.parametrize(
    ("table", "said"),
    [
        ('kernel = "k"', "sets no limit"),
        ("registers = 3", "did you mean 'vector_registers'"),
        ("spill_bytes = -1", "spill_bytes"),
        ("time = 5", "expected string"),
        ('time = "5"', "the units are"),
        ('time = "1,5 ms"', "the units are"),
        ('launch = "x"\noccupancy = 1', "sets no time"),
    ],
)
def test_a_mistake_in_a_budget_is_named(table, said):
    with pytest.raises(UsageError, match=rf"budget\[0\].*{said}"):
        read_config(f"[[budget]]\n{table}".encode(), "clwatch.toml")


@pytest.mark.parametrize("text", ["1.5 ms", "1500us", " 1500 µs", ".0015 s", "1500000 ns"])
def test_times_have_units(text):
    assert Budget(time=text).limits() == {"time": pytest.approx(1.5e6)}


def test_a_saved_baseline_travels_with_the_project(user, tmp_path):
    write(tmp_path, {"one/a.cl": LIGHT, "one/b.cl": kernel("b"), "one/clwatch.toml": AMD})
    user.run("check", "one", "--save")
    project = (tmp_path / "one").rename(tmp_path / "two")
    file = project / "clwatch-baseline.json"
    saved = file.read_text()
    file.write_bytes(b"\xef\xbb\xbf" + saved.replace("\n", "\r\n").encode())
    user.run("check", "two", "--save")
    assert file.read_text() == saved and str(tmp_path) not in saved
    write(project, {"a.cl": HEAVY + kernel("fresh")})
    output = user.run("check", "two", code=1).stdout
    assert "a.cl:2: error: k for gfx906" in output and "more than the baseline's" in output
    assert "not in it: fresh for gfx906" in output
    user.run("check", "two", "--tolerance", "5000%")
    assert "none of these kernels" in user.run("check", "two", "-t", "gfx1100", code=2).stdout
    user.run("check", "two/a.cl", "--save")
    assert [entry["kernel"] for entry in json.loads(file.read_text())["kernels"]] == ["fresh", "k", "b"]
    (project / "b.cl").unlink()
    assert "in it, but not built: b for gfx906" in user.run("check", "two").stdout
    user.run("check", "two", "--save")
    assert [entry["kernel"] for entry in json.loads(file.read_text())["kernels"]] == ["fresh", "k"]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "cannot read"),
        (b"<<<<<<< HEAD", "line 1"),
        (b'{"format": 2}', "reads format 1 only"),
        (b"{}", "format"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b'{"format": 1, "kernels": []}', "none of these kernels"),
    ],
)
def test_a_baseline_that_cannot_be_used_never_passes(user, tmp_path, content, said):
    write(tmp_path, {"a.cl": LIGHT, "clwatch.toml": AMD} | ({"b.json": content} if content else {}))
    done = user.run("check", "--baseline-file", "b.json", code=2)
    assert "b.json" in done.stdout + done.stderr and said in done.stdout + done.stderr


def test_figures_against_a_git_revision(user, tmp_path):
    commit_all(write(tmp_path, {"a.cl": LIGHT, "clwatch.toml": AMD}))
    write(tmp_path, {"new.cl": kernel("n")})
    assert "not checked: new.cl" in user.run("check", "--baseline", "HEAD").stdout
    user.run("check", "new.cl", "--baseline", "HEAD", code=2)
    write(tmp_path, {"a.cl": HEAVY})
    assert "more than HEAD's" in user.run("check", "--baseline", "HEAD", code=1).stdout


def test_times_and_outputs(user, tmp_path):
    commit_all(write(tmp_path, {"a.cl": looping(1), "clwatch.toml": TIMED}))
    user.run("check", "--save")
    write(tmp_path, {"a.cl": "// a comment\n" + looping(1)})
    user.run("check")
    write(tmp_path, {"a.cl": looping(100_000), "clwatch.toml": TIMED + '[[budget]]\ntime = "1 us"'})
    slow = {(one["against"], one["level"]) for one in user.json("check", code=1)["verdicts"]}
    file = str(tmp_path / "clwatch-baseline.json")
    assert slow == {("budget[0]", "failed"), (file, "failed"), (file, "unchecked")}  # it holds no output
    write(tmp_path, {"clwatch.toml": TIMED})
    assert "x slower" in user.run("check", "--baseline", "HEAD", code=1).stdout
    write(tmp_path, {"a.cl": looping(1).replace("+= 1", "+= 2")})
    assert "output differs from HEAD's: x[0]" in user.run("check", "--baseline", "HEAD", code=1).stdout


@pytest.mark.parametrize(
    ("median", "low", "flags", "level"),
    [
        (100, 90, (), None),
        (120, 95, (), "unclear"),
        (103, 102, (), "unclear"),
        (120, 110, (), "failed"),
        (500, 400, ("busy",), "unclear"),
        (500, 400, ("throttled",), "unclear"),
        (5000, 4000, ("busy",), "failed"),
    ],
)
def test_noise_does_not_fail_a_time(median, low, flags, level):
    timing = Timing(median, 20, "first", (low, median * 2), margin=0.03, flags=flags)
    assert time_level(timing, 100) == level

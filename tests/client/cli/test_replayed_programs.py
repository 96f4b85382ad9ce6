"""The programs and launches that a host program may have had, from the installed command."""

import numpy as np

from support.timing import npy
from support.user import kernel, write

LAUNCH = """
[[programs.{0}.launch]]
kernel = "k"
global = [2]
budget_ms = 1
args.0 = {{ file = "zeros.npy", raw = true }}
expect.0 = "{1}.npy"
"""
DATA = {f"{name}.npy": npy(np.full(2, value, np.int32)) for name, value in (("zeros", 0), (1, 1), (2, 2))}


def results(user, *words, code=0):
    return user.json("build", *words, code=code)["results"]


def test_a_launch_with_defines_is_for_its_own_variant(user, tmp_path):
    config = '[programs.p]\nsources = ["k.cl"]\ndefines = { N = [1, 2] }\n'
    config += "".join(f"{LAUNCH.format('p', n)}defines = {{ N = {n} }}\n" for n in (1, 2))
    config += f"{LAUNCH.format('p', 1)}defines = {{ N = 3 }}\n"
    write(tmp_path, DATA | {"k.cl": kernel(value="N"), "clwatch.toml": config})
    found = [result["kernels"]["k"]["timings"] for result in results(user, ".", "-t", "cpu")]
    assert [[timing["compared"] for timing in one.values()] for one in found] == [[["expected"]]] * 2
    assert "is for N = 3, which no variant has" in user.run("build", ".", "-t", "cpu").stderr


def test_spirv_and_binaries_are_programs_where_they_load(user, tmp_path):
    write(tmp_path, {"k.cl": kernel()})
    user.run("build", "k.cl", "-t", "cpu", "-t", "spirv", "-o", "made")
    made = {path.parent.name: path.read_bytes() for path in tmp_path.glob("made/**/program.bin")}
    config = "".join(
        f'[programs.{name}]\nsources = ["k.{name}"]\n{LAUNCH.format(name, 1)}' for name in ("spv", "bin")
    )
    project = write(
        tmp_path / "p", DATA | {"k.spv": made["spirv"], "k.bin": made["cpu"], "clwatch.toml": config}
    )
    found = [result["kernels"]["k"] for result in results(user, project, "-t", "cpu")]
    assert [one["timings"]["default"]["compared"] for one in found] == [["expected"]] * 2
    assert all(one["instructions"] for one in found)

    refused = user.run("build", project / "k.bin", "-t", "spirv", code=1)
    assert "spirv does not take k.bin, which is a PoCL binary" in refused.stdout + refused.stderr
    foreign = made["cpu"][:8] + bytes(8) + made["cpu"][16:]  # the hash of the device that it is for
    refused = user.run("build", write(project, {"k.bin": foreign}), "-t", "cpu", code=1)
    assert "cpu does not take k.bin" in refused.stdout + refused.stderr


def test_files_are_linked_on_a_device_and_an_edit_to_any_is_seen(user, tmp_path):
    config = f'[programs.p]\nlink = ["k.cl", "step.cl"]\n{LAUNCH.format("p", 1)}'
    files = {"k.cl": kernel(value="step_of()", head="int step_of(void);\n"), "clwatch.toml": config}
    write(tmp_path, DATA | files | {"step.cl": "int step_of(void) { return 1; }"})
    user.run("build", ".", "-t", "cpu")
    write(tmp_path, {"step.cl": "int step_of(void) { return 2; }"})
    (result,) = results(user, ".", "-t", "cpu", code=1)
    differences = result["kernels"]["k"]["timings"]["default"]["differences"]
    assert {one["against"] for one in differences} == {"expected", "previous"}
    refused = user.run("build", ".", "-t", "spirv", code=1)
    assert "cannot link" in refused.stdout + refused.stderr

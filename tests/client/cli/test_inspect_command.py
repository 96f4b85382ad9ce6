"""`clwatch inspect`, and how a binary's kind and target are told."""

import random
import re
import shutil
import subprocess

import pytest

import clwatch
from clwatch.languages import LANGUAGES, assembly, binaries
from clwatch.protocol import limits
from clwatch.protocol.errors import UsageError
from support.nvidia import needs_offline_nvidia
from support.programs import DATA
from support.user import EXAMPLES, kernel, write

needs_ocloc = pytest.mark.skipif(not shutil.which("ocloc"), reason="needs intel-opencl-icd")
TARGETS = [
    *("cpu", "gfx1100", "gfx1100-wave64", "gfx90a", "spirv"),
    pytest.param("sm_90", marks=needs_offline_nvidia),
    pytest.param("intel-dg2", marks=needs_ocloc),
]
FIGURES = ("vector_registers", "scalar_registers", "local_bytes", "code_bytes", "code_sha256")


def opcodes(listing):
    """Without the padding before a loop, and the encodings, which only a disassembly shows."""
    found = re.findall(r"(?m)^ +(\S+)", listing)
    return [re.sub(r"_e(32|64)$", "", opcode) for opcode in found if opcode != "s_nop"]


def compiled(target):
    (result,) = clwatch.build(EXAMPLES / "reduce.cl", targets=target, run=False)
    return result


@pytest.mark.parametrize("target", TARGETS)
def test_a_binary_gives_what_its_source_gave(user, tmp_path, target):
    original = compiled(target)
    binary = original.read("program.bin")
    # The variants and launches of a project around it have no bearing on a binary.
    write(
        tmp_path,
        {"saved": binary, "cut": binary[: len(binary) * 2 // 3], "clwatch.toml": "defines.V = [1, 2]"},
    )
    (result,) = user.json("inspect", "saved")["results"]
    found = result["kernels"]["reduce_sum"]
    assert (result["target"], result["status"]) == (target, "ok")
    assert [found[name] for name in FIGURES] == [
        getattr(original.kernels["reduce_sum"], name) for name in FIGURES
    ]
    listing = (tmp_path / result["folder"] / found["listing"]).read_text()
    assert opcodes(listing) == opcodes(original.isa("reduce_sum")) != []

    refused = user.run("inspect", "cut", code=None)
    assert refused.returncode in (1, 2) and "cut short" in refused.stderr


@needs_offline_nvidia
def test_the_drivers_ptx_is_compiled_for_its_own_chip_or_another(user, tmp_path):
    write(tmp_path, {"saved.bin": (DATA / "h100" / "saxpy.ptx").read_bytes() + b"\0\0"})
    for words, target in (((), "sm_90"), (("-t", "sm_120"), "sm_120")):
        (result,) = user.json("inspect", "saved.bin", *words)["results"]
        assert result["target"] == target and result["kernels"]["saxpy"]["vector_registers"] > 0


@needs_ocloc
@pytest.mark.parametrize("form", ["patchtokens", "zebin"])
@pytest.mark.parametrize(
    ("chip", "target"), [("kbl", "intel-skl"), ("adl-p", "intel-tgllp"), ("pvc", "intel-pvc")]
)
def test_an_intel_binary_names_its_family(tmp_path, form, chip, target):
    write(tmp_path, {"k.cl": kernel()})
    words = ["-file", "k.cl", "-device", chip, "--format", form]
    subprocess.run(["ocloc", "compile", "-q", *words], cwd=tmp_path, check=True)
    (made,) = tmp_path.glob("*.bin")
    assert binaries.identify(made.read_bytes()).target == target


def test_binaries_of_one_name_keep_their_own_results(user, tmp_path):
    for name in ("a", "b"):
        (result,) = clwatch.build(source=kernel(name), targets="gfx906")
        write(tmp_path, {f"{name}/program.bin": result.read("program.bin"), "here/.keep": ""})
    for cwd, up in ((tmp_path, ""), (tmp_path / "here", "../")):
        for name in ("a", "b"):
            user.run("inspect", f"{up}{name}/program.bin", cwd=cwd)
        assert sorted(path.name for path in (cwd / "clwatch-out").rglob("*.isa")) == ["a.isa", "b.isa"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (kernel().encode(), "for OpenCL source, use `clwatch build`"),
        (b'.amdgcn_target "amdgcn-amd-amdhsa--gfx906"\n', "is assembly or LLVM IR"),
        (b"\x7fELF\2\1", "is cut short"),
        (b"!<arch>\n", "`ar x`"),
        (b"BC\xc0\xde", "`llvm-dis`"),
        (b"CTNI" + bytes(24), "no target for"),
    ],
)
def test_anything_else_is_named(user, tmp_path, content, message):
    write(tmp_path, {"x.bin": content})
    assert message in user.run("inspect", "x.bin", code=2).stderr
    assert not (tmp_path / "clwatch-out").exists()


def test_files_that_cannot_be_binaries_are_refused(user, tmp_path):
    with (tmp_path / "huge").open("wb") as file:
        file.truncate(limits.SOURCE_BYTES + 1)
    for path, message in (
        ("huge", "larger than the limit"),
        ("absent", "No such file"),
        (".", "Is a directory"),
        (shutil.which("ls"), "an ELF file, but not"),
    ):
        assert message in user.run("inspect", path, code=2).stderr


def test_a_damaged_code_object_is_identified_or_refused(user):
    binary, seeded = compiled("gfx1100").read("program.bin"), random.Random(5)
    for size in seeded.sample(range(4, len(binary)), 200):
        with pytest.raises(UsageError, match="cut short"):
            binaries.identify(binary[:size])
    refused = 0
    for _ in range(500):
        data = bytearray(binary)
        for _ in range(4):
            data[seeded.choice((seeded.randrange(4, 64), -seeded.randrange(1, 900)))] = seeded.randrange(256)
        try:
            binaries.identify(bytes(data))
        except UsageError:
            refused += 1
    assert 0 < refused < 500


def test_an_origin_is_read_back_whatever_it_holds():
    seeded = random.Random(3)
    for _ in range(200):
        name, value = ("".join(seeded.choices('ab é"{};/\\#\u2028', k=8)) + "x" for _ in range(2))
        origin = assembly.Origin(name, assembly.TargetTable(defines={"V": value}))
        assert assembly.assembly(origin.comment(LANGUAGES["ptx"]) + b".target sm_90\n") == assembly.Assembly(
            "sm_90", origin
        )
    assert assembly.assembly(b"main:\n\tret\n" + b"\n" * 500_000) is None

"""What AMD's driver does otherwise than its compiler, on what comgr makes and on stand-ins for a card."""

import pytest
from msgspec.structs import replace

from clwatch.languages.assembly import assembly
from clwatch.protocol.limits import MIB
from clwatch.protocol.target import Target
from clwatchd.toolchains import amd as offline
from clwatchd.worker.backends.amd.elf import CodeObject
from clwatchd.worker.backends.opencl import amd, amd_device
from clwatchd.worker.backends.opencl.vendor import RefusedError
from clwatchd.worker.device import Limits
from clwatchd.worker.unit import Unit
from support.amd import CALLS, COPY, log

FILES = {"program.ll": "llvm", "program.s": "amdgcn", "program.bin": "binary"}


@pytest.fixture(scope="module", name="comgr")
def _comgr(request):
    return request.getfixturevalue("amd")


def test_a_target_id_gives_code_with_its_features(comgr):
    ids = {name: target.aliases[0] for name, target in comgr.targets.items() if "xnack" in name}
    ids = {name: one for name, one in ids.items() if name.endswith(("-sramecc-noxnack", "10-xnack"))}
    assert len(ids) > 6
    for name, target_id in ids.items():
        assert CodeObject(comgr.build(name, COPY).files["program.bin"]).target_id == target_id


@pytest.mark.parametrize("target", ["gfx906-sramecc-noxnack", "gfx942-xnack", "gfx1010-noxnack-wave64"])
def test_files_with_features_build_the_same_again(comgr, target):
    built, plain = comgr.build(target, CALLS), target.partition("-")[0]
    assert assembly(built.files["program.ll"]).target == assembly(built.files["program.s"]).target == target
    for name, language in FILES.items():
        again = comgr.build(plain, {name: built.files[name]}, language=language)
        assert again.files.get("program.bin") == built.files["program.bin"], log(again)


def test_a_file_for_the_opposite_feature_is_refused(comgr):
    built = comgr.build("gfx90a-xnack", COPY)
    for name, language in FILES.items():
        again = comgr.build("gfx90a-noxnack", {name: built.files[name]}, language=language)
        assert again.status == "error" and "for gfx90a:xnack+, not gfx90a:xnack-" in log(again)


def test_edited_ir_is_built_for_the_modes_that_the_card_is_in(comgr):
    card = Target("amd-instinct-mi210", "gpu", "amd", "gfx90a:sramecc+:xnack-", "AMD", "")

    def loaded(target):
        text = comgr.build(target, COPY).files["program.ll"]
        return CodeObject(amd.loadable(Unit(card, "llvm", "k.ll", text, (), ()))).target_id

    assert loaded("gfx90a-sramecc-noxnack") == loaded("gfx90a") == card.description
    with pytest.raises(RefusedError, match=r"this file is for gfx90a:xnack\+"):
        loaded("gfx90a-xnack")
    assert offline.BACKEND.loads_on("gfx90a-noxnack", card) and not offline.BACKEND.loads_on("gfx906", card)


@pytest.mark.parametrize(
    ("options", "refused"),
    [
        ("-Wall -mcumode -cl-mad-enable", "-Wall, -mcumode"),
        ("-cl-std=CL3.0", "-cl-std=CL3.0"),
        ("-cl-uniform-work-group-size", "-cl-uniform-work-group-size in OpenCL C 1.2"),
        ("-mllvm -unroll-threshold=9", "-mllvm -unroll-threshold=9"),
        ("-cl-std=CL3.0 -cl-std=CL2.0 -cl-uniform-work-group-size -Werror -O2 -fno-bin-llvmir", None),
    ],
)
def test_an_option_that_the_driver_refuses_is_warned_of(comgr, options, refused):
    built = comgr.build("gfx1100", COPY, options=options.split())
    said = [(one.severity, one.message.partition(", so ")[0]) for one in built.diagnostics]
    assert built.status == "ok"
    assert said == [("warning", f"AMD's OpenCL driver refuses {refused}")] * bool(refused)


@pytest.mark.parametrize(("name", "cache"), [("gfx942:sramecc+:xnack-", 256 * MIB), ("gfx1100", 32 << 10)])
def test_a_cards_limits_are_those_that_it_has(name, cache):
    told = Limits(False, name, 304, 256, (1024,) * 3, 64 << 10, 1 << 30, 1 << 37, 1 << 36, 32 << 10, True)
    assert amd_device.corrected(told) == replace(told, cache_bytes=cache)

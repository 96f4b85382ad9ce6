"""Finding drivers, naming their devices, and what a driver gives that has no module of its own."""

import functools
import os
from types import SimpleNamespace

import pyopencl as cl
import pytest

from clwatchd.toolchains import opencl
from clwatchd.toolchains.toolchain import Toolchain
from clwatchd.worker.backends.opencl import devices, pci
from support.programs import SOURCES, places
from support.user import write
from support.worker import Worker


@pytest.fixture
def vendors(tmp_path, monkeypatch):
    folder = tmp_path / "vendors"
    folder.mkdir()
    monkeypatch.setenv("OCL_ICD_VENDORS", str(folder))
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    for name in ("liba.so.1", "libb.so", "libnvidia-opencl.so.1"):
        (tmp_path / name).write_text("not a library")
    return folder


def names():
    return [os.path.basename(toolchain.location).partition(".")[0] for toolchain in opencl.locate()]


def test_each_driver_is_found_once_and_the_embedded_one_last(vendors, tmp_path, monkeypatch):
    embedded = opencl.locate()[-1]
    (tmp_path / "link.so").symlink_to("liba.so.1")
    entries = ("liba.so.1\r\n", f"{tmp_path}/link.so", "", "libgone.so\n", embedded.location)
    for number, text in enumerate(entries):
        (vendors / f"{number}.icd").write_text(text)
    monkeypatch.setenv("OCL_ICD_FILENAMES", "libb.so:liba.so.1")
    assert names() == ["libb", "liba", "libgone", "libnvidia-opencl", "libpocl"]
    assert opencl.locate()[-1] == embedded and embedded.origin == "embedded"
    assert [entry.name for entry in opencl.entries() if not entry.library] == ["", "libgone.so"]


def test_the_vendors_variable_may_name_one_file_or_library(vendors, tmp_path, monkeypatch):
    (vendors / "a.icd").write_text("liba.so.1")
    (vendors / "b.icd").write_text("libb.so")
    for value in (vendors / "b.icd", tmp_path / "libb.so"):
        monkeypatch.setenv("OCL_ICD_VENDORS", str(value))
        assert names() == ["libb", "libnvidia-opencl", "libpocl"]


def test_a_broken_driver_says_why_and_hides_no_other(vendors, tmp_path):
    (vendors / "a.icd").write_text("liba.so.1")
    broken, *_, embedded = opencl.locate()
    with pytest.raises(AssertionError, match=r"liba\.so\.1 does not load"):
        Worker(broken, tmp_path)
    with Worker(embedded, tmp_path) as worker:
        assert [(t.name, t.kind, t.vendor, t.device) for t in worker.targets.values()] == [("cpu",) * 4]


def test_an_unknown_driver_gives_binary_log_and_signature_and_explains_the_rest(tmp_path, monkeypatch):
    (tmp_path / "libother.so").symlink_to(opencl.locate()[-1].location)
    (tmp_path / "scratch").mkdir()
    library = opencl.locate()[-1].location
    # Loaded first under its own name, the library finds its dependencies beside it.
    monkeypatch.setenv("LD_PRELOAD", library)
    toolchain = Toolchain("opencl", str(tmp_path / "libother.so"), "system", (str(tmp_path),))
    with Worker(toolchain, tmp_path / "scratch") as worker:
        built = worker.build("cpu", SOURCES["saxpy.cl"] + b"#warning caf\xe9\n")
        assert built.status == "ok" and places(built, "warning") == [("k.cl", 8, 2)]
        assert [argument.name for argument in built.kernels["saxpy"].arguments] == ["y", "x", "a", "n"]
        assert {"il", "isa", "vector_registers"} <= built.missing.keys()
        again = worker.build("cpu", {"k.bin": built.files["program.bin"]}, language="binary")
        assert list(again.kernels) == ["saxpy"]
        for text, language in ((b"junk" * 99, "binary"), (b"", "binary"), (b"x", "ptx")):
            assert b"k.x" in worker.build("cpu", {"k.x": text}, language=language).files["build.log"]


def device(name, vendor_id, extensions="", kind=cl.device_type.GPU, **answers):
    """Stands in for hardware that the tests do not have."""
    known = {getattr(cl.device_info, question): answer for question, answer in answers.items()}
    platform = SimpleNamespace(name="Maker", version="OpenCL 3.0")
    return SimpleNamespace(
        name=name,
        vendor_id=vendor_id,
        extensions=extensions,
        type=kind,
        platform=platform,
        version="OpenCL 3.0",
        driver_version="1.2",
        get_info=known.get,
    )


def test_identical_gpus_keep_their_names_in_any_order():
    cards = [
        device("NVIDIA H100 80GB HBM3", 0x10DE, "cl_nv_device_attribute_query", PCI_BUS_ID_NV=bus)
        for bus in (0x3B, 0xAF)
    ]
    targets = devices.targets(cards, "")
    assert [(t.name, t.device, t.vendor) for t in targets] == [
        ("nvidia-h100-80gb-hbm3-3b", "pci:0000:3b:00.0", "nvidia"),
        ("nvidia-h100-80gb-hbm3-af", "pci:0000:af:00.0", "nvidia"),
    ]
    assert devices.targets(cards[::-1], "") == targets[::-1]
    assert devices.targets(cards[:1], "")[0].name == "nvidia-h100-80gb-hbm3"


def test_a_live_device_never_takes_an_offline_targets_name():
    found = [
        device("gfx1100", 0x1002, "cl_amd_device_attribute_query", BOARD_NAME_AMD="AMD Radeon RX 7900 XTX"),
        device("gfx90a:sramecc+:xnack-", 0x1002),
        device("Tahiti", 0x1002),
        device("Intel(R) Arc(TM) A770 Graphics", 0x8086),
        device("Some Xeon", 0x8086, kind=cl.device_type.CPU),
    ]
    assert [target.name for target in devices.targets(found, "")] == [
        "amd-radeon-rx-7900-xtx",
        "amd-gfx90a-sramecc-xnack",
        "amd-tahiti",
        "intel-arc-a770-graphics",
        "cpu-maker",
    ]


def test_a_card_keeps_its_name_when_mesa_or_the_kernel_is_upgraded():
    for told in ("gfx1100, LLVM 15.0.6, DRM 3.49, 6.1.0-18-amd64", "radeonsi, navi31, ACO, DRM 3.64, 6.17.1"):
        card = device(f"AMD Radeon RX 7900 XTX ({told})", 0x1002)
        card.platform.name = "rusticl"
        (target,) = devices.targets([card], "")
        assert (target.name, target.description) == (
            "amd-radeon-rx-7900-xtx-rusticl",
            "AMD Radeon RX 7900 XTX",
        )


def test_amds_cards_in_different_pci_domains_stay_apart(tmp_path, monkeypatch):
    def placed(*buses):
        cards = [
            device(
                "gfx942",
                0x1002,
                "cl_amd_device_attribute_query",
                BOARD_NAME_AMD="MI300X",
                TOPOLOGY_AMD=SimpleNamespace(bus=bus, device=0, function=0),
            )
            for bus in buses
        ]
        return [(target.name, target.device) for target in devices.targets(cards, "")]

    monkeypatch.setattr(pci, "amd_domains", functools.partial(pci.amd_domains, root=tmp_path))
    unknown = placed(0, 0)
    assert len({name for name, _ in unknown}) == len({place for _, place in unknown}) == 2
    nodes = {0: (0, 0, 0), 2: (1216, 0, 2), 3: (1216, 0x3B00, 5), 10: (1216, 0, 1)}
    for node, facts in nodes.items():
        text = "simd_count {}\nlocation_id {}\ndomain {}\n".format(*facts)
        write(tmp_path, {f"sys/devices/virtual/kfd/kfd/topology/nodes/{node}/properties": text})
    assert placed(0, 0x3B, 0) == [
        ("mi300x-0002-00", "pci:0002:00:00.0"),
        ("mi300x-3b", "pci:0005:3b:00.0"),
        ("mi300x-0001-00", "pci:0001:00:00.0"),
    ]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1,0")
    assert placed(0, 0) == unknown

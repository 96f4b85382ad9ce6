"""The `cypress` target, with the real clang and libclc."""

import io
import re
import subprocess

import pytest
from elftools.elf.elffile import ELFFile

from clwatch.protocol.errors import UnavailableError
from clwatchd.toolchains import cypress, libclc
from clwatchd.worker.backends.cypress import Evergreen
from support.programs import SOURCES, listing, places
from support.worker import Worker


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    if not cypress.locate():
        pytest.skip("needs clang-22 and libclc-22")
    with Worker(cypress.locate()[0], tmp_path_factory.mktemp("cypress")) as worker:
        yield worker


@pytest.mark.parametrize("source", ["saxpy.cl", "matmul.cl", "reduce.cl"])
def test_the_figures_are_those_of_the_object_file(worker, source):
    built = worker.build("cypress", SOURCES, sources=[source])
    ((name, kernel),) = built.kernels.items()
    flags = ["-target", "r600--", "-mcpu=cypress", "-O3", "-Xclang", "-disable-llvm-passes", "-c", "-x", "ir"]
    made = subprocess.run(
        [libclc.clang(), *flags, "-", "-o", "-"],
        input=built.files["program.ll"],
        capture_output=True,
        check=True,
    )
    (symbol,) = ELFFile(io.BytesIO(made.stdout)).get_section_by_name(".symtab").get_symbol_by_name(name)
    assert kernel.code_bytes == symbol["st_size"]
    assert kernel.vector_registers == 1 + max(map(int, re.findall(r"\bT(\d+)\.", listing(built, name))))


def test_images_fail_with_the_reason(worker):
    built = worker.build("cypress", SOURCES, sources=["edges.cl"])
    assert built.status == "error" and ("edges.cl", 13, 43) in places(built, "error")
    assert b"lacks that image function" in built.files["build.log"]


@pytest.mark.parametrize("options", [(), ("-cl-opt-disable",)])
def test_every_function_is_inlined_and_any_name_is_listed(worker, options):
    source = """__attribute__((noinline)) int square(int x) { return x * x; }
    kernel void größe(global int *p) { *p = square(*p); }"""
    assert "MULLO_INT" in listing(worker.build("cypress", source, options=options), "größe")


def test_a_library_that_clang_cannot_read_is_not_blamed_on_the_source(worker, tmp_path, monkeypatch):
    (tmp_path / "library.bc").write_bytes(b"BC\xc0\xde from another release")
    monkeypatch.setattr(libclc, "library", lambda name: str(tmp_path / "library.bc"))
    with pytest.raises(UnavailableError, match="install clang and libclc of one release"):
        Evergreen(cypress.locate()[0], tmp_path)

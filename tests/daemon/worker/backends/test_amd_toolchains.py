"""Finding comgr, and refusing one that cannot serve."""

import subprocess

import pytest

from clwatch.protocol.errors import UnavailableError
from clwatchd.toolchains import amd
from clwatchd.worker.backends.amd.comgr import Comgr
from support.amd import CALLS, embedded, start
from support.worker import Worker


def test_the_hosts_comgr_comes_first_and_builds_alike(tmp_path, monkeypatch):
    library = tmp_path / "rocm" / "lib" / "libamd_comgr.so.2"
    library.parent.mkdir(parents=True)
    library.symlink_to(embedded().location)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "rocm"))
    monkeypatch.setenv("AMD_COMGR_EMIT_VERBOSE_LOGS", "1")
    first, *_, last = amd.locate()
    assert (first.origin, first.location, last.origin) == ("system", str(library.resolve()), "embedded")
    for name in "ab":
        (tmp_path / name).mkdir()
    with Worker(first, tmp_path / "a") as hosts, start(tmp_path / "b") as ours:
        built = hosts.build("gfx1100", CALLS)
        assert built == ours.build("gfx1100", CALLS)
        assert built.files["build.log"] == b""
        assert first.location in hosts.targets["gfx1100"].compiler


@pytest.mark.parametrize("version", ["2.4", "4.0"])
def test_a_version_that_we_cannot_drive_is_refused(tmp_path, version):
    major, minor = version.split(".")
    source = f"void amd_comgr_get_version(long *major, long *minor) {{ *major = {major}; *minor = {minor}; }}"
    tools = amd.embedded.installed() / "bin"
    compile_c = [tools / "clang-19", "-fPIC", "-c", "-x", "c", "-", "-o", tmp_path / "comgr.o"]
    subprocess.run(compile_c, input=source.encode(), check=True)
    linker = next(tools.glob("*-linux-gnu-ld"))
    subprocess.run([linker, "-shared", tmp_path / "comgr.o", "-o", tmp_path / "comgr.so"], check=True)
    with pytest.raises(UnavailableError, match=rf"is comgr {version}, .*clwatchd toolchain install"):
        Comgr(str(tmp_path / "comgr.so"))


def test_a_file_that_is_no_library_is_refused(tmp_path):
    (tmp_path / "comgr.so").write_text("cut short")
    with pytest.raises(UnavailableError, match="cannot load AMD's comgr from"):
        Comgr(str(tmp_path / "comgr.so"))

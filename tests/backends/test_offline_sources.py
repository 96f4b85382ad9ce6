"""What the targets that run clang or ocloc must all do with sources as people write them."""

import functools

import pytest

from clwatchd.backends import OFFLINE, backend
from support.programs import HEADER, SOURCES, listing, nested, places
from support.worker import Worker

TARGETS = {"sm_90": "nvidia", "intel-dg2": "intel", "spirv": "spirv", "cypress": "cypress"}


@pytest.fixture(scope="module", params=TARGETS)
def target(request):
    return request.param


@pytest.fixture(scope="module")
def build(target, tmp_path_factory):
    module = backend(TARGETS[target])
    if not module.locate():
        pytest.skip(f"needs {module.INSTALL}")
    with Worker(module.locate()[0], tmp_path_factory.mktemp("scrätch")) as worker:
        yield functools.partial(worker.build, target)


def test_one_back_end_claims_the_target(target):
    assert [name for name in OFFLINE if backend(name).claims(target)] == [TARGETS[target]]


def test_a_kernel_has_its_signature_place_and_source_lines(build):
    built = build(SOURCES, sources=["matmul.cl"], defines={"TILE": "8"})
    (kernel,) = built.kernels.values()
    assert built.status == "ok" and (kernel.file, kernel.required_work_group) == ("matmul.cl", (8, 4, 1))
    assert kernel.line == 15 and "; matmul.cl:36  sum[r] = mad(" in listing(built, "matmul")
    assert [(a.name, a.type, a.address_space, a.const) for a in kernel.arguments[::3]] == [
        ("c", "float*", "global", False),
        ("n", "int", "private", False),
    ]
    assert kernel.local_bytes == (None if "local_bytes" in built.missing else pytest.approx(512, abs=4))
    assert any(name.startswith("program.") for name in built.files) and "il" not in built.missing


def test_messages_and_listings_name_a_nested_header(build):
    built = build(nested("\nint f(int x){\n x==1;\n return x*x/7;}\n"), defines={"V": "(1 + 2)"})
    assert built.status == "ok" and places(built, "warning") == [(HEADER, 3, 3)]
    assert f"; {HEADER}:4  return x*x/7;" in listing(built, "k")
    assert (built.kernels["k"].file, built.kernels["k"].line) == ("my dïr/k é.cl", 2)
    built = build(nested("\nint f(int x){\n  return nope;}\n"), defines={"V": "1"})
    assert built.status == "error" and places(built, "error") == [(HEADER, 3, 10)]


def test_each_kernel_is_listed_once(build):
    source = """#define KERNEL(name) kernel void name(global int *p)
    KERNEL(on) { p[get_global_id(0)] += 1; }
    KERNEL(on_kernel) { on(p); on(p + p[9]); }
    kernel void none(void) {}
    """
    built = build(source)
    assert {name: kernel.line for name, kernel in built.kernels.items()} == {
        "on": 2,
        "on_kernel": 3,
        "none": 4,
    }
    assert built.kernels["none"].instructions < built.kernels["on_kernel"].instructions


def test_an_undefined_function_is_named(build):
    source = "inline int helper(int x) { return x + 1; }\nkernel void k(global int *p) { *p = helper(*p); }"
    built = build(source, options=["-cl-opt-disable"])
    assert built.status == "ok" or "helper" in built.diagnostics[0].message
    built = build("int absent(int);\nkernel void k(global int *p) { *p = absent(1); }")
    assert built.status == "error" and "absent" in built.diagnostics[0].message


@pytest.mark.parametrize("version", [120, 200, 300])
def test_language_versions(build, version):
    source = f"""_Static_assert(__OPENCL_C_VERSION__ == {version}, "");
    kernel void k(global float *x) {{ x[get_global_id(0)] = sqrt(*x); }}"""
    built = build(source, options=[f"-cl-std=CL{version / 100}"] * (version != 120))
    assert built.status == "ok" and built.kernels["k"].instructions


def test_cpp_for_opencl(build, target):
    source = """template <class T> T twice(T x) { return x + x; }
    kernel void k(global float *x) { x[get_global_id(0)] = twice(*x); }"""
    built = build({"k.clcpp": source}, language="clcpp")
    refused = target == "intel-dg2" and built.status == "error" and b"CLC++" in built.files["build.log"]
    assert refused or list(built.kernels) == ["k"]


def test_what_cannot_be_built_says_why(build):
    assert "-cl-bogus" in build("kernel void k(int a) {}", options=["-cl-bogus"]).diagnostics[0].message
    assert "takes OpenCL C" in build({"k.s": "s_endpgm"}, language="amdgcn").diagnostics[0].message
    assert build({"k.bin": b"\x7fELF junk"}, language="binary").status == "error"
    assert "kernels" in build("int f(void) { return 1; }").missing

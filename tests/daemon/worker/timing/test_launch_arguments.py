"""Every kind of argument, checked by what the kernel saw."""

import random
import re

import numpy as np
import pytest
from msgspec.structs import replace

from clwatch.views.launch_template import template
from support.timing import npy, runs

TYPES = """
typedef float real;
typedef uint4 quad;
struct Point { float3 at; short tags[2]; };
typedef struct {
    char flag;           // padding follows
    real scale, shift;
    struct Point corner[2];
    long big;
} Params;
"""
SOURCE = """
#include "types.h"
#define I get_global_id(0)
kernel void copy(global float *to, global const float *from) { to[I] = from[I]; }
kernel void values(global float *out, char c, ulong u, real r, float3 v, quad q, Params p,
                   global const int *none, constant real *table, local quad *scratch)
{
    scratch[0] = q;
    barrier(CLK_LOCAL_MEM_FENCE);
    const float seen[] = {c, u >> 60, r, v.z, scratch[0].w, p.flag, p.shift, p.corner[1].at.y,
                          p.corner[1].tags[1], p.big >> 40, none == 0, table[2]};
    for (int i = 0; i < 12; i++)
        out[i] = seen[i];
}
kernel void points(global struct Point *p) { p[I].at.z += p[I].tags[1]; }
kernel void pictures(write_only image2d_t to, read_only image2d_t flat, read_only image3d_t deep, sampler_t s)
{
    const int2 at = (int2)(get_global_id(0), get_global_id(1));
    write_imagef(to, at, read_imagef(flat, s, at + (int2)(1, 0)) + read_imagef(deep, s, (int4)(at, 1, 0)).x);
}
kernel __attribute__((reqd_work_group_size(4, 2, 1))) void sizes(global int *out)
{
    out[0] = get_local_size(0), out[1] = get_local_size(1);
    out[2] = get_global_size(0), out[3] = get_global_size(2);
}
"""
VALUES = """
[[launch]]
kernel = "values"
global = [1]
budget_ms = 1
expect.out = "out.npy"
args.out = { count = 12 }
args.c = -3
args.u = "0xF000000000000001"
args.r = "1 / 4.0"
args.v = [1, 2, 3]
args.q = 7
args.none = { null = true }
args.table = { values = [0.5, 1.5, 2.5] }
args.scratch = { count = 1 }
[launch.args.p.fields]
flag = true
scale = 2
shift = 0.5
big = "5 << 40"
corner.fields = { at = { ramp = [10, 1] }, tags = [1, 2, 3, 4] }
"""


@pytest.fixture
def build(device):
    return device.build({"k.cl": SOURCE, "types.h": TYPES})


def copying(source, more=""):
    return f"""[[launch]]
    kernel = "copy"
    global = [8]
    budget_ms = 1
    args = {{ to = {{ count = 8, fill = -1 }}, from = {source} }}
    {more}"""


def test_values_of_every_type_reach_the_kernel(device, build):
    seen = npy([-3, 15, 0.25, 3, 7, 1, 0.5, 14, 4, 5, 1, 2.5])
    assert device.time(build, VALUES, {"out.npy": seen}).compared == ("expected",)


@pytest.mark.parametrize(
    ("source", "wanted"),
    [
        ("{ count = 8, fill = 2.5 }", [2.5] * 8),
        ("{ count = 8, ramp = true }", range(8)),
        ('{ count = 4, type = "float2", ramp = [1, 0.5] }', 1 + np.arange(8) / 2),
        ('{ count = 4, type = "float2", fill = [1, 2] }', [1, 2] * 4),
        ('{ file = "doubles.npy" }', [0, 4, 1, 5, 2, 6, 3, 7]),
        ('{ file = "complex.npy" }', [1, 2] * 4),
    ],
)
def test_buffer_contents(device, build, source, wanted):
    data = {
        "doubles.npy": npy(np.arange(8.0).reshape(2, 4).T),
        "complex.npy": npy(np.full(4, 1 + 2j, np.complex64)),
        "to.npy": npy(np.array(wanted)),
    }
    assert device.time(build, copying(source, 'expect.to = "to.npy"'), data).compared == ("expected",)


def test_random_numbers_keep_to_their_range(device, build):
    more = 'expect.to = "to.npy"\ntolerance = { relative = 0, absolute = %s }'
    source, data = "{ count = 8, random = [10, 12] }", {"to.npy": npy(np.full(8, 11.0))}
    assert not device.time(build, copying(source, more % 1), data).differences
    assert device.run(build, copying(source, more % 0.01), data).diagnostics


@pytest.mark.parametrize("kind", ["float", "half", "double"])
def test_floats_agree_within_rounding_and_where_both_are_nan(device, build, kind):
    def compare(found, wanted):
        # As 32 bytes, whatever they hold.
        size = {"half": "f2", "float": "f4", "double": "f8"}[kind]
        data = {
            name: npy(np.resize(np.array(v, size), 32 // int(size[1])))
            for name, v in (("a", found), ("b", wanted))
        }
        launch = copying(f'{{ file = "a", type = "{kind}" }}', 'expect.to = "b"')
        launch = launch.replace("count = 8,", f'count = {32 // int(size[1])}, type = "{kind}",')
        return [d.element for d in device.run(build, launch, data).timings["copy"]["default"].differences]

    tiny = {"half": 2e-3, "float": 1e-6, "double": 1e-14}[kind]
    assert compare([np.nan, 1 + tiny, -0.0, 1], [-np.nan, 1, 0, 1]) == []
    assert compare([1, 1, tiny, 1], [1, 1, 0, 1]) == ["to[2]"]
    assert compare([np.inf, 1, 1.1, np.nan], [np.inf, 1, 1, 1]) == ["to[2]"]
    assert compare([1, 1, 1, np.nan], [1, 1, 1, 1]) == ["to[3]"]
    assert compare([1, 1, 1, 1], [1, np.inf, 1, 1]) == ["to[1]"]


def test_structs_in_a_buffer_are_compared_by_field(device, build):
    wanted = np.zeros(4, [("at", "f4", 3), ("tags", "i2", 2)])
    wanted["at"], wanted["tags"] = (1, 1, 6), (0, 5)
    launch = """[[launch]]
    kernel = "points"
    global = [4]
    budget_ms = 1
    args.p = { count = 4, fields = { at = 1, tags = [0, 5] } }
    expect.p = "p.npy"
    """
    assert not device.time(build, launch, {"p.npy": npy(wanted)}).differences
    wanted["at"][2, 2] = 7
    (error,) = device.run(build, launch, {"p.npy": npy(wanted)}).diagnostics
    assert "p[2].at[2] is 6.0, not 7.0 (1 of 20 values)" in error.message


def test_images_and_samplers(device, build):
    flat = np.random.default_rng(1).integers(0, 256, (2, 4, 4), np.uint8)
    wanted = flat[:, [1, 2, 3, 3]] / 255 + np.arange(8, 16).reshape(2, 4, 1)
    launch = """[[launch]]
    kernel = "pictures"
    global = [4, 2]
    budget_ms = 1
    args.to = { size = [4, 2] }
    args.flat = { file = "flat.npy" }
    args.deep = { size = [4, 2, 2], channels = "r", ramp = true }
    args.s = { addressing = "clamp_to_edge" }
    expect.to = "to.npy"
    """
    timing = device.time(build, launch, {"flat.npy": npy(flat), "to.npy": npy(wanted)})
    assert (timing.compared, timing.flags.count("no_change")) == (("expected",), 0)


def test_sizes_are_arithmetic_and_the_required_work_group_is_used(device, build):
    launch = """constants = { N = 10, DEPTH = "N / 5" }
    [[launch]]
    kernel = "sizes"
    global = ["round_up(N, local_x)", 2, "DEPTH"]
    budget_ms = 1
    args.out = { count = "global_z * 2" }
    expect.out = "out.npy"
    """
    (step,) = device.time(build, launch, {"out.npy": npy([4, 2, 12, 2])}).steps
    assert (step.global_size, step.local_size) == ((12, 2, 2), (4, 2, 1))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ('"values"', '"valeus"', "no kernel valeus; did you mean 'values'?"),
        ("args.c = -3", "", "argument `char c`: it is missing from `args`"),
        ("args.table =", "args.tabel =", "no argument tabel; did you mean 'table'?"),
        ("-3", "300", "argument `char c`: 300 does not fit int8"),
        ("-3", "1.5", "1.5 does not fit int8"),
        ("-3", "{ count = 4 }", "`count` does not apply here"),
        ('"1 / 4.0"', "1e99", "does not fit float32"),
        ('"1 / 4.0"', '"WIDTH"', "WIDTH is not defined"),
        ("[1, 2, 3]", "[1, 2]", "`float3 v`: expected 3 numbers, found a list of 2"),
        ("{ count = 12 }", "12", "`global float *out`: expected { count = ... }"),
        ("{ count = 12 }", "{ fill = 0 }", "it has no size"),
        ("{ count = 12 }", '{ count = "3 - 3" }', "count must be a positive whole number, not 0"),
        ("{ count = 12 }", "{ count = 12, fill = 0, ramp = true }", "give `fill` or `ramp`, not both"),
        ("{ count = 12 }", "{ count = 12, random = [1, 1] }", "argument out: random = [1, 1] is empty"),
        ("{ count = 12 }", '{ count = "1 << 50" }', "this device's limit is"),
        ("{ count = 12 }", '{ file = "text.npy" }', "text.npy is not a .npy file"),
        ("{ count = 12 }", '{ file = "absent.npy" }', "absent.npy was not found"),
        ("{ count = 12 }", '{ count = 13, file = "out.npy" }', "count is 13, but out.npy has 12 elements"),
        ("{ count = 12 }", "{ count = 13 }", "expect.out: out.npy has 12 numbers, not 13"),
        ("{ count = 1 }", "{ count = 100000000 }", "bytes of local memory; this device has"),
        ("{ values = [0.5, 1.5, 2.5] }", "{ count = 100000000 }", "this device's constant buffers hold"),
        ("shift = 0.5", "", "field shift: it has no value"),
        ("shift = 0.5", "shfit = 0.5", "no field shfit; did you mean 'shift'?"),
        ("global = [1]", "global = [1]\nlocal = [1, 1]", "as many dimensions, not 1 and 2"),
        ("global = [1]", "global = [3]\nlocal = [2]", "global 3 is not a multiple of local 2"),
        ("global = [1]", "global = [65536]\nlocal = [65536]", "local is 65536; this device takes"),
        ("expect.out", "expect.uot", "`expect` names uot, which is no buffer of this launch"),
    ],
)
def test_a_launch_that_does_not_fit_says_why_and_spares_the_others(device, build, old, new, words):
    data = {"out.npy": npy(np.zeros(12)), "text.npy": b"1, 2, 3"}
    measured = device.run(build, VALUES.replace(old, new, 1) + copying("{ count = 8 }"), data)
    (error,) = measured.diagnostics
    assert (error.severity, error.file) == ("error", "k.cl")
    assert words in error.message
    assert list(measured.timings) == ["copy"]
    assert not measured.corrupted


def test_any_arguments_give_a_time_or_a_reason(cpu):
    source = """#include "types.h"
    kernel void k(uchar a, float3 b, Params c, global long *d, global half *e, global float3 *f,
                  global Params *g, local real *h, read_only image2d_t i, sampler_t j) {}"""
    build = cpu.build({"k.cl": source, "types.h": TYPES})
    good = dict.fromkeys("ab", "1") | dict.fromkeys("defgh", "{ count = 2 }")
    good |= {"c": "{ fill = 0 }", "i": "{ size = [2, 2] }", "j": "{}"}
    numbers = ["0", "1", "2", "-1", "0.5", "1e300", "nan", "inf", '"2 ** 64 - 1"', '"2 ** 99"', '"x"', '""']
    data = {"f": npy(np.ones((2, 4))), "e": npy(np.ones(0)), "s": npy(["a"]), "0": npy(np.array(3, "u1"))}
    data["r"] = npy(np.ones(2, [("flag", "i1"), ("scale", "f4")]))
    rng = random.Random(1)

    def several(count):
        return f"[{', '.join(rng.choices(numbers, k=count))}]"

    def table(depth):
        keys = {
            "count": rng.choice(["2", "2", '"2 ** 99"']),
            "size": rng.choice(["[2, 2]", "[1]", "[100000, 1]"]),
            "fill": rng.choice([rng.choice(numbers), several(rng.randint(0, 4))]),
            "values": several(rng.randint(0, 6)),
            "random": several(2),
            "ramp": several(2),
            "file": f'"{rng.choice([*data, ""])}"',
            "type": rng.choice(['"int"', '"double2"', '"Params"']),
            "format": rng.choice(['"snorm_int8"', '"x"']),
        }
        if depth:
            keys["fields"] = f"{{ corner = {table(depth - 1)} }}"
        first = rng.choice(["count", "count", "size", "fill"])
        return (
            f"{{ {', '.join(f'{k} = {keys[k]}' for k in dict.fromkeys([first, rng.choice(list(keys))]))} }}"
        )

    text = ""
    for index in range(600):
        value = rng.choice([rng.choice(numbers), several(3), *[table(1)] * 8])
        args = ", ".join(f"{k} = {v}" for k, v in (good | {rng.choice(list(good)): value}).items())
        text += (
            f'[[launch]]\nkernel = "k"\nname = "{index}"\nglobal = [1]\nlocal = [1]\nargs = {{ {args} }}\n'
        )
        text += 'budget_ms = 0.001\ncache = "warm"\n'
    measured = cpu.run(build, text, data)
    assert len(measured.timings["k"]) > 20
    assert len(measured.timings["k"]) + len(measured.diagnostics) == 600
    assert not measured.corrupted


def test_members_that_a_macro_declares_are_found_by_their_names_in_the_launch(device):
    build = device.build("""
        #define PAIR(t) t first; t second;
        typedef struct { int lead; PAIR(float) } Hidden;
        kernel void k(global float *out, Hidden h) { *out = h.lead + h.second; }""")
    launch = """[[launch]]
    kernel = "k"
    global = [1]
    budget_ms = 1
    args = { out = { count = 1 }, h = { fields = { lead = 1, first = 2, second = 0.5 } } }
    expect.out = "out.npy"
    """
    assert device.time(build, launch, {"out.npy": npy([1.5])}).compared == ("expected",)


def test_the_template_is_all_comments_and_runs_once_uncommented(cpu):
    build = cpu.build({"k.cl": SOURCE, "types.h": TYPES})
    text = template('my "k".cl', build.kernels)
    assert all(line.startswith("# ") for line in text.splitlines() if line)
    text = re.sub(r"(?m)^# ", "", text).replace('programs."my \\"k\\".cl".', "")
    text = re.sub(r"(SIDE|N) = \d+", r"\1 = 64", text).replace("kernel =", "budget_ms = 1\nkernel =")
    measured = cpu.run(build, text)
    assert not measured.diagnostics
    assert measured.timings.keys() == build.kernels.keys()


def test_the_program_gives_the_arguments_that_a_launch_leaves_out(device, build):
    def copied(shared, own=""):
        launch = 'kernel = "copy"\nglobal = [2]\nbudget_ms = 1\nexpect.to = "to.npy"'
        data = {"to.npy": npy([7.0, 7.0]), "from.npy": npy([7.0, 7.0])}
        text = f"args = {{ unused = 1, {shared} }}\n[[launch]]\n{launch}\n{own}"
        assert runs(text).only(("copy",)) == runs(text)
        needed = {name: data[name] for name in runs(text).data_files()}
        return device.time(build, text, needed).compared == ("expected",)

    right, wrong = '{ file = "from.npy" }', "{ count = 2, fill = 0 }"
    assert copied(f'"*" = {wrong}, "fr*" = {right}')
    assert copied(f'from = {right}, "*" = {wrong}')
    assert copied(f"from = {wrong}, to = {wrong}", f"args.from = {right}")


def test_sizes_may_depend_on_the_device(device, build):
    launch = copying("{ count = 8 }").replace("[8]", '["SIZE"]')
    text = 'constants.SIZE = "compute_units >= 1 && max_work_group >= 64 ? 2 + on_cpu : 1"\n' + launch
    on_cpu = device.builder.targets[device.target].kind == "cpu"
    assert device.time(build, text).steps[0].global_size == (2 + on_cpu,)
    assert device.time(build, "constants.on_cpu = 5\n" + text).steps[0].global_size == (7,)


def test_a_group_beyond_the_devices_limit_is_the_drivers_to_refuse_if_the_kernel_allows_it(cpu):
    """ROCm's devices tell 256, and run 1,024 of a kernel that was compiled for them."""
    built = cpu.build("kernel void k(global int *x) { x[0] = 1; }")
    launch = '[[launch]]\nkernel = "k"\nglobal = [128, 64]\nlocal = [128, 64]\nargs.x.count = 1'
    roomy = replace(built, kernels={"k": replace(built.kernels["k"], max_work_group=8192)})
    usual, allowed = (cpu.run(one, launch).diagnostics[0].message for one in (built, roomy))
    assert "this device takes 4096" in usual and "the driver refuses" in allowed

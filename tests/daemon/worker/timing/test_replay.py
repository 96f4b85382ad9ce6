"""What a launch needs to repeat a host program's: raw bytes, positions, offsets, parts of buffers, and links."""

import numpy as np
import pytest
from msgspec.structs import replace

from clwatchd.jobs import Executable
from support.timing import npy

SOURCE = """
#define I get_global_id(0)
#define MEMBERS float gain; int bias;
typedef struct { char tag; float mass; } Body;
typedef struct { MEMBERS } Hidden;
kernel void triple(global float *x) { x[I] *= 3; }
kernel void weigh(global Body *bodies, Hidden by, global const void *extra, local void *room)
{
    local char *word = room;  // NVIDIA aligns it for no wider type
    word[0] = ((global const int *)extra)[0];
    bodies[I].mass = bodies[I].mass * by.gain + by.bias + word[0];
}
kernel void halves(global const uchar *all, global int *counts, global float *sums, float step)
{
    counts[I] = all[I] + 1;
    sums[I] += step;
}
kernel void look(global float *out, read_only image1d_buffer_t line, read_only image2d_t flat)
{
    out[I] = read_imagef(line, (int)I).x + read_imagef(flat, (int2)(I, 0)).x;
}
kernel void layers(global float *out, read_only image2d_array_t a, read_only image1d_array_t b)
{
    out[I] = read_imagef(a, (int4)(0, 0, I, 0)).x + read_imagef(b, (int2)(0, I)).x;
}
"""
BODY = np.dtype([("tag", "i1"), ("mass", "f4")], align=True)
ALIGNED = 4096  # on every device


def launch(kernel, lines, size=4):
    return f'[[launch]]\nkernel = "{kernel}"\nglobal = [{size}]\nbudget_ms = 1\n{lines}\n'


def raw(*arrays):
    return npy(np.frombuffer(b"".join(map(bytes, arrays)), np.uint8))


def floats(*numbers):
    return np.array(numbers, np.float32).tobytes()


def differences(timing):
    assert "expected" in timing.compared
    return [(one.element, one.count) for one in timing.differences]


def undescribed(build):
    return replace(build, kernels={name: replace(one, arguments=None) for name, one in build.kernels.items()})


@pytest.mark.parametrize(
    ("fourth", "end", "found"),
    [(12.0001, b"ab", []), (12.1, b"ab", [("x[3]", 1)]), (12, b"aB", [("x[1] (counted from byte 20)", 1)])],
)
def test_raw_bytes_are_compared_as_the_signatures_numbers(device, fourth, end, found):
    nan = b"\x01\x00\xa0\xff"
    data = {"x.npy": raw(floats(1, 2, 3, 4), nan, b"ab"), "y.npy": raw(floats(3, 6, 9, fourth), nan, end)}
    text = launch("triple", 'args.x = { file = "x.npy", raw = true }\nexpect.x = "y.npy"')
    assert differences(device.timing(device.build(SOURCE), text, data)) == found


@pytest.mark.parametrize(("last", "found"), [(15.0001, []), (16, [("bodies[3].mass", 1)])])
def test_structs_void_pointers_and_local_memory_take_bytes(device, last, found):
    before, after = (np.full(4 * BODY.itemsize, padding, np.uint8).view(BODY) for padding in (0xAA, 0x55))
    before["tag"] = after["tag"] = 1
    before["mass"], after["mass"] = (1, 2, 3, 4), (9, 11, 13, last)
    data = {"in.npy": npy(before), "out.npy": npy(after.view("f8")), "extra.npy": npy(np.int32(2))}
    lines = """
        args.bodies = { file = "in.npy", raw = true }
        args.by = { hex = "00000040 05000000" }
        args.extra = { file = "extra.npy", raw = true }
        args.room = { byte_count = 6 }
        local = [1]
        expect.bodies = "out.npy"
    """
    assert differences(device.timing(device.build(SOURCE), launch("weigh", lines), data)) == found


def pool(count, total):
    start = np.zeros(3 * ALIGNED, np.uint8)
    start[:4] = 6
    end = start.copy()
    end[ALIGNED:].view("i4")[:4], end[2 * ALIGNED :].view("f4")[:4] = (7, 7, 7, count), (1, 1, 1, total)
    return {"pool.npy": npy(start), "after.npy": npy(end)}


PARTS = f"""
buffers.pool = {{ file = "pool.npy", raw = true }}
{launch("halves", 'expect.pool = "after.npy"')}
args.0 = "pool"
args.1 = {{ buffer = "pool", byte_offset = {ALIGNED}, byte_count = 16 }}
args.2 = {{ buffer = "pool", byte_offset = {2 * ALIGNED} }}
args.3 = {{ hex = "0000803f" }}
"""


@pytest.mark.parametrize(
    ("count", "total", "found"),
    [(7, 1.00001, []), (8, 1, [(f"pool[3] (counted from byte {ALIGNED})", 1)])],
)
def test_each_part_of_a_buffer_is_compared_by_its_own_type(device, count, total, found):
    assert differences(device.timing(device.build(SOURCE), PARTS, pool(count, total))) == found


def test_arguments_by_position_need_no_signature(device):
    build = undescribed(device.build(SOURCE))
    assert differences(device.time(build, PARTS, pool(7, 1))) == []
    assert differences(device.timing(build, PARTS, pool(7, 2)))


def test_an_edit_is_compared_with_the_previous_build_on_raw_parts(device):
    edited = device.build(SOURCE.replace("+= step", "+= 2 * step"))
    timing = device.timing(edited, PARTS, pool(7, 1), previous=device.build(SOURCE))
    (found,) = (one for one in timing.differences if one.against == "previous")
    assert (found.found, found.wanted, found.count) == ("2.0", "1.0", 4)


def test_the_global_offset_moves_the_ids(device):
    lines = 'offset = ["1 + 1"]\nargs.x = { values = [1, 1, 1, 1, 1] }\nexpect.x = "x.npy"'
    timing = device.time(device.build(SOURCE), launch("triple", lines, 2), {"x.npy": npy([1, 1, 3, 3, 1])})
    assert differences(timing) == []


@pytest.mark.parametrize(
    "line",
    [
        '{ buffer = "pixels", size = [4], channels = "r", format = "float" }',
        '{ size = [4], channels = "r", values = [1, 2, 3, 4] }',
    ],
)
def test_images_lie_in_buffers_and_take_raw_bytes(device, line):
    lines = f"""
        args.out = {{ count = 4 }}
        args.line = {line}
        args.flat = {{ file = "flat.npy", raw = true, size = [4, 1], channels = "bgra", format = "unorm_int8" }}
        expect.out = "out.npy"
    """
    data = {
        "pixels.npy": raw(floats(1, 2, 3, 4, 5)),
        "flat.npy": npy(np.full(4, 0x00FF0000, np.uint32)),
        "out.npy": npy([2, 3, 4, 5]),
    }
    text = 'buffers.pixels = { file = "pixels.npy", raw = true }\n' + launch("look", lines)
    assert differences(device.time(device.build(SOURCE), text, data)) == []


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            f"byte_offset = {ALIGNED},",
            "byte_offset = 4,",
            "byte_offset is 4, but on this device a sub-buffer",
        ),
        ("byte_count = 16", "byte_count = 9000", "it ends at byte 13096, and pool has 12288 bytes"),
        ('"pool", byte_offset = 8', '"pol", byte_offset = 8', "did you mean 'pool'"),
        ("0000803f", "0000803", "two hexadecimal digits"),
        ("0000803f", "00", "`hex` has 1 bytes, and the type takes 4"),
        ("args.3", "args.step = 1\nargs.3", "gives step twice"),
        ("args.3", "args.4", "has no argument 4"),
        ("args.3", "offset = [1, 1]\nargs.3", "`global` and `offset` must have as many dimensions"),
        ("args.3", "offset = [-1]\nargs.3", "offset must be a whole number from 0 on"),
        ('file = "pool.npy", ', "", "`raw` needs a `file`"),
        ("after.npy", "short.npy", "expect.pool: short.npy has 4 bytes, not 12288"),
    ],
)
def test_mistakes_are_named(cpu, old, new, message):
    data = pool(7, 1) | {"short.npy": raw(floats(1))}
    (error,) = cpu.run(cpu.build(SOURCE), PARTS.replace(old, new), data).diagnostics
    assert message in error.message


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("args.3", "args.step", "give each by its position"),
        ('{ hex = "0000803f" }', "1.0", "give a built-in `type`"),
        ('args.3 = { hex = "0000803f" }', "", "the driver refuses to launch halves"),
    ],
)
def test_without_a_signature_nothing_is_guessed(cpu, old, new, message):
    (error,) = cpu.run(undescribed(cpu.build(SOURCE)), PARTS.replace(old, new), pool(7, 1)).diagnostics
    assert message in error.message


def test_arrays_of_images_hold_their_layers(device):
    lines = """
        args.out = { count = 2 }
        args.a = { size = [2, 2, 2], channels = "r", ramp = true }
        args.b = { size = [3, 2], channels = "r", ramp = true }
        expect.out = "out.npy"
    """
    timing = device.time(device.build(SOURCE), launch("layers", lines, 2), {"out.npy": npy([0, 7])})
    assert differences(timing) == []


def test_too_few_bytes_for_a_struct_are_refused(cpu):
    lines = 'args = { 0 = { null = true }, 1 = { hex = "00" }, 2 = { null = true }, 3 = { byte_count = 4 } }'
    (error,) = cpu.run(cpu.build(SOURCE), launch("weigh", lines)).diagnostics
    assert "`hex` has 1 bytes, and the type takes 8" in error.message


def test_a_write_past_a_raw_buffer_is_caught(cpu):
    text = launch("triple", 'args.x = { file = "x.npy", raw = true }')
    (error,) = cpu.run(cpu.build(SOURCE), text, {"x.npy": raw(floats(1, 2, 3))}).diagnostics
    assert "past the end of x, which has 3 elements: at x[3]" in error.message


LINKED = {
    "main.cl": """
        #define STEP 1
        typedef float real;
        static int own(void) { return STEP; }
        int other(void);
        kernel void add(global real *x) { x[get_global_id(0)] += own() + other(); }
    """,
    "other.cl": """
        #ifndef STEP
        #define STEP 10
        #endif
        typedef short real;
        static int own(void) { return STEP; }
        int other(void) { return own(); }
    """,
}


def link(device, files):
    job = device.builder.job(device.target, files, sources=list(files))
    device.builder.send(job := replace(job, recipe=replace(job.recipe, linked=True)))
    while (built := device.builder.receive()).status == "partial":
        pass
    return built, job


def test_linked_files_keep_their_own_names_macros_and_types(device):
    built, job = link(device, LINKED)
    assert built.status == "ok", built.diagnostics
    assert built.kernels["add"].listing
    build = Executable(built.files["program.bin"], built.kernels, {}, source=job)
    text = launch("add", 'args.x = { values = [0.5, 1] }\nexpect.x = "x.npy"', 2)
    assert differences(device.time(build, text, {"x.npy": npy([11.5, 12])})) == []


def test_a_linked_files_error_has_its_own_line(device):
    built, _ = link(device, LINKED | {"main.cl": LINKED["main.cl"].replace("own() +", "absent +")})
    assert [(one.file, one.line) for one in built.diagnostics if one.severity == "error"] == [("main.cl", 6)]


def test_a_function_that_no_file_defines_is_an_error(cpu):
    built, _ = link(cpu, LINKED | {"other.cl": "int unused(void) { return 0; }"})
    assert built.status == "error"
    assert "do not link" in built.files["build.log"].decode()

"""The default tolerance passes rounding and catches a wrong value, whatever else the buffer holds."""

import numpy as np
import pytest

from support.timing import npy

KINDS = {"half": np.float16, "float": np.float32, "double": np.float64}
SUMS = """
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#if HALF
#define LOAD(p, i) vload_half(i, p)
#define STORE(v, p, i) vstore_half(v, i, p)
float rounded(float v) { ushort h; vstore_half(v, 0, (half *)&h); return vload_half(0, (half *)&h); }
typedef float real;
#else
#define LOAD(p, i) p[i]
#define STORE(v, p, i) p[i] = v
#define rounded(v) (v)
typedef T real;
#endif
kernel void sums(global T *y, global const T *x, int terms, int at, global const T *wrong)
{
    const int i = get_global_id(0);
    real sum = 0;
    for (int j = 0; j < terms; j++)
        sum = rounded(sum + LOAD(x, i * terms + (BACKWARDS ? terms - 1 - j : j)));
    STORE(BACKWARDS && i == at ? LOAD(wrong, 0) : sum, y, i);
}
"""
ROWS = 192
ROW = np.arange(ROWS)


def scales(rng, decades):
    """The ways in which real buffers mix magnitudes."""
    high, low = 10.0**decades, 10.0**-decades
    return {
        "even": np.ones(ROWS),
        "channels": np.array([high, 1, low])[ROW % 3],
        "blocks": np.array([high, low, 1])[ROW // 64],
        "decay": np.geomspace(high, low, ROWS),
        "alone": np.where(rng.integers(ROWS) == ROW, low, high),
        "scattered": 10.0 ** rng.uniform(-decades, decades, ROWS),
    }


@pytest.mark.parametrize("kind", KINDS)
def test_any_sum_may_be_reordered_and_no_value_may_be_wrong(device, kind):
    rng, scalar = np.random.default_rng(5), KINDS[kind]
    forwards, backwards = (
        device.build(SUMS, defines={"T": kind, "HALF": str(int(kind == "half")), "BACKWARDS": way})
        for way in "01"
    )
    decades = {"half": 2, "float": 12, "double": 100}[kind]
    fillers = [None, np.finfo(scalar).max, 0, np.inf, np.nan, -np.finfo(scalar).max / 1000]
    for index, (name, scale) in enumerate([*scales(rng, decades).items()] * 2):
        terms = int(rng.choice([4, 32] if kind == "half" else [4, 64, 1024]))
        x = rng.normal(size=(ROWS, terms))
        cancels = rng.random(ROWS) < rng.choice([0.1, 1])
        x[cancels] -= x[cancels].mean(axis=1, keepdims=True)
        x = (x * scale[:, None]).astype(scalar)
        at = int(scale.argmin())
        if (filler := fillers[rng.integers(len(fillers))]) is not None:
            filled = (rng.random(ROWS) < 0.8) & (at != ROW)
            x[filled] = 0
            x[filled, 0] = filler
        exact = x.astype(np.longdouble).sum(axis=1).astype(scalar)
        size = np.linalg.norm(x[at].astype(np.float64) / scale[at]) * scale[at]
        wrong = exact[at] + size * rng.choice([-1, 1]) * (0.5 if kind == "half" else 0.01)
        data = {"x": npy(x), "y": npy(exact), "wrong": npy(np.array([wrong], scalar))}
        against = ("previous", "reference", "expected")[(index + index // 6) % 3]
        others = {} if against == "expected" else {against: forwards}
        for place, differing in ((-1, []), (at, [(against, f"y[{at}]", 1)])):
            launch = f"""[[launch]]
            kernel = "sums"
            global = [{ROWS}]
            local = [16]
            budget_ms = 0.01
            cache = "warm"
            args = {{ y.count = {ROWS}, x.file = "x", terms = {terms}, at = {place}, wrong.file = "wrong" }}
            {"" if others else 'expect.y = "y"'}"""
            timing = device.timing(backwards, launch, data, **others)
            found = [(one.against, one.element, one.count) for one in timing.differences]
            assert (timing.compared, found) == ((against,), differing), (index, name, terms, filler)


def compare(device, arguments, old, new, args, more="", prelude="", data=None):
    """The differences between two bodies of a kernel of 256 work-items."""
    source = prelude + "kernel void k(%s) { const int i = get_global_id(0); %s; }"
    launch = f"""[[launch]]
    kernel = "k"
    global = [256]
    local = [16]
    budget_ms = 0.01
    cache = "warm"
    args = {{ {args} }}
    {more}"""
    timing = device.time(
        device.build(source % (arguments, new)),
        launch,
        data,
        previous=device.build(source % (arguments, old)),
    )
    assert timing.compared == ("previous",) and timing.repeatable
    return [(one.element, one.count) for one in timing.differences]


FLOATS = "global float *y, global const float *x"
UP, DOWN = "for (int j = 0; j < N; j++)", "for (int j = N - 1; j >= 0; j--)"


@pytest.mark.parametrize(
    ("element", "x", "n", "step", "result"),
    [
        ("float", 'file = "balanced"', 64, "s += x[i % 64 * 64 + j]", "fmax(s, 0.0f)"),
        ("float", 'file = "sorted"', 8192, "s += x[j] * (1 + i)", "s"),
        ("float", "count = 9000", 1000, "s += x[i + j] - t / N", "s"),
        ("float", "count = 9000, fill = 0.1", 9, "s += x[i + j] * (j - 4) * 0.37f", "s"),
        (
            "uchar",
            "count = 9000, fill = 100",
            9,
            "s += x[i + j] * (j - 4) * 0.37f",
            "s",
        ),
    ],
    ids=["rectified", "large partial sums", "zero for any input", "constant input", "pixels"],
)
def test_sums_that_cancel_pass(device, element, x, n, step, result):
    rng = np.random.default_rng(3)
    rows, row = rng.normal(size=(64, 64)), np.sort(rng.normal(size=8192))
    data = {"balanced": npy(rows - rows.mean(axis=1, keepdims=True)), "sorted": npy(row - row.mean())}
    total = f"{UP} t += x[i + j];" * ("t /" in step)
    old, new = (f"float s = 0, t = 0; {total} {loop} {step}; y[i] = {result}" for loop in (UP, DOWN))
    both = (device, f"global float *y, global const {element} *x", old, new, f"y.count = 256, x = {{ {x} }}")
    assert compare(*both, "", f"#define N {n}\n", data) == []
    assert compare(*both, "tolerance.absolute = 0", f"#define N {n}\n", data)


@pytest.mark.parametrize(
    ("old", "new", "x", "count"),
    [
        ("y[i] = i % 4 ? FLT_MAX : i", "y[i] = i % 4 ? FLT_MAX : -1e20f", "", 64),
        ("y[i] = x[i] == 1 ? 0 : 1e30f", "y[i] = x[i] == 1 ? 5 : 1e30f", "fill = 1,", 256),
        ("y[i] = floor(x[i])", "y[i] = floor(x[i]) + 1", "ramp = true,", 256),
        ("y[i] = sin(x[i] * 1e9f)", "y[i] = sin(x[i] * 1e9f) + 0.5f", "", 256),
        ("y[i] = exp(-80 * x[i])", "y[i] = exp(-80 * x[i]) * (i == 7 ? 1.1f : 1)", "", 1),
    ],
    ids=["no input", "a branch on equality", "steps", "chaos", "decay"],
)
def test_an_output_that_jumps_with_its_input_excuses_nothing(device, old, new, x, count):
    ((_, found),) = compare(device, FLOATS, old, new, f"y.count = 256, x = {{ {x} count = 256 }}")
    assert found == count


@pytest.mark.parametrize("packed", ["", "__attribute__((packed))"])
def test_each_member_of_a_struct_has_its_own_scale(device, packed):
    prelude = f"#define N 32\ntypedef struct {packed} {{ char tag; float far, sum, small; }} Hit;\n"
    body = (
        "float s = 0; %s s += x[i + j] - x[i + N - 1 - j];"
        "y[i].far = 1e30f; y[i].sum = s; y[i].small = x[i] * 1e-9f * (i == 9 ? %d : 1)"
    )
    arguments, args = "global Hit *y, global const float *x", "y.count = 256, x.count = 512"
    assert compare(device, arguments, body % (UP, 1), body % (DOWN, 2), args, "", prelude) == [
        ("y[9].small", 1)
    ]


@pytest.mark.parametrize(
    ("tolerance", "count"),
    [("{ absolute = 2 }", 0), ("{ absolute = 0.5, relative = 0.01 }", 50), ("{ relative = 0 }", 256)],
)
def test_a_given_tolerance_holds_as_written(device, tolerance, count):
    args = "y.count = 256, x = { count = 256, ramp = [0.5, 1] }"
    found = compare(device, FLOATS, "y[i] = x[i]", "y[i] = x[i] + 1", args, f"tolerance = {tolerance}")
    assert found == [("y[0]", count)] * bool(count)

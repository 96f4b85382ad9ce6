"""Outputs are compared on equal inputs, however the signature or the launch has changed."""

import pytest
from msgspec.structs import replace

from clwatch.views.times import describe
from support.timing import runs

PLAIN = "global float *y, global const float *x, global const float *z, float a, int n"
BODY = "if (i < n) y[i] = a * x[i] - z[i] + E"
ARGS = "y.count = 64, x.count = 64, z.count = 64, a = 2, n = 64"


def side(signature=PLAIN, body=BODY, args=ARGS, size=64, more=""):
    launch = f'[[launch]]\nkernel = "k"\nglobal = [{size}]\nbudget_ms = 0.01\ncache = "warm"\n'
    launch += f"args = {{ {args} }}\n{more}\n" + "local = [8]\n" * ("local" not in more)
    return f"kernel void k({signature}) {{ const int i = get_global_id(0); {body}; }}", launch


def timed(device, old, new, error="0"):
    previous = replace(device.build(old[0], defines={"E": "0"}), runs=runs(old[1]))
    return device.time(device.build(new[0], defines={"E": error}), new[1], previous=previous)


def renamed(text):
    return text.replace("y", "out").replace("x", "in").replace("z", "less")


TURNED = "if (i < n) y[n - 1 - i] = a * x[n - 1 - i] - z[n - 1 - i] + E"
INTEGERS = side(PLAIN.replace("float *", "int *"))
CHANGES = {
    "renamed": (side(), side(*map(renamed, (PLAIN, BODY, ARGS)))),
    "reordered": (side(), side(", ".join(reversed(PLAIN.split(", "))))),
    "an added input": (side(), side(f"global const int *w, {PLAIN}", args=f"w.count = 3, {ARGS}")),
    "a dropped input": (side(f"global const int *w, {PLAIN}", args=f"w.count = 3, {ARGS}"), side()),
    "vectors": (side(), side(PLAIN.replace("float *", "float4 *"), args=ARGS.replace("64", "16"), size=16)),
    "to integers": (side(), INTEGERS),
    "from integers": (INTEGERS, side()),
    "to half": (
        side(),
        side(
            PLAIN.replace("float *", "half *"),
            "vstore_half(a * vload_half(i, x) - vload_half(i, z) + E, i, y)",
        ),
    ),
    "a value": (side(), side(args=ARGS.replace("a = 2", "a = 3"))),
    "a value and the code": (
        side(),
        side(body=TURNED, args=ARGS.replace("a = 2", "a = 3").replace("n = 64", "n = 60")),
    ),
    "data and the code": (side(), side(body=TURNED, args=ARGS + ", x.seed = 1")),
    "larger": (side(), side(body=TURNED, args=ARGS.replace("64", "128"), size=128)),
    "smaller": (
        side(body=BODY.replace("z[i]", "z[n - 1 - i]")),
        side(body=TURNED.replace("z[n - 1 - i]", "z[i]"), args=ARGS.replace("64", "32"), size=32),
    ),
    "the launch's name": (side(), side(body=TURNED, more='name = "other"')),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_right_kernel_passes_and_a_wrong_one_differs(device, change):
    right, wrong = (timed(device, *CHANGES[change], error) for error in ("0", "(i == 5)"))
    assert (right.compared, right.differences, right.not_compared) == (("previous",), (), ())
    assert [found.against for found in wrong.differences] == ["previous"] and not wrong.not_compared


def test_members_are_compared_by_name(device):
    source, launch = side("global S *y", "y[i].id = i; y[i].mass += 1 + E", "y.count = 64")
    old = "typedef struct { int id; float mass; } S;" + source, launch
    new = "typedef struct { float mass; short id; } S;" + source, launch
    assert not timed(device, old, new).differences
    assert [found.element for found in timed(device, old, new, "(i == 5)").differences] == ["y[5].mass"]


def test_a_count_that_was_divided_is_not_passed_to_the_old_build(device):
    unfinished = side(body=TURNED, args=ARGS.replace("n = 64", "n = 16"), size=16)
    assert timed(device, side(), unfinished).differences


def gaps(timing):
    return [(gap.what, gap.reason, gap.both_ran) for gap in timing.not_compared]


def test_each_output_that_one_side_lacks_is_listed(device):
    more = side(f"{PLAIN}, global int *seen", f"seen[i] = -1; {BODY}", f"{ARGS}, seen.count = 64")
    added, dropped = timed(device, side(), more), timed(device, more, side())
    assert gaps(added) == [("output", "the previous build has no seen", False)]
    assert gaps(dropped) == [("output", "this build has no seen", True)]
    assert added.compared == dropped.compared == ("previous",)
    assert "output not compared with the previous build's: this build has no seen" in describe(dropped)


def test_an_output_of_another_size_that_differs_is_not_counted_as_compared(device):
    pairs = side(
        body="if (i < 8) y[i] = x[2 * i] + x[2 * i + 1]",
        args=ARGS.replace("y.count = 64", "y.count = 8"),
        size=32,
    )
    timing = timed(device, side(), pairs)
    assert (timing.compared, timing.differences) == ((), ())
    assert gaps(timing) == [("output", "y: it differs, but y has another size", True)]


def test_a_launch_or_a_local_size_that_the_previous_build_lacks_is_listed(device):
    source, launch = side()
    two = f'{launch}name = "a"\n{launch}name = "b"\n'
    reason = "the previous build has no such launch"
    assert gaps(timed(device, (source, two), side())) == [("time", reason, False), ("output", reason, False)]
    assert gaps(device.time(device.build(source, defines={"E": "0"}), launch)) == []
    timing = timed(device, side(more="local = [[16], [32]]"), side(more="local = [[8]]"), "(i == 5)")
    assert gaps(timing) == [("time", "the previous build has no such local size", False)]
    assert timing.differences and timing.verdict == "first"

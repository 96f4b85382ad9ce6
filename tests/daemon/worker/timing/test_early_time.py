"""A slow kernel's time goes out before the last checks, and claims none of them."""

SOURCE = """
kernel void k(global float *y, global const float *x)
{
    float sum = x[get_global_id(0)];
    for (int turn = 0; turn < 1000000; turn++)
        sum = sum * 0.999f + 0.001f * BIAS;
    y[get_global_id(0)] = sum;
}"""
LAUNCH = """[[launch]]
kernel = "k"
global = [4]
local = [1]
budget_ms = 1
cache = "warm"
args = { y.count = 4, x.count = 4 }
"""


def timings(device, bias, previous_bias):
    current, previous = (device.build(SOURCE, defines={"BIAS": one}) for one in (bias, previous_bias))
    device.start(current, LAUNCH, previous=previous)
    return [reply.timings["k"]["default"] for reply in device.replies() if reply.timings]


def test_the_time_comes_first_and_the_difference_follows(device):
    first, *_, last = timings(device, "2", "1")
    assert first.ratio and (first.compared, first.differences, first.repeatable) == ((), (), None)
    assert (last.median_ns, last.verdict) == (first.median_ns, first.verdict)
    assert (last.compared, last.repeatable) == (("previous",), True)
    (found,) = last.differences
    assert [round(float(value)) for value in (found.found, found.wanted)] == [2, 1]


def test_a_difference_within_the_tolerance_is_none(device):
    last = timings(device, "1.00001f", "1")[-1]
    assert (last.compared, last.differences) == (("previous",), ())

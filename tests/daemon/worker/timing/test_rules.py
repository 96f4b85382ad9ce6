"""The statistics, on made-up numbers."""

import random
from collections import Counter

import pytest

from clwatchd.worker.timing import rules
from clwatchd.worker.timing.rules import Estimate, Goal

GOAL = Goal(precision=0.01, margin=0.01, seconds=1)


def noisy(rng, time, spread):
    """With the long tail that preemption gives."""
    return time * rng.lognormvariate(0, spread) * (rng.uniform(1, 5) if rng.random() < 0.1 else 1)


def race(rng, change, spread, pairs):
    """Asks the rule after every few pairs, on a machine whose speed wanders."""
    new, old, speed = [], [], 1000.0
    while not rules.stop(GOAL, len(new) / pairs, new, old):
        for _ in range(min(pairs, 5)):
            speed *= rng.lognormvariate(0, spread / 5)
            new.append(noisy(rng, speed * change, spread))
            old.append(noisy(rng, speed, spread))
    return rules.verdict(rules.ratio(new, old), GOAL.margin)


@pytest.mark.parametrize("count", [3, 5, 8, 9, 12, 20, 100])
def test_the_interval_holds_the_true_median(count):
    rng = random.Random(count)
    found = [rules.estimate([rng.lognormvariate(0, 0.2) for _ in range(count)]) for _ in range(1000)]
    assert all(each.low <= each.median <= each.high for each in found)
    assert sum(each.low <= 1 <= each.high for each in found) >= 980


@pytest.mark.parametrize(("spread", "pairs"), [(0.003, 60), (0.05, 60), (0.3, 60), (0.1, 3), (0.1, 10)])
def test_equal_speed_is_seldom_called_a_change(spread, pairs):
    rng = random.Random(1)
    verdicts = Counter(race(rng, 1, spread, pairs) for _ in range(300))
    assert verdicts["faster"] + verdicts["slower"] <= 5


@pytest.mark.parametrize(("change", "verdict"), [(1.03, "slower"), (1 / 1.03, "faster"), (1, "same")])
def test_three_percent_is_found_on_a_quiet_device(change, verdict):
    rng = random.Random(2)
    assert Counter(race(rng, change, 0.005, 100) for _ in range(100))[verdict] >= 98


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [(1.011, 1.012, "slower"), (1.009, 1.011, "same"), (0.9, 0.98, "faster"), (0.99, 1.5, "unclear")],
)
def test_verdict(low, high, verdict):
    assert rules.verdict(Estimate((low + high) / 2, low, high), 0.01) == verdict


def test_reasons_to_stop():
    steady, wild = [1000] * rules.ENOUGH, [1000, 2000] * 50
    assert rules.stop(GOAL, 0, steady) == "precision"
    assert rules.stop(GOAL, 0, steady[1:]) is None
    assert rules.stop(GOAL, 0, wild) is None
    assert rules.stop(GOAL, 1, wild) == "budget"
    assert rules.stop(GOAL, 99, wild[: rules.FEWEST - 1]) is None
    assert rules.stop(GOAL, 0, wild * 20) == "samples"


def test_less_precision_will_do_once_patience_is_out():
    goal, samples = Goal(0.01, 0.01, seconds=1, patience=0.1), [980, 1020] * 20
    assert [rules.stop(goal, seconds, samples) for seconds in (0.05, 0.1)] == [None, "precision"]


def test_an_open_verdict_or_a_drift_keeps_it_going():
    assert rules.stop(GOAL, 0, [1000] * 20, [900, 1100] * 10) is None
    assert rules.stop(GOAL, 0, [1008] * 9 + [1000] * 2 + [992] * 9) is None


def test_a_timer_that_reads_zero_breaks_nothing():
    assert rules.verdict(rules.ratio([0] * 4, [0] * 4), 0.01) == "same"
    assert rules.estimate([0, 0, 0]).median == 0

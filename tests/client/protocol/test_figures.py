from clwatch.protocol.budget import LIMITS
from clwatch.protocol.figures import COSTS, FIGURES
from clwatch.protocol.report import Kernel


def test_a_budget_can_limit_each_cost_and_the_time():
    assert (*COSTS, "time") == LIMITS


def test_each_figure_is_a_field_of_a_kernel():
    assert set(FIGURES) <= set(Kernel.__struct_fields__)

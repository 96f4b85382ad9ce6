"""How one output differs from another, in words."""

from clwatch.protocol.timing import Difference

AGAINST = {"previous": "the previous build's", "reference": "the reference's", "expected": "the expected"}


def difference_text(found: Difference) -> str:
    return (
        f"output differs from {AGAINST[found.against]}: {found.element} is {found.found}, "
        f"not {found.wanted} ({found.count} of {found.total} values)"
    )

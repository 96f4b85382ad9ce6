"""The combinations of defines that a program is built with."""

import itertools
import math

from clwatch.config.expressions import evaluate
from clwatch.config.merge import Flags, spelling
from clwatch.protocol import limits
from clwatch.protocol.errors import UsageError
from clwatch.protocol.launch import Runs
from clwatch.protocol.settings import CONFIG_NAME


def variants(program: str, flags: Flags) -> list[dict[str, str]]:
    choices = [dict.fromkeys(values) for values in flags.defines.values()]
    if (count := math.prod(map(len, choices))) > limits.VARIANTS:
        raise UsageError(
            f"{CONFIG_NAME}: the defines of {program} make {count} variants, "
            f"and the limit is {limits.VARIANTS}"
        )
    variants = (dict(zip(flags.defines, values, strict=True)) for values in itertools.product(*choices))
    try:
        allowed = [defines for defines in variants if all(evaluate(rule, defines) for rule in flags.where)]
    except UsageError as error:
        raise UsageError(f"{CONFIG_NAME}: `where` for {program}: {error}") from None
    if not allowed:
        raise UsageError(f"{CONFIG_NAME}: no variant of {program} satisfies {' and '.join(flags.where)}")
    return allowed


def launches_of(runs: Runs, defines: dict[str, str]) -> Runs:
    """Those that apply to the variant with these defines."""
    return runs.keeping(
        lambda entry: all(defines.get(name) == spelling(value) for name, value in entry.defines.items())
    )

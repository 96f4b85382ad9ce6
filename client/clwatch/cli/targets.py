import argparse
import itertools
import textwrap

from clwatch.cli import options
from clwatch.cli.asking import ask_each
from clwatch.hosts.ask import ask_targets
from clwatch.protocol import messages as m
from clwatch.views.grid import grid

EXAMPLE = "--host gpu1"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_hosts(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    return ask_each(arguments.hosts or ["local"], ask_targets, None if arguments.json else _lines)


def _lines(host: str, answer: m.Targets) -> list[str]:
    live = [
        (target.name, target.kind, target.description, target.compiler)
        for target in answer.targets
        if target.live
    ]
    lines = [f"{host}: live devices (-t devices)", *(f"  {line}" for line in grid(live) or ["none"])]
    offline = (target for target in answer.targets if not target.live)
    for compiler, targets in itertools.groupby(offline, key=lambda target: target.compiler):
        spelt = ["=".join((target.name, *target.aliases)) for target in targets]
        listed = " ".join(one for one in spelt if ":" not in one)
        if example := next((one for one in spelt if one.startswith("gfx90a") and ":" in one), None):
            listed += f"; and target IDs, such as {example.rpartition('=')[2]}"
        lines.append(f"{host}: offline, by {compiler}")
        lines += textwrap.wrap(
            listed, 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False
        )
    return [*lines, *(f"{host}: {gap}" for gap in answer.gaps)]

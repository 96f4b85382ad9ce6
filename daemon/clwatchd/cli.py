"""The `clwatchd` command. Nothing slow is imported until Ctrl-C is taken care of."""

from clwatch.protocol import interrupts


def main() -> None:
    interrupts.run(_run)


def _run() -> int:
    from clwatchd import commands

    return commands.run()

"""The `clwatchd` command. Nothing slow is imported until Ctrl-C is taken care of."""

from clwatch.system import interrupts


def main() -> None:
    interrupts.run(_run)


def _run() -> int:
    from clwatchd.app import commands

    return commands.run()

"""The `clwatch` command. Nothing slow is imported until Ctrl-C is taken care of."""

from clwatch.system import interrupts


def main() -> None:
    interrupts.run(_run)


def _run() -> int:
    import gc

    gc.disable()  # collecting garbage while importing is a good part of a quick build's time
    from clwatch.cli import dispatch

    return dispatch.run()

import argparse
import os
import sys
from collections import Counter
from importlib.util import find_spec
from typing import get_args

from clwatch.cli import options
from clwatch.cli.asking import ask_each
from clwatch.hosts.ask import Asker
from clwatch.hosts.joined import joined_names
from clwatch.protocol import messages as m
from clwatch.protocol.checkup import Area, Check
from clwatch.protocol.errors import UnavailableError

EXAMPLE = "--self-test --host gpu1"
_FAILURES = ("broken", "untested")


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--self-test",
        action="store_true",
        help="also run, check and time small kernels on each device, and print what a bug report needs",
    )
    options.add_hosts(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    checks: list[Check] = []

    def ask(host: str) -> dict[str, tuple[Check, ...]]:
        found = _examine(host, is_named=bool(arguments.hosts), self_test=arguments.self_test)
        if arguments.self_test:
            found = tuple(check.without_home(os.path.expanduser("~")) for check in found)
        checks.extend(found)
        return {"checks": found}

    code = ask_each(arguments.hosts or ["local", *joined_names()], ask, None if arguments.json else _lines)
    return max(code, UnavailableError.exit_code * any(check.state in _FAILURES for check in checks))


def _examine(host: str, *, is_named: bool, self_test: bool) -> tuple[Check, ...]:
    """A host that cannot be had is a finding like any other."""
    try:
        with Asker(host, start=True) as asker:
            checks = asker.ask(m.AskCheckup(self_test), m.Checkup).checks
        if self_test and not any(check.area == "self-test" for check in checks):
            remedy = "upgrade clwatch there"
            checks += (Check("self-test", "clwatchd", "untested", "this daemon has none", remedy=remedy),)
        return checks
    except UnavailableError as error:
        detail = str(error).removeprefix(f"{host}: ")
    if host != "local":
        remedy = (
            "see that clwatchd runs there: `systemctl status clwatchd`, or `clwatch doctor` on that machine"
        )
        return (Check("daemon", "clwatchd", "broken", detail, remedy=remedy),)
    if sys.platform == "linux" and find_spec("pyopencl"):
        remedy = "`clwatchd serve` starts it in the foreground, with all of its messages"
        return (Check("daemon", "clwatchd", "broken", detail, remedy=remedy),)
    remedy = "to use another machine, `clwatch join INVITE_FILE`, or give --host ssh://BOX"
    return (Check("daemon", "clwatchd", "broken" if is_named else "absent", detail, remedy=remedy),)


def _lines(host: str, answer: dict[str, tuple[Check, ...]]) -> list[str]:
    checks, lines = answer["checks"], []
    for area in get_args(Area):
        if own := [check for check in checks if check.area == area]:
            lines.append(f"{host}: {area}{'s' * (area != 'daemon')}")
        for check in own:
            lines.append(f"  {check.state:<8} {check.name}: {check.detail}")
            place = " ".join(filter(None, (check.origin, check.location))) if check.location else None
            further = (check.version, place, check.remedy and f"to mend: {check.remedy}")
            lines += (f"{'':<13}{text}" for text in further if text)
    counts = Counter(check.state for check in checks)
    told = (f"{n} {state}{'s' * (state == 'warning' and n > 1)}" for state, n in counts.items())
    lines.append(f"{host}: {', '.join(told)}")
    areas = {check.area for check in checks}
    if "device" in areas and "self-test" not in areas:
        lines.append(f"{host}: no kernel was run; `clwatch doctor --self-test` runs some on each device")
    return lines

"""Puts one question to several hosts at once, so that a dead one delays no other's answer."""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import TypeVar

import msgspec

from clwatch.protocol.errors import ClwatchError
from clwatch.system.text import printable
from clwatch.views.data import print_json

T = TypeVar("T")


def ask_each(hosts: list[str], ask: Callable[[str], T], lines: Callable[[str, T], list[str]] | None) -> int:
    """Prints each answer's `lines`, or without them one JSON object by host. Returns the exit code."""
    answers: dict[str, object] = dict.fromkeys(hosts)
    code = 0
    threads = ThreadPoolExecutor(len(answers))  # never waited for, or Ctrl-C would wait for a dead host
    asked = {threads.submit(ask, host): host for host in answers}
    for future in as_completed(asked):
        host = asked[future]
        try:
            answers[host] = msgspec.to_builtins(answer := future.result())
        except ClwatchError as error:
            answers[host], code = {"error": str(error)}, max(code, error.exit_code)
            print(f"clwatch: {printable(str(error))}", file=sys.stderr)
        else:
            for line in lines(host, answer) if lines else ():
                print(printable(line), flush=True)
    if not lines:
        print_json(answers)
    return code

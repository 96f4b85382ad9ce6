"""`--json`."""

import json

import msgspec

from clwatch.results import Outcome


def print_json(value: object, *, one_line: bool = False) -> None:
    """ASCII only, so no character of a log can act on a terminal that shows it."""
    text = json.dumps(msgspec.to_builtins(value), indent=None if one_line else 2)
    print(text.replace("\x7f", "\\u007f"), flush=True)


def outcome_data(outcome: Outcome) -> dict[str, object]:
    results = [
        msgspec.to_builtins(result.report) | {"folder": result.folder and str(result.folder)}
        for result in outcome
    ]
    return {"format": 1, "exit_code": outcome.exit_code, "results": results, "problems": outcome.problems}

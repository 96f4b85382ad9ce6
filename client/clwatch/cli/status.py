import argparse

from clwatch.cli import options
from clwatch.cli.asking import ask_each
from clwatch.hosts import local
from clwatch.hosts.ask import Asker
from clwatch.hosts.joined import joined_names
from clwatch.protocol import messages as m
from clwatch.views.words import counted

EXAMPLE = "--host gpu1"


def configure(parser: argparse.ArgumentParser) -> None:
    options.add_hosts(parser)
    options.add_json(parser)


def run(arguments: argparse.Namespace) -> int:
    hosts = arguments.hosts or ["local", *joined_names()]
    own = local.running() if "local" in hosts else {}

    def ask(host: str) -> m.Status | None:
        if host == "local" and host not in own:
            return None
        with Asker(own.get(host, host), start=False) as asker:
            return asker.ask(m.AskStatus(), m.Status)

    return ask_each([*hosts, *own], ask, None if arguments.json else _lines)


def _lines(host: str, status: m.Status | None) -> list[str]:
    if not status:
        return [f"{host}: not running; `build` and `watch` start it"]
    lines = [
        f"{host}: up {status.uptime_seconds / 60:.0f} min, process {status.pid}, "
        f"{counted(status.clients, 'client')}, {counted(status.workers, 'worker')}",
        f"  jobs: {status.running} running, {status.queued} queued; "
        f"so far {status.builds} built, {status.cache_hits} from the cache",
    ]
    if host.startswith("local:"):
        lines.append("  it has other code or driver variables than this command, so it answers only others")
    for project in status.projects:
        lines.append(
            f"  project {project.name} ({project.root}): {project.done} of {project.jobs} results done"
        )
        lines += (f"    {problem.message}" for problem in project.problems)
    for device in status.devices:
        state = f"measuring for {device.holder}" if device.holder else "free"
        lines.append(
            f"  device {device.target}: {f'set aside: {device.set_aside}' if device.set_aside else state}"
        )
    return lines

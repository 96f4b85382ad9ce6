import argparse
import sys
import tomllib
from pathlib import Path

from clwatch.atomic import replace_file
from clwatch.cli import builds
from clwatch.protocol.report import Kernel
from clwatch.protocol.settings import CONFIG_NAME, program_tables, runs_for
from clwatch.protocol.template import template
from clwatch.sources.config import read_config
from clwatch.views import words
from clwatch.views.terminal import Terminal

EXAMPLE = "saxpy.cl"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a kernel file, or a folder of them")
    parser.add_argument("kernel", metavar="KERNEL", nargs="?", help="only this kernel")
    builds.add_compiling(parser)


def run(arguments: argparse.Namespace) -> int:
    made, code = builds.now(arguments.file, builds.compiling(arguments), arguments.hosts)
    builds.require_kernel(arguments.kernel, made)
    projects: dict[str, dict[tuple[str, str], Kernel]] = {}
    for report in (build.result.report for build in made):
        kernels = projects.setdefault(report.root, {})
        for name, kernel in report.kernels.items():
            known = kernels.get((report.program, name))
            if arguments.kernel in (None, name) and (not known or known.arguments is None):
                kernels[report.program, name] = kernel
    for root, kernels in projects.items():
        said = _append(Path(root, CONFIG_NAME), kernels) or [f"{arguments.file} has no kernel"]
        Terminal().write(said, sys.stdout)
    return code


def _append(path: Path, kernels: dict[tuple[str, str], Kernel]) -> list[str]:
    """Every byte that the file has stays as it is. Returns what to tell the user."""
    content = path.read_bytes() if path.exists() else b""
    config, text = read_config(content, str(path)), content.decode("utf-8-sig")
    where, said, added = words.short_path(path), [], ""
    for (program, name), kernel in kernels.items():
        entry = template(program, {name: kernel})
        if any(launch.kernel == name for launch in runs_for(program_tables(config, program)).launch):
            said.append(f"{where}: {name} has a launch already")
        elif entry.split("\n")[1] in text:
            said.append(f"{where}: {name} has a commented launch already")
        else:
            added += entry
            said.append(f"{where}: added a launch for {name}; check its sizes and values, then uncomment it")
            if not _fits(text, entry):
                said.append(f"{where}: {program}'s launches are written inline there, so move the new one in")
    if added:
        added = added[1:] if not text else added if text.endswith("\n") else "\n" + added
        replace_file(path, content + added.replace("\n", "\r\n" if "\r\n" in text else "\n").encode())
    return said


def _fits(text: str, entry: str) -> bool:
    """TOML cannot add to a table or an array that was written inline."""
    try:
        tomllib.loads(text + entry.replace("\n# ", "\n"))
    except tomllib.TOMLDecodeError:
        return False
    return True

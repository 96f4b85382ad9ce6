"""The mirrored folder.

Each file appears whole, by rename, and the report comes last. What is about to be written is noted first,
so after a crash every file is still known to be ours or the user's. The user's are moved aside, never lost.
"""

import contextlib
import hashlib
import itertools
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import msgspec

from clwatch.mirror import plan
from clwatch.mirror.ledger import Ledger, Written
from clwatch.mirror.plan import REPORT
from clwatch.mirror.sink import Doomed
from clwatch.protocol.record import sha256
from clwatch.protocol.report import Report, Slot
from clwatch.results import Result
from clwatch.sources.files import MIRROR_FOLDER, MIRRORED_HOSTS

_NOT_A_FILE = "not a file"
_INCOMING = f"{MIRROR_FOLDER}/incoming"  # one name will do, as only the holder of the lock writes


class Mirror:
    def __init__(self, out: Path) -> None:
        self._out = out.absolute()
        self._ledger: Ledger | None = None

    def apply(
        self, reports: Sequence[Report], contents: Mapping[str, bytes]
    ) -> tuple[list[Result], set[str]]:
        ledger, results, lacking, pending = self._open(), [], set(), []
        with ledger.locked():
            for report in reports:
                plan.check_names(report.files)
                folder = self._folder_of(ledger, report)
                text = msgspec.json.format(msgspec.json.encode(report)) + b"\n"
                wanted = report.files | {REPORT: sha256(text)}
                ledger.note(folder, report, _joined(self._ours(ledger, folder), wanted))
                pending.append((report, folder, text, wanted))
        with ledger.locked():
            for report, folder, text, wanted in pending:
                ours = ledger.written(folder) or {}
                steps = self._plan(folder, wanted, ours)
                if absent := {wanted[name] for name in steps.write if name != REPORT} - contents.keys():
                    lacking |= absent
                    continue
                written = {name: text if name == REPORT else contents[wanted[name]] for name in steps.write}
                self._carry_out(folder, steps, written)
                ledger.note(folder, report, _joined({}, wanted))
                results.append(Result(report, self._out / folder))
        return results, lacking

    def prune(self, host: str, root: str, doomed: Doomed) -> list[Slot]:
        if not (self._out / MIRROR_FOLDER).exists():
            return []
        ledger, gone = self._open(), []
        with ledger.locked():
            for folder, slot, source in ledger.results(host, root):
                if doomed(slot, source):
                    steps = self._plan(folder, {}, ledger.written(folder) or {})
                    steps.remove.sort(
                        key=lambda name: name != REPORT
                    )  # no report may name a file that is gone
                    self._carry_out(folder, steps, {})
                    self._remove_if_empty(folder)
                    ledger.forget(folder)
                    gone.append(slot)
        return gone

    def close(self) -> None:
        if self._ledger:
            self._ledger.close()
            self._ledger = None

    def _open(self) -> Ledger:
        """Again, if the user has removed the folder meanwhile."""
        file = self._out / MIRROR_FOLDER / "ledger.sqlite"
        with contextlib.suppress(FileNotFoundError):
            if self._ledger and file.stat().st_ino == self._ledger.inode:
                return self._ledger
        self.close()
        if not (self._out / MIRRORED_HOSTS).exists():
            file.parent.mkdir(parents=True, exist_ok=True)
            is_all_ours = set(os.listdir(self._out)) <= {MIRROR_FOLDER, ".gitignore"}
            _ignore_in_git(self._out if is_all_ours else file.parent)
            (self._out / MIRRORED_HOSTS).mkdir(exist_ok=True)
        self._ledger = Ledger(file)
        return self._ledger

    def _folder_of(self, ledger: Ledger, report: Report) -> str:
        hosts = self._out / MIRRORED_HOSTS

        def is_not_the_users(name: str) -> bool:
            return (hosts / name).exists() or not (self._out / name).exists()

        folder = ledger.claim("", report.host, report.host, is_not_the_users)
        if not (hosts / folder).exists():
            (hosts / folder).touch()
            if (self._out / MIRROR_FOLDER / ".gitignore").exists():  # OUT holds the user's files too
                _ignore_in_git(self._out / folder)
        label = report.slot.label
        parts = ((f"program {part}", part) for part in report.program.split("/"))
        for identity, name in ((report.root, report.project), *parts, (f"target {label}", label)):
            folder = f"{folder}/{ledger.claim(folder, identity, name, bool)}"
        return folder

    def _ours(self, ledger: Ledger, folder: str) -> Written:
        if (written := ledger.written(folder)) is not None:
            return written
        with contextlib.suppress(OSError, ValueError):
            text = (self._out / folder / REPORT).read_bytes()
            files = msgspec.json.decode(text, type=Report).files
            plan.check_names(files)
            return _joined({}, files | {REPORT: sha256(text)})
        return {}

    def _plan(self, folder: str, wanted: Mapping[str, str], ours: Written) -> plan.Steps:
        return plan.steps(
            wanted, ours, {name: _hash_of(f"{self._out}/{folder}/{name}") for name in {*wanted, *ours}}
        )

    def _carry_out(self, folder: str, steps: plan.Steps, contents: dict[str, bytes]) -> None:
        home, incoming = self._out / folder, self._out / _INCOMING
        for name in steps.aside:
            os.rename(home / name, next(place for place in _aside(home / name) if not os.path.lexists(place)))
        for name in steps.remove:
            os.unlink(home / name)
        for parent in {os.path.dirname(name) for name in contents}:
            (home / parent).mkdir(parents=True, exist_ok=True)
        for name, content in contents.items():
            incoming.write_bytes(content)
            os.replace(incoming, home / name)

    def _remove_if_empty(self, folder: str) -> None:
        home = self._out / folder
        above = itertools.takewhile(lambda parent: parent != self._out, home.parents)
        for path in (*(home.iterdir() if home.is_dir() else ()), home, *above):
            with contextlib.suppress(OSError):
                path.rmdir()


def _joined(ours: Written, wanted: Mapping[str, str]) -> Written:
    return ours | {name: list({*ours.get(name, ()), blob}) for name, blob in wanted.items()}


def _hash_of(path: str) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return hashlib.sha256(file.readall()).hexdigest()
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (IsADirectoryError, PermissionError):
        return _NOT_A_FILE


def _aside(path: Path) -> Iterator[Path]:
    stamp = time.strftime("%Y%m%d-%H%M%S")
    for number in itertools.count():
        yield path.with_name(f"{path.stem[:100]}.edited-{stamp}{f'-{number}' if number else ''}{path.suffix}")


def _ignore_in_git(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with contextlib.suppress(FileExistsError), (folder / ".gitignore").open("x") as file:
        file.write("*\n")

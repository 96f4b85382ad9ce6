"""A whole capture, for the command and for the API."""

import contextlib
from collections.abc import Callable, Sequence
from pathlib import Path

from clwatch.capturing.arrays import Arrays
from clwatch.capturing.folder import Folder
from clwatch.capturing.own_files import OwnFiles
from clwatch.capturing.project import Builder, CapturedProject
from clwatch.capturing.recording import record
from clwatch.capturing.selection import Selection
from clwatch.capturing.summary import Capture
from clwatch.protocol.errors import ClwatchError, UsageError


def capture(
    command: Sequence[str],
    root: Path,
    selection: Selection,
    build: Builder,
    *,
    run: bool,
    stdout: int | None = None,
    on_exit: Callable[[Capture], None] = lambda _: None,
) -> Capture:
    """Once the command has run, whatever fails is a note. `on_exit` gets the times before anything is built."""
    if not command:
        raise UsageError("name the program to run")
    with Folder(root) as folder:
        arrays, own = Arrays(folder.incoming), OwnFiles(command)
        recording = record(command, selection, arrays, stdout)
        project = CapturedProject(recording, selection, own, folder, arrays)
        with contextlib.suppress(OSError):  # the terminal may have gone with the program
            on_exit(project.summary(recording.exit_code))
        try:
            project.make(build, run=run)
        except (ClwatchError, OSError) as error:
            project.notes.append(str(error))
        return project.summary(recording.exit_code)

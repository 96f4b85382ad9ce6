"""Learns which files a compiler opened, by watching the worker's copy. Works with any driver."""

import threading
from pathlib import Path

from watchdog.events import EventsLostEvent, FileOpenedEvent, FileSystemEvent, FileSystemEventHandler
from watchdog.observers import Observer


class Reads(FileSystemEventHandler):
    def __init__(self, folder: Path) -> None:
        self._opened: set[str] = set()
        self._sure = True
        self._fence = folder / ".fence"
        self._fence.touch()
        self._fence_seen = threading.Event()
        self._observer = Observer()
        self._observer.schedule(
            self, str(folder), recursive=True, event_filter=[FileOpenedEvent, EventsLostEvent]
        )
        try:
            self._observer.start()
        except OSError:  # out of inotify watches: the job then depends on every file
            self._sure = False

    def on_any_event(self, event: FileSystemEvent) -> None:
        if isinstance(event, EventsLostEvent):
            self._sure = False
        elif event.src_path == str(self._fence):
            self._fence_seen.set()
        else:
            self._opened.add(str(event.src_path))

    def finish(self) -> set[str] | None:
        """The paths that were opened, or None if some may have been missed."""
        if not self._observer.is_alive():
            return None
        self._fence.read_bytes()  # events keep their order, so this one comes after the compiler's
        seen = self._fence_seen.wait(5)
        self._observer.stop()
        self._observer.join()
        return self._opened if seen and self._sure else None

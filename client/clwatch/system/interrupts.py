"""Ctrl-C and SIGTERM for both programs. This is loaded before they are guarded, so it imports almost nothing.

Python may raise KeyboardInterrupt inside an import or a finalizer, where it becomes another error or is only
printed. So until a command has something to clean up, a signal ends the process on the spot.
"""

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
    from typing import NoReturn
else:
    import _signal as signal

INTERRUPTED = 130
_CLEAN_UP_SECONDS = 1.0  # a key that is pressed twice must not leave the terminal in raw mode
_first_signal: list[float] = []


def run(program: "Callable[[], int]") -> "NoReturn":
    """Exits with the program's code, and without taking modules apart, which is slow and open to Ctrl-C."""
    exit_at_once()
    try:
        try:
            code = program()
        except SystemExit as leaving:
            if not isinstance(leaving.code, int):
                raise
            code = leaving.code
        _handle(lambda *_: None if _first_signal else _exit())
        for stream in (sys.stdout, sys.stderr):
            try:
                stream.flush()
            except (AttributeError, OSError, ValueError):  # it is closed
                continue
    except BaseException as error:
        if not (_first_signal or isinstance(error, KeyboardInterrupt)):
            raise
        code = INTERRUPTED
    os._exit(code)


def exit_at_once() -> None:
    _handle(_exit)


def unwind() -> None:
    """From now on a signal raises KeyboardInterrupt. If that has not ended the program, a later one does."""
    sys.unraisablehook = _unraisable
    _handle(_interrupt)


def finish() -> None:
    """For a program that is already cleaning up, which a signal only ends if that takes long."""
    began = time.monotonic()
    _handle(lambda *_: _exit_if_slow(began))


def _handle(handler: "Callable[..., None]") -> None:
    signal.signal(signal.SIGTERM, handler)
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:  # as a script's background job is started
        signal.signal(signal.SIGINT, handler)


def _exit(*_: object) -> None:
    os._exit(INTERRUPTED)


def _interrupt(*_: object) -> None:
    if not _first_signal:
        _first_signal.append(time.monotonic())
        if threading := sys.modules.get("threading"):  # threads may find their files closed under them
            vars(threading)["excepthook"] = lambda _: None
        raise KeyboardInterrupt
    _exit_if_slow(_first_signal[0])


def _exit_if_slow(began: float) -> None:
    if time.monotonic() - began > _CLEAN_UP_SECONDS:
        _exit()


def _unraisable(lost: "sys.UnraisableHookArgs") -> None:
    if lost.exc_type is KeyboardInterrupt:  # in a finalizer, so it is sent again once that has returned
        import _thread

        _first_signal.clear()
        _thread.start_new_thread(_send_again, ())
    elif not _first_signal:
        sys.__unraisablehook__(lost)


def _send_again() -> None:
    time.sleep(0.01)
    os.kill(os.getpid(), signal.SIGTERM)

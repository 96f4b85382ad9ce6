"""Where a user's files and local socket are."""

import os
import platform
import stat
import warnings
from pathlib import Path

import platformdirs

from clwatch.protocol.errors import UnavailableError
from clwatch.protocol.record import digest
from clwatch.system import installed, names
from clwatch.system.variables import encoded_driver_variables

_LONGEST_SOCKET_PATH = 107
_open_folders: dict[tuple[Path, int], int] = {}


def config_dir() -> Path:
    return platformdirs.user_config_path("clwatch")


def state_dir() -> Path:
    """Apart for each machine, since homes are shared."""
    return platformdirs.user_state_path("clwatch") / names.escaped(platform.node())


def runtime_path() -> Path:
    with warnings.catch_warnings(action="ignore"):  # of falling back to a private folder in /tmp
        return platformdirs.user_runtime_path("clwatch")


def runtime_dir() -> Path:
    """A folder that only this user can enter, which is all that guards the sockets."""
    folder = runtime_path()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        info = folder.lstat()
    except OSError as error:
        raise UnavailableError(f"cannot use {folder}: {error.strerror}; set XDG_RUNTIME_DIR") from None
    if not stat.S_ISDIR(info.st_mode) or info.st_uid != os.getuid() or info.st_mode & 0o077:
        raise UnavailableError(f"{folder} must be a folder of your own with mode 700; mend or remove it")
    return folder


def local_socket(code: str | None = None) -> Path:
    """`SETTINGS-CODE.sock`: each set of driver variables and stores has its own daemon, as does each code."""
    folder = runtime_dir()
    stores = [os.fsencode(path) for path in (platformdirs.user_state_dir(), platformdirs.user_data_dir())]
    settings = digest(encoded_driver_variables(), stores)
    return folder / f"{settings[:10]}-{(code or installed.code_identity(folder))[:10]}.sock"


def short_path(socket: Path) -> str:
    """A path to the same socket that fits in a socket address, for this process."""
    if len(os.fsencode(socket)) <= _LONGEST_SOCKET_PATH:
        return str(socket)
    folder = (socket.parent, socket.parent.stat().st_ino)
    if folder not in _open_folders:
        _open_folders[folder] = os.open(socket.parent, os.O_RDONLY)
    return f"/proc/self/fd/{_open_folders[folder]}/{socket.name}"

"""`ssh://` through the system's ssh and a real sshd, which the test starts on loopback."""

import contextlib
import os
import pwd
import shutil
import socket
import subprocess
from functools import partial
from pathlib import Path

import psutil
import pytest

from support.lab import TARGET, free_port
from support.user import BIN, Process, User, finished, kernel, until, write

SSHD = shutil.which("sshd", path=f"{os.environ['PATH']}:/usr/sbin")
pytestmark = pytest.mark.skipif(not (SSHD and shutil.which("ssh")), reason="needs openssh-server")


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    """The account on the other side. Its `port` and the client's `ssh` command lead there."""
    folder = tmp_path_factory.mktemp("ssh")
    for name in ("host", "good", "bad"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    with User(folder / "home") as user:
        user.port, user.folder = free_port(), folder
        # The daemon that a login starts must be the one that `user` reaches, so it gets the same environment.
        passed = {name: value for name, value in user.environment.items() if name.startswith(_PASSED)}
        settings = f"""
            ListenAddress 127.0.0.1:{user.port}
            HostKey {folder}/host
            AuthorizedKeysFile {folder}/good.pub
            AuthenticationMethods publickey
            StrictModes no
            DisableForwarding yes
            PidFile none
            SetEnv {" ".join(f'"{name}={value}"' for name, value in passed.items())}
        """
        known = f"[127.0.0.1]:{user.port} {(folder / 'host.pub').read_text()}"
        write(folder, {"sshd_config": settings, "known": known})
        if os.geteuid() == 0:
            Path("/run/sshd").mkdir(exist_ok=True)  # where it drops its privileges
        with Process([SSHD, "-D", "-e", "-f", folder / "sshd_config"], folder / "sshd.log") as sshd:
            try:
                sshd.says("Server listening")
                yield user
            finally:
                sshd.terminate()


_PASSED = ("XDG_", "PATH", "OCL_ICD_", "POCL_", "CUDA_", "ROCM_", "ROCR_", "GPU_DEVICE", "LD_LIBRARY_PATH")


@pytest.fixture
def laptop(remote, newcomer):
    options = "-o IdentitiesOnly=yes -o IdentityAgent=none -o BatchMode=yes"
    options += f" -o UserKnownHostsFile={remote.folder}/known"
    newcomer.own["CLWATCH_SSH"] = f"ssh -F none -i {remote.folder}/good {options}"
    newcomer.own["CLWATCH_REMOTE"] = str(BIN / "clwatch")
    newcomer.host = f"ssh://{pwd.getpwuid(os.geteuid()).pw_name}@127.0.0.1:{remote.port}"
    return newcomer


def test_it_starts_the_daemon_there_opens_no_port_and_outlasts_a_cut(remote, laptop, project, tmp_path):
    watch = laptop.start("watch", project, "--host", laptop.host, "-o", tmp_path / "out")
    folder = until(lambda: next(tmp_path.glob(f"out/*127.0.0.1*/mine/a.cl/{TARGET}"), None))
    assert finished(folder, project / "a.cl")["status"] == "ok"
    daemon = psutil.Process(remote.status()["pid"])
    assert not daemon.net_connections("inet")
    assert not list(laptop.home.glob("*/clwatch/*"))

    (ssh,) = psutil.Process(watch.pid).children()
    ssh.kill()
    write(project, {"a.cl": kernel(value=2)})
    finished(folder, project / "a.cl")
    (ssh,) = psutil.Process(watch.pid).children()
    assert watch.stop() == 0
    assert not ssh.is_running()
    until(lambda: remote.status()["clients"] == 1, "the tunnels to close")
    assert "stopped" in laptop.run("stop", "--host", laptop.host).stdout
    until(lambda: remote.status() is None)


def test_the_command_is_found_on_the_path_there(laptop):
    del laptop.own["CLWATCH_REMOTE"]
    assert laptop.json("status", "--host", laptop.host)[laptop.host]["pid"]


@pytest.mark.parametrize(
    ("variable", "old", "new", "message"),
    [
        ("CLWATCH_SSH", "/good", "/bad", "Permission denied"),
        ("CLWATCH_SSH", "/known", "/unknown", "Host key verification failed"),
        ("CLWATCH_SSH", "ssh -F", "no-such-ssh -F", "cannot run no-such-ssh"),
        ("CLWATCH_REMOTE", "bin/clwatch", "bin/absent", "clwatch is not on the PATH there"),
    ],
)
def test_what_trying_again_cannot_mend_ends_a_watch_with_its_reason(
    laptop, project, variable, old, new, message
):
    laptop.own[variable] = laptop.own[variable].replace(old, new)
    assert message in laptop.run("watch", project, "--host", laptop.host, cwd=laptop.home, code=3).stderr


def test_settings_that_are_meant_for_a_login_do_not_apply(laptop, tmp_path):
    settings = f"""
        RemoteCommand tmux attach
        PermitLocalCommand yes
        LocalCommand echo connected
        ExitOnForwardFailure yes
        RemoteForward 127.0.0.1:{free_port()} 127.0.0.1:{free_port()}
    """
    config = write(tmp_path, {"config": settings}) / "config"
    laptop.own["CLWATCH_SSH"] = laptop.own["CLWATCH_SSH"].replace("-F none", f"-F {config}")
    assert laptop.json("status", "--host", laptop.host)[laptop.host]["pid"]
    laptop.own["CLWATCH_SSH"] += " -o 'unclosed"
    assert "CLWATCH_SSH" in laptop.run("status", "--host", laptop.host, code=2).stderr


def test_a_closed_port_and_a_talkative_shell_have_their_messages(laptop, tmp_path):
    assert (
        "Connection refused"
        in laptop.run("status", "--host", f"ssh://127.0.0.1:{free_port()}", code=3).stderr
    )
    write(tmp_path, {"chatty": f'#!/bin/sh\necho Welcome to the box\nexec {BIN}/clwatch "$@"\n'})
    (tmp_path / "chatty").chmod(0o755)
    laptop.own["CLWATCH_REMOTE"] = str(tmp_path / "chatty")
    assert "start-up file" in laptop.run("status", "--host", laptop.host, code=3).stderr


def test_a_silent_box_is_given_up_on_unless_a_jump_host_may_be_asking_for_a_password(laptop):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        host = f"ssh://127.0.0.1:{silent.getsockname()[1]}"
        status = laptop.start("status", "--host", host)
        assert until(lambda: timeout_of(status)) == "-oConnectTimeout=5"
        laptop.own["CLWATCH_SSH"] += " -o 'ProxyCommand=sleep 2'"
        assert until(partial(timeout_of, laptop.start("status", "--host", host))) == "-oConnectTimeout=60"
        status.says("timed out")


def timeout_of(client):
    with contextlib.suppress(psutil.Error):
        words = (word for child in psutil.Process(client.pid).children() for word in child.cmdline())
        return next((word for word in words if "ConnectTimeout" in word), None)


def test_a_host_cannot_pass_options_to_ssh(laptop):
    assert "is not of the form" in laptop.run("status", "--host", "ssh://-oProxyCommand=false", code=2).stderr

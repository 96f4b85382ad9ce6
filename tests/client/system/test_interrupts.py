"""Ctrl-C ends every command quietly, whenever it comes."""

import random
import signal
import socket
import time
from pathlib import Path

import pytest

from support.user import DEADLINE, kernel, until, write


def has_begun(process):
    """Python itself leaves SIGTERM alone, so a handler for it shows that our code runs."""
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.partition("SigCgt:")[2].split()[0], 16) >> (signal.SIGTERM - 1) & 1


@pytest.mark.parametrize(
    "words",
    ["clwatch build . -t gfx1100", "clwatch watch . -t gfx1100", "clwatch doctor", "clwatchd serve"],
)
def test_at_any_moment_and_twice(user, newcomer, tmp_path, words):
    chance, (program, *rest) = random.Random(words), words.split()
    project = write(tmp_path / "p", {"k.cl": kernel()})
    for _ in range(5):
        process = (user if program == "clwatch" else newcomer).start(*rest, cwd=project, program=program)
        until(lambda process=process: process.poll() is not None or has_begun(process))
        for pause in (chance.uniform(0, 0.6) ** 2, chance.uniform(0, 0.003)):
            time.sleep(pause)
            process.send_signal(signal.SIGINT)
        assert process.wait(DEADLINE) in (0, 130) and "Traceback" not in process.output, process.output


def test_a_host_that_does_not_answer_is_not_waited_for(newcomer):
    (folder := newcomer.home / "runtime_dir/clwatch").mkdir(mode=0o700)
    with socket.socket(socket.AF_UNIX) as silent, pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        silent.bind("silent.sock")
        silent.listen()
        silent.settimeout(DEADLINE)
        status = newcomer.start("status")
        silent.accept()[0].close()
        with silent.accept()[0]:
            status.send_signal(signal.SIGINT)
            assert status.wait(20) == 130 and "Traceback" not in status.output

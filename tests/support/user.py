"""One user's machine: private folders, the installed commands, and the processes that they start."""

import hashlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil

BIN = Path(sys.executable).parent
REPO = Path(__file__).parents[2]
EXAMPLES = REPO / "examples"
DEADLINE = 120


def until(condition, what="the condition"):
    """Waits for `condition()` to be true, and returns it. A file that is not there yet counts as false."""
    deadline, failure = time.monotonic() + DEADLINE, None
    while time.monotonic() < deadline:
        try:
            if value := condition():
                return value
        except (FileNotFoundError, KeyError) as error:
            failure = error
        time.sleep(0.005)
    raise AssertionError(f"gave up waiting for {what} ({failure!r})")


def kernel(name="k", value=1, head=""):
    return f"{head}kernel void {name}(global int *x) {{ x[get_global_id(0)] += {value}; }}\n"


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def report(folder):
    return json.loads((folder / "report.json").read_text())


def finished(folder, source):
    """The final report of `source` as it is now, once that is in the mirror."""
    wanted = hashlib.sha256(source.read_bytes()).hexdigest()

    def look():
        found = report(folder)
        return found["source_sha256"] == wanted and found["status"] != "partial" and found

    return until(look, f"the result of {source} in {folder}")


def assert_whole(folder):
    """The report names every other file in the folder, with its hash."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "report.json")
    found = {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest() for path in files
    }
    assert found == report(folder)["files"]


class Process(subprocess.Popen):
    """A command in the background, with both of its streams in one file."""

    def __init__(self, words, log, **options):
        self.log = log
        with log.open("wb") as stream:
            super().__init__(words, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream, **options)

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def says(self, text, times=1):
        until(lambda: self.output.count(text) >= times or self.poll() is not None, f"{text!r} in {self.log}")
        assert self.output.count(text) >= times, self.output

    def stop(self):
        self.terminate()
        return self.wait(DEADLINE)


class User:
    """Shares only the embedded toolchain with the real user."""

    def __init__(self, home, **environment):
        self.home, self.bin = home, BIN
        self.own = {
            f"XDG_{kind}": str(home / kind.lower()) for kind in ("RUNTIME_DIR", "STATE_HOME", "CONFIG_HOME")
        }
        (home / "runtime_dir").mkdir(mode=0o700, parents=True)
        self.own |= {"PATH": f"{BIN}:{os.environ['PATH']}", **environment}
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.end_background()
        if list(self.home.glob("runtime_dir/clwatch/*.sock")):
            self.run("stop", code=None)

    @property
    def environment(self):
        return os.environ | self.own

    def run(self, *words, code=0, cwd=None, program="clwatch", timeout=DEADLINE, **options):
        """`code` is the exit code to expect, or None for any."""
        done = subprocess.run(
            [self.bin / program, *map(str, words)],
            cwd=cwd,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=timeout,
            **options,
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *words, **options):
        return json.loads(self.run(*words, "--json", **options).stdout)

    def start(self, *words, cwd=None, program="clwatch", prefix=()):
        log = self.home / f"{program}-{time.monotonic_ns()}.log"
        words = [*prefix, self.bin / program, *map(str, words)]
        self._started.append(Process(words, log, cwd=cwd, env=self.environment))
        return self._started[-1]

    def serve(self, *words, **options):
        daemon = self.start("serve", *words, program="clwatchd", **options)
        daemon.says("is ready")
        return daemon

    def status(self):
        return self.json("status", "--host", "local")["local"]

    def workers(self):
        return psutil.Process(self.status()["pid"]).children()

    def end_background(self):
        while self._started:
            process = self._started.pop()
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()
            assert "Traceback" not in process.output, process.output

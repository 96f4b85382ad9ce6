"""Drives a real worker process with no daemon, for tests of one back end."""

import os
import subprocess
from multiprocessing import Pipe

import msgspec

from clwatch.protocol.record import sha256
from clwatchd.jobs import BuildJob, Failed, Ready, Recipe, Reply, Tree
from clwatchd.startup import Startup, command


class Worker:
    def __init__(self, toolchain, scratch):
        self.pipe, theirs = Pipe()
        startup = Startup(toolchain, str(scratch), theirs.fileno(), os.getpid())
        self.process = subprocess.Popen(command(startup), pass_fds=[theirs.fileno()])
        theirs.close()
        ready = self.receive()
        assert isinstance(ready, Ready), ready
        self.targets = {target.name: target for target in ready.targets}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self.pipe.close()

    def send(self, order):
        self.pipe.send_bytes(msgspec.msgpack.encode(order))

    def receive(self):
        assert self.pipe.poll(300), "the worker did not answer"
        return msgspec.msgpack.decode(self.pipe.recv_bytes(), type=Reply)

    def job(self, target, files, *, sources=None, defines=None, options=(), language="opencl"):
        """`files` is the text of k.cl, or a dictionary of paths whose first is the program."""
        files = files if isinstance(files, dict) else {"k.cl": files}
        files = {name: text.encode() if isinstance(text, str) else text for name, text in files.items()}
        sources = tuple(sources or list(files)[:1])
        folders = (os.path.dirname(sources[-1]) or ".",)
        recipe = Recipe(self.targets[target], language, sources, defines or {}, tuple(options), folders)
        hashes = {name: sha256(data) for name, data in files.items()}
        return BuildJob(recipe, Tree("/project", hashes, {sha256(data): data for data in files.values()}))

    def stages(self, target, files, **settings):
        self.send(self.job(target, files, **settings))
        stages = []
        while not stages or stages[-1].status == "partial":
            stages.append(self.receive())
            assert not isinstance(stages[-1], Failed), stages[-1].message
        return stages

    def build(self, target, files, **settings):
        """Without the back end's notes, which go out with whichever stage comes next."""
        return msgspec.structs.replace(self.stages(target, files, **settings)[-1], notes={})

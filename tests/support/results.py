"""Made-up results, for tests of how they are shown."""

from clwatch.protocol.record import sha256
from clwatch.protocol.report import Report
from clwatch.results import Result


def result(program="k.cl", kernels=None, *, text="", root="/p", **fields):
    """`text` stands for the source."""
    usual = {"host": "local", "target": "gfx1100", "variant": {}, "status": "ok", "diagnostics": ()}
    return Result(
        Report(
            format=1,
            project="p",
            root=root,
            program=program,
            source=program,
            source_sha256=sha256(text.encode()),
            compiler="",
            options="",
            kernels=kernels or {},
            files={},
            **usual | fields,
        )
    )

"""The round trip on a real NVIDIA GPU, through the commands."""

import pytest

from support.user import kernel, write

pytestmark = pytest.mark.gpu

CONFIG = """
[[programs."k.cl".launch]]
kernel = "k"
global = [1048576]
args = { x = { count = 1048576, fill = 100 } }
"""


@pytest.fixture
def gpu(user):
    targets = user.json("targets")["local"]["targets"]
    names = [target["name"] for target in targets if (target["kind"], target["vendor"]) == ("gpu", "nvidia")]
    return names[0] if names else pytest.skip("needs an NVIDIA GPU")


def test_edited_ptx_runs_and_is_compared_with_its_original(user, tmp_path, gpu):
    def on_gpu(file):
        results = user.json("build", file, "-t", gpu)["results"]
        return next(result for result in results if result["target"] == gpu)

    write(tmp_path, {"k.cl": kernel(value=1234), "clwatch.toml": CONFIG})
    user.run("edit", "k.cl", "-t", gpu)
    copy = tmp_path / f"k.{gpu}.ptx"
    original, same = on_gpu("k.cl")["kernels"]["k"], on_gpu(copy)["kernels"]["k"]
    assert same["code_sha256"] == original["code_sha256"]
    assert (same["timings"]["default"]["verdict"], same["timings"]["default"]["differences"]) == ("same", [])

    copy.write_text(copy.read_text().replace(", 1234;", ", 5678;"))
    edited = on_gpu(copy)
    timing = edited["kernels"]["k"]["timings"]["default"]
    assert [(one["found"], one["wanted"]) for one in timing["differences"]] == [("5778", "1334")]
    assert timing["ratio"]
    assert timing["steps"][0]["listing"] == "kernels/k.isa"  # although it was timed before it was listed

    (saved,) = user.json("inspect", f"{edited['folder']}/program.bin")["results"]
    assert saved["kernels"]["k"]["code_sha256"] == edited["kernels"]["k"]["code_sha256"]


def test_doctor_builds_on_the_gpu(user, gpu):
    checks = user.json("doctor", code=None)["local"]["checks"]
    assert [check["state"] for check in checks if check["name"] == gpu] == ["ok"]

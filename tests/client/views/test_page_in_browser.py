"""`clwatch report`, opened from the disk in a real Chromium."""

import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from clwatch.views.page import flow
from support.git import commit_all
from support.user import kernel, write

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium (Debian: chromium)")

QUIET = ("gpu", "quic", "background-networking", "component-update", "sync")
SOURCE = """#include "twice.h"
kernel void sum(global float *x, int n) {
    float total = 0;
    for (int i = 0; i < n; i += STEP)
        total += sqrt(x[i + 64]);
    x[get_global_id(0)] = twice(total) * 0.1;
}
"""
PROJECT = {
    "a.cl": SOURCE,
    "twice.h": "\ufeff// two\r\nfloat twice(float v) { return v * v + 3.5f; }\r\n",
    "clwatch.toml": """targets = ["cpu", "gfx906"]
defines = { STEP = [1, 2] }
[[programs."a.cl".launch]]
kernel = "sum"
global = [64]
args = { x = { count = 128 }, n = 1 }
budget_ms = 10
""",
}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        flags = ["--no-first-run", *(f"--disable-{feature}" for feature in QUIET)]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=flags)


@pytest.fixture
def tab(browser):
    """Any word on the console, and any request beyond the file itself, fails the test."""
    page, heard = browser.new_page(viewport={"width": 1400, "height": 700}), []
    page.set_default_timeout(30_000)
    expect.set_options(timeout=30_000)
    for event in ("console", "pageerror", "dialog"):
        page.on(event, heard.append)
    page.on("request", lambda request: request.resource_type == "document" or heard.append(request))
    yield page
    page.close()
    assert not heard


@pytest.fixture(scope="module")
def report(_resident, tmp_path_factory):
    """Made after two saves, the second of which was built already, and then moved away from its project."""
    folder = write(tmp_path_factory.mktemp("page"), PROJECT)
    _resident.run("build", ".", cwd=folder)
    write(folder, {"twice.h": PROJECT["twice.h"].replace("3.5f", "7.5f")})
    _resident.run("build", ".", cwd=folder)
    _resident.run("report", cwd=folder)
    return (folder / "clwatch-report.html").rename(tmp_path_factory.mktemp("review") / "page.html")


def follow(tab, link):
    key = link.get_attribute("href")[1:]
    link.click()
    tab.wait_for_selector(f"#kernel[data-shown={key}]")


def visit(tab, file, cell):
    tab.goto(file.as_uri())
    follow(tab, tab.locator(".cell").nth(cell))


def test_the_overview_links_to_every_kernel_and_back(tab, report):
    tab.goto(report.as_uri())
    assert [text.split("\n")[0] for text in tab.locator("thead th").all_inner_texts()] == [
        "Kernel",
        "cpu",
        "gfx906",
    ]
    assert tab.locator(".listing").count() == 0
    for cell, chosen in enumerate(
        [[f"STEP={step}", target] for step in (1, 2) for target in ("cpu", "gfx906")]
    ):
        follow(tab, tab.locator(".cell").nth(cell))
        assert tab.locator("[aria-current]").all_inner_texts() == chosen
        tab.go_back()
    follow(tab, tab.locator("#overview .ranking").get_by_text("STEP=2"))
    follow(tab, tab.locator(".choices").get_by_text("gfx906"))
    tab.reload()
    expect(tab.locator("[aria-current]")).to_have_text(["STEP=2", "gfx906"])
    tab.get_by_text("All kernels").click()
    tab.fill("#filter", "step=2")
    expect(tab.locator(".cell:visible")).to_have_count(2)


@pytest.mark.skipif(not flow.available(), reason="needs the extra `report`")
def test_source_listing_graph_and_plot_are_tied(tab, report):
    visit(tab, report, 1)
    line, root = tab.locator(".source > div").nth(4), tab.locator(".listing p", has_text="v_sqrt").first
    colour = "element => getComputedStyle(element).backgroundColor"
    assert (
        line.evaluate(colour) == root.evaluate(colour) != tab.locator(".source > div").nth(3).evaluate(colour)
    )
    line.hover()
    expect(root).to_have_class(re.compile("lit"))
    assert tab.locator(".block.lit").count() >= 1 and tab.locator(".live .lit").get_attribute("d")

    tab.locator(".source > div").nth(5).click()
    expect(tab.locator(".listing .chosen").first).to_be_in_viewport()
    tab.locator(".listing p", has_text=re.compile("v_fma.*_f32")).last.click()
    expect(tab.locator("[aria-pressed=true]")).to_have_text("twice.h")
    expect(tab.locator(".source .chosen")).to_have_text("float twice(float v) { return v * v + 7.5f; }")
    tab.locator(".notice code", has_text="a.cl:6").click()
    expect(tab.locator(".source .chosen")).to_contain_text("0.1")

    tab.locator(".block").first.click()
    expect(tab.locator(".listing p").first).to_have_class(re.compile("chosen"))
    assert tab.locator(".edge.repeat").count() == 1
    tab.locator(".live .key").first.click()
    peak = tab.locator(".listing .chosen").get_attribute("data-v")
    expect(tab.locator(".live .key").first).to_contain_text(f"at most {peak},")


def test_the_diff_and_the_plots(tab, report):
    visit(tab, report, 1)
    assert "0x40600000" in "".join(tab.locator(".diff .removed").all_inner_texts())
    assert "0x40f00000" in "".join(tab.locator(".diff .added").all_inner_texts())
    registers = tab.locator(".figures dd").first.inner_text().split()[0]
    assert tab.locator(".occupancy .mark title").text_content().startswith(f"{registers} registers: ")
    visit(tab, report, 0)
    assert tab.locator(".times .mark circle").count() == tab.locator(".times .mark path").count() == 2
    expect(tab.locator(".times p")).to_contain_text("output differs from the previous build's")
    assert tab.locator("#kernel .ranking tr").count() == 2


def test_light_and_dark(tab, report):
    def brightness():
        return int(re.search(r"\d+", tab.evaluate("getComputedStyle(document.body).backgroundColor"))[0])

    tab.goto(report.as_uri())
    assert brightness() > 200
    tab.emulate_media(color_scheme="dark")
    assert brightness() < 50
    tab.click("#theme")
    assert brightness() > 200


def test_names_sources_and_logs_stay_text(tab, user, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    name, comment = f"'&amp;{markup}{{{{7}}}}.cl", f"// </script></div>{markup} {{% x %}} \u202e\x1b"
    files = {
        name: f"#warning {markup}\n{kernel(value='V').rstrip()} {comment}\n",
        "broken.cl": f"#error </pre>{markup}\n",
        "clwatch.toml": f'defines = {{ V = ["1 /* {markup} */"] }}',
    }
    commit_all(write(tmp_path, files))
    write(tmp_path, {name: files[name].replace("[get_global_id(0)] +=", "[0] =")})
    user.run("report", "-t", "gfx906", "--baseline", "HEAD", code=1)
    tab.goto((tmp_path / "clwatch-report.html").as_uri())
    expect(tab.locator(".program th")).to_have_text(name)
    expect(tab.locator(".failed .error")).to_contain_text(f"broken.cl:1 </pre>{markup}")
    tab.locator(".failed summary").click()
    expect(tab.locator(".failed pre")).to_contain_text(f"</pre>{markup}")
    follow(tab, tab.locator(".cell"))
    shown = comment.replace("\u202e\x1b", "\\u202e\\x1b")
    expect(tab.locator(".source .comment")).to_have_text(shown)
    expect(tab.locator(".diff")).to_contain_text("against HEAD")
    expect(tab.locator(".diff")).to_contain_text(markup)
    expect(tab.locator("[aria-current]").first).to_have_text(f"V=1 /* {markup} */")
    assert tab.locator("img").count() == 0


def test_targets_with_less_analysis_and_one_kernel_alone(tab, user, tmp_path):
    write(tmp_path, {"a.cl": kernel() + kernel("other")})
    user.run("report", "-t", "spirv", "-t", "cpu", "--kernel", "other", "-o", "one.html")
    for cell in range(2):
        visit(tab, tmp_path / "one.html", cell)
        assert tab.locator(".cell").count() == 2 and tab.locator(".listing p").count() > 3
        expect(tab.locator(".source")).to_contain_text("kernel void other")
        expect(tab.locator(".diff")).to_contain_text("no earlier listing")

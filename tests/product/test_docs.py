"""The Python in the docs runs, their links lead somewhere, and the demo works."""

import re
import runpy
from pathlib import Path

import pytest
from support.processes import run_python

from hfkernels.testing import LocalHub

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
SCATTER = "webgpu-kernels/ai.onnx.Scatter"


def snippets(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def hub():
    with LocalHub() as hub:
        hub.add_kernel(SCATTER, ROOT / "kernel_repos" / "ai.onnx.Scatter")
        yield hub


def needs_torch(snippet):
    return bool(re.search(r"^import (hfkernels\.)?torch", snippet, re.MULTILINE))


def pages_with(is_wanted):
    pages = [page for page in PAGES if any(map(is_wanted, snippets(page)))]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with(lambda snippet: not needs_torch(snippet))
def test_snippets_run(page, hub, tmp_path, monkeypatch):
    runnable = [each for each in snippets(page) if not needs_torch(each)]
    monkeypatch.chdir(tmp_path)
    assert run_python("\n".join([*runnable, "print('the end')"]), env=hub.environ).endswith("the end\n")


@pytest.mark.exports
@pages_with(needs_torch)
def test_snippets_with_torch_run(page):
    """In this process, since a new one takes ten seconds to load torch's compiler."""
    pytest.importorskip("torch").compiler.reset()
    names = {}
    for each in snippets(page):
        imports = re.findall(r"^(?:import|from) .*", each, re.MULTILINE)
        exec(each if needs_torch(each) else "\n".join(imports), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.mark.parametrize("arguments", [[], [SCATTER]], ids=["embedded", "given a repo"])
def test_the_demo(hub, arguments):
    source = f"import runpy; runpy.run_path({str(ROOT / 'scripts' / '_demo.py')!r}, run_name='__main__')"
    output = run_python(source, *arguments, env=hub.environ)
    assert re.search(rf"adapter: .+ via .+\ncommit:  {SCATTER}@[0-9a-f]{{40}}\n", output)
    assert "[[0.  1.5 0.  2.5 0. ]\n [4.5 0.  0.  0.  3.5]]" in output


def test_the_table_of_kernels_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "_kernel_table.py"))
    assert script["PAGE"].read_text(encoding="utf-8") == script["page"](), "run scripts/kernel-table"

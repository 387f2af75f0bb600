"""Runs the manual's code blocks, each page's in order, in a folder of its own.

A block whose first line is a comment with a file's name is saved as that file. Other `python` blocks are run,
as one session, and so are `sh` blocks, but for those that install, test or time the repository itself.
"""

import os
import re
import runpy
import shutil
import sys
import sysconfig

import pytest
from c_programs import REPOSITORY, run

pytestmark = pytest.mark.slow

PAGES = sorted((REPOSITORY / "docs").glob("*.md"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//|/\*) (\w+\.\w+)(?: \*/)?\n")
ON_THE_REPOSITORY = re.compile(r"pip install|pytest|\b(?:scripts|benchmarks|tests)[/.]")


def blocks(page):
    return BLOCK.findall(page.read_text("utf-8"))


def is_runnable(language, code):
    return language == "python" or (language == "sh" and not ON_THE_REPOSITORY.search(code))


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(is_runnable(*block) for block in blocks(page))],
    ids=lambda p: p.stem,
)
def test_code_blocks(page, tmp_path, monkeypatch):
    if page.stem == "targets" and not (shutil.which("arm-none-eabi-gcc") and shutil.which("qemu-system-arm")):
        pytest.skip("arm-none-eabi-gcc and qemu-system-arm must be installed")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    shutil.copytree(REPOSITORY / "examples" / "toolchains", "toolchains")

    session = {}
    for number, (language, code) in enumerate(blocks(page)):
        if named := FILE_NAME.match(code):
            (tmp_path / named[1]).write_text(code)
            monkeypatch.delitem(sys.modules, named[1].removesuffix(".py"), raising=False)
        elif language == "python":
            (script := tmp_path / f"block_{number}.py").write_text(code)
            session = runpy.run_path(str(script), session)
        elif is_runnable(language, code):
            run("sh", "-euc", code)


@pytest.mark.parametrize("page", [*PAGES, REPOSITORY / "README.md"], ids=lambda page: page.stem)
def test_links(page):
    prose = BLOCK.sub("", page.read_text("utf-8"))
    for path, anchor in re.findall(
        r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "code", prose)
    ):
        target = page.parent / path if path else page
        assert target.exists(), f"{page.name} links to {path}"
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]

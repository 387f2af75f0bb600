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
from c_programs import REPOSITORY, aotxla, run, scale_module

pytestmark = pytest.mark.slow

PAGES = sorted((REPOSITORY / "docs").glob("*.md"))
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"(?:#|//|/\*) (\w+\.\w+)(?: \*/)?\n")
ON_THE_REPOSITORY = re.compile(r"pip install|pytest|\b(?:scripts|benchmarks|tests)[/.]")

# What the C interface's fragments take for granted.
SURROUNDINGS = """
#include <stdlib.h>
#include <sys/mman.h>
#include "model.h"
extern void *workspace;
extern float *x, *y, *prompt, *state;
extern int file, more(void), fail(void);
extern size_t file_size;
void fragment(void) {{ {} }}
"""
SCALE = "import numpy as np\nmodel = lambda x: {'y': 2 * x}, (np.zeros(3, np.float32),)\n"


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
    if page.stem == "webassembly" and not shutil.which("node"):
        pytest.skip("node must be installed")
    if page.stem == "frameworks":
        pytest.skip("frontends/test_frameworks.py runs its blocks, each framework in a process of its own")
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


def test_the_c_interfaces_fragments_compile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.py").write_text(SCALE)
    assert aotxla("generate", "scale.py:model", "--name=model", "--separate-weights", "-o", "one") == 0
    entries = ["--entry=init=scale.py:model", "--entry=step=scale.py:model"]
    assert aotxla("generate", *entries, "--name=model", "-o", "several") == 0
    fragments = [code for language, code in blocks(REPOSITORY / "docs" / "c-interface.md") if language == "c"]
    assert fragments
    for code in fragments:
        (tmp_path / "fragment.c").write_text(code if "#include" in code else SURROUNDINGS.format(code))
        run("cc", "-Werror", "-c", "-I", "several" if "model_step_run" in code else "one", "fragment.c")


def test_the_cmake_pages_project_builds(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    (_, project), (_, commands), *_ = blocks(REPOSITORY / "docs" / "cmake.md")
    (tmp_path / "CMakeLists.txt").write_text(f"cmake_minimum_required(VERSION 3.20)\n{project}")
    (tmp_path / "model.hlo").write_text(scale_module(2))
    (tmp_path / "main.c").write_text(
        '#include "model.h"\nint main(void) { return !model_workspace_bytes(1); }\n'
    )
    run("sh", "-euc", f"{commands}build/app")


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

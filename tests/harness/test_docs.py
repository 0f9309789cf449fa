"""The commands and the code of the README and the guides, run in order.

A block whose first line is a comment with a file name is saved under that name.
"""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from backcheck.conformance import config

GUIDES = "api audit checking conventions engine half-precision models protocol trainer"
PAGES = [f"docs/{name}.md" for name in GUIDES.split()]


def blocks(path):
    return re.findall(r"^```(\w+)\n(.*?)^```", path.read_text("utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", PAGES)
def test_every_example_runs(root, page):
    Path("examples").symlink_to(root / "examples")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    namespace, ran = {}, 0
    for language, code in blocks(root / page):
        if name := re.match(r"# (\w+\.(py|toml))\n", code):
            Path(name[1]).write_text(code, "utf-8")
        elif language == "python":
            exec(code, namespace)
        elif language == "sh":
            subprocess.run(["sh", "-e", "-c", code], check=True, env=os.environ | {"PATH": path})
        ran += language in ("python", "sh", "toml")
    assert ran
    config.load(None, Path())  # raises if the page's backcheck.toml is not valid


def test_the_readme_shows_a_real_failure(root):
    (_, code), (_, shown), *_ = blocks(root / "README.md")
    Path("test_norm.py").write_text(code, "utf-8")
    with pytest.raises(AssertionError) as failure:
        runpy.run_path(str(Path("test_norm.py").absolute()))["test_rms_norm"]()
    # The last digits, and so which element is the worst, may depend on the processor.
    digits = re.compile(r"[\d.]+e\d| *output\[.*|all but \d+")
    assert digits.sub("", shown) in digits.sub("", str(failure.value))


def test_the_c_adapter_in_the_docs_is_the_starters_and_is_short(root):
    (shown,) = [code for language, code in blocks(root / "docs/protocol.md") if language == "c"]
    assert shown in (root / "backcheck/starters/c/engine.c").read_text()
    assert len(shown.splitlines()) <= 12


def test_the_generated_tables_are_current(root):
    for path, text in runpy.run_path(root / "tools/reference_tables.py")["pages"]().items():
        assert path.read_text("utf-8") == text, "run `make docs`"


def test_every_link_leads_somewhere(root):
    for page in [root / "README.md", *(root / "docs").glob("*.md")]:
        prose = re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.M | re.S)
        for target, _, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(#([^)]*))?\)", prose):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M)
                assert anchor in [
                    re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
                ]

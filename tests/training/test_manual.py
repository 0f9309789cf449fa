"""The commands and the code of docs/training.md, run in order on tiny data."""

import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

from PIL import Image

from backcheck.impl.training import Run

MANUAL = Path(__file__).parents[2] / "docs/training.md"


def test_every_example_runs(backcheck, write_gpt2, shapes, no_plots, monkeypatch):
    train = Run.train
    monkeypatch.setattr(Run, "train", lambda *args, **rest: train(*args, **rest | {"steps": 2}))
    write_gpt2()
    hub = SimpleNamespace(hf_hub_download=lambda _, filename: f"gpt2/{filename}")
    monkeypatch.setitem(sys.modules, "huggingface_hub", hub)
    Image.fromarray(shapes(1)[0][0]).save("seven.png")

    blocks = re.findall(r"^```(sh|python)\n(.*?)^```", MANUAL.read_text("utf-8"), re.M | re.S)
    assert {language for language, _ in blocks} == {"sh", "python"}
    for language, code in blocks:
        if language == "python":
            exec(code, {})
        else:
            for line in code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert program == "backcheck"
                assert backcheck("", *arguments).out

import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def in_an_awkward_folder(awkward_folder):
    pass


@pytest.fixture(scope="session")
def kernels():
    """Those of the measured table."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools/half_kernels.py")))

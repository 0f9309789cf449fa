import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

ROOT = Path(__file__).parents[2]
_harness = runpy.run_path(str(ROOT / "tests/harness/conftest.py"))
in_an_awkward_folder, cli, check, compile_c = (
    _harness[name] for name in ("in_an_awkward_folder", "cli", "check", "compile_c")
)


@pytest.fixture(scope="session")
def kernels():
    """Those of the measured table."""
    return SimpleNamespace(**runpy.run_path(str(ROOT / "tools/half_kernels.py")))

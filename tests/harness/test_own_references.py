"""`references = "reference.py"`: a user's own operations, from the command line."""

import subprocess
import sys
from pathlib import Path

import pytest

REFERENCE = """
import backcheck, torch

@backcheck.reference(lambda N=4, D=6: (torch.randn(N, D), torch.randn(N, D), 0.5))
def gated(a, b, scale):
    return torch.sigmoid(a) * b * scale
"""
ADAPTER = """
def gated(a, b, scale):
    s = 0.5 + 0.5 * np.tanh(a / 2)
    return s * b * scale, lambda dy: {"a": dy * scale * b * s * (1 - s), "b": dy * scale * s}

def gated__tiled(a, b, scale):
    return gated(a, b * (np.arange(b.shape[1]) < 64), scale)
"""
PROGRAM = """
#include <math.h>
#include "backcheck.h"
static void gated(void) {
    const float *a = bc_in("a"), *b = bc_in("b"), *dy = bc_in("dy"), scale = bc_option("scale");
    float *y = bc_out("output"), *da = bc_out("grad.a"), *db = bc_out("grad.b");
    for (int i = 0, n = bc_size("a"); i < n; i++) {
        float s = 1 / (1 + expf(-a[i]));
        y[i] = s * b[i] * scale, db[i] = dy[i] * s * scale, da[i] = db[i] * b[i] * (1 - s);
    }
}
int main(int argc, char **argv) {
    const bc_op op = {"gated", gated, ""};
    return bc_main(argc, argv, &op, 1);
}
"""


@pytest.fixture(autouse=True)
def declared(in_an_awkward_folder):
    Path("reference.py").write_text(REFERENCE)
    Path("backcheck.toml").write_text('references = "reference.py"\npytest.adapter = "adapter.py"')


def test_each_implementation_gets_its_own_verdict_and_a_baseline_holds_them(check):
    result = check(ADAPTER, "--op", "gated")
    assert {case["op"] for case in result.bad} == {"gated__tiled"}
    assert result.bad[0]["when"] == "D > 64"
    Path("results.json").rename("old.json")
    assert check(ADAPTER, "--op", "gated/example", "--baseline", "old.json").status == 0

    Path("reference.py").write_text(REFERENCE.replace("* scale\n", "* scale * 2\n"))
    assert check(ADAPTER, "--op", "gated/example", "--baseline", "old.json").status == 1


def test_a_program(cli, compile_c):
    for source, tensors in [(PROGRAM, set()), (PROGRAM.replace("* (1 - s)", ""), {"grad.a"})]:
        Path("engine.c").write_text(source)
        compile_c("engine.c")
        result = cli("check", "--exec", "./engine")
        assert len(result.ran) > 40
        assert {case["tensor"] for case in result.bad} == tensors


def test_the_pytest_plugin():
    Path("adapter.py").write_text("import numpy as np" + ADAPTER)
    command = [sys.executable, "-m", "pytest", "-q", "-k", "example or D-129"]
    assert "1 failed, 3 passed" in subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("import backcheck", "import absent"), "cannot load reference.py: ModuleNotFoundError"),
        (("@backcheck", "# "), "nothing in it is marked"),
        (("* b *", "@ b *"), "gated: the reference raises on the example"),
    ],
)
def test_a_file_that_cannot_be_used_is_status_2(check, change, words):
    Path("reference.py").write_text(REFERENCE.replace(*change))
    result = check(ADAPTER)
    assert (result.status, words in result.err) == (2, True)

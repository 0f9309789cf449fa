"""`check --exec`: the C header, and programs that break the protocol."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from backcheck.conformance.engines import manifest
from backcheck.conformance.engines.base import Call, EngineError, Unsupported
from backcheck.oracle.names import Name


@pytest.mark.parametrize(("compiler", "language"), [("cc", "-std=c99"), ("c++", "-xc++")])
def test_the_starter_passes_as_c_and_as_cpp(cli, compile_c, compiler, language):
    assert cli("init", "c").status == 0
    compile_c("engine.c", language, "-Wall", "-Wextra", "-pedantic", "-Werror", compiler=compiler)
    result = cli("check", "--exec", "./engine")
    assert (result.status, {case["op"] for case in result.ran}) == (0, {"linear", "tanh"})


@pytest.fixture
def example(cli, compile_c, edited):
    def run(*changes, file="kernels.h"):
        for name in ("adapter.c", "kernels.h", "backcheck.toml"):
            Path(name).write_text(
                edited(f"examples/c_engine/{name}", *(changes if name == file else ()))
            )
        compile_c("adapter.c")
        return cli("check", "--exec", "./engine")

    return run


def test_the_example_passes(example):
    result = example()
    assert result.status == 0
    assert {"layer_norm/two-backwards", "attention/causal", "adamw/50-steps"} <= {
        c["id"] for c in result.ran
    }
    assert not Path(".backcheck").exists()


@pytest.mark.parametrize(
    ("change", "op", "tensor", "cause"),
    [
        (("dy[i] * w[i] - mean - ", "dy[i] * w[i] - "), "layer_norm", "grad.x", "mean(dy*weight)"),
        (
            ("axpy(dk + j * d, dscore, q, d)", "axpy(dk + j * d, -dscore, q, d)"),
            "attention",
            "grad.k",
            "sign",
        ),
        (
            ("db[o] += dy[o];", "db[o] += dy[o], ((float *)x)[0] += 0 * (((float *)dy)[o] = 7);"),
            "linear",
            "changed.dy",
            "overwrit",
        ),
    ],
)
def test_a_planted_bug_is_found_and_can_be_replayed(example, change, op, tensor, cause):
    result = example(change)
    assert {(case["op"], case["tensor"]) for case in result.bad} == {(op, tensor)}
    assert cause in result.bad[0]["cause"]
    (line,) = [line for line in result.out.splitlines() if line.startswith("  debug: gdb --args ")]
    command = shlex.split(line)[3:]
    subprocess.run(command, check=True)
    reply = manifest.read_reply(Path(command[-1]))
    assert tensor in [*reply.tensors, *(f"changed.{name}" for name in reply.changed)]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("y[i] = gelu(", "y[i + 1] = gelu("), "wrote past the end of output"),
        (
            ('*dx = bc_out("grad.x"), slope', '*dx = bc_out("dx"), slope'),
            "grad.x, but no output dx",
        ),
        (("dx[i] = dy[i] * slope;", "*(volatile int *)0 = 1;"), "Segmentation fault"),
    ],
)
def test_a_c_adapter_that_goes_astray_is_an_error(example, change, words):
    result = example(change, file="adapter.c")
    assert {(case["op"], case["verdict"]) for case in result.bad} == {("gelu", "error")}
    assert words in result.out


MODEL = """
#include <math.h>
#include "backcheck.h"

static void sequential(void) { /* Linear(3, 2), Tanh and MSE, on a batch of 4 */
    const float *x = bc_in("x"), *targets = bc_in("targets");
    int steps = bc_has("steps") ? bc_option("steps") : 0;
    float w[6];
    memcpy(w, bc_in("param.0.weight"), sizeof w);
    for (int step = 0; step < steps || !step; step++) {
        float y[8] = {0}, d[8], dw[6] = {0}, *loss = bc_out("loss") + step;
        for (int i = 0; i < 24; i++) y[i / 3] += x[i / 6 * 3 + i % 3] * w[i % 6];
        bc_tap(y, "0.output");
        for (int i = 0; i < 8; i++) y[i] = tanhf(y[i]);
        bc_tap(y, "1.output");
        for (int i = 0; i < 8; i++) d[i] = (y[i] - targets[i]) / 4, *loss += 2 * d[i] * d[i];
        bc_tap(d, "loss.grad.x");
        for (int i = 0; i < 8; i++) d[i] *= 1 - y[i] * y[i];
        bc_tap(d, "1.grad.x");
        for (int i = 0; i < 24; i++) dw[i % 6] += d[i / 3] * x[i / 6 * 3 + i % 3];
        for (int i = 0; i < 6; i++) w[i] -= bc_option("lr") * dw[i];
        if (!steps) memcpy(bc_out("grad.0.weight"), dw, sizeof dw);
        if (bc_has("step%d.0.weight", step + 1)) memcpy(bc_out("step%d.0.weight", step + 1), w, 24);
    }
}

int main(int argc, char **argv) {
    const bc_op op = {"sequential", sequential, "lr"};
    return bc_main(argc, argv, &op, 1);
}
"""


def test_a_model_in_c_is_judged_layer_by_layer(cli, compile_c):
    layers = "[{op = 'linear', weight = [2, 3]}, {op = 'tanh'}]"
    Path("backcheck.toml").write_text(
        f"[sequential]\ninput = [4, 3]\nloss = 'mse'\nlayers = {layers}"
    )
    results = []
    for source in (MODEL, MODEL.replace("1 - y[i] * y[i]", "1 - y[i]")):
        Path("model.c").write_text(source)
        compile_c("model.c")
        results.append(cli("check", "--exec", "./engine"))
    right, wrong = results
    assert [(case["verdict"], case["unchecked"]) for case in right.ran] == [("pass", [])] * 2
    (layer,) = wrong.bad[0]["layers"]
    assert (layer["layer"], layer["tensor"]) == ("1", "grad.x")
    assert "the square is missing" in layer["cause"]


PROGRAM = """
import sys, array, pathlib
for folder in map(pathlib.Path, sys.argv[1:]):
    request = (folder / "request.txt").read_text().splitlines()
    lines = ["supports relu"]
    if "op relu" in request:
        x = array.array("f", (folder / "in/x.bin").read_bytes())
        data = array.array("f", [max(value, 0) for value in x]).tobytes()
        lines = [line for line in request if line.startswith("output output")] + ["forward_only"]
        {change}
        data and (folder / "out/output.bin").write_bytes(data)
    (folder / "reply.txt").write_bytes(({text}).encode())
"""
CLEAN = '"\\n".join(["backcheck 1", *lines, "end"])'


@pytest.mark.parametrize(
    ("change", "text", "verdict", "words"),
    [
        ("print('debugging')", CLEAN, "pass", "forward only"),
        (
            "pass",
            '"\\ufeff" + "\\r\\n".join(["BACKCHECK 1", "", *lines, "End ", "", ""])',
            "pass",
            "forward only",
        ),
        ("sys.exit(0)", CLEAN, "error", "wrote no reply.txt"),
        ("sys.exit('my own words')", CLEAN, "error", "| my own words"),
        ("data = data[:-4]", CLEAN, "error", "has 36 bytes, but float32[2, 5] takes 40"),
        ("data = None", CLEAN, "error", "output.bin is missing"),
        ("lines = []", CLEAN, "fail", "it is missing"),
        ("lines.pop()", CLEAN, "fail", "no gradient for x"),
        ("lines = ['output ../in/x float32 2 5']", CLEAN, "error", "is not 'output NAME"),
        ("lines = ['output output float32 99999999 99999999']", CLEAN, "error", "over 256"),
        ("lines = ['unsupported too hard']", CLEAN, "unsupported", "too hard"),
    ],
)
def test_a_program_in_another_language(cli, change, text, verdict, words):
    Path("engine.py").write_text(
        PROGRAM.format(
            change=change,
            text=text,
        )
    )
    result = cli(
        "check", "--exec", f"{shlex.quote(sys.executable)} -S engine.py", "--op=relu/plain"
    )
    assert [case["verdict"] for case in result.cases] == [verdict]
    assert words in result.out


@pytest.mark.parametrize(
    ("command", "status"),
    [("true", 1), ("false", 1), ("sh -c 'sleep 30'", 1), ("./absent", 2), ("", 2), ("'", 2)],
)
def test_a_command_that_is_no_engine_never_passes(cli, command, status):
    assert cli("check", "--exec", command, "--timeout=0.3").status == status


def echoed(folder, tensor):
    """A reply that gives the request's input back."""
    manifest.write_request(
        folder, Call("relu", "layer", tensor.dtype.name, {Name("input", "x"): tensor}, {}, {})
    )
    (folder / "in/x.bin").rename(folder / "out/x.bin")
    line = (folder / "request.txt").read_text().splitlines()[3]
    return f"backcheck 1\n{line.replace('input', 'output')}\nend\n".encode()


@given(arrays(st.sampled_from([np.float32, np.float64]), array_shapes(min_dims=0, max_dims=4)))
def test_tensors_survive_the_files(tmp_path_factory, tensor):
    folder = tmp_path_factory.mktemp("call")
    (folder / "reply.txt").write_bytes(echoed(folder, tensor.T))
    np.testing.assert_array_equal(manifest.read_reply(folder).tensors["x"], tensor.T, strict=True)


@given(st.integers(0, 40), st.integers(0, 6), st.binary(max_size=6))
def test_a_damaged_reply_is_read_or_refused(tmp_path_factory, start, cut, junk):
    folder = tmp_path_factory.mktemp("call")
    reply = echoed(folder, np.ones((2, 3), np.float32))
    (folder / "reply.txt").write_bytes(reply[:start] + junk + reply[start + cut :])
    try:
        tensors = manifest.read_reply(folder).tensors
    except (EngineError, Unsupported):
        return
    assert all(tensor.size == 6 and (tensor == 1).all() for tensor in tensors.values())

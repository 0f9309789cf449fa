"""Half precision in Python adapters, C programs and trainers."""

import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from backcheck.oracle.precision import HALF, dtype_named, in_dtype

HERE = Path(__file__).parent
PROGRAM = """
#include <math.h>
#include "backcheck.h"
static void check_tanh(void) {
    for (int i = 0; i < bc_size("x"); i++)
        bc_out("output")[i] = bc_narrow(FACTOR * tanhf(bc_widen(bc_in("x")[i])));
}
static void check_mse(void) {
    double sum = 0;
    for (int i = 0; i < bc_size("target"); i++)
        sum += pow(bc_widen(bc_in("prediction")[i]) - bc_widen(bc_in("target")[i]), 2);
    *bc_out32("output") = sum / bc_size("target");
}
static void check_sgd(void) {
    for (int p = 0; bc_has("params.%d", p); p++) {
        int n = bc_size("params.%d", p);
        const float *start = bc_in32("params.%d", p), *g = bc_in32("grads.%d", p);
        float *w = bc_out32("params.%d", p), lr = bc_option("lr");
        for (int i = 0; i < n * bc_option("steps"); i++)
            w[i] = (i < n ? start[i] : w[i - n]) - lr * g[i];
    }
}
int main(int argc, char **argv) {
    bc_op ops[] = {{"tanh", check_tanh, ""}, {"mse", check_mse, ""}, {"sgd", check_sgd, "lr"}};
    return bc_main(argc, argv, ops, 3);
}
"""
CONVERTER = """
#include "backcheck.h"
int main(void) {
    for (float x; fread(&x, 4, 1, stdin);) x = bc_widen(bc_narrow(x)), fwrite(&x, 4, 1, stdout);
}
"""
TRAINER = """
import sys, ml_dtypes, numpy as np
from backcheck import impl
config = impl.DecoderConfig(vocab=20, context=8, layers=1, width=8, heads=2, hidden=16)
model, tokens, losses = impl.Decoder(config), np.arange(1, 9)[None], []
impl.load_weights_bin(model, "weights.bin")
step = impl.TrainStep(model, impl.CrossEntropy(), impl.SGD(model.parameters(), lr=0))
masters = [p.data.copy() for p in model.parameters()]
for _ in range(10):
    for p, master in zip(model.parameters(), masters):
        p.data[...] = master.astype(ml_dtypes.bfloat16)
    losses.append(step(tokens, tokens + 1))
    for p, master in zip(model.parameters(), masters):
        master[...] = (master if sys.argv[1] == "masters" else p.data) - 0.02 * p.grad
for p, master in zip(model.parameters(), masters):
    p.data[...] = master
impl.save_weights_bin(model, "final_weights.bin")
open("cpp_losses.txt", "w").write("".join(f"{loss:.7f}\\n" for loss in losses))
"""


def declare(*lines):
    Path("backcheck.toml").write_text("\n".join(lines))


def first_cases(*operations):
    from backcheck.conformance.catalogue import CATALOGUE

    return [word for op in operations for word in ("--op", f"{op}/{CATALOGUE[op].cases[0].name}")]


def test_each_form_of_a_python_adapter(check):
    dtype = "bfloat16"
    declare(f'dtype = "{dtype}"')
    source = f"""
        import runpy, ml_dtypes
        functions = runpy.run_path({str(HERE / "half_adapter.py")!r})["functions"]
        globals().update(functions(np.dtype("{dtype}")))
    """
    operations = "batch_norm", "dropout", "cross_entropy", "adam", "warmup_cosine", "sequential"
    result = check(source, *first_cases(*operations), "--op", "sequential/dense-curve")
    assert result.status == 0 and len(result.ran) == 7, result.out


@pytest.mark.parametrize(("dtype", "factor"), [("bfloat16", 1), ("float16", 1), ("float16", 1.01)])
def test_a_c_program(cli, compile_c, dtype, factor):
    declare(f'dtype = "{dtype}"')
    Path("engine.c").write_text(PROGRAM)
    compile_c("engine.c", f"-DBC_{dtype.upper()}", f"-DFACTOR={factor}")
    result = cli("check", "--exec", "./engine", *first_cases("tanh", "mse", "sgd"))
    assert len(result.ran) == 3, result.out
    assert [case["op"] for case in result.bad] == ["tanh"] * (factor != 1), result.out


@pytest.mark.parametrize("dtype", HALF)
def test_the_header_rounds_as_numpy_does(compile_c, dtype):
    Path("engine.c").write_text(CONVERTER)
    compile_c("engine.c", f"-DBC_{dtype.upper()}")
    with np.errstate(all="ignore"):
        every = np.arange(1 << 16, dtype=np.uint16).view(dtype_named(dtype)).astype(np.float32)
        ties = every[:-1] / 2 + every[1:] / 2
        others = np.random.default_rng(0).integers(1 << 32, size=100_000).astype(np.uint32)
        x = np.concatenate([every, ties, np.nextafter(ties, 0), others.view(np.float32)])
        want = in_dtype(x, dtype).astype(np.float32)
    got = subprocess.run(["./engine"], input=x.tobytes(), capture_output=True, check=True).stdout
    np.testing.assert_array_equal(np.frombuffer(got, np.float32), want)


@pytest.mark.parametrize(("keeps", "status"), [("masters", 0), ("rounded", 1)])
def test_a_mixed_precision_trainer_needs_float32_weights(cli, keeps, status):
    sizes = "vocab=20", "context=8", "blocks=1", "width=8", "heads=2", "hidden=16"
    declare('dtype = "bfloat16"', "[trainer]", *sizes, "steps=10", "lr=0.02")
    Path("train.py").write_text(TRAINER)
    result = cli("trainer", shlex.join([sys.executable, "train.py", keeps]))
    assert result.status == status, result.out
    assert {case["verdict"] for case in result.bad} <= {"fail"}

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from backcheck.common.errors import InputError
from backcheck.conformance.engines.python import PythonEngine

RELU = "def relu(x): return np.maximum(x, 0), lambda dy: {'x': dy * (x > 0)}\n"


def is_gone(pid_file):
    pid = int(Path(pid_file).read_text())
    for _ in range(100):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    return False


def test_the_starter_passes_and_overwrites_nothing(cli):
    assert cli("init", "python").status == 0
    assert cli("check", "adapter.py").status == 0
    Path("adapter.py").write_text("mine")
    assert cli("init", "python").status == 2
    assert Path("adapter.py").read_text() == "mine"


def test_the_example_passes_and_a_planted_bug_is_found(cli, root, edited):
    example = "examples/numpy_engine"
    result = cli("check", root / example / "adapter.py")
    assert result.status == 0
    assert {"conv2d/stride", "linear/two-backwards", "sequential/yours-curve"} <= {
        c["id"] for c in result.ran
    }

    for name in ("adapter.py", "backcheck.toml"):
        Path(name).write_text(edited(f"{example}/{name}"))
    Path("engine.py").write_text(
        edited(f"{example}/engine.py", ("+= dy @ weight[i, j].T", "= dy @ weight[i, j].T"))
    )
    result = cli("check", "adapter.py")
    assert {case["tensor"] for case in result.bad} == {"grad.x", "0.grad.x"}
    assert all("overlapping windows overwrite" in case["cause"] for case in result.bad)
    assert result.out.count("FAIL conv2d") == 1


def test_the_example_without_its_declarations_is_told_each_of_them(cli, edited):
    for name in ("adapter.py", "engine.py"):
        Path(name).write_text(edited(f"examples/numpy_engine/{name}"))
    Path("adapter.py").write_text(Path("adapter.py").read_text().replace("def seq", "def _seq"))
    result = cli("check", "adapter.py")
    lines = {line.strip() for line in result.out.splitlines() if line.startswith("    ")}
    assert len(lines) == 4
    Path("backcheck.toml").write_text("\n".join(lines))
    assert (result.status, cli("check", "adapter.py").status) == (1, 0)


def test_what_is_left_out_is_unsupported_and_never_passed(check):
    result = check(
        """
        def tanh(x): return np.tanh(x)
        def relu(x):
            if x.ndim == 3: raise NotImplementedError("rank 3")
            return np.maximum(x, 0), lambda dy: {"x": dy * (x > 0)}
        """
    )
    verdicts = {case["id"]: case["verdict"] for case in result.cases}
    assert (verdicts["relu/rank-3"], verdicts["relu/plain"], verdicts["linear/plain"]) == (
        "unsupported",
        "pass",
        "unsupported",
    )
    assert "pass, forward only" in result.out
    assert result.status == 0


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ("def layernorm(x, weight, bias): pass", 2, "did you mean layer_norm?"),
        ("def linear(x, weights, bias): pass", 1, "did you mean weight?"),
        (
            "def layer_norm(x, weight, bias, epsilon=1): raise NotImplementedError",
            1,
            "did you mean eps?",
        ),
        ("from numpy import tanh", 2, "NOTHING COMPARED"),
    ],
)
def test_a_misspelt_name_gets_a_suggestion(check, source, status, words):
    result = check(source)
    assert result.status == status
    assert words in result.out


@pytest.mark.parametrize(
    "source", ["def (", "import not_there", "raise SystemExit(0)", "import os; os._exit(0)"]
)
def test_an_adapter_that_cannot_be_loaded_is_status_2(check, source):
    result = check(source)
    assert result.status == 2
    assert result.err.startswith("backcheck: cannot load adapter.py")
    assert "conformance" not in result.err


@pytest.mark.parametrize(
    ("body", "verdict", "words"),
    [
        ("1 / 0", "error", 'adapter.py", line'),
        ("import ctypes; ctypes.string_at(0)", "error", "Segmentation fault"),
        ("import os; os._exit(0)", "error", "exited with status 0"),
        ("raise SystemExit(0)", "error", "SystemExit"),
        ("input()", "error", "EOFError"),
        ("return 'text'", "error", "not an array of real numbers"),
        ("return x, x", "error", "(output, backward)"),
        ("return x, lambda dy: dy", "error", "dict by name"),
        ("return None", "fail", "missing"),
        ("return x * np.nan", "fail", "got nan"),
        ("return np.tanh(x) + np.random.rand()", "fail", "identical calls"),
        ("return np.tanh(x), lambda dy: {}", "fail", "no gradient for x"),
    ],
)
def test_a_broken_function_never_passes_and_the_run_goes_on(check, body, verdict, words):
    result = check(
        f"def tanh(x):\n    {body}\n{RELU}",
        "--op",
        "tanh/plain",
        "--op",
        "tanh/square",
        "--op",
        "relu",
    )
    assert [case["verdict"] for case in result.bad] == [verdict] * 2
    assert len(result.ran) > 2
    assert words in result.out
    assert result.status == 1


def test_a_worker_that_has_already_exited_is_still_heard():
    Path("adapter.py").write_text("import not_there")
    with PythonEngine(Path("adapter.py"), None, timeout=60) as engine:
        engine.child.process.wait()
        with pytest.raises(InputError, match="not_there"):
            engine.signatures()


def test_a_buffer_that_is_never_cleared_fails_on_the_second_call(check):
    result = check(
        """
        buffer = np.zeros((4, 4), np.float32)
        def relu(x):
            def backward(dy):
                buffer[...] += dy * (x > 0)
                return {"x": buffer}
            return np.maximum(x, 0), backward
        """,
        "--op=relu/square",
    )
    assert "not cleared" in result.bad[0]["cause"]


@pytest.mark.parametrize("own_session", [False, True])
def test_a_hang_is_ended_with_its_children(check, own_session):
    source = f"""
    import pathlib, subprocess, time
    def tanh(x):
        child = subprocess.Popen(["sleep", "60"], start_new_session={own_session})
        pathlib.Path("pid").write_text(str(child.pid))
        time.sleep(60)
    """
    result = check(source, "--timeout=0.5")
    assert ["timed out" in case["message"] for case in result.bad[:3]] == [True, True, False]
    assert len(result.bad) == len(result.ran)
    assert is_gone("pid")


def test_printing_is_free_but_a_flood_is_an_error(check):
    assert (
        check(
            "print('x' * 3_000_000)\n" + RELU.replace("return", "print('y' * 300_000); return")
        ).status
        == 0
    )
    result = check("def relu(x):\n    while True: print('y' * 1_000_000)", "--op=relu/plain")
    assert "flooded" in result.bad[0]["message"]
    assert len(result.out) < 20_000


@pytest.mark.parametrize("name", ["impl", "oracle", "audit", "conformance"])
@pytest.mark.parametrize("file", ["{}.py", "{}/layers.py"])
def test_a_users_module_may_have_one_of_our_names(name, file):
    path = Path(file.format(name))
    path.parent.mkdir(exist_ok=True)
    path.write_text("import sys, numpy as np\nassert 'torch' not in sys.modules\n" + RELU)
    Path("adapter.py").write_text(f"from {'.'.join(path.with_suffix('').parts)} import relu")
    command = [sys.executable, "-m", "backcheck", "check", "adapter.py", "--op=relu/plain"]
    assert subprocess.run(command, env=os.environ | {"PYTHONPATH": "."}).returncode == 0


def test_a_process_that_the_adapter_starts_can_import_it(check):
    source = """
    import multiprocessing
    def _positive(x): return np.maximum(x, 0)
    def relu(x):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(_positive, (x,))
    """
    assert check(source, "--op=relu/plain").status == 0


def test_it_runs_without_the_calls_that_only_posix_has():
    code = """if True:
        import os, signal, sys
        del os.killpg, os.setsid, signal.SIGHUP, signal.SIGPIPE
        from backcheck.cli import main
        sys.exit(main(["init", "python"]) or main(["check", "adapter.py", "--op=relu/plain"]))
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_python_picks_the_interpreter(check):
    Path("my python").write_text(f'#!/bin/sh\nMINE=1 exec "{sys.executable}" "$@"\n')
    Path("my python").chmod(0o755)
    source = "import os; os.environ['MINE']\n" + RELU
    assert (check(source, "--python", "./my python").status, check(source).status) == (0, 2)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_no_process_and_no_report(stop):
    Path("adapter.py").write_text(
        "import os, pathlib, time\ndef relu(x):\n"
        "    pathlib.Path('new').write_text(str(os.getpid()))\n"
        "    os.rename('new', 'pid'); time.sleep(60)"
    )
    command = [
        sys.executable,
        "-m",
        "backcheck",
        "check",
        "adapter.py",
        "--out",
        "out",
        "--json",
        "out/r.json",
    ]
    run = subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not Path("pid").exists() and run.poll() is None:
        time.sleep(0.05)
    run.send_signal(stop)
    assert run.communicate()[1] == "backcheck: interrupted\n" * (stop != signal.SIGKILL)
    assert is_gone("pid")
    assert list(Path("out").iterdir()) == []

"""The files that a command writes, checked before the work starts."""

import json
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.common.files import write_atomically
from backcheck.common.terminal import plain

RESULT_FORMAT = 1


def check_outputs(result: str | Path | None, inputs: Iterable[Path], *others: Path) -> None:
    """Refuse an output that cannot be written, or that is an input or another output.

    The `result` file may replace an earlier result, but no model and no data.
    """
    taken = dict.fromkeys(inputs, "an input")
    for path in others if result is None else (*others, Path(result)):
        for other, role in taken.items():
            if _same_file(path, other):
                raise InputError(f"{path}: is also {role} of this command; choose another name")
        taken[path] = "another output"
        if path.exists() and not path.is_file():
            raise InputError(f"{path}: is a folder or a device; give the name of a file")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=path.parent).close()
        except OSError as error:
            raise InputError(f"{path}: cannot write in its folder ({error.strerror})") from None
    if result is not None and Path(result).exists() and Path(result).suffix.lower() != ".json":
        with Path(result).open("rb") as file:
            if file.read(2) not in (b"", b"{\n"):
                raise InputError(f"{result}: already exists, and is not a JSON file")


def write_result(result: dict[str, Any], path: str | Path | None) -> None:
    if path is not None:
        text = json.dumps({"format": RESULT_FORMAT, **result}, indent=2, allow_nan=False)
        write_atomically(path, f"{text}\n".encode())


def summary(result: dict[str, Any]) -> str:
    """The final figure of `train` or `evaluate`, in one line."""
    source = plain(result["source"])
    if "test_accuracy" in result:
        return (
            f"test accuracy {result['test_accuracy']:.2%}, loss {result['test_loss']:.4f} "
            f"({result['images']:,} images: {source})"
        )
    return f"loss {result['val_loss']:.4f} nats per token ({result['tokens']:,} tokens: {source})"


def _same_file(a: Path, b: Path) -> bool:
    return a.samefile(b) if a.exists() and b.exists() else a.resolve() == b.resolve()

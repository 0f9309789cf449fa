"""Writing a file so that a crash leaves the old content or the new, never a part."""

import os
from pathlib import Path


def write_atomically(path: str | os.PathLike[str], data: bytes) -> None:
    """Write `data` to a temporary file beside `path`, flush it to disk, then rename it."""
    target = Path(path)
    if target.exists() and not target.is_file():
        target.write_bytes(data)  # a pipe or a device, which a rename would destroy
        return
    target = target.resolve()
    temporary = target.parent / f".{os.urandom(8).hex()}.tmp"
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename:
            error.filename = os.fspath(path)
        raise
    finally:
        if temporary.exists():
            temporary.unlink()

import re
from collections.abc import Iterator
from pathlib import Path

from backcheck.audit.records import require

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = ("audit", "backcheck", "conformance", "impl", "oracle")
BUILD_FILES = ("pyproject.toml", "constraints.txt", "Makefile", ".ci/run")

# An absolute path into a folder that differs from machine to machine, on Unix or on Windows.
LOCAL_FOLDERS = (
    "Users",
    "home",
    "root",
    "opt",
    "mnt",
    "media",
    "srv",
    "work",
    "Volumes",
    "usr/local",
)
LOCAL_PATH = re.compile(rf"(?<![\w.$)}}])/({'|'.join(LOCAL_FOLDERS)})/\w|\b[A-Z]:\\+\w\w+\\")


def shipped_files(root: Path) -> Iterator[tuple[str, str]]:
    """The name and text of each file of the packages and, in a checkout, of the build."""
    paths = [path for package in PACKAGES for path in sorted((root / package).rglob("*"))]
    for path in paths + [root / name for name in BUILD_FILES]:
        if path.is_file() and "__pycache__" not in path.parts:
            yield path.relative_to(root).as_posix(), path.read_text("utf-8", errors="replace")


def no_local_paths(root: Path = ROOT) -> None:
    """no file of the build or the packages names a path of one machine"""
    for name, text in shipped_files(root):
        require(not LOCAL_PATH.search(text), "paths", f"{name} names a path of one machine")

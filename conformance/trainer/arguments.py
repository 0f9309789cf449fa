"""Gives a training program copies of the files that its command names, in case it writes them."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from backcheck.common.errors import InputError

MAX_BYTES = 1 << 30
# Code stays where it is, since it finds what it needs from there.
CODE = ".py .pyz .sh .js .mjs .ts .rb .pl .jl .lua .r .go .java .jar .dll .csproj"
PROJECT_FILES = "Cargo.toml pyproject.toml package.json Project.toml go.mod Makefile __main__.py"
PROGRAM_STARTS = (b"#!", b"\x7fELF", b"MZ", b"\xcf\xfa\xed\xfe")

Data = dict[int, tuple[str, Path]]  # by the place of a word: what precedes the path, and the path


def named_data(argv: Sequence[str]) -> Data:
    """A relative name is looked for in the scratch folder, so only absolute ones count."""
    found = {}
    for place, word in enumerate(argv[1:], start=1):
        option, equals, value = word.partition("=")
        prefix, name = (
            (option + equals, value) if equals and not Path(word).is_absolute() else ("", word)
        )
        if Path(name).is_absolute() and Path(name).exists() and not _is_code(Path(name)):
            found[place] = prefix, Path(name)
    for _, path in found.values():
        total = 0
        for file in path.rglob("*") if path.is_dir() else [path]:
            total += file.stat().st_size if file.is_file() else 0
            if total > MAX_BYTES:
                raise InputError(
                    f"{path}: each run gets a copy of it, and it is over the limit of "
                    f"{MAX_BYTES >> 30} GiB; name it in a script that starts the program"
                )
    return found


def _is_code(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).exists() for name in PROJECT_FILES.split())
    if not path.is_file():  # a device or a pipe
        return True
    with path.open("rb") as file:
        is_program = file.read(4).startswith(PROGRAM_STARTS) and path.suffix in ("", ".exe", ".out")
    return is_program or path.suffix.lower() in CODE.split() or path.name in PROJECT_FILES.split()


def with_copies(argv: Sequence[str], data: Data, folder: Path) -> list[str]:
    words = list(argv)
    for place, (prefix, path) in data.items():
        copy = folder / str(place) / (path.name or "folder")
        copy.parent.mkdir(parents=True)
        if path.is_dir():
            ours = shutil.ignore_patterns(".backcheck", "backcheck-*")
            shutil.copytree(path, copy, ignore=ours, ignore_dangling_symlinks=True)
        else:
            shutil.copy(path, copy)
        words[place] = f"{prefix}{copy}"
    return words

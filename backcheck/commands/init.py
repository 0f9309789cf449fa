"""`backcheck init`: the starter files."""

import argparse
import os
import shlex
from pathlib import Path
from typing import Any

from backcheck.commands import options

EXAMPLES = """  backcheck init python
  backcheck init c my-engine"""
STARTERS = Path(__file__).parent.parent / "starters"
NEXT = {
    "python": ["backcheck check adapter.py"],
    "c": ["cc -O2 -o engine engine.c -lm", "backcheck check --exec ./engine"],
}


def register(commands: Any) -> None:
    summary = "write a starter engine that passes as written, and overwrite nothing"
    parser = options.add_command(commands, "init", summary, EXAMPLES)
    parser.add_argument("language", type=str.lower, choices=list(NEXT))
    parser.add_argument("folder", nargs="?", type=Path, default=Path(), metavar="DIR")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    from backcheck.common.errors import InputError
    from backcheck.common.terminal import plain

    sources = sorted(path for path in (STARTERS / args.language).iterdir() if path.is_file())
    if not os.path.lexists(args.folder / "backcheck.toml"):  # one that is there already is kept
        sources.append(STARTERS / "backcheck.toml")
    targets = [args.folder / source.name for source in sources]
    if taken := [str(path) for path in targets if os.path.lexists(path)]:
        raise InputError(
            f"{', '.join(taken)}: already there, so nothing was written; name another folder"
        )
    args.folder.mkdir(parents=True, exist_ok=True)
    for source, target in zip(sources, targets, strict=True):
        with target.open("xb") as file:
            file.write(source.read_bytes())
        print(plain(f"wrote {target}"))
    enter = [f"cd {shlex.quote(str(args.folder))}"] if args.folder != Path() else []
    print("Next:", *map(plain, enter + NEXT[args.language]), sep="\n  ")
    return 0

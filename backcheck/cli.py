"""The `backcheck` command: dispatch, and the exit status of whatever goes wrong."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module

COMMANDS = (
    "audit",
    "check",
    "trainer",
    "show",
    "export",
    "init",
    "train",
    "evaluate",
    "classify",
    "sample",
)

EXAMPLES = """examples:
  backcheck init python          write a starter adapter
  backcheck check adapter.py     hold it against PyTorch
  backcheck trainer ./train      judge a whole training program by its losses
  backcheck audit adapter.py     say which of 23 well-known bugs it has

exit status: 0 all that was compared passed, 1 something failed, 2 bad usage or nothing compared"""


class PrintVersion(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("backcheck", version("backcheck"))
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="backcheck",
        description="Run a hand-written neural network engine beside PyTorch.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action=PrintVersion, nargs=0, help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name in COMMANDS:
        import_module(f"backcheck.commands.{name}").register(commands)
    return parser


def unwind_on_signals() -> None:
    """Being told to stop acts like Ctrl-C: engines are ended, and no file is half written."""
    for stop in (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGBREAK")):
        if stop and signal.getsignal(stop) != signal.SIG_IGN:  # as under nohup
            signal.signal(stop, signal.default_int_handler)


def error_lines(error: Exception) -> list[str]:
    from backcheck.common.terminal import plain

    message = f"out of memory. {error}" if isinstance(error, MemoryError) else str(error)
    if isinstance(error, OSError) and error.filename:
        message = f"{error.filename}: {error.strerror}"
    details = "\n".join(getattr(error, "__notes__", [])).splitlines()
    return [plain(line) for line in (f"backcheck: {message}", *details)]


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(argv)
    unwind_on_signals()
    try:
        return run(args)
    except KeyboardInterrupt:
        print("backcheck: interrupted", file=sys.stderr)
        return 130


def run(args: argparse.Namespace) -> int:
    from backcheck.common.errors import InputError

    try:
        status = int(args.run(args))
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader has left, as `head` does; the last flush must not fail
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141  # as after SIGPIPE
    except (InputError, OSError, MemoryError) as error:
        print(*error_lines(error), sep="\n", file=sys.stderr)
        return 2

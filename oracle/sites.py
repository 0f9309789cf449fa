"""A call in a reference's source, and how to name it and its operands to a reader."""

import ast
import itertools
import linecache
import sys
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch

from backcheck.oracle import formulas

NOT_THE_REFERENCE = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
MODULES = ("torch", "F", "torch.nn.functional", "nn.functional")
LONGEST_QUOTE = 70


class Site(NamedTuple):
    function: str
    file: str
    position: tuple[int | None, ...]  # its first and last line, and its first and last column

    @classmethod
    def of_caller(cls, function: str) -> "Site":
        frame: FrameType = sys._getframe()
        while frame.f_back and _is_ours(frame.f_code.co_filename):
            frame = frame.f_back
        positions = itertools.islice(frame.f_code.co_positions(), frame.f_lasti // 2, None)
        return cls(function, frame.f_code.co_filename, next(positions))

    @property
    def text(self) -> str:
        """Empty where the reference is a stock function, or has no source."""
        line, end, left, right = self.position
        lines = [own.encode() for own in linecache.getlines(self.file)[(line or 1) - 1 : end]]
        if not lines or Path(self.file).parent.parts[-2:] == ("conformance", "references"):
            return ""
        lines[-1] = lines[-1][:right]
        lines[0] = lines[0][left:]
        return " ".join(b"".join(lines).decode(errors="replace").split())

    @property
    def words(self) -> str:
        file = Path(self.file)
        is_users = self.text and file.parent.name != "catalogue" and self.file != formulas.__file__
        place = f" ({file.name}:{self.position[0]})" if is_users else ""
        return _quoted(self.text or self.function) + place

    def operand(self, argument: int | str) -> str:
        """As the source has it, for a call on several tensors."""
        try:
            node = ast.parse(f"({self.text})", mode="eval").body
        except SyntaxError:
            node = ast.Constant(None)
        operands = [node.left, node.right] if isinstance(node, ast.BinOp) else []
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            owner = node.func.value
            if node.func.attr == self.function:  # and no module or helper that calls it
                operands = [owner] * (ast.unparse(owner) not in MODULES) + node.args
        if isinstance(argument, str):
            return argument
        if argument < len(operands):
            return _quoted(ast.unparse(operands[argument]))
        return f"its operand {argument + 1}"


def _is_ours(file: str) -> bool:
    return file.startswith(NOT_THE_REFERENCE) and file != formulas.__file__


def _quoted(text: str) -> str:
    return f"`{text}`" if len(text) <= LONGEST_QUOTE else f"`{text[:32]} ... {text[-32:]}`"

"""Every single edit of an engine's source that `mutate.py` draws from."""

import ast
import copy
import random
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

OPERATORS: dict[type, tuple[type, ...]] = {
    ast.Add: (ast.Sub, ast.Mult),
    ast.Sub: (ast.Add,),
    ast.Mult: (ast.Div, ast.Add),
    ast.Div: (ast.Mult,),
    ast.Pow: (ast.Mult,),
    ast.Mod: (ast.FloorDiv,),
    ast.BitAnd: (ast.BitOr,),
    ast.Gt: (ast.GtE, ast.Lt),
    ast.GtE: (ast.Gt, ast.Lt),
    ast.Lt: (ast.LtE, ast.Gt),
    ast.Eq: (ast.NotEq,),
    ast.NotEq: (ast.Eq,),
}
ATTRIBUTES = {
    "max": "min",
    "maximum": "minimum",
    "sum": "mean",
    "sin": "cos",
    "cos": "sin",
    "tanh": "sin",
    "exp": "exp2",
    "log": "log2",
    "sqrt": "cbrt",
    "tril": "triu",
    "zeros_like": "ones_like",
    "ones_like": "zeros_like",
}
LIMITS = (8, 16, 32, 64, 128, 256, 512, 1024)  # past which a mutant that needs a size shows
SHARE_PAST_A_SIZE = 0.1  # of the plain edits, which are also made past a size only


def is_longer(x: Any, axis: int, limit: int) -> bool:
    x = x[0] if isinstance(x, list) else x
    return np.ndim(x) > 0 and np.shape(x)[axis] > limit


def _zero_from(x: Any, axis: int, limit: int, end: Any) -> Any:
    if not (isinstance(x, np.ndarray) and x.dtype.kind == "f" and is_longer(x, axis, limit)):
        return x
    x = x.copy()
    np.moveaxis(x, axis, 0)[end(x.shape[axis]) :] = 0
    return x


def first_block(x: Any, axis: int, block: int) -> Any:
    """As from a kernel that is launched for one block."""
    return _zero_from(x, axis, block, lambda _: block)


def whole_blocks(x: Any, axis: int, block: int) -> Any:
    """As from a loop over blocks with no code for the tail."""
    return _zero_from(x, axis, block, lambda size: size - size % block)


@dataclass(frozen=True)
class Mutant:
    function: str
    node: ast.expr | ast.stmt
    new: str  # the source that takes the node's place

    def source(self, original: str) -> str:
        node, lines = self.node, original.encode().splitlines(keepends=True)
        before = b"".join(lines[: node.lineno - 1]) + lines[node.lineno - 1][: node.col_offset]
        after = lines[node.end_lineno - 1][node.end_col_offset :] + b"".join(
            lines[node.end_lineno :]
        )
        new = f"({self.new})" if isinstance(node, ast.expr) else self.new
        return before.decode() + new + after.decode()

    def diff(self, original: str) -> str:
        line = original.splitlines()[self.node.lineno - 1].strip()
        return (
            f"{self.function}, line {self.node.lineno}, column {self.node.col_offset}: {line}\n"
            f"- {ast.unparse(self.node)}\n+ {self.new}"
        )


def loaded(source: str) -> dict[str, Any]:
    """The functions of an engine, with those that a mutant may call."""
    namespace: dict[str, Any] = {"__name__": "mutant"}
    namespace |= {f"_{own.__name__}": own for own in (is_longer, first_block, whole_blocks)}
    exec(source, namespace)
    return namespace


def mutants_of(function: ast.FunctionDef, rng: random.Random) -> Iterator[Mutant]:
    first = function.args.args[0].arg
    variables = sorted(
        {own.id for own in ast.walk(function) if _is_variable(own, ast.Store)}
        | {own.arg for own in ast.walk(function) if isinstance(own, ast.arg)}
    )
    # Another seed gives another dropout mask, which is just as right.
    body = [own for own in function.body if "default_rng" not in ast.unparse(own)]
    for node in (node for statement in body for node in ast.walk(statement)):
        if not isinstance(node, ast.expr | ast.stmt):
            continue
        old = ast.unparse(node)
        for new in dict.fromkeys(map(ast.unparse, _edits(node))):
            yield Mutant(function.name, node, new)
            if isinstance(node, ast.BinOp) and rng.random() < SHARE_PAST_A_SIZE:
                test = f"_is_longer({first}, {rng.choice((0, -1))}, {rng.choice(LIMITS)})"
                yield Mutant(function.name, node, f"({new}) if {test} else ({old})")
        if isinstance(node, ast.BinOp) or old.startswith(("_total", "_matmul", "np.where")):
            loop = rng.choice(("_first_block", "_whole_blocks"))
            new = f"{loop}({old}, {rng.choice((0, -1))}, {rng.choice(LIMITS)})"
            if isinstance(node, ast.BinOp | ast.Call):
                yield Mutant(function.name, node, new)
        for operand in (node.left, node.right) if isinstance(node, ast.BinOp) else ():
            others = [name for name in variables if name != ast.unparse(operand)]
            if _is_variable(operand, ast.Load) and others:
                yield Mutant(function.name, operand, rng.choice(others))


def _is_variable(node: ast.AST, use: type) -> bool:
    return isinstance(node, ast.Name) and isinstance(node.ctx, use)


def _with(node: ast.AST, **fields: Any) -> ast.AST:
    changed = copy.copy(node)
    vars(changed).update(fields)
    return changed


def _edits(node: ast.AST) -> Iterator[ast.AST]:
    match node:
        case ast.BinOp(left, op, right):
            yield from (_with(node, op=other()) for other in OPERATORS.get(type(op), ()))
            yield from (left, right)
            if isinstance(op, ast.Sub | ast.Div):
                yield ast.BinOp(right, op, left)
        case ast.AugAssign(target, op, value):
            yield from (_with(node, op=other()) for other in OPERATORS[type(op)])
            yield from (ast.Assign([target], value, lineno=0), ast.Pass())
        case ast.Compare(ops=[op]):
            yield from (_with(node, ops=[other()]) for other in OPERATORS.get(type(op), ()))
        case ast.UnaryOp(operand=operand):
            yield operand
        case ast.IfExp(body=body, orelse=orelse):
            yield from (body, orelse)
        case ast.BoolOp(values=values):
            yield from values
        case ast.Constant(bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(int(value)):
            yield from (ast.Constant(value + 1), ast.Constant(value - 1))
        case ast.Constant(float(value)):
            yield from (ast.Constant(value * 2), ast.Constant(value * 1.01))
        case ast.Attribute(value, "T" | "mT"):
            yield value
        case ast.Attribute(attr=name) if name in ATTRIBUTES:
            yield _with(node, attr=ATTRIBUTES[name])
        case ast.Call(args=[only], keywords=[]) if not isinstance(only, ast.Starred):
            yield only

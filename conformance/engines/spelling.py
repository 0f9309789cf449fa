"""Notes on the functions and options of an engine that no operation has."""

from collections.abc import Iterator, Mapping, Sequence

from backcheck.common.spelling import nearest
from backcheck.conformance.cases.records import Operation
from backcheck.conformance.engines.base import Signature
from backcheck.conformance.engines.entries import ENTRIES


def unknown_names(
    operations: Mapping[str, Operation], signatures: Mapping[str, Signature]
) -> Iterator[str]:
    absent = [op for op in operations if op not in signatures]
    without_reference = []
    for function, signature in signatures.items():
        operation = operations.get(function.partition("__")[0])
        if operation and is_helper(signature, operation):
            yield from [_helper_note(function, signature, operation)] * signature.is_own
        elif operation:
            yield from _misspelt_options(function, signature, operation)
        elif function in ENTRIES:
            continue
        elif meant := _operation_meant(function, absent):
            yield f"{function} is not an operation, and was not checked; did you mean {meant}?"
        elif signature.is_own:
            without_reference.append(function)
    if without_reference:
        yield (
            f"not checked, since there is no reference for: {', '.join(without_reference)}. "
            'Write one with @backcheck.reference and declare references = "reference.py", '
            "or start a helper's name with _"
        )


def is_helper(signature: Signature, operation: Operation) -> bool:
    """Whether the function only shares its name with the operation."""
    if not (operation.may_be_helper and signature.arrays_by_name):
        return False
    first = next(iter(operation.arrays))
    takes_input = first in signature.takes or (signature.takes_any and signature.is_own)
    return not takes_input or not {*signature.requires} <= {*_arguments(operation)}


def _arguments(operation: Operation) -> list[str]:
    arrays = ["params"] if operation.form == "optimizer" else operation.arrays
    return list(dict.fromkeys([*arrays, *operation.options]))


def _helper_note(function: str, signature: Signature, operation: Operation) -> str:
    return (
        f"{function}({', '.join(signature.takes)}) was not checked, since the operation is "
        f"{operation.name}({', '.join(_arguments(operation))}). "
        "Use those names, or start a helper's name with _"
    )


def _operation_meant(function: str, absent: Sequence[str]) -> str | None:
    """A short name is near many others (`silu`, `gelu`), so it must have the same letters."""
    spellings = {op.replace("_", ""): op for op in absent}
    letters = function.replace("_", "")
    meant = nearest(letters, spellings, cutoff=0.75)
    if meant and (len(meant) > 5 or sorted(meant) == sorted(letters.lower())):
        return spellings[meant]
    return None


def _misspelt_options(function: str, signature: Signature, operation: Operation) -> Iterator[str]:
    known = [*operation.options, *operation.arrays, "params"]
    unused = [option for option in operation.options if option not in signature.takes]
    for option in signature.takes:
        if option not in known and (meant := nearest(option, unused, cutoff=0.55)):
            yield f"{function} has no option {option}; did you mean {meant}?"

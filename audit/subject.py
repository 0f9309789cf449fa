"""The engine under audit: its results on the catalogue, and calls on further inputs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from backcheck.audit.rulings import Ruling, Settled, left_open, worst
from backcheck.common.errors import InputError
from backcheck.conformance.cases.conventions import FORMULAS
from backcheck.conformance.cases.settings import Settings
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.catalogue import CATALOGUE
from backcheck.conformance.engines.base import Call, Engine, EngineError, Reply, Unsupported
from backcheck.conformance.engines.entries import ENTRIES
from backcheck.conformance.forms import form_of, problem_of
from backcheck.conformance.judge.admission import turned_away
from backcheck.conformance.judge.results import Failure, Finding, Results
from backcheck.conformance.runner import check
from backcheck.oracle.names import Name, Shape, Tensors
from backcheck.oracle.precision import in_dtype

Check = Callable[["Subject"], Ruling]


class Subject:
    def __init__(
        self, engine: Engine, settings: Settings, seed: int, results: Results | None = None
    ) -> None:
        """Without the `results` of a whole run, each operation is checked when it is needed."""
        self.engine, self.settings, self.seed, self.whole_run = engine, settings, seed, results
        self.by_function: dict[str, Results] = {}
        self.dtype: str = settings.convention("dtype", "")
        try:
            self.signatures = engine.signatures()
        except EngineError as error:
            refusal = InputError(f"{engine.name}: asked which operations it supports, {error}")
            refusal.add_note(error.output)
            raise refusal from None

    def rule(self, item: Check) -> Ruling:
        try:
            return item(self)
        except Settled as settled:
            return settled.ruling
        except Unsupported as reason:
            return Ruling("unchecked", f"the engine declines: {reason}")
        except EngineError as error:
            return left_open(f"the engine gives no answer: {error}")

    def functions(self, *operations: str) -> list[str]:
        """The engine's implementations of these operations."""
        return [name for op in operations for name in self.signatures if _op(name) == op]

    def rule_each(self, item: Callable[["Subject", str], Ruling], *operations: str) -> Ruling:
        """The worst ruling on any implementation of these operations."""
        functions = self.functions(*operations)
        if not functions:
            return Ruling("missing", f"it offers no {' or '.join(operations)}")
        return worst(self.rule_one(item, function) for function in functions)

    def rule_one(self, item: Callable[["Subject", str], Ruling], function: str) -> Ruling:
        return self.rule(lambda subject: item(subject, function))

    # The catalogue's cases

    def results(self, function: str) -> Results:
        if self.whole_run:
            return self.whole_run
        if function not in self.by_function:
            self.by_function[function] = check(self.engine, self.settings, self.seed, [function])
        return self.by_function[function]

    def failures(self, function: str) -> list[Failure]:
        failures = self.results(function).failures
        return [own for own in failures if any(f.op == function for f in own.findings)]

    def require_declared(self, function: str) -> None:
        """A convention that is not declared yet is no bug, but leaves nothing to compare with."""
        for failure in self.failures(function):
            if any(name.rpartition(".")[2] in FORMULAS for name in failure.declare):
                lines = " and ".join(failure.lines_to_declare)
                detail = f"{function} follows another convention; declare {lines} if it is meant"
                raise Settled(Ruling("unchecked", detail))

    def findings(self, function: str) -> list[Finding]:
        """The cases that ran, less those that only lie outside a contract, such as 2-D input."""
        self.require_declared(function)
        outside = {
            finding.id
            for failure in self.failures(function)
            if failure.declare and not failure.is_unstable
            for finding in failure.findings
        }
        every = [own for own in self.results(function).findings if own.op == function]
        ran = [own for own in every if own.verdict != "unsupported" and own.id not in outside]
        if not ran:
            why = every[0].message or "see its failures"
            raise Settled(Ruling("unchecked", f"no case of {function} could be judged: {why}"))
        return ran

    def describe(self, finding: Finding, name: Name | None = None) -> str:
        """What is wrong in a bad case, or in one tensor of it, with the cause if it is known."""
        name = name or finding.tensor
        if name is None:
            return f"{finding.id} ends in an error: {finding.message}"
        causes = [
            own.cause
            for own in self.results(finding.op).failures_of(finding)
            if own.cause and finding.id not in own.unexplained and own.name == name
        ]
        return ": ".join([f"{name} is wrong in {finding.id}", *causes[:1]])

    # Inputs of the audit's own

    def trial(self, function: str, case: str | None = None, **fields: Any) -> Trial:
        """A case of the catalogue, by default the first, with other `fields`."""
        operation = CATALOGUE[_op(function)]
        found = next(own for own in operation.cases if case in (None, own.name))
        variant = function.partition("__")[2]
        trial = Trial(operation, replace(found, **fields), self.settings, self.seed, variant)
        if refusal := turned_away(trial, self.signatures[function]):
            raise Settled(Ruling("unchecked", f"{trial.id} cannot be run: {refusal.message}"))
        return trial

    def inputs(self, trial: Trial) -> Tensors:
        """In PyTorch's layouts."""
        return problem_of(trial, True).inputs

    def run(self, trial: Trial, *changes: Tensors) -> list[Tensors]:
        """One call for each set of replaced inputs, in one process. It answers in its layouts."""
        form, problem = form_of(trial), problem_of(trial, True)
        calls = []
        for changed in changes:
            inputs = {
                name: in_dtype(changed[name], trial.precision.storage) if name in changed else array
                for name, array in problem.inputs.items()
            }
            calls.append(form.call(trial, form.for_engine(trial, replace(problem, inputs=inputs))))
        return [reply.named(problem.expected) for reply in self.engine.run(calls)]

    # The audit's entries

    def takes(self, entry: str, option: str) -> bool:
        return self.signatures[entry].takes_any or option in self.signatures[entry].takes

    def require(self, entry: str) -> None:
        if entry not in self.signatures:
            raise Settled(Ruling("missing", f"it offers no {entry}"))
        if unknown := [own for own in self.signatures[entry].requires if own not in ENTRIES[entry]]:
            given = ", ".join(ENTRIES[entry])
            detail = f"{entry} asks for {unknown[0]}, but it is called as {entry}({given})"
            raise Settled(Ruling("unchecked", detail))

    def call(
        self, entry: str, arrays: Tensors, shapes: Mapping[str, Shape], **options: Any
    ) -> Call:
        """`shapes` are those of the outputs by key; "" is the key of a single one."""
        self.require(entry)
        arrays = {name: in_dtype(array, self.dtype) for name, array in arrays.items()}
        wanted = {Name("output", key): shape for key, shape in shapes.items()}
        form = "epoch" if entry == "batches" else "entry"
        return Call(entry, form, self.dtype, arrays, options, wanted)

    def ask(self, entry: str, shape: Shape, **options: Any) -> np.ndarray:
        """For an entry with one output and no arrays."""
        (reply,) = self.engine.run([self.call(entry, {}, {"": shape}, **options)])
        return output_of(reply, entry)


def output_of(reply: Reply, entry: str, key: str = "") -> np.ndarray:
    name = str(Name("output", key))
    if name not in reply.tensors:
        raise Settled(left_open(f"{entry} gives no {name}"))
    return reply.tensors[name].astype(np.float64)


def first_wrong(findings: Sequence[Finding], name: Name) -> Finding | None:
    return next((own for own in findings if any(m.name == name for m in own.wrong)), None)


def _op(function: str) -> str:
    return function.partition("__")[0]

"""Gathers the failing cases into one failure for each bug."""

import re
from dataclasses import dataclass, field

from backcheck.conformance.results import Finding, Results, place


@dataclass
class Failure:
    op: str
    where: str
    cause: str | None
    findings: list[Finding] = field(default_factory=list)  # the one to show comes first
    layers: list[str] = field(default_factory=list)  # of models, where it shows by itself
    spreads_to: list[str] = field(default_factory=list)  # cases of models that fail through it

    @property
    def case_ids(self) -> list[str]:
        return [*(finding.id for finding in self.findings), *self.spreads_to]


class Groups(dict[tuple[str, str], Failure]):
    def of(self, op: str, where: str, cause: str | None, error: str = "") -> Failure:
        alike = [failure for failure in self.values() if (failure.op, failure.where) == (op, where)]
        if alike and not (cause or error):  # their cause may just not be testable on this case
            return alike[0]
        wording = re.sub(r"(?<![\w^])[-+.e\d]*\d", "", cause or error or where)  # numbers vary
        return self.setdefault((op, wording), Failure(op, where, cause))

    def add_operation(self, finding: Finding) -> None:
        where = place(finding.tensor) if finding.tensor else "it did not answer"
        error = (finding.message or "").partition(":")[0]
        self.of(finding.op, where, finding.explanation, error).findings.append(finding)

    def add_layers(self, finding: Finding) -> None:
        for culprit in finding.culprits:
            failure = self.of(culprit.op, place(culprit.tensor), culprit.cause)
            failure.layers.append(f"{finding.op} layer {culprit.layer}")
            failure.spreads_to.append(finding.id)
            failure.findings = failure.findings or [finding]

    def add_whole_model(self, finding: Finding) -> None:
        """With no layer to blame, it goes to the failures of the operations that it is made of."""
        parts = [f for f in self.values() if f.op in finding.uses and not finding.convention]
        for failure in parts:
            failure.spreads_to.append(finding.id)
        if not parts:
            self.of(finding.op, "the model as a whole", finding.explanation).findings.append(
                finding
            )


def failures(results: Results) -> list[Failure]:
    bad = [finding for finding in results.findings if finding.bad]
    bad.sort(key=lambda f: (f.explanation is None, f.verdict == "error", f.extreme, f.size))
    models = [finding for finding in bad if finding.layer_ops and finding.verdict == "fail"]
    located = [finding for finding in models if finding.culprits and not finding.convention]
    groups = Groups()
    for finding in bad:
        if finding not in models:
            groups.add_operation(finding)
    for finding in located:
        groups.add_layers(finding)
    for finding in models:
        if finding not in located:
            groups.add_whole_model(finding)
    order = list(results.by_op())
    return sorted(groups.values(), key=lambda failure: order.index(failure.findings[0].op))

"""Runs the engine on further cases, for the experiments of the diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from backcheck.conformance.cases.records import Case
from backcheck.conformance.cases.trial import Trial
from backcheck.conformance.engines.base import Engine
from backcheck.conformance.forms import form_of
from backcheck.conformance.judge.admission import applies, ruled_out_by
from backcheck.conformance.judge.examine import Observation, examine, known_wrong
from backcheck.conformance.judge.results import Failure, Finding
from backcheck.oracle.names import Name

MOST_EXPERIMENTS = 400  # for one operation

Symptom = tuple[str, str]


def symptom_of(name: Name) -> Symptom:
    """Several outputs, or the parts of an optimizer's state, go wrong together."""
    return name.kind, "" if name.kind in ("output", "state") else name.of


def shows(observation: Observation | None, symptom: Symptom) -> bool | None:
    """Whether that is the first thing wrong in it. None if this case cannot say."""
    if observation is None or observation.finding.verdict not in ("pass", "fail"):
        return None
    finding = observation.finding
    own = [measure for measure in finding.measures if symptom_of(measure.name) == symptom]
    if all(measure.passed for measure in own):
        return False if own or symptom[0] == "changed" else None
    return True if finding.tensor and symptom_of(finding.tensor) == symptom else None


class Lab:
    def __init__(self, engine: Engine, observations: Sequence[Observation]) -> None:
        self.engine, self.observations = engine, observations
        self.trial = observations[0].trial
        self.experiments: dict[str, Observation | None] = {}
        self.has_hung = any(own.error and own.error.hung for own in observations)

    @property
    def failing(self) -> list[Observation]:
        return [own for own in self.observations if own.finding.verdict == "fail"]

    @property
    def seen(self) -> list[Observation]:
        return [*self.observations, *filter(None, self.experiments.values())]

    def may_vary(self, what: str) -> bool:
        """Without an example, nothing is known of the sizes that an operation takes."""
        if what == "sizes" and not any(case.is_example for case in self.trial.operation.cases):
            return False
        return what in self.trial.settings.vary

    def run(self, case: Case, **fields: Any) -> Observation | None:
        """The case with other fields, as `Case.derived` takes them. None if it cannot be run."""
        is_allowed = form_of(self.trial).takes_derived_cases and self.trial.settings.vary
        if case.promise or not is_allowed:
            return None
        own = case.derived(**fields)
        assert own.base is not None
        key = repr([own.base.name, own.sizes, own.lead, own.change, own.options, own.draw_number])
        if key not in self.experiments and len(self.experiments) < MOST_EXPERIMENTS:
            self.experiments[key] = self._examined(self.trial.of(own))
        return self.experiments.get(key)

    def _examined(self, trial: Trial) -> Observation | None:
        if self.has_hung or not applies(self.engine, trial) or ruled_out_by(trial):
            return None
        seen = examine(self.engine, trial, known=known_wrong(self.observations))
        self.has_hung = bool(seen.error and seen.error.hung)
        return seen

    def with_full_budgets(self, observation: Observation) -> Observation:
        if not (observation.is_quick and observation.finding.bad):
            return observation
        return examine(self.engine, observation.trial)

    def declaring(self, choices: dict[str, Any]) -> "Lab":
        """With each bad case run again as if that were declared."""

        def again(observation: Observation) -> Observation:
            trial = observation.trial.declaring(choices)
            if not observation.finding.bad:
                return replace(observation, trial=trial)
            if not applies(self.engine, trial) or ruled_out_by(trial):
                return Observation(
                    trial, replace(observation.finding, verdict="unsupported", measures=())
                )
            return examine(self.engine, trial)

        return Lab(self.engine, [again(own) for own in self.observations])


def failure_of(
    observations: Sequence[Observation], shown: Observation | None = None, **fields: Any
) -> Failure:
    """`shown` is the case to tell it by: by default, the smallest ordinary one."""
    ordered = sorted(observations, key=lambda own: (own.finding.extreme, own.finding.size))
    shown = shown or ordered[0]
    findings: list[Finding] = [own.finding for own in ordered]
    call = form_of(shown.trial).call(shown.trial, shown.problem) if shown.problem.inputs else None
    given: dict[str, Any] = {"op": shown.finding.op, "name": shown.finding.tensor, "call": call}
    return Failure(findings=findings, smallest=shown.finding, **given | fields)

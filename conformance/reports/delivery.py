"""Prints a run's results, writes its files, and works out the exit status."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.conformance.judge.results import Results
from backcheck.conformance.reports import baseline, documents, markup, terminal


class Delivery:
    """Made before the run, so that a bad path or baseline is refused at once."""

    def __init__(
        self,
        json_file: Path | None,
        folder: Path | None,
        baseline_file: Path | None,
        report: str = "check.md",
    ) -> None:
        self.json_file, self.folder, self.regressed = json_file, folder, False
        self.baseline = baseline.load(baseline_file) if baseline_file else None
        if json_file:
            documents.require_replaceable(json_file)
        if json_file and baseline_file and json_file.resolve() == baseline_file.resolve():
            raise InputError(
                f"{json_file}: the results would overwrite the baseline that they are judged by"
            )
        if folder:
            markup.require_replaceable(folder / report)
        for place in filter(None, (folder, json_file and json_file.parent)):
            place.mkdir(parents=True, exist_ok=True)

    def of_check(self, results: Results, selection: Sequence[str] = ()) -> int:
        def selected(case_id: str) -> bool:
            function = case_id.partition("/")[0]
            return (
                not selection
                or case_id in selection
                or {function, function.partition("__")[0]} & {*selection} != set()
            )

        if self.folder:
            from backcheck.conformance.reports import markdown

            markup.write(self.folder / "check.md", markdown.check_sections(results, self.folder))
        document = documents.check_document(results)
        passed = self.finish(document, terminal.check_lines(results), selected)
        return int(not passed) if results.compared or (self.baseline and self.regressed) else 2

    def finish(
        self, document: dict[str, Any], lines: Iterable[str], selected: Callable[[str], bool] = bool
    ) -> bool:
        """Whether the run passes: as it is or, with a baseline, by being no worse."""
        if self.json_file:
            documents.write_json(self.json_file, document)
        terminal.show(lines)
        if self.baseline is None:
            return bool(document["passed"])
        comparison = baseline.compare(self.baseline, document, selected)
        self.regressed = bool(comparison.regressions)
        entries = [*document["cases"], *document.get("items", ())]
        if self.regressed or any(entry["verdict"] in ("pass", "fail") for entry in entries):
            terminal.show(["", *comparison.lines()])
            return not self.regressed
        terminal.show(["", "FAIL: nothing was compared, which no baseline can excuse"])
        return False

"""Prints a run's results, writes its files, and works out the exit status."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from backcheck.common.errors import InputError
from backcheck.conformance import baseline
from backcheck.conformance.reports import documents, terminal
from backcheck.conformance.results import Results


class Delivery:
    """Made before the run, so that a bad path or baseline is refused at once."""

    def __init__(
        self, json_file: Path | None, folder: Path | None, baseline_file: Path | None
    ) -> None:
        self.json_file, self.folder = json_file, folder
        self.baseline = baseline.load(baseline_file) if baseline_file else None
        if json_file:
            documents.require_replaceable(json_file)
        if json_file and baseline_file and json_file.resolve() == baseline_file.resolve():
            raise InputError(
                f"{json_file}: the results would overwrite the baseline that they are judged by"
            )
        for place in filter(None, (folder, json_file and json_file.parent)):
            place.mkdir(parents=True, exist_ok=True)

    def of_check(self, results: Results, selection: Sequence[str] = ()) -> int:
        def selected(case_id: str) -> bool:
            return not selection or case_id in selection or case_id.partition("/")[0] in selection

        if self.folder:
            from backcheck.conformance.reports import markdown, markup

            markup.write(self.folder / "check.md", markdown.check_sections(results, self.folder))
        document = documents.check_document(results)
        passed = self.finish(document, terminal.check_lines(results), selected)
        return 2 if not results.compared and (passed or not self.baseline) else int(not passed)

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
        terminal.show(["", *comparison.lines()])
        return not comparison.regressions

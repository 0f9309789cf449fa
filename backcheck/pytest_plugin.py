"""Makes each case a test, in a project whose backcheck.toml has a `pytest` table.

The cases run in a process of their own, `backcheck.case_server`. So pytest imports neither torch
nor NumPy on our account, and a run with no such file is left exactly as it was.
"""

from __future__ import annotations

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

OPTS_IN = re.compile(r"^\s*\[?\s*pytest\s*[.\]=]", re.IGNORECASE | re.MULTILINE)
ITEM = re.compile(r"\bissue_(\d*)\b", re.IGNORECASE)  # an audit item, as -k names it
NOTE = "backcheck note"  # the key of a test's property that the summary shows


def pytest_configure(config: pytest.Config) -> None:
    if int(pytest.__version__.partition(".")[0]) >= 7:  # older ones refuse these hooks
        config.pluginmanager.register(Hooks(), "backcheck-cases")


class Hooks:
    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> Any:
        is_ours = file_path.name == "backcheck.toml"
        if is_ours and OPTS_IN.search(file_path.read_text("utf-8-sig", "replace")):
            return EngineCases.from_parent(parent, path=file_path)
        return None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        reports = [report for own in terminalreporter.stats.values() for report in own]
        properties = [own for report in reports for own in getattr(report, "user_properties", ())]
        for note in dict.fromkeys(own[1] for own in properties if own[0] == NOTE):
            terminalreporter.write_line(f"backcheck: {note}")


class EngineCases(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        server = Path(__file__).with_name("case_server.py")
        self.server = subprocess.Popen(
            [sys.executable, "-P", str(server), self.path.name],
            cwd=self.path.parent,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.config.add_cleanup(self.stop)
        greeting = self.receive()
        if "refusal" in greeting:
            raise self.CollectError(greeting["refusal"])
        self.notes = greeting["notes"]
        for case_id in greeting["cases"]:
            yield Case.from_parent(self, name=case_id)
        # The audit's items join only a run that asks for them.
        asked = ITEM.findall(self.config.getoption("keyword") or "")
        if greeting["audit"] or asked or any(".toml::issue_" in own for own in self.config.args):
            yield from (self.audit_item(number, asked) for number in greeting["items"])

    def audit_item(self, number: int, asked: list[str]) -> pytest.Item:
        """-k matches any part of a name, so under `issue_1`, 10 to 19 go by another one."""
        digits = f"{number:02}"
        is_prefixed = any(own and digits != own and digits.startswith(own) for own in asked)
        item = AuditItem.from_parent(
            self,
            name=f"{'item' if is_prefixed else 'issue'}_{digits}",
            nodeid=f"{self.nodeid}::issue_{digits}",
        )
        item.extra_keyword_matches |= {
            f"issue_{own}" for own in asked if own in ("", digits, str(number))
        }
        return item

    def ask(self, case_id: str) -> Any:
        print(case_id, file=self.server.stdin, flush=True)
        answer = self.receive()
        while answer.get("id", case_id) != case_id:  # that of a test which was stopped as it waited
            answer = self.receive()
        return answer

    def receive(self) -> Any:
        assert self.server.stdout is not None
        line = self.server.stdout.readline()
        return json.loads(line) if line else {"refusal": "backcheck's case server has stopped"}

    def stop(self) -> None:
        self.server.terminate()
        self.server.communicate()


class Case(pytest.Item):
    def runtest(self) -> None:
        assert isinstance(self.parent, EngineCases)
        answer, op = self.parent.ask(self.name), self.name.partition("/")[0]
        self.user_properties += [(NOTE, note) for note in self.parent.notes]
        if answer.get("verdict") == "unsupported":
            pytest.skip(f"unsupported: {answer['text']}")
        if answer.get("verdict") != "pass":
            pytest.fail(answer.get("refusal") or answer["text"], pytrace=False)
        for part in answer["unchecked"]:
            words = "forward only" if part == "backward" else f"without its {part}"
            self.user_properties += [
                ("unchecked", part),
                (NOTE, f"{op} has cases that passed {words}"),
            ]

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name


class AuditItem(Case):
    def runtest(self) -> None:
        assert isinstance(self.parent, EngineCases)
        answer = self.parent.ask(self.name.rpartition("_")[2])
        if answer.get("verdict") in ("missing", "unchecked"):
            pytest.skip(f"{answer['verdict']}: {answer['text']}")
        if answer.get("verdict") != "pass":
            pytest.fail(answer.get("refusal") or answer["text"], pytrace=False)

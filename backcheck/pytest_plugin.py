"""Makes each case a test, in a project whose backcheck.toml has a `pytest` table.

The cases run in a process of their own, `backcheck.case_server`. So pytest imports neither torch
nor NumPy on our account, and the user's modules never meet ours.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

OPTS_IN = re.compile(r"^\s*\[?\s*pytest\s*[.\]=]", re.IGNORECASE | re.MULTILINE)


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.name == "backcheck.toml" and OPTS_IN.search(
        file_path.read_text("utf-8-sig", "replace")
    ):
        return EngineCases.from_parent(parent, path=file_path)
    return None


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
        for case_id in greeting["cases"]:
            yield Case.from_parent(self, name=case_id)

    def ask(self, case_id: str) -> Any:
        print(case_id, file=self.server.stdin, flush=True)
        return self.receive()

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
        answer = self.parent.ask(self.name)
        if answer.get("verdict") == "unsupported":
            pytest.skip(f"unsupported: {answer['text']}")
        if answer.get("verdict") != "pass":
            pytest.fail(answer.get("refusal") or answer["text"], pytrace=False)
        self.user_properties += [("unchecked", part) for part in answer["unchecked"]]

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, self.name

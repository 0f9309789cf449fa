"""The pytest plugin's other half: `python case_server.py backcheck.toml`.

It writes one line of JSON with the ids of the cases, and one more for each id that it reads.
The id of an audit item is its number.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

from backcheck import cli


def serve(config_file: Path) -> None:
    from backcheck.audit import ITEMS
    from backcheck.audit.subject import Subject
    from backcheck.common.errors import InputError
    from backcheck.common.terminal import plain
    from backcheck.conformance import config
    from backcheck.conformance.engines.choice import open_engine
    from backcheck.conformance.judge.results import Results
    from backcheck.conformance.reports import failures
    from backcheck.conformance.runner import case_ids, check

    table = config.PYTEST | dict(config.load(config_file).pytest)
    if bool(table["adapter"]) == bool(table["exec"]):
        raise InputError(f"{config_file}: set either pytest.adapter or pytest.exec")
    adapter = Path(table["adapter"]) if table["adapter"] else None
    engine, settings = open_engine(
        adapter, table["exec"], config_file, table["python"], table["timeout"]
    )

    @functools.cache
    def run(name: str) -> Results:
        return check(engine, settings, table["seed"], [name])

    with engine:
        ids, notes = case_ids(engine, settings, table["seed"])
        subject, items = (
            Subject(engine, settings, table["seed"]),
            {own.number: own for own in ITEMS},
        )
        send({"cases": ids, "notes": notes, "items": list(items), "audit": table["audit"]})
        firsts = {own.partition("/")[0]: own for own in reversed(ids)}.values()
        for case_id in map(str.strip, sys.stdin):
            if case_id.isdigit():
                item = items[int(case_id)]
                ruling = subject.rule(item.check)
                text = plain(f"item {item.number} ({item.wrong}): {ruling.detail}")
                send({"id": case_id, "verdict": ruling.verdict, "text": text})
                continue
            results = run(case_id)
            # The operation's other cases sharpen a diagnosis, and show if any of it is compared.
            if results.findings[0].bad or (case_id in firsts and not results.compared):
                whole = run(case_id.partition("/")[0])
                results = (
                    whole
                    if any(own.id == case_id and own.bad for own in whole.findings)
                    else results
                )
            finding = next(own for own in results.findings if own.id == case_id)
            lines = [
                line
                for own in results.failures_of(finding)
                for line in failures.lines(own, results)
            ]
            text = "\n".join(map(plain, lines)) or plain(finding.message or "")
            send(
                {
                    "id": case_id,
                    "verdict": finding.verdict,
                    "text": text,
                    "unchecked": list(finding.unchecked),
                }
            )


def send(message: Any) -> None:
    print(json.dumps(message), file=sys.__stdout__, flush=True)


def main() -> None:
    cli.unwind_on_signals()
    sys.stdout = sys.stderr  # a reference may print
    from backcheck.common.errors import InputError

    try:
        serve(Path(sys.argv[1]))
    except (InputError, OSError) as error:
        send({"refusal": "\n".join(cli.error_lines(error))})
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()

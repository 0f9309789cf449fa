"""The pytest plugin's other half: `python case_server.py backcheck.toml`.

It writes one line of JSON with the ids of the cases, and one more for each id that it reads.
"""

import functools
import json
import sys
from pathlib import Path
from typing import Any

from backcheck import cli


def serve(config_file: Path) -> None:
    from backcheck.common.errors import InputError
    from backcheck.common.terminal import plain
    from backcheck.conformance import config
    from backcheck.conformance.engines.choice import open_engine
    from backcheck.conformance.reports import failures, grouping
    from backcheck.conformance.results import Results
    from backcheck.conformance.runner import check, offered, select

    table = config.PYTEST | dict(config.load(config_file).pytest)
    if bool(table["adapter"]) == bool(table["exec"]):
        raise InputError(f"{config_file}: set either pytest.adapter or pytest.exec")
    adapter = Path(table["adapter"]) if table["adapter"] else None
    engine, settings = open_engine(
        adapter, table["exec"], config_file, table["python"], table["timeout"]
    )

    @functools.cache
    def run(name: str) -> Results:
        return check(engine, select(settings, table["seed"], [name]))

    with engine:
        send({"cases": [trial.id for trial in offered(engine, select(settings, table["seed"]))]})
        for case_id in map(str.strip, sys.stdin):
            (finding,) = run(case_id).findings
            text = finding.message or ""
            if finding.bad:  # the operation's other cases sharpen the diagnosis
                results = run(case_id.partition("/")[0])
                own = [f for f in grouping.failures(results) if case_id in f.case_ids]
                text = (
                    "\n".join(plain(line) for f in own for line in failures.lines(f, results))
                    or text
                )
            send({"verdict": finding.verdict, "text": text, "unchecked": finding.unchecked})


def send(message: Any) -> None:
    print(json.dumps(message), flush=True)


def main() -> None:
    cli.unwind_on_signals()
    from backcheck.common.errors import InputError

    try:
        serve(Path(sys.argv[1]))
    except (InputError, OSError) as error:
        send({"refusal": "\n".join(cli.error_lines(error))})
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()

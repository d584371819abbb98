"""`blackwheel doctor`."""

import json
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from blackwheel.cli import options
from blackwheel.cuda import choice
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver
from blackwheel.system.console import printable
from blackwheel.system.table import table


def doctor(
    log: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Explain this log; - reads stdin.")
    ] = None,
    gpu: options.Gpus = None,
    driver: options.DriverText = None,
    python: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The environment to check. Default: the active one."),
    ] = None,
    index: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Say if what is installed is yanked or out of date here."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Check this machine and what is installed, or explain a log. Changes nothing."""
    gpus, drivers = choice.machines(gpu, driver, assume=not log)
    if log:
        is_good = _log(log, gpus[0] if gpus else None, choice.oldest(drivers), python, as_json)
    else:
        is_good = _host(gpus, drivers, python, index, as_json)
    if not is_good:
        raise typer.Exit(1)


def _host(
    gpus: list[Arch], drivers: list[Driver], python: Path | None, index: Path | None, as_json: bool
) -> bool:
    from blackwheel.audit.render import verdict_text
    from blackwheel.audit.report import reports_json
    from blackwheel.doctor import host

    found = host.examine(python, gpus, drivers, index)
    wrong = [fact for fact in found.facts if fact.problem]
    if as_json:
        fields = {
            "facts": {fact.name: fact.value for fact in found.facts},
            "problem": found.problem or None,
            "next": found.next,
            "wrong_facts": {f.name: {"problem": f.problem, "next": f.next} for f in wrong},
        }
        print(json.dumps({"schema": 1, **fields, "audit": reports_json(found.reports)}, indent=2))
    else:
        verdicts = [
            [wheel.name, f"{verdict_text(wheel)} on {report.gpu}"]
            for report in found.reports
            for wheel in report.wheels
        ]
        blocks = [
            textwrap.fill(
                found.problem or "Nothing is wrong that can be seen without running.", 100
            ),
            table([["WRONG" if f.problem else "ok", f.name, f.value] for f in found.facts]),
            table(verdicts),
            *(f"Also: {f.problem}\n  {f.next}" for f in wrong if f.problem != found.problem),
            f"Next: {found.next}",
        ]
        print(printable("\n\n".join(filter(None, blocks))))
    return not found.problem


def _log(
    log: Path, gpu: Arch | None, driver: Driver | None, python: Path | None, as_json: bool
) -> bool:
    from blackwheel.doctor import logs
    from blackwheel.doctor.environment import Environment

    environment = Environment(python)
    root = str(environment.root) if python else ""
    machine = logs.Machine(gpu, driver, root, environment.versions)
    with open(sys.stdin.fileno() if str(log) == "-" else log, "rb") as stream:  # noqa: PTH123
        found = logs.explain(stream, machine)
    if as_json:
        print(json.dumps({"schema": 1, **asdict(found)}, indent=2))
        return bool(found.diagnoses)
    blocks = [
        f"[{each.code}] {each.cause}\n  line {each.line}: {each.evidence}\nNext: {each.next}\n"
        + each.advice
        for each in filter(None, (*found.diagnoses, found.unknown))
    ]
    nothing = "Nothing in this log is a fault that Blackwheel knows.\nNext: blackwheel doctor"
    print(printable("\n\n".join(block.strip() for block in blocks) or nothing))
    return bool(found.diagnoses)

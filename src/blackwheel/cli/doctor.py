"""`blackwheel doctor`."""

import json
import sys
import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from blackwheel.cli import options
from blackwheel.cuda.arch import parse_gpu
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
    if not (_log(log, gpu, python, as_json) if log else _host(gpu, driver, python, index, as_json)):
        raise typer.Exit(1)


def _host(
    gpu: list[str] | None,
    driver: str | None,
    python: Path | None,
    index: Path | None,
    as_json: bool,
) -> bool:
    from blackwheel.audit.report import reports_json
    from blackwheel.doctor import host

    found = host.examine(python, *options.machine(gpu, driver), index)
    if as_json:
        fields = {"facts": found.facts, "problem": found.problem or None, "next": found.next}
        print(json.dumps({"schema": 1, **fields, "audit": reports_json(found.reports)}, indent=2))
    else:
        verdicts = [[w.name, f"{w.verdict} on {r.gpu}"] for r in found.reports for w in r.wheels]
        blocks = [
            textwrap.fill(
                found.problem or "Nothing is wrong that can be seen without running.", 100
            ),
            table(list(found.facts.items())),
            table(verdicts),
            f"Next: {found.next}",
        ]
        print(printable("\n\n".join(filter(None, blocks))))
    return not found.problem


def _log(log: Path, gpu: list[str] | None, python: Path | None, as_json: bool) -> bool:
    from blackwheel.doctor import host, logs
    from blackwheel.packages import engine
    from blackwheel.system.gpus import local_gpus

    named = gpu or [each.capability for each in local_gpus()]
    version = host.Environment(python).versions.get(engine.PROJECT, "").partition("+")[0]
    with open(sys.stdin.fileno() if str(log) == "-" else log, "rb") as stream:  # noqa: PTH123
        found = logs.explain(stream, parse_gpu(named[0]) if named else None, version)
    if as_json:
        print(json.dumps({"schema": 1, "diagnoses": [asdict(each) for each in found]}, indent=2))
        return bool(found)
    blocks = [
        f"[{each.code}] {each.cause}\n  line {each.line}: {each.evidence}\nNext: {each.next}\n"
        + each.advice
        for each in found
    ]
    nothing = "Nothing in this log is a fault that Blackwheel knows.\nNext: blackwheel doctor"
    print(printable("\n\n".join(block.strip() for block in blocks) or nothing))
    return bool(found)

"""`blackwheel smoke`."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from blackwheel.cli import options
from blackwheel.errors import InputError
from blackwheel.tools.console import printable


def smoke(
    python: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The environment to test, or its Python. Default: ours."),
    ] = None,
    only: Annotated[
        list[str] | None, typer.Option(metavar="CHECK", help="Only this check. May repeat.")
    ] = None,
    allow_jit: Annotated[
        bool, typer.Option("--allow-jit", help="Let the driver compile PTX.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Run the installed kernels on this machine's GPU, with PTX JIT turned off."""
    from blackwheel.doctor import smoke

    program = smoke.interpreter(python or Path(sys.executable))
    results = []
    for each in smoke.run(program, only or (), allow_jit=allow_jit):
        results.append(each)
        if not as_json:
            print(printable(f"{each.result:<8} {each.check:<21} {each.reason}"), flush=True)
    if as_json:
        print(json.dumps({"schema": 1, "checks": [asdict(each) for each in results]}, indent=2))
    outcomes = {each.result for each in results}
    if "fail" in outcomes:
        raise typer.Exit(1)
    if "pass" not in outcomes:
        raise InputError(
            f"No check could run: {results[0].reason}.",
            "Run this on the GPU machine, with --python naming the environment that has vLLM.",
        )

"""`blackwheel audit`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from blackwheel import api
from blackwheel.cli import options
from blackwheel.errors import InputError


def audit(
    what: Annotated[
        list[str],
        typer.Argument(
            help="A wheel or its URL, NAME==VERSION, a .so, a folder, an environment, a "
            "requirements file, a lock or a saved image."
        ),
    ],
    gpu: options.Gpus = None,
    driver: options.DriverText = None,
    platform: options.Platform = None,
    allow_jit: Annotated[bool, typer.Option("--allow-jit", help="Exit 0 on `jit` too.")] = False,
    cuobjdump: Annotated[
        bool, typer.Option("--cuobjdump", help="Fail unless cuobjdump lists the same images.")
    ] = False,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Your own kernel groups.")
    ] = None,
    skip: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Leave out packages, such as 'nvidia*'. May repeat."),
    ] = None,
    find_version: Annotated[
        bool, typer.Option("--find-version", help="Download newer releases, to find one that runs.")
    ] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="List the kernels.")] = False,
    as_json: options.Json = False,
    markdown: Annotated[bool, typer.Option("--markdown", help="Print Markdown.")] = False,
    quiet: options.Quiet = False,
) -> None:
    """Say whether a wheel runs on a GPU, kernel by kernel."""
    from blackwheel.audit import render

    if as_json and markdown:
        raise InputError("--json and --markdown exclude each other.", "Give one of them.")
    found = api.audit(
        what,
        gpu=gpu,
        driver=driver,
        platform=platform,
        allow_jit=allow_jit,
        cuobjdump=cuobjdump,
        policy=policy,
        skip=skip,
        find_version=find_version,
        verbose=verbose,
        progress=options.progress(quiet),
    )
    if as_json:
        print(json.dumps(found.as_json(), indent=2))
    else:
        print((render.as_markdown if markdown else render.as_text)(found.reports, verbose=verbose))
    if not found.passed:
        raise typer.Exit(1)

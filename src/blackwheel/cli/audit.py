"""`blackwheel audit`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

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
) -> None:
    """Say whether a wheel runs on a GPU, kernel by kernel."""
    from blackwheel.audit import inputs, judge, referee, render, report
    from blackwheel.audit.policy import NO_POLICY, Policy
    from blackwheel.audit.remedies import Remedies
    from blackwheel.system import config

    if as_json and markdown:
        raise InputError("--json and --markdown exclude each other.", "Give one of them.")
    gpus, version = options.machines(gpu, driver)
    rules = config.load(policy, Policy) if policy else None
    with ExitStack() as stack:
        subjects = [subject for each in what for subject in inputs.resolve(each, platform, stack)]
        if len(subjects) == 1 and subjects[0].unread:
            remedy = Remedies(
                subjects[0], NO_POLICY, gpus[0], options.oldest(version), subjects[0].platform
            ).build
            raise InputError(f"{subjects[0].name}: {subjects[0].unread}", remedy)
        reports = judge.audit(
            inputs.without(subjects, skip or ()),
            gpus,
            version,
            cuobjdump=referee.install() if cuobjdump else None,
            policy=rules,
            with_kernels=verbose,
            allow_jit=allow_jit,
        )
    if find_version:
        from blackwheel.audit import releases

        reports = releases.with_releases(reports)
    if as_json:
        print(json.dumps(report.reports_json(reports), indent=2))
    else:
        print((render.as_markdown if markdown else render.as_text)(reports, verbose=verbose))
    if not all(each.passes(allow_jit=allow_jit) for each in reports):
        raise typer.Exit(1)

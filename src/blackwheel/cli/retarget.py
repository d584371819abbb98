"""`blackwheel retarget`."""

from pathlib import Path
from typing import Annotated

import typer

from blackwheel.cli import options
from blackwheel.system.console import printable


def retarget(
    what: Annotated[
        str, typer.Argument(help="A wheel, a .so, a folder of wheels or NAME==VERSION.")
    ],
    gpu: options.Gpus = None,
    driver: options.DriverText = None,
    platform: options.Platform = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the result goes.")] = Path(
        "retargeted"
    ),
    index: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Publish the result to this index too.")
    ] = None,
    keep_all: Annotated[
        bool, typer.Option("--keep-all", help="Drop no code of other GPUs; move units instead.")
    ] = False,
    jobs: options.Jobs = None,
    memory: options.Memory = None,
) -> None:
    """Compile a wheel's PTX now, so that the driver does not have to."""
    from blackwheel.audit import gate, render
    from blackwheel.audit.report import Verdict
    from blackwheel.index import naming, publish
    from blackwheel.retarget import command
    from blackwheel.retarget.wheel import Settings

    gpus, version = options.machine(gpu, driver)
    settings = Settings(gpus, jobs, options.gib(memory), keep_all)
    done = command.retarget(what, platform, out, settings, version, wheels_only=bool(index))
    print(render.as_text(done.reports))
    for result in done.results:
        print("", *map(printable, command.account(result)), sep="\n")
    if not all(report.passes() for report in done.reports):
        raise typer.Exit(1)
    if index:
        accepted = (Verdict.NATIVE, Verdict.NO_GPU_CODE)
        admitted = [gate.admit(*wheel, accepted, "Nothing was published.") for wheel in done.wheels]
        tree = naming.tree_for(index, admitted, gpus)
        published = publish.publish(tree, admitted, rebuilt=True)
        print("\nPublished. Install with:", published.install, sep="\n")

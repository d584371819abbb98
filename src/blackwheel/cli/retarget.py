"""`blackwheel retarget`."""

from pathlib import Path
from typing import Annotated

import typer

from blackwheel import api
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
    quiet: options.Quiet = False,
) -> None:
    """Compile a wheel's PTX now, so that the driver does not have to."""
    from blackwheel.audit import render
    from blackwheel.retarget.command import account

    done = api.retarget(
        what,
        gpu=gpu,
        driver=driver,
        platform=platform,
        out=out,
        index=index,
        keep_all=keep_all,
        jobs=jobs,
        memory=memory,
        progress=options.progress(quiet),
    )
    print(render.as_text(done.audit.reports))
    for result in done.results:
        print("", *map(printable, account(result)), sep="\n")
    if done.published:
        print("\nPublished. Install with:", done.published.install, sep="\n")
    if not done.audit.passed:
        raise typer.Exit(1)

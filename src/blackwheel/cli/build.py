"""`blackwheel build`."""

from typing import Annotated

import typer

from blackwheel.cli import options
from blackwheel.system.console import printable


def build(
    what: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[WHAT]...", help="NAME[==VERSION], 'NAME @ git+URL@REF' or ./FOLDER."
        ),
    ] = None,
    arch: options.Archs = "12.0a",
    recipe: Annotated[
        str | None,
        typer.Option(metavar="NAME|PATH", help="Default: the newest vLLM that the driver can run."),
    ] = None,
    platform: options.BuildPlatform = None,
    python: options.Python = None,
    torch: options.Torch = None,
    cuda: options.Cuda = None,
    pr: options.Pulls = None,
    env: options.Env = None,
    requires: options.Requires = None,
    driver: options.DriverText = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="PACKAGE", help="Only this package and what it needs. May repeat."),
    ] = None,
    modules: Annotated[
        str | None, typer.Option(metavar="SET", help="FlashInfer's module set.")
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model",
            metavar="MODEL",
            help="Build the modules that this model needs: what follows `vllm serve`. May repeat.",
        ),
    ] = None,
    jobs: options.Jobs = None,
    memory: options.Memory = None,
    index: options.IndexDir = options.DEFAULT_INDEX,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print the plan and try the patches; build nothing.")
    ] = False,
    retarget: Annotated[bool, typer.Option(help="Compile what is left as PTX.")] = True,
    patch: Annotated[
        list[str] | None,
        typer.Option(
            metavar="[PACKAGE=]FILE",
            help="Your own patch, on top of the recipe's. Default: its first package. May repeat.",
        ),
    ] = None,
    skip_patch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Leave a patch out. May repeat.")
    ] = None,
    with_patch: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Apply an optional patch. May repeat.")
    ] = None,
    system_cuda: Annotated[
        bool, typer.Option("--system-cuda", help="This machine's nvcc and GCC, not the lock's.")
    ] = False,
    package_arch: Annotated[
        list[str] | None,
        typer.Option(metavar="PACKAGE=LIST", help="One package's own arch list. May repeat."),
    ] = None,
    remote_cache: Annotated[
        str | None,
        typer.Option(
            metavar="URL|DIR",
            envvar="BLACKWHEEL_REMOTE_CACHE",
            help="A shared compiler cache: redis://, http:// or a folder.",
        ),
    ] = None,
    distribute: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            envvar="BLACKWHEEL_DISTRIBUTE",
            help="An sccache-dist scheduler: http://TOKEN@HOST:10600.",
        ),
    ] = None,
    notify: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="A shell command to run at the end, good or bad."),
    ] = None,
) -> None:
    """Fetch, patch, build, audit and publish the packages named, or else a recipe's."""
    from blackwheel.build import check, cluster, describe, infer, run
    from blackwheel.build.notify import notifying
    from blackwheel.build.plan import make_plan
    from blackwheel.build.request import Request

    with notifying(None if plan else notify) as facts:
        request = Request(
            what=what or (),
            python=python,
            torch=torch,
            cuda=cuda,
            pulls=pr or (),
            env=options.pairs("--env", env, "NAME=VALUE"),
            requires=requires or (),
            arch=arch,
            recipe=recipe,
            platform=platform,
            driver=options.oldest(options.drivers(driver)),
            only=only or (),
            modules=modules,
            models=model or (),
            jobs=jobs,
            memory=options.gib(memory),
            index=index,
            retarget=retarget,
            patches=patch or (),
            skip_patches=skip_patch or (),
            with_patches=with_patch or (),
            system_cuda=system_cuda,
            package_archs=options.pairs("--package-arch", package_arch, "PACKAGE=12.0f"),
            remote_cache=remote_cache,
            distribute=cluster.parse_address(distribute) if distribute else None,
        )
        planned = make_plan(infer.resolved(request))
        run.warn_of_the_processor(planned)
        if plan:
            print(printable(describe.describe(planned)), flush=True)
            check.check_sources(planned)
            return
        record = run.new_recorder(planned)
        facts |= {"RECORD": str(record.path), "REPORT": str(record.report)}
        done = run.build(planned, record)
        facts["MESSAGE"] = done.install
    print("Published:" if done.is_new else "Already published, and unchanged:")
    print(*(f"  {name}" for name in done.current.files), "Install with:", done.install, sep="\n")

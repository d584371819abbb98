"""`blackwheel publish` and `blackwheel index`."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from blackwheel import api
from blackwheel.cli import options
from blackwheel.cli.options import DEFAULT_INDEX, IndexDir
from blackwheel.errors import InputError
from blackwheel.system.console import counted, printable, say, size_text
from blackwheel.system.table import table

app = typer.Typer(no_args_is_help=True, help="Look after an index.")

TreeName = Annotated[
    str | None, typer.Option("--tree", metavar="CUDA/TARGET", help="Such as cu130/sm120a.")
]
Which = Annotated[
    str | None, typer.Argument(help="A set's number or a wheel's name. Default: the newest set.")
]


def publish(
    wheels: Annotated[list[Path], typer.Argument(help="The wheels of one set.")],
    gpu: options.Gpus = None,
    driver: options.DriverText = None,
    index: IndexDir = DEFAULT_INDEX,
    tree: TreeName = None,
    allow_jit: Annotated[
        bool, typer.Option("--allow-jit", help="Take a wheel that needs PTX JIT.")
    ] = False,
    allow_no_gpu_code: Annotated[
        bool, typer.Option("--allow-no-gpu-code", help="Take a wheel with no GPU code.")
    ] = False,
    quiet: options.Quiet = False,
) -> None:
    """Take any wheels through the audit gate, into the index."""
    done = api.publish(
        wheels,
        gpu=gpu,
        driver=driver,
        index=index,
        tree=tree,
        allow_jit=allow_jit,
        allow_no_gpu_code=allow_no_gpu_code,
        progress=options.progress(quiet),
    )
    print(f"Published as set {done.current.number}." if done.is_new else "Already published.")
    print("Install with:", done.install, sep="\n")


@app.command("list")
def list_(
    index: IndexDir = DEFAULT_INDEX,
    tree: TreeName = None,
    as_json: options.Json = False,
    paths: Annotated[
        bool, typer.Option("--paths", help="Print only the paths of the current sets' wheels.")
    ] = False,
) -> None:
    """Show each tree's sets and their wheels."""
    from blackwheel.index import admin

    manifests = {each: each.read() for each in admin.existing_trees(index, tree)}
    if paths:
        for each, manifest in manifests.items():
            print(*(each.file(n) for one in manifest.currents for n in one.files), sep="\n")
        return
    if as_json:
        listed = {
            each.name: {
                "current": manifest.current and manifest.current.number,
                "stacks": {one.stack: one.number for one in manifest.currents},
                "sets": [one.model_dump() for one in manifest.sets],
                "files": {name: file.model_dump() for name, file in manifest.present.items()},
            }
            for each, manifest in manifests.items()
        }
        print(json.dumps({"schema": 1, "trees": listed}, indent=2))
        return
    for each, manifest in manifests.items():
        for one in reversed(manifest.sets):
            state = "current" if one is manifest.current_of(one.stack) else "older"
            state = state if one.yanked is None else f"yanked ({one.yanked})"
            files = {name: manifest.files[name] for name in one.files}
            rows = [[name, file.verdict, size_text(file.size)] for name, file in files.items()]
            title = f"{each.name}, set {one.number}, {one.published}, {state}, stack {one.stack}"
            print(printable(f"{title}\n{table(rows)}"))


def _change(index: Path, tree: str | None, which: str | None, reason: str | None) -> None:
    from blackwheel.index import admin

    change = admin.set_yanked(index, tree, which, reason)
    verb = "Brought back" if reason is None else "Yanked"
    what = f"set {', '.join(map(str, change.numbers))}" if change.numbers else which
    print(printable(f"{verb} {what} of {change.tree.name}."))
    for stack, current in change.currents.items():
        if current is None:
            print("No set is current now.")
        else:
            print(f"Set {current.number} is current. Install with:")
            print(change.tree.install_command(stack) + " --force-reinstall" * change.same_versions)


@app.command()
def yank(
    which: Which = None,
    index: IndexDir = DEFAULT_INDEX,
    tree: TreeName = None,
    reason: Annotated[str, typer.Option(help="Shown by installers.")] = "",
) -> None:
    """Roll a whole set back. Its files stay."""
    _change(index, tree, which, reason or "rolled back")


@app.command()
def unyank(which: Which = None, index: IndexDir = DEFAULT_INDEX, tree: TreeName = None) -> None:
    """Bring a yanked set back."""
    _change(index, tree, which, None)


@app.command()
def prune(
    index: IndexDir = DEFAULT_INDEX,
    tree: TreeName = None,
    keep: Annotated[int, typer.Option(min=1, metavar="N", help="Sets to keep of a stack.")] = 1,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Delete the sets that are older than the current one."""
    from blackwheel.index import admin

    planned = admin.plan_pruning(index, tree, keep)
    if not planned:
        print("Nothing to prune.")
        return
    for each in planned:
        print(f"{each.tree.name}: set {', '.join(map(str, each.sets))}")
        print(table([[name, size_text(size)] for name, size in each.wheels.items()]), flush=True)
    if not yes:
        print("Delete these? [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            print("Nothing was deleted. Answer yes, or give --yes.")
            raise typer.Exit(1)
    for each in planned:
        admin.prune(each, keep)
    print(f"Freed {size_text(sum(sum(each.wheels.values()) for each in planned))}.")


@app.command()
def verify(index: IndexDir = DEFAULT_INDEX, tree: TreeName = None) -> None:
    """Find missing or changed files."""
    from blackwheel.index import admin

    count, problems = admin.verify(index, tree)
    print(printable("\n".join(problems)) or f"The index is whole: {counted(count, 'wheel')}.")
    if problems:
        raise typer.Exit(1)


@app.command()
def sync(
    destinations: Annotated[list[str], typer.Argument(help="Folders, or HOST:PATH for rsync.")],
    index: IndexDir = DEFAULT_INDEX,
) -> None:
    """Copy the index to a folder or to other machines."""
    from blackwheel.index import sync

    if not all(destinations):
        raise InputError("A destination is empty.", "Give a folder, or HOST:PATH.")
    for destination in destinations:
        sync.sync(index, destination)
        print(f"Copied to {destination}.")


@app.command()
def serve(
    index: IndexDir = DEFAULT_INDEX,
    host: Annotated[str, typer.Option(help="0.0.0.0 opens it to the network.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
) -> None:
    """Serve the index over HTTP, read-only."""
    from blackwheel.index import admin, serve

    trees = admin.existing_trees(index)
    listener, url = serve.listen(host, port)
    print(f"Serving {index} at {url}/")
    base = serve.client_url(listener, url)
    for tree in trees:
        with suppress(InputError):  # the front page names a damaged tree
            print(*(tree.install_command(stack, base) for stack in tree.read().stacks), sep="\n")
    sys.stdout.flush()
    if base != url:
        say("for another machine's commands, open this server's front page from there")
    serve.serve(index, listener)

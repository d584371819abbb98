"""Which tree a set of wheels belongs in. A tree's name says its CUDA and its GPUs."""

import re
from collections.abc import Sequence
from pathlib import Path

from blackwheel.audit.gate import Admitted
from blackwheel.cuda.arch import Arch
from blackwheel.errors import InputError
from blackwheel.index.tree import Tree, trees

_TARGET = r"sm\d{2,3}[af]?(?:\.sm\d{2,3}[af]?)*"


def gpus_of(name: str) -> list[Arch]:
    """Empty for a name of the user's own, such as `team/tools`."""
    target = name.partition("/")[2]
    numbers = re.findall(r"\d+", target) if re.fullmatch(_TARGET, target) else []
    return sorted({Arch.from_number(int(number), "") for number in numbers})


def _named(root: Path, name: str, gpus: Sequence[Arch]) -> Tree:
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
        raise InputError(f"{name!r} is not a tree's name.", "Write it as cu130/sm120a.")
    if unjudged := [gpu for gpu in gpus_of(name) if gpu not in gpus]:
        raise InputError(
            f"The tree {name} is for {unjudged[0]}, and the wheels were judged for "
            f"{', '.join(map(str, gpus))}.",
            "Leave out --gpu to judge them for the tree, or --tree to choose one by the GPU.",
        )
    return Tree(root, name)


def tree_for(
    root: Path, wheels: Sequence[Admitted], gpus: Sequence[Arch], name: str | None = None
) -> Tree:
    """By the label of a build, or by the wheels' CUDA and the GPUs."""
    if name is not None:
        return _named(root, name, gpus)
    target = ".".join(gpu.label for gpu in sorted(gpus))
    names = set()
    for wheel in wheels:
        label = re.search(rf"\+(cu\d+)\.({_TARGET})(\.torch\d+\.\d+\.\d+)?[.-]", wheel.path.name)
        if label and gpus_of(f"/{label[2]}") == sorted(gpus):
            names.add(f"{label[1]}{label[3] or ''}/{label[2]}")
        elif cuda := wheel.audits[0]["wheels"][0]["cuda"]:
            names.add(f"cu{cuda.replace('.', '')}/{target}")
    if not names:  # no GPU code: the one tree of these GPUs, if there is one
        names = {tree.name for tree in trees(root) if gpus_of(tree.name) == sorted(gpus)}
    if len(names) != 1:
        raise InputError(
            f"These wheels do not name one tree ({', '.join(sorted(names)) or 'none fits'}).",
            f"Use `blackwheel publish` with --tree, such as --tree cu130/{target}.",
        )
    return Tree(root, names.pop())

"""The shape that every stage has."""

import ast
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

import blackwheel
from blackwheel.system import files

_ROOT = Path(blackwheel.__file__).parent.parent


@dataclasses.dataclass(frozen=True)
class Limits:
    """How fast a stage may go. No result depends on it."""

    jobs: int
    memory: int | None


@dataclasses.dataclass(frozen=True)
class Stage:
    """A field with `compare=False` changes how fast or where the work is done, and not its result.

    Where our own code makes the result, the code that the stage imports is an input too.
    """

    runs_our_code: ClassVar[bool] = False

    @functools.cached_property
    def key(self) -> str:
        code = code_digest(type(self).__module__) if self.runs_our_code else None
        return files.digest(type(self).__name__, _fields(self), code)


def _fields(value: object) -> object:
    assert dataclasses.is_dataclass(value)
    return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value) if f.compare}


def _plain(value: object) -> object:
    if isinstance(value, Stage):
        return value.key
    if dataclasses.is_dataclass(value):
        return _fields(value)
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if isinstance(value, Mapping):
        return [(str(key), _plain(each)) for key, each in value.items()]
    return list(map(_plain, value)) if isinstance(value, tuple | list) else value


def _file_of(module: str) -> Path | None:
    base = _ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, (base.with_suffix(".py"), base / "__init__.py")), None)


@functools.cache
def _imports(path: Path) -> set[Path]:
    names = [
        name
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("blackwheel")
        for name in (str(node.module), *(f"{node.module}.{each.name}" for each in node.names))
    ]
    return set(filter(None, map(_file_of, names)))


def code_files(module: str) -> list[Path]:
    """A module's file, and those of all that it imports from Blackwheel."""
    found, new = set[Path](), set(filter(None, [_file_of(module)]))
    while new:
        found |= new
        new = {each for path in new for each in _imports(path)} - found
    return sorted(found)


def code_digest(module: str) -> str:
    return files.digest([files.sha256_file(path) for path in code_files(module)])

"""Whose code failed, by the paths and the traceback that lead up to a line of a log."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_PACKAGE = re.compile(r"(?:(/[^\s\"':]*?)/lib(?:64)?/python3[\d.]*)?/\w+-packages/(\w+)/([\w./-]*)")
_FRAME = re.compile(r'File "([^"]+)", line \d+.*\n(?!.*File ")(.*)|File "([^"]+)", line \d+')
# These parts of torch only pass a call on, or report what an earlier kernel did.
_RELAYS = re.compile(
    r"_ops|_library|_dynamo|_inductor|_compile|autograd|utils|cuda|nn/modules/module"
)
_TORCH_CALL = re.compile(r"\btorch\.(zeros|ones|full|arange|randn?|cat)(_like)?\(")


@dataclass(frozen=True)
class Blame:
    project: str = ""
    environment: str = ""


def _marked(text: str, marks: Mapping[str, re.Pattern[str]]) -> str:
    return next((project for project, pattern in marks.items() if pattern.search(text)), "")


def _owner(text: str, marks: Mapping[str, re.Pattern[str]]) -> str:
    found = _PACKAGE.search(text)
    if found and found[2] == "torch" and _RELAYS.match(found[3]):
        return ""
    if found:
        return _marked(f"/{found[2]}/", marks) or found[2].replace("_", "-").lower()
    return _marked(text, marks)


def blame(before: str, line: str, marks: Mapping[str, re.Pattern[str]]) -> Blame:
    """The line itself comes first, and then the innermost frame. `marks` tell known packages."""
    roots = [found[1] for found in _PACKAGE.finditer(f"{before}\n{line}") if found[1]]
    environment = roots[-1] if roots else ""
    if project := _owner(line, marks):
        return Blame(project, environment)
    traceback = before.rpartition("Traceback (most recent call last)")[2]
    for path, call, bare in reversed(_FRAME.findall(traceback)):
        if project := "torch" if _TORCH_CALL.search(call) else _owner(path or bare, marks):
            return Blame(project, environment)
    return Blame(_marked("\n".join(before.splitlines()[-3:]), marks), environment)

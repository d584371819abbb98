"""The patch stage. A hunk may have moved, but its lines must match exactly: there is no fuzz."""

from collections.abc import Iterable, Iterator, Sequence
from enum import StrEnum
from pathlib import Path

from unidiff.errors import UnidiffParseError
from unidiff.patch import Hunk, PatchedFile, PatchSet

from blackwheel.errors import InputError, RefusedError
from blackwheel.tools.config import read_text
from blackwheel.tools.unpack import is_inside

_NO_FILE = "/dev/null"


class Fit(StrEnum):
    APPLIES = "applies"
    UPSTREAM = "is already upstream"
    NEEDS_WORK = "needs work"


class _MismatchError(Exception):
    pass


def summary(patch: Path) -> str:
    """The first line of the header, which says what the patch is for."""
    first = read_text(patch).lstrip().partition("\n")[0].strip()
    return "" if first.startswith(("--- ", "diff ", "Index: ")) else first


def _parse(patch: Path) -> PatchSet:
    text = read_text(patch)
    if text.count("\r\n") == text.count("\n"):  # an editor changed every line end
        text = text.replace("\r\n", "\n")
    try:
        parsed = PatchSet(text if text.endswith("\n") else text + "\n")
    except UnidiffParseError as error:
        raise InputError(f"{patch} is not a unified diff: {error}", "Make it anew.") from error
    if not parsed or any(file.is_binary_file or not len(file) for file in parsed):
        raise InputError(f"{patch} must hold changes to text, and only those.", "Use `git diff`.")
    return parsed


def _sides(hunk: Hunk) -> tuple[list[str], list[str]]:
    old: list[str] = []
    new: list[str] = []
    touched: list[list[str]] = []
    for line in hunk:
        if line.line_type == "\\":  # no newline at the end of the line before
            for side in touched:
                side[-1] = side[-1].removesuffix("\n")
            continue
        touched = {" ": [old, new], "-": [old], "+": [new]}.get(line.line_type, [])
        for side in touched:
            side.append(line.value)
    return old, new


def _position(lines: Sequence[str], old: list[str], expected: int, first: int) -> int | None:
    starts = range(first, len(lines) - len(old) + 1)
    found = (
        at for at in starts if not old or (lines[at] == old[0] and lines[at : at + len(old)] == old)
    )
    return min(found, key=lambda at: abs(at - expected), default=None)


def _results(
    patch: Path, changed: Iterable[PatchedFile], root: Path, reverse: bool = False
) -> Iterator[tuple[Path, str | None]]:
    """Each file's new text, or None if it goes."""
    for file in changed:
        before, after = (file.source_file, file.target_file)[:: -1 if reverse else 1]
        name = (before if after == _NO_FILE else after).partition("/")[2]
        path = root / name
        if not is_inside(name) or not path.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{patch} names {name!r}, outside the source.", "Use a/ and b/ paths.")
        if path.is_file() == (before == _NO_FILE):
            raise _MismatchError(f"{name} {'exists already' if path.is_file() else 'is missing'}")
        data = path.read_bytes() if path.is_file() else b""
        *whole, last = data.decode(errors="surrogateescape").split("\n")
        lines = [line + "\n" for line in whole] + ([last] if last else [])
        shift = done = 0
        for number, hunk in enumerate(file, 1):
            old, new = _sides(hunk)[:: -1 if reverse else 1]
            stated = (hunk.target_start if reverse else hunk.source_start) - bool(old)
            at = _position(lines, old, stated + shift, done)
            if at is None:
                raise _MismatchError(f"hunk {number} does not match {name}")
            lines[at : at + len(old)] = new
            shift, done = at - stated + len(new) - len(old), at + len(new)
        yield path, None if after == _NO_FILE else "".join(lines)


def apply(patch: Path, root: Path) -> None:
    """Apply all of the patch or none of it."""
    _apply(patch, _parse(patch), root)


def _python_files(patch: Path) -> list[PatchedFile]:
    return [file for file in _parse(patch) if file.path.endswith(".py") and "/" in file.path]


def python_changes(patch: Path) -> str:
    """What the patch does to Python files in folders, as text."""
    return "".join(map(str, _python_files(patch)))


def apply_to_installed(patch: Path, site: Path) -> None:
    """Apply the part that changes installed Python packages."""
    _apply(patch, [f for f in _python_files(patch) if (site / f.path).parent.is_dir()], site)


def _apply(patch: Path, changed: Iterable[PatchedFile], root: Path) -> None:
    try:
        results = list(_results(patch, changed, root))
    except _MismatchError as error:
        raise RefusedError(
            f"The patch {patch.name} does not apply: {error}.",
            f"Mend it against {root}, or leave it out with --skip-patch {patch.stem}.",
        ) from error
    for path, text in results:
        mode = path.stat().st_mode if path.exists() else 0o644
        path.unlink(missing_ok=True)  # an installed file is a hard link into uv's cache
        if text is not None:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(text.encode(errors="surrogateescape"))
            path.chmod(mode)


def fit(patch: Path, root: Path) -> tuple[Fit, str]:
    """How a patch stands to a source, and why it does not apply. Nothing is changed."""
    reason = ""
    for reverse, answer in ((True, Fit.UPSTREAM), (False, Fit.APPLIES)):
        try:
            list(_results(patch, _parse(patch), root, reverse))
        except _MismatchError as error:
            reason = str(error)
        else:
            return answer, ""
    return Fit.NEEDS_WORK, reason

"""Adds a set of admitted wheels to a tree: all of them or none."""

import hashlib
import json
import re
import shutil
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from email.parser import BytesHeaderParser
from pathlib import Path

from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from blackwheel.audit.gate import Admitted
from blackwheel.cuda.arch import Arch
from blackwheel.errors import InputError, RefusedError
from blackwheel.index.manifest import File, Manifest, WheelSet
from blackwheel.index.tree import Tree, trees, writing
from blackwheel.tools import files
from blackwheel.wheels import provenance, repack
from blackwheel.wheels.archive import Wheel


def publish(
    tree: Tree,
    wheels: Sequence[Admitted],
    pins: Mapping[str, str] | None = None,
    *,
    rebuilt: bool = False,
) -> tuple[WheelSet, bool]:
    """Return the current set, and whether it is new.

    The new set is the current one with these wheels put in. A taken name is refused,
    unless the wheels are `rebuilt` by us: then they get the next build tag.
    """
    with writing(tree.root):
        manifest = tree.read()
        known = [_known_as(manifest, wheel, rebuilt) for wheel in wheels]
        yanked = manifest.yanked()
        if all(known) and (again := next((name for name in known if name in yanked), None)):
            raise RefusedError(
                f"{again} is already in the index, and was yanked ({yanked[again]}).",
                "Change an input, or bring it back with `blackwheel index unyank`.",
            )
        before = manifest.current
        if before and all(known) and not rebuilt:
            return before, False
        for wheel in wheels:
            _refuse_a_rival(manifest, wheel.path.name)
        for partial in tree.file("").glob(".*.partial"):
            partial.unlink()

        names = [
            name or _store(tree, manifest, wheel, rebuilt)
            for name, wheel in zip(known, wheels, strict=True)
        ]
        added = [manifest.files[name] for name in names]
        for file in added:
            if any(file is not other and file.replaces(other) for other in added):
                raise InputError(f"The set has {file.project} twice.", "Publish one at a time.")
        kept = [
            name
            for name in (before.files if before else ())
            if not any(file.replaces(manifest.files[name]) for file in added)
        ]
        new = WheelSet(
            number=max((each.number for each in manifest.sets), default=0) + 1,
            published=datetime.now(UTC).isoformat(timespec="seconds"),
            files=sorted({*kept, *names}),
            pins={**(before.pins if before else {}), **(pins or {})},
        )
        if before and all(known) and (before.files, before.pins) == (new.files, new.pins):
            return before, False
        manifest.sets.append(new)
        tree.commit(manifest)
        return new, True


def tree_for(
    root: Path, wheels: Sequence[Admitted], gpus: Sequence[Arch], name: str | None = None
) -> Tree:
    """The tree for these wheels: by the label of a build, or by their CUDA and the GPUs."""
    if name is not None:
        if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name, re.ASCII):
            raise InputError(f"{name!r} is not a tree's name.", "Write it as cu130/sm120a.")
        return Tree(root, name)
    target = ".".join(gpu.label for gpu in sorted(gpus))
    names = set()
    for wheel in wheels:
        label = re.search(r"\+(cu\d+)\.(sm[\w.]+)-", wheel.path.name)
        if label and re.sub(r"(?<=\d)[af]", "", label[2]) == target:
            names.add(f"{label[1]}/{label[2]}")
        elif cuda := wheel.audits[0]["wheels"][0]["cuda"]:
            names.add(f"cu{cuda.replace('.', '')}/{target}")
    if not names:  # no GPU code: the one tree of these GPUs, if there is one
        known = (tree.name for tree in trees(root))
        names = {n for n in known if re.sub(r"(?<=\d)[af]", "", n).endswith(f"/{target}")}
    if len(names) != 1:
        raise InputError(
            f"These wheels do not name one tree ({', '.join(sorted(names)) or 'none fits'}).",
            f"Use `blackwheel publish` with --tree, such as --tree cu130/{target}.",
        )
    return Tree(root, names.pop())


def _identity(name: str) -> tuple[str, str, int, str]:
    """The project, version, build number and tags of a wheel's name."""
    try:
        project, version, build, _ = parse_wheel_filename(name)
    except InvalidWheelFilename as error:
        raise InputError(f"{error}.", "Give the file its original name.") from error
    tag = "-".join(name.removesuffix(".whl").split("-")[-3:])
    return project, str(version), build[0] if build else 0, tag


def _builds(manifest: Manifest, name: str) -> dict[str, File]:
    """The files that differ from this name by their build tag at most, oldest first."""
    project, version, _, tag = _identity(name)
    same = (
        (other, file)
        for other, file in manifest.files.items()
        if (file.project, file.version, file.tag) == (project, version, tag)
    )
    return dict(sorted(same, key=lambda item: item[1].build))


def _refuse_a_rival(manifest: Manifest, name: str) -> None:
    """Installers rank a manylinux tag before a build tag, so the older wheel could win."""

    def platform(tag: str) -> str:
        return re.sub(r"manylinux_\d+_\d+", "linux", tag)

    project, version, _, tag = _identity(name)
    yanked = manifest.yanked()
    for other, file in manifest.present.items():
        same = (file.project, file.version, platform(file.tag)) == (project, version, platform(tag))
        if same and file.tag != tag and other not in yanked:
            raise RefusedError(
                f"Installers could take {other}, which is in the index, for {name}.",
                "Give another --index, or yank that wheel first.",
            )


def _known_as(manifest: Manifest, wheel: Admitted, rebuilt: bool) -> str | None:
    """The name under which these bytes are published already."""
    name = wheel.path.name
    if not rebuilt:
        taken = manifest.files.get(name)
        if taken and taken.sha256 != wheel.sha256:
            raise RefusedError(
                f"{name} is already in the index, with other bytes.",
                "A published file never changes. Give the wheel a new version or build tag.",
            )
        return name if taken and not taken.pruned else None
    # Installers take the highest build tag, so a match below a live one does not count.
    yanked = manifest.yanked()
    for other, file in reversed(_builds(manifest, name).items()):
        if file.built_as == wheel.sha256 and not file.pruned:
            return other
        if other not in yanked and not file.pruned:
            break
    return None


def _store(tree: Tree, manifest: Manifest, admitted: Admitted, rebuilt: bool) -> str:
    target = tree.file(admitted.path.name)
    project, version, build, tag = _identity(target.name)
    earlier = _builds(manifest, target.name) if rebuilt else {}
    with Wheel(admitted.path) as wheel:
        metadata = wheel.read(f"{wheel.dist_info}/METADATA")
        record = provenance.read(wheel)
        if (canonicalize_name(wheel.project), Version(wheel.version)) != (
            project,
            Version(version),
        ):
            raise InputError(
                f"{target.name} holds {wheel.project} {wheel.version}.",
                "Give the file its original name.",
            )
        if earlier:
            build = max(file.build for file in earlier.values()) + 1
            target = repack.rewrite(wheel, target.parent, {}, build=build)
        else:
            with files.replacing(target) as partial:
                shutil.copyfile(admitted.path, partial)
    sha256 = files.sha256_file(target)
    if (files.sha256_file(admitted.path) if earlier else sha256) != admitted.sha256:
        raise RefusedError(f"{admitted.path} changed after its audit.", "Publish it again.")

    audits = admitted.audits
    audit = json.dumps(
        audits[0] if len(audits) == 1 else {"schema": 1, "reports": audits}, indent=1
    )
    files.write_atomic(tree.file(f"{target.name}.metadata"), metadata)
    files.write_atomic(tree.file(f"{target.name}.audit.json"), audit)
    fields = BytesHeaderParser().parsebytes(metadata)
    drivers = [each["wheels"][0]["oldest_driver"] for each in audits]
    manifest.files[target.name] = File(
        project=project,
        version=version,
        tag=tag,
        build=build,
        sha256=sha256,
        built_as=admitted.sha256,
        size=target.stat().st_size,
        metadata_sha256=hashlib.sha256(metadata).hexdigest(),
        audit_sha256=hashlib.sha256(audit.encode()).hexdigest(),
        requires_python=str(fields.get("Requires-Python", "")) or None,
        summary=str(fields.get("Summary", "")),
        verdict=admitted.verdict,
        gpus=[each["gpu"] for each in audits],
        oldest_driver=max(filter(None, drivers), default=None),
        patches=[str(patch["name"]) for patch in record.get("patches", ())],
    )
    return target.name

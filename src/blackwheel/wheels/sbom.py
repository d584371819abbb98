"""A provenance record as a CycloneDX bill of materials (PEP 770)."""

from collections.abc import Iterator
from typing import Any
from uuid import NAMESPACE_OID, uuid5

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentScope, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL

from blackwheel import __version__
from blackwheel.system.files import digest
from blackwheel.wheels.provenance import Provenance

NAME = "sboms/blackwheel.cdx.json"
_BUILD_ONLY = ComponentScope.EXCLUDED


def _part(role: str, name: str, sha256: str | None = None, **fields: Any) -> Component:
    return Component(
        name=name,
        bom_ref=f"{role}:{name}:{sha256 or fields.get('version')}",
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=sha256)] if sha256 else [],
        properties=[Property(name="blackwheel:role", value=role)],
        **fields,
    )


def _package(
    role: str, name: str, version: str, sha256: str | None = None, **more: Any
) -> Component:
    purl = PackageURL("pypi", name=name, version=version)
    return _part(role, name, sha256, version=version, purl=purl, **more)


def _parts(record: Provenance) -> Iterator[Component]:
    file, program = ComponentType.FILE, ComponentType.APPLICATION
    if source := record.source:
        commit = source.commit and f"git commit {source.commit}"
        yield _package("source", source.name, source.version, source.sha256, description=commit)
    for lender in record.borrowed:
        yield _package("borrowed", lender.name, lender.version, lender.sha256)
    for patch in record.patches:
        yield _part("patch", patch.name, patch.sha256, type=file, description=patch.summary)
    if upstream := record.upstream:
        yield _part("prebuilt", upstream.name, upstream.sha256, type=file)
    tools = record.toolchain
    for name, version in (("nvcc", tools.nvcc), ("gcc", tools.gcc)) if tools else ():
        if version:
            yield _part("compiler", name, version=version, type=program, scope=_BUILD_ONLY)
    for pin in record.environment:
        name, _, version = pin.partition("==")
        yield _package("build-environment", name, version, scope=_BUILD_ONLY)
    for step in record.retargeted:
        yield _part("retargeted", step.input.name, step.input.sha256, type=file)
        for version in {each for library in step.libraries.values() for each in library.ptxas}:
            yield _part("compiler", "ptxas", version=version, type=program, scope=_BUILD_ONLY)


def render(name: str, version: str, record: Provenance) -> bytes:
    """With no date and no random serial number, so that a rebuild gives the same bytes."""
    parts = list(_parts(record))
    serial = uuid5(NAMESPACE_OID, digest(name, version, record.as_json()))
    bom = Bom(components=parts, serial_number=serial)
    bom.metadata.timestamp = None  # type: ignore[assignment]
    bom.metadata.component = root = _package("wheel", name, version)
    bom.metadata.tools.components.add(
        _part("tool", "blackwheel", version=__version__, type=ComponentType.APPLICATION)
    )
    bom.register_dependency(root, parts)
    return JsonV1Dot6(bom).output_as_string(indent=1).encode()

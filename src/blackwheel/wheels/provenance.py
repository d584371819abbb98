"""The record, inside a wheel, of how Blackwheel made it."""

import json
from typing import Any

from blackwheel import __version__
from blackwheel.errors import DamagedError
from blackwheel.wheels.archive import Wheel

NAME = "blackwheel.json"


def read(wheel: Wheel) -> dict[str, Any]:
    """Empty for a wheel that Blackwheel has not touched."""
    name = f"{wheel.dist_info}/{NAME}"
    if name not in wheel.members:
        return {}
    try:
        record = json.loads(wheel.read(name))
    except ValueError:
        record = None
    if not isinstance(record, dict):
        raise DamagedError(f"{wheel.path.name}: {NAME} is not a JSON object")
    return record


def metadata_files(name: str, version: str, record: dict[str, Any]) -> dict[str, bytes]:
    """The files to put below `.dist-info`. They hold no date and no path of the builder."""
    from blackwheel.wheels import sbom

    record = record | {"format": 1, "blackwheel": __version__}
    return {
        NAME: json.dumps(record, indent=1, sort_keys=True).encode() + b"\n",
        sbom.NAME: sbom.render(name, version, record),
    }

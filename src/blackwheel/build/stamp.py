"""A stage's wheel, kept with the key of all the inputs that made it."""

import json
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from blackwheel.tools import files


@dataclass(frozen=True)
class Product:
    path: Path
    sha256: str
    notes: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Stamp:
    """Written last, and only after the wheel is on disk. Without it, nothing is trusted."""

    folder: Path
    key: str

    def read(self) -> Product | None:
        with suppress(OSError, ValueError, KeyError, TypeError):
            data = json.loads((self.folder / "stamp.json").read_bytes())
            path = self.folder / data["file"]
            if data["key"] == self.key and data["state"] == _state(path):
                return Product(path, data["sha256"], data["notes"])
        return None

    def keep(self, wheel: Path, notes: dict[str, Any] | None = None) -> Product:
        """Move the wheel here, in the place of any older one."""
        path = files.fresh_dir(self.folder) / wheel.name
        wheel.replace(path)
        files.sync(path)
        product = Product(path, files.sha256_file(path), notes or {})
        stamp = {"format": 1, "key": self.key, "file": path.name, "state": _state(path)}
        stamp |= {"sha256": product.sha256, "notes": product.notes}
        files.write_json(self.folder / "stamp.json", stamp)
        return product


def _state(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]

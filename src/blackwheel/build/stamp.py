"""A stage's wheel, kept with the key of all the inputs that made it."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from blackwheel.system import files
from blackwheel.system.config import Stored


@dataclass(frozen=True)
class Product:
    path: Path
    sha256: str


class _StampFile(Stored):
    format: int = 1
    key: str
    file: str
    state: tuple[int, int]
    sha256: str


@dataclass(frozen=True)
class Stamp:
    """Written last, and only after the wheel is on disk. Without it, nothing is trusted."""

    folder: Path
    key: str

    def read(self) -> Product | None:
        with suppress(OSError, ValueError):
            stamp = _StampFile.model_validate_json((self.folder / "stamp.json").read_bytes())
            path = self.folder / stamp.file
            if stamp.key == self.key and stamp.state == _state(path):
                return Product(path, stamp.sha256)
        return None

    def keep(self, wheel: Path) -> Product:
        """Move the wheel here, in the place of any older one."""
        path = files.fresh_dir(self.folder) / wheel.name
        wheel.replace(path)
        files.sync(path)
        sha256 = files.sha256_file(path)
        stamp = _StampFile(key=self.key, file=path.name, state=_state(path), sha256=sha256)
        files.write_atomic(self.folder / "stamp.json", stamp.model_dump_json(indent=1))
        return Product(path, sha256)


def _state(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns

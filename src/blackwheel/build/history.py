"""Each file's compile time and peak memory: the recipe's figures, then this machine's."""

import json
from contextlib import suppress
from pathlib import Path

from blackwheel.system import files
from blackwheel.system.home import home
from blackwheel.system.schedule import Outcome

_MARGIN = 1.1
_UNKNOWN_CUDA, _UNKNOWN_HOST = (60.0, 2048.0), (10.0, 512.0)


def _read(path: Path) -> dict[str, tuple[float, float]]:
    """These are only guesses, so an unreadable file counts as an empty one."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        rows = json.loads(path.read_bytes())["files"]
        return {name: (float(row["seconds"]), float(row["mib"])) for name, row in rows.items()}
    return {}


class History:
    def __init__(self, recipe: str, shipped: Path | None) -> None:
        self._path = home() / "history" / f"{recipe}.json"
        self._first_guess = _read(shipped) if shipped else {}
        self._measured = _read(self._path)

    def guess(self, name: str, is_cuda: bool) -> tuple[float, int]:
        """Seconds and bytes."""
        seconds, mib = (
            self._measured.get(name)
            or self._first_guess.get(name)
            or (_UNKNOWN_CUDA if is_cuda else _UNKNOWN_HOST)
        )
        return max(seconds, 0.1), int(mib * _MARGIN * 2**20)

    def note(self, name: str, outcome: Outcome) -> None:
        self._measured = _read(self._path)
        self._measured[name] = round(outcome.cpu, 1), round(outcome.memory / 2**20)
        rows = {key: {"seconds": s, "mib": m} for key, (s, m) in sorted(self._measured.items())}
        files.write_json(self._path, {"format": 1, "files": rows})

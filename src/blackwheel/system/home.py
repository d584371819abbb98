"""Where Blackwheel keeps its state, and the data that it ships."""

import os
from pathlib import Path

import platformdirs

from blackwheel.errors import InputError

_PACKAGE = Path(__file__).resolve().parents[1]


def home() -> Path:
    try:
        chosen = os.environ.get("BLACKWHEEL_HOME") or platformdirs.user_cache_dir("blackwheel")
        return Path(chosen).expanduser().resolve()
    except RuntimeError as error:
        raise InputError(
            "This user has no home folder, so there is no place for the cache directory.",
            "Set BLACKWHEEL_HOME or HOME to a folder that it can write to.",
        ) from error


def shipped(name: str) -> Path:
    """`build_recipes` or `patches`: of the checkout if this is one, else of the package."""
    root = _PACKAGE.parents[1]
    in_checkout = _PACKAGE.parent.name == "src" and (root / name).is_dir()
    return root / name if in_checkout else _PACKAGE / "shipped" / name

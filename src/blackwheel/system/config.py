"""Reads TOML files that users type, into frozen models that refuse unknown keys."""

import difflib
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

import webencodings
from pydantic import BaseModel, ConfigDict, StringConstraints, ValidationError

from blackwheel.errors import InputError

Sha256 = Annotated[str, StringConstraints(pattern=r"^[0-9a-fA-F]{64}$", to_lower=True)]
Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9_][A-Za-z0-9._+-]*$")]


class Model(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class Stored(BaseModel):
    """A file that Blackwheel writes. Keys that a later release adds are kept."""

    model_config = ConfigDict(extra="allow")


M = TypeVar("M", bound=Model)


def read_text(path: Path) -> str:
    """A text file as editors save it: UTF-8, or whatever its byte order mark says."""
    try:
        return webencodings.decode(path.read_bytes(), webencodings.UTF8, "strict")[0]
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.", "Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text.", "Save it as UTF-8.") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Fix that line.") from error


def load(path: Path, model: type[M]) -> M:
    return validate(path, read_toml(path), model)


def validate(path: Path, data: dict[str, Any], model: type[M]) -> M:
    if isinstance(data.get("format"), int) and data["format"] > 1:
        raise InputError(
            f"{path} has format {data['format']}, and this Blackwheel reads format 1.",
            "Upgrade Blackwheel.",
        )
    try:
        return model.model_validate(data)
    except ValidationError as error:
        # A misspelt key is reported twice, as missing and as unknown. The second helps more.
        first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        where = first["loc"]
        key = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in where).lstrip(".")
        if first["type"] == "extra_forbidden":
            nearest = closest(str(where[-1]), _keys_at(model, where[:-1]))
            raise InputError(f"{path}: unknown key {key}.", f"Did you mean {nearest}?") from error
        problem = first["msg"].removeprefix("Value error, ")
        raise InputError(
            f"{path}: {key + ': ' if key else ''}{problem}.", "Fix that value."
        ) from error


def closest(word: str, choices: list[str]) -> str:
    return difflib.get_close_matches(word.lower(), choices, n=1, cutoff=0)[0]


def _keys_at(model: type[Model], where: tuple[int | str, ...]) -> list[str]:
    for part in where:
        if isinstance(part, str) and part in model.model_fields:
            model = _model_in(model.model_fields[part].annotation) or model
    return list(model.model_fields)


def _model_in(annotation: Any) -> type[Model] | None:
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)

"""Explains a crash or a failed build from its log, in bounded memory."""

import gzip
import io
import re
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import webencodings
from pydantic import Field

from blackwheel import packages
from blackwheel.cuda.arch import Arch
from blackwheel.errors import DamagedError
from blackwheel.system import config

_CHUNK = 1 << 22
_OVERLAP = 4096
_COLOUR = re.compile(rb"(?:\x1b|#033|\\u001b)\[[\d;?]*[A-Za-z]")
_GB10 = (b"GB10", b"sm_121")


class Rule(config.Model):
    code: str
    any: tuple[str, ...]
    context: tuple[str, ...] = Field((), alias="with")
    detail: re.Pattern[str] | None = None
    gpu: str | None = None
    cause: str
    next: str
    advice: str = ""


class _Rules(config.Model):
    format: Literal[1]
    rules: tuple[Rule, ...]


@dataclass(frozen=True)
class Diagnosis:
    code: str
    line: int
    evidence: str
    cause: str
    next: str
    advice: str


def _chunks(stream: io.BufferedReader) -> Iterator[bytes]:
    """The log as UTF-8, from plain text, gzip or PowerShell's UTF-16."""
    source = gzip.GzipFile(fileobj=stream) if stream.peek(2)[:2] == b"\x1f\x8b" else stream
    try:
        chunks = iter(lambda: source.read(_CHUNK), b"")
        for text in webencodings.iter_decode(chunks, webencodings.UTF8)[0]:
            yield str(text).encode()
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DamagedError(f"the log does not unpack: {error}") from error


def _windows(stream: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    """Overlapping stretches without colour codes, each with the number of its first line."""
    line, tail = 1, b""
    for chunk in _chunks(stream):
        text = tail + chunk
        if b"\x1b" in text or b"#033" in text or b"\\u001b" in text:
            text = _COLOUR.sub(b"", text)
        yield line, text
        tail = text[-_OVERLAP:]
        line += text.count(b"\n") - tail.count(b"\n")


def _first(rule: Rule, text: bytes) -> tuple[int, str, tuple[str, ...]] | None:
    """The place, the words around it and the detail's groups of the rule's first match."""
    found = []
    for needle in map(str.encode, rule.any):
        at = -1
        while (at := text.find(needle, at + 1)) >= 0:
            before = re.split(rb"[\r\n]", text[max(at - 200, 0) : at])[-1]
            line = before + re.split(rb"[\r\n]", text[at : at + 400])[0]
            words = line.decode(errors="replace").strip()
            match = rule.detail and rule.detail.search(words)
            if match or not rule.detail:
                found.append((at, words, match.groups() if match else ()))
                break
    return min(found, default=None)


def explain(stream: io.BufferedReader, gpu: Arch | None, installed: str | None) -> list[Diagnosis]:
    """Each known fault once, in the log's order. With no GPU given, the log may name it."""
    paths = (*packages.LOG_RULES, Path(__file__).with_name("rules.toml"))
    rules = [rule for path in paths for rule in config.load(path, _Rules).rules]
    hits: dict[Rule, tuple[int, str, tuple[str, ...]]] = {}
    unseen = {word.encode() for rule in rules for word in rule.context} | set(_GB10)
    version = None
    for first_line, text in _windows(stream):
        unseen = {word for word in unseen if word not in text}
        version = version or _engine_version(text)
        for rule in rules:
            if rule not in hits and (hit := _first(rule, text)):
                hits[rule] = (first_line + text.count(b"\n", 0, hit[0]), *hit[1:])

    assumed = gpu or (Arch(12, 0) if unseen.issuperset(_GB10) else Arch(12, 1))
    names = {"gpu": str(assumed), "target": assumed.build_flags()}
    names["engine"] = f"{packages.engine.PROJECT}=={version or installed or 'VERSION'}"
    found = []
    for rule, (line, evidence, groups) in hits.items():
        in_context = not rule.context or not unseen.issuperset(map(str.encode, rule.context))
        if in_context and (gpu is None or rule.gpu in (None, gpu.dotted)):
            values = names | {str(number): text for number, text in enumerate(groups, 1)}
            texts = (_fill(text, values) for text in (rule.cause, rule.next, rule.advice))
            found.append(Diagnosis(rule.code, line, evidence, *texts))
    return sorted(found, key=lambda each: each.line)


def _engine_version(text: bytes) -> str | None:
    match = packages.engine.VERSION_IN_LOG.search(text)
    return match[1].decode() if match else None


def _fill(text: str, values: Mapping[str, str]) -> str:
    return re.sub(r"\$(\d|[a-z]+)", lambda match: values[match[1]], text)

"""The JSON record that each run leaves, good or bad."""

import json
import os
import resource
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from blackwheel.build.plan import Plan
from blackwheel.tools import files
from blackwheel.tools.console import say
from blackwheel.tools.home import home
from blackwheel.tools.schedule import Outcome

_MOST_SAMPLES = 1500


def _cpu() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


class Record:
    """Times in `data` are seconds from the start of the run."""

    def __init__(self, plan: Plan) -> None:
        self._start = time.time()
        started = datetime.fromtimestamp(self._start, UTC)
        self.folder = home() / "runs" / f"{started:%Y%m%d-%H%M%S}-{os.getpid()}"
        self.log = self.folder / "build.log"
        self.path = self.folder / "record.json"
        self.report = self.folder / "report.html"
        self.data: dict[str, Any] = {
            "format": 1,
            "recipe": plan.folder.name,
            "target": ";".join(arch.dotted for arch in plan.archs),
            "driver": plan.driver.text,
            "jobs": plan.jobs,
            "started": started.isoformat(timespec="seconds"),
            "status": "running",
            "error": None,
            "install": None,
            "stages": [],
            "packages": {},
            "files": [],
            "memory": [],
            "workers": {},
        }

    def _since(self, moment: float) -> float:
        return round(moment - self._start, 2)

    @contextmanager
    def stage(self, name: str, package: str = "") -> Iterator[None]:
        say(f"{name}: {package}" if package else name)
        start, cpu = time.time(), _cpu()
        try:
            yield
        finally:
            self.data["stages"].append(
                {
                    "stage": name,
                    "package": package,
                    "start": self._since(start),
                    "end": self._since(time.time()),
                    "cpu": round(_cpu() - cpu, 2),
                }
            )

    def add_file(self, package: str, stage: str, outcome: Outcome, cached: bool) -> None:
        self.data["files"].append(
            {
                "package": package,
                "stage": stage,
                "name": outcome.name,
                "start": self._since(outcome.start),
                "end": self._since(outcome.end),
                "cpu": round(outcome.cpu, 2),
                "memory": outcome.memory,
                "cached": cached,
                "retries": outcome.retries,
            }
        )

    def add_memory(self, samples: list[tuple[float, int]]) -> None:
        """Keep the highest sample of each stretch, so that no peak is lost."""
        size = len(samples) // _MOST_SAMPLES + 1
        for at in range(0, len(samples), size):
            moment, used = max(samples[at : at + size], key=lambda sample: sample[1])
            self.data["memory"].append([self._since(moment), used])

    def finish(self, status: str, error: str | None) -> None:
        peaks = [used for _, used in self.data["memory"]]
        self.data |= {
            "status": status,
            "error": error,
            "wall": self._since(time.time()),
            "cpu": round(sum(stage["cpu"] for stage in self.data["stages"]), 2),
            "peak_memory": max(peaks + [file["memory"] for file in self.data["files"]], default=0),
            "changes": list(_changes(self._last_good(), self.data)),
        }
        files.write_json(self.path, self.data)

    def _last_good(self) -> dict[str, Any] | None:
        for path in sorted(self.folder.parent.glob("*/record.json"), reverse=True):
            with suppress(OSError, ValueError, KeyError, TypeError):
                other: dict[str, Any] = json.loads(Path(path).read_bytes())
                same = all(other[key] == self.data[key] for key in ("recipe", "target"))
                if same and other["status"] == "published":
                    return other
        return None


def _changes(before: dict[str, Any] | None, now: dict[str, Any]) -> Iterable[str]:
    if before is None:
        yield "This is the first build of this recipe and target."
        return
    for name, package in now["packages"].items():
        old = before["packages"].get(name)
        if old is None:
            yield f"{name}: new in the set."
            continue
        for key, value in package["inputs"].items():
            was = old["inputs"].get(key)
            if key == "patches":
                old_hashes, hashes = (
                    {p["name"]: p["sha256"] for p in v or ()} for v in (was, value)
                )
                for patch in sorted(old_hashes.keys() | hashes.keys()):
                    if old_hashes.get(patch) != hashes.get(patch):
                        verb = "changed" if patch in old_hashes else "added"
                        yield f"{name}: patch {patch} {verb if patch in hashes else 'removed'}."
            elif was != value:
                yield f"{name}: {key} changed{_difference(was, value)}."
        if package.get("sha256") not in (None, old.get("sha256")):
            yield f"{name}: the wheel is new."


def _difference(was: object, now: object) -> str:
    if isinstance(was, dict) and isinstance(now, dict):
        was, now = ([f"{key} {value}" for key, value in each.items()] for each in (was, now))
    if isinstance(was, list) and isinstance(now, list):
        gone = ", ".join(str(item) for item in was if item not in now) or "nothing"
        came = ", ".join(str(item) for item in now if item not in was) or "nothing"
        return f" from {gone} to {came}"
    return ""

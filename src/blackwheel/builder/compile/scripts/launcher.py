"""Stands before nvcc and the host compilers: python launcher.py FOLDER nvcc|cc|cxx ARGUMENTS...

FOLDER has `settings.json`. Each file's call is noted in `calls/`, each call that failed in
`failed/`, and what was read from outside the build in `read/`. With BLACKWHEEL_DEFER set, a file
that has not been compiled yet gets an empty object, and is left to the scheduler.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from blackwheel.builder.compile.scripts import flags, passes, repairs
else:
    import flags
    import passes
    import repairs

STARTED, DEFER = "BLACKWHEEL_STARTED", "BLACKWHEEL_DEFER"
_PROBE = re.compile(r"/CMakeFiles/(CMakeScratch|CMakeTmp|[\d.]+/)|/meson-private/|/conftest\.\w+$")
_NO_LINK = {"-c", "--compile", "-dc", "--device-c", "-E", "-S", "-M", "-MM", "-ptx", "-cubin"}


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str).encode()).hexdigest()


class Call:
    """One call of a compiler, with its arguments as the real compiler will get them."""

    def __init__(self, folder: Path, role: str, words: list[str]) -> None:
        self.folder, self.role, self.changes = folder, role, list[str]()
        self.settings: Any = json.loads((folder / "settings.json").read_text())
        self.words = self._rewritten(words) if len(words) > 1 else words
        self.work = Path(self.settings["work"])

    def _rewritten(self, words: list[str]) -> list[str]:
        settings, is_nvcc = self.settings, self.role == "nvcc"
        words = flags.expanded(words) if is_nvcc else words
        for ours, real in settings["real_paths"]:  # which keeps this folder out of the cache's key
            words = [word.replace(ours, real) for word in words]
        if is_nvcc and settings["archs"]:
            words = flags.for_nvcc(words, settings["cxx"], self.changes)
            words = flags.with_archs(words, settings["archs"], self.changes)
        if not any(word.endswith(".c") for word in words) and _NO_LINK & set(words):
            words = flags.with_standard(words, settings["standard"], self.changes)
        if "-o" in words and not _NO_LINK & set(words):
            hide = "--exclude-libs=libstdc++.a"
            words = [f"-L{settings['libstdcxx']}", *words]
            words += [f"-Xlinker={hide}"] if is_nvcc else [f"-Wl,{hide}"]
        return words

    def run(self) -> int:
        sources = [
            path.resolve() for path in map(Path, flags.sources(self.words)) if path.is_file()
        ]
        output = Path(flags.output(self.words) or "").resolve()
        if not (sources or flags.output(self.words)) or any(
            _PROBE.search(str(p)) for p in (*sources, output)
        ):
            os.execv(self.settings[self.role], [self.settings[self.role], *self.words])
        if self.role == "nvcc" and sources:
            (self.folder / "saw-nvcc").touch()
        # A host file that the backend has just written may be a test, whose failure it expects.
        started = float(os.environ.get(STARTED) or "inf")
        is_ours = any(self.role == "nvcc" or path.stat().st_mtime < started for path in sources)
        objects = (Path(word).resolve() for word in self.words if word.endswith(".o"))
        is_ours |= any(
            (self.folder / "objects" / _hash(path)).exists() for path in objects if path != output
        )

        failure = self.folder / "failed" / _hash(output)
        if len(sources) == 1 and flags.makes_an_object(self.words):
            status, said = self._make_object(sources[0], output, is_ours)
        else:
            status, said = self._compile(self.words, None, cached=False, has_sources=bool(sources))
        sys.stderr.buffer.write(said)
        failure.unlink(missing_ok=True)
        if status and is_ours:
            failure.write_bytes(os.fsencode(f"{output.name}\n") + said)
        return 128 - status if status < 0 else status

    def _make_object(self, source: Path, output: Path, is_ours: bool) -> tuple[int, bytes]:
        call = {"role": self.role, "words": self.words, "cwd": str(Path.cwd())}
        note = self.folder / "calls" / _hash(call)
        if not note.exists():
            details = {"source": str(source), "output": str(output), "changes": self.changes}
            note.write_text(json.dumps(call | details))
        inside = all(path.is_relative_to(self.work) for path in (source, output, Path.cwd()))
        with (self.folder / ("objects" if is_ours else "tests") / _hash(output)).open("w") as lock:
            if (
                is_ours
                and inside
                and os.environ.get(DEFER)
                and not note.with_suffix(".done").exists()
            ):
                note.with_suffix(".waits").touch()
                shutil.copyfile(self.folder / "empty.o", output)
                return 0, b""
            # Two extensions may compile one source, with other flags, to the same place.
            fcntl.flock(lock, fcntl.LOCK_EX)
            return self._with_repairs(note, can_repair=is_ours and bool(self.settings["archs"]))

    def _with_repairs(self, note: Path, *, can_repair: bool) -> tuple[int, bytes]:
        """Compiles again for as long as the errors call for new repairs."""
        done, stats = note.with_suffix(".done"), note.with_suffix(".stats")
        os.environ["CCACHE_STATSLOG"] = str(stats)
        memory = None
        if done.exists() and passes.lists_headers(self.words):
            # Within one build, the cache itself checks the files in the list of dependencies.
            key, applied = json.loads(done.read_text())
        else:
            key, applied = self._read(self.words), []
            # What the same text needed in an earlier build saves the try that would fail.
            memory = self.work / "repairs" / _hash([key, self.words, self.settings["code"]])
            if key and memory.exists():
                key, applied = None, json.loads(memory.read_text())
        while True:
            stats.unlink(missing_ok=True)
            words = self._repaired(applied)
            key = key or self._read(words)
            status, said = self._compile(words, key, cached=bool(key))
            found = (
                repairs.found_for(said.decode(errors="replace")) if status and can_repair else []
            )
            if not (new := [name for name in found if name not in applied]):
                break
            key, applied = None, [*applied, *new]
        if not status:
            done.write_text(json.dumps([key, applied]))
            if applied and memory:
                partial = memory.with_suffix(f".{os.getpid()}")
                partial.write_text(json.dumps(applied))
                partial.replace(memory)
        return status, said

    def _repaired(self, names: list[str]) -> list[str]:
        words = [*self.words, *repairs.flags_for(names, self.folder / "repairs")]
        if repairs.NEEDS_SUFFIX not in names:
            return words
        archs = self.settings["archs"]
        return flags.with_archs(
            words, [a + "a" * (a.isdigit() and int(a) >= 90) for a in archs], []
        )

    def _read(self, words: list[str]) -> str | None:
        """Runs the preprocessor, notes the files that it read, and returns its digest."""
        command = [self.settings[self.role], *words]
        key, read = passes.digest(command, self.role == "nvcc", self.settings["folders"])
        self._note_inputs([*read, *flags.named_paths(words)])
        return key

    def _note_inputs(self, names: list[str]) -> None:
        ours = tuple(self.settings["ours"])
        if "/bw-" in (temporary := os.environ.get("TMPDIR", "")):  # it goes when this run ends
            ours += (temporary,)
        absolute = {os.path.abspath(name) for name in names}  # noqa: PTH100
        inside = (name for name in absolute if name.startswith(f"{self.work}/"))
        paths = {name for name in absolute if not name.startswith(ours)}
        paths |= {real for real in map(os.path.realpath, inside) if not real.startswith(ours)}
        paths |= {os.path.dirname(path) for path in paths if os.path.isfile(path)}  # noqa: PTH113, PTH120
        if states := {path: passes.state_of(path) for path in paths}:
            (self.folder / "read" / _hash(states)).write_text(json.dumps(states))

    def _compile(
        self, words: list[str], key: str | None, *, cached: bool, has_sources: bool = False
    ) -> tuple[int, bytes]:
        if has_sources:
            self._read(words)
        elif not cached:
            self._note_inputs(flags.named_paths(words))
        env = {name: value for name, value in os.environ.items() if name != "CCACHE_DISABLE"}
        for name in ("CCACHE_COMPILERCHECK", "SCCACHE_C_CUSTOM_CACHE_BUSTER"):
            env[name] = f"{self.settings['key']}|{key}"
        # The key covers this compiler, whose path differs by machine.
        env["CCACHE_IGNOREOPTIONS"] = f"-ccbin={self.settings['cxx']}"
        command = [*(self.settings["cache"] if cached else ()), self.settings[self.role], *words]
        ran = subprocess.run(command, env=env, stderr=subprocess.PIPE)
        return ran.returncode, ran.stderr


if __name__ == "__main__":
    sys.exit(Call(Path(sys.argv[1]), sys.argv[2], sys.argv[3:]).run())

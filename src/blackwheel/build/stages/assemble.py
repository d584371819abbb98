"""The assemble stage: the backend's wheel, completed, cleaned and labelled."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import canonicalize_name

from blackwheel.audit.read import Reader
from blackwheel.build import abi3, manylinux
from blackwheel.build.cuda_libraries import CudaLibraries
from blackwheel.build.stages.base import Stage
from blackwheel.build.target import Target
from blackwheel.build.upstream import UpstreamWheel
from blackwheel.errors import RefusedError
from blackwheel.system import files
from blackwheel.wheels import processors, provenance, repack
from blackwheel.wheels.archive import Wheel
from blackwheel.wheels.provenance import Provenance, UpstreamParts
from blackwheel.wheels.repack import Content, Copied


@dataclass(frozen=True)
class Assemble(Stage):
    """What the system's compilers made is not `portable`: it is tied to that system.

    A wheel that `brings_cuda` has no torch to install CUDA's libraries for it.
    """

    runs_our_code = True

    name: str
    version: str
    target: Target
    provenance: Provenance
    upstream: UpstreamWheel | None
    python_tag: str | None
    portable: bool
    system_libraries: tuple[str, ...]
    brings_cuda: bool
    patchelf: Path = field(compare=False)

    def run(
        self, built: Path, out: Path, log: Path, launched: dict[str, list[str]] | None = None
    ) -> Path:
        """`launched` is what the launcher changed."""
        with ExitStack() as stack:
            wheel, record = stack.enter_context(Wheel(built)), self.provenance.model_copy()
            if canonicalize_name(wheel.project) != self.name:
                raise RefusedError(
                    f"The backend of {self.name} built {built.name}.", "Fix the recipe's name."
                )
            if launched:
                record.launcher = launched
            gpus = self.target.gpus
            record.compiled = tuple(f.path for f in Reader(gpus).wheel(wheel) if f.is_binary)
            binaries = {name: Copied(wheel, name) for name in record.compiled}
            changes: dict[str, Content] = {}
            if self.upstream:
                theirs = stack.enter_context(self.upstream.open())
                names, facts = self.upstream.taken(theirs, gpus)
                changes = {n: Copied(theirs, n) for n in names if n not in wheel.members}
                binaries |= {
                    f.path: Copied(theirs, f.path)
                    for f in facts
                    if f.is_binary and f.path in changes
                }
                record.upstream = UpstreamParts(
                    name=theirs.path.name,
                    sha256=self.upstream.file.sha256,
                    taken=tuple(sorted(changes)),
                    left_out=tuple(sorted(set(self.upstream.offered(theirs)) - set(names))),
                    seeded=self.upstream.seeded,
                )

            scratch = stack.enter_context(files.scratch_dir())
            paths = {
                name: member.wheel.extract(name, scratch / str(number))
                for number, (name, member) in enumerate(binaries.items())
            }
            host = {name: path for name, path in paths.items() if self._is_native(path)}
            python, _, platform = wheel.tag.rpartition("-")
            python = self.python_tag or python
            abi3.check({n: path for n, path in host.items() if n in record.compiled}, python)
            if host:
                platform = self._platform(host, {*wheel.members, *changes})
            is_tied = platform.startswith("linux_")
            cuda = CudaLibraries(self.target.cuda, host if self.brings_cuda else {})
            for name, path in host.items():
                added = cuda.search_path(name)
                if manylinux.clean_search_path(
                    path, self.patchelf, log, keep_system=is_tied, added=added
                ):
                    changes[name] = path
            requires = [f"torch=={self.target.torch}"] * self.target.is_tied + cuda.requirements
            return repack.rewrite(
                wheel,
                out,
                changes,
                metadata=provenance.metadata_files(self.name, self.version, record),
                version=self.version,
                tag=f"{python}-{platform}",
                requires=requires,
            )

    def _is_native(self, path: Path) -> bool:
        """The gate refuses a file for another processor."""
        with path.open("rb") as stream:
            return processors.of_header(stream.read(20)) == self.target.processor

    def _platform(self, libraries: dict[str, Path], members: set[str]) -> str:
        processor = self.target.processor
        if not self.portable:
            return f"linux_{processor}"
        return manylinux.platform_tag(libraries, members, processor, self.system_libraries)

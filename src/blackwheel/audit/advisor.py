"""Lists the remedies for one package from the cheapest on, and picks the first that can work."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from packaging.utils import canonicalize_name

from blackwheel import packages
from blackwheel.audit.catalog import Catalog
from blackwheel.audit.policy import Policy, Release, policy_for
from blackwheel.audit.remedies import (
    Build,
    BuildEngine,
    BuildTag,
    FindVersion,
    Install,
    Noted,
    Remedy,
    Retarget,
    Step,
    first_usable,
)
from blackwheel.audit.setup import Setup
from blackwheel.audit.subject import Subject
from blackwheel.cuda import faults
from blackwheel.cuda.driver import dotted, driver_for_cuda, first_release
from blackwheel.packages import nvidia

# No compiler of an older CUDA is free of known faults on Blackwell.
FIXED_CUDA = 13


@dataclass(frozen=True)
class Advisor:
    subject: Subject
    policy: Policy
    setup: Setup
    catalog: Catalog
    has_searched: bool = False
    """Whether `--find-version` has tried the newer releases already."""

    @property
    def project(self) -> str:
        return canonicalize_name(self.subject.project)

    @property
    def release(self) -> Release | None:
        """A newer one that is known to cover the GPU."""
        release = self.policy.release_for(self.setup)
        return release if release and release.is_after(self.subject.version) else None

    def installs(self) -> Iterator[Remedy]:
        """The release that is known to work. It may be this one, in the index's own build."""
        version, _, local = self.subject.version.partition("+")
        release = self.policy.release_for(self.setup)
        if release is None or self.subject.is_off_index():
            return
        if self.release or not version:
            install: Remedy = Install(self.project, release.oldest, self.setup, or_newer=True)
            if release.has_ptx:
                retarget = Retarget(f"{self.project}=={release.oldest}", self.setup, True)
                install = Noted(retarget, f"then install that; a plain `{install}` runs, with PTX")
            if self.setup.torch and not release.goes_with(self.setup.torch):
                yield Noted(install, f"it brings another torch than your {self.setup.torch}")
            yield install
        elif local or (self.project == "torch" and not self.setup.torch_cuda):
            yield Install(self.project, version, self.setup, reinstall=True)

    def builds(self, *, is_sure: bool = False) -> Iterator[Remedy]:
        """With `is_sure`, only those that need no question to the index."""
        subject, setup = self.subject, self.setup
        engine = packages.default_engine()
        if self.policy.buildable and self.project in ("", *engine.STACK):
            version = subject.version if self.project == engine.PROJECT else ""
            yield BuildEngine(engine, version, setup)
        elif self.policy.buildable:
            yield Build(setup)
        elif subject.is_off_index() and not subject.is_source_known:
            flags = setup.build_flags + setup.python_flag
            yield Step(f"Run the `blackwheel build` that made it again, with {flags}")
        elif self.policy.by_hand:
            yield Step(self.policy.by_hand)
        else:
            is_known = subject.is_source_known or bool(subject.provenance.source)
            if subject.source and (is_known or not is_sure):
                yield Build(setup, subject.source, is_release=not is_known)
            if subject.repository and not is_sure:
                url, version = subject.repository, subject.version.partition("+")[0]
                source = f"{self.project} @ git+{url}@v{version}"
                yield BuildTag(setup, source, repository=url, version=version)

    def searches(self) -> Iterator[Remedy]:
        """In an environment, the search must see its torch and its Python."""
        subject = self.subject
        what = subject.environment or subject.what * subject.is_release
        if what and self.project and not self.has_searched:
            is_release = not subject.environment
            yield FindVersion(what, self.setup, is_release, self.project, subject.version)

    @property
    def own_source(self) -> Remedy:
        flags = self.setup.build_flags + self.setup.python_flag
        return Step(f"Give `blackwheel build` the folder or git URL of its source, with {flags}")

    def _for_missing_code(self) -> Iterator[Remedy]:
        yield from self.installs()
        if nvidia.PROJECT.match(self.subject.name):
            cuda = dotted(first_release(self.setup.gpu).cuda)
            yield Step(f"Install NVIDIA's libraries of CUDA {cuda} or newer, as torch does.")
        if self.setup.is_torch_too_old and not self.policy.buildable and self.project != "torch":
            torch = Subject("torch", "", project="torch", version=self.setup.torch or "")
            for install in replace(self, subject=torch, policy=policy_for("torch")).installs():
                yield Noted(install, f"first, since your torch has no code for {self.setup.gpu}")
        yield from self.builds()
        yield from self.searches()
        yield self.own_source

    def for_missing_code(self) -> Remedy:
        return first_usable(self._for_missing_code(), self.catalog)

    def retargets(self) -> Iterator[Remedy]:
        if self.subject.what:
            yield Retarget(self.subject.what, self.setup, self.subject.is_release)

    def for_ptx(self) -> Remedy:
        """A release that is known to work takes no compiler, and a retarget no source."""
        remedies = [*(self.installs() if self.release else ()), *self.retargets()]
        if self.subject.is_release:  # which the index may not have
            flags = self.setup.gpu_flags
            by_file = Step(f"Give `blackwheel retarget` the wheel that you installed, with {flags}")
            remedies += [*self.builds(), by_file]
        return first_usable((*remedies, *self._for_missing_code()), self.catalog)

    @property
    def is_soundly_built(self) -> bool:
        """Blackwheel built it with a fixed compiler, so any faulty code in it is upstream's."""
        ours = self.subject.provenance.toolchain
        return bool(ours and ours.nvcc and not faults.compiler_faults(ours.nvcc, self.setup.gpus))

    def for_faulty_compiler(self) -> Remedy:
        """This is for a warning, so a package that passes is not looked up for it."""
        setup, driver = self.setup, driver_for_cuda(FIXED_CUDA) or 0
        is_tied = setup.torch_cuda and setup.torch_cuda[0] < FIXED_CUDA
        if (setup.branch or driver) < driver or (is_tied and not self.policy.buildable):
            needs = f"driver {driver} or newer, and packages for CUDA {FIXED_CUDA}"
            return Step(f"No compiler of CUDA 12 has the fix. It takes {needs}.")
        if self.is_soundly_built:
            return Step("None yet. Blackwheel's build took this code from upstream, ready made.")
        other = Step("Take a release from a fixed compiler, or `blackwheel build` its source.")
        return first_usable((*self.builds(is_sure=True), other), self.catalog)

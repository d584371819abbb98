"""The commands that fix one package, on one platform and driver."""

import shlex
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from blackwheel.audit.policy import Policy, Release
from blackwheel.audit.subject import Subject
from blackwheel.cuda.arch import Arch
from blackwheel.cuda.driver import Driver, dotted, first_release
from blackwheel.packages import SERVING_STACK, engine, nvidia

FAILING_THAT = "  # Or, failing that. "


def install(project: str, version: str) -> str:
    return f"pip install {shlex.quote(f'{project}=={version}')}"


@dataclass(frozen=True)
class Remedies:
    subject: Subject
    policy: Policy
    gpu: Arch
    driver: Driver | None
    processor: str | None

    @property
    def project(self) -> str:
        return canonicalize_name(self.subject.project)

    @property
    def release(self) -> Release | None:
        """A newer one that is known to cover the GPU."""
        return self.policy.release_after(self.subject.version, self.gpu, self.processor)

    @property
    def retarget(self) -> str | None:
        if not self.subject.what:
            return None
        is_fetched = self.subject.what.startswith(f"{self.subject.project}==")
        platform = self.subject.platform or (self.processor == "aarch64" and self.processor)
        flags = f" --platform {platform}" if is_fetched and platform else ""
        what = shlex.quote(self.subject.what)
        return f"blackwheel retarget {what} --gpu {self.gpu}{flags} --out retargeted"

    @property
    def build(self) -> str:
        """A newer release comes first, since it takes no compiler."""
        subject, branch = self.subject, self.driver.branch if self.driver else None
        if self.release:
            return install(self.project, self.release.oldest)
        if nvidia.PROJECT.match(subject.name):
            cuda = dotted(first_release(self.gpu).cuda)
            return f"Install NVIDIA's libraries of CUDA {cuda} or newer, as a torch for it does."
        flags = self.gpu.build_flags(self.processor) + (f" --driver {branch}" if branch else "")
        if self.policy.buildable and self.project in ("", *SERVING_STACK):
            version = subject.version if self.project == engine.PROJECT else ""
            return engine.build_command(version, flags, branch)
        if self.policy.buildable:
            return f"blackwheel build {flags}"
        flags += f" --python {shlex.quote(subject.environment)}" if subject.environment else ""
        if subject.is_off_index():
            return f"Run the `blackwheel build` that made it again, with {flags}"
        if subject.source:
            return f"blackwheel build {shlex.quote(subject.source)} {flags}"
        from_git = f"blackwheel build '{self.project or 'NAME'} @ git+URL' {flags}"
        from_git = f"With the git URL of its source: {from_git}"
        if not subject.what.startswith(f"{subject.project}=="):
            return from_git
        more = f" --platform {subject.platform}" if subject.platform else ""
        more += f" --driver {branch}" if branch else ""
        search = f"blackwheel audit {shlex.quote(subject.what)} --gpu {self.gpu}{more}"
        return f"{search} --find-version{FAILING_THAT}{from_git}"

    def for_ptx(self, *, can_retarget: bool) -> str:
        return (can_retarget and not self.release and self.retarget) or self.build

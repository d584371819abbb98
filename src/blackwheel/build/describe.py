"""A plan as text, for `--plan`."""

import shlex

from blackwheel.build import patch, variables
from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.tools.download import redact


def describe(plan: Plan) -> str:
    pins = ", ".join(f"{name}=={version}" for name, version in plan.recipe.pins.items())
    lines = [
        f"recipe     {plan.path}",
        f"target     {';'.join(arch.dotted for arch in plan.archs)}, driver {plan.driver} or newer",
        f"toolchain  CUDA {plan.recipe.cuda}, nvcc {plan.lock.version('cuda-nvcc')}, "
        f"{len(plan.lock.packages)} packages, lock {plan.lock.digest[:12]}",
        f"python     {plan.requirements}" + (f" ({pins})" if pins else ""),
        f"retarget   {'on' if plan.request.retarget else 'off'}",
        f"index      {plan.request.index / plan.tree}",
    ]
    for package in plan.packages:
        lines += ["", f"{package.name} {package.version}", *_package(plan, package)]
    return redact("\n".join(lines))


def _package(plan: Plan, package: PackagePlan) -> list[str]:
    source = package.package.source.model_dump(exclude_none=True)
    lines = ["  source    " + ", ".join(f"{key} {value}" for key, value in source.items())]
    if package.package.prebuilt:
        lines.append(f"  upstream  sha256 {package.upstream_sha256}")
    lines += [f"  patch     {path.name}: {patch.summary(path)}" for path in package.patches]
    env = variables.operating(plan, package) | variables.deciding(plan, package)
    return lines + [f"  env       {name}={shlex.quote(env[name])}" for name in sorted(env)]

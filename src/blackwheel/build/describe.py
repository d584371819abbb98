"""A plan as text, for `--plan`."""

import shlex

from blackwheel.build.estimate import Estimate
from blackwheel.build.package_plan import PackagePlan
from blackwheel.build.plan import Plan
from blackwheel.net.download import redact
from blackwheel.packages import kernel_library
from blackwheel.recipes.recipe import Module


def describe(plan: Plan, time: Estimate) -> str:
    pins = ", ".join(f"{name}=={version}" for name, version in plan.recipe.pins.items())
    tools = plan.toolchain
    lines = [
        f"recipe     {plan.path}",
        f"target     {plan.target.arch_list}, driver {plan.driver} or newer",
        f"platform   {plan.target.processor}",
        f"toolchain  nvcc {tools.nvcc_version}, GCC {tools.gcc_version}, {tools.digest[:12]}: "
        + (f"the system's, in {tools.cuda_home}" if tools.is_system else "locked"),
        f"python     {plan.environment.lock_file}" + (f" ({pins})" if pins else ""),
        f"retarget   {'on' if plan.request.retarget else 'off'}",
        f"index      {plan.tree.path}",
        f"time       {time}",
    ]
    if plan.request.distribute:
        lines.append(f"scheduler  {plan.request.distribute.url}")
    for package in plan.packages:
        lines += ["", f"{package.name} {package.version}", *_package(package)]
    return redact("\n".join(lines))


def _module(module: Module) -> str:
    if module.name:
        return kernel_library.short_name(module.name)
    arguments = ", ".join(f"{name}={value}" for name, value in module.args.items())
    return f"{module.call.partition(':')[2]}({arguments})"


def _package(package: PackagePlan) -> list[str]:
    source = package.package.source.model_dump(exclude_none=True)
    lines = ["  source    " + ", ".join(f"{key} {value}" for key, value in source.items())]
    if upstream := package.patching.fetch.upstream:
        lines.append(f"  upstream  sha256 {upstream.sha256}")
    lines += [f"  patch     {each.name}: {each.summary}" for each in package.patching.patches]
    if package.module_set:
        lines.append(f"  set       {package.module_set}")
    models = sorted({model for module in package.modules for model in module.models})
    lines += [f"  model     {model}" for model in models]
    lines += [f"  module    {_module(module)}" for module in package.modules]
    env = {**package.backend.variables.speed, **package.backend.variables.keyed}
    env.pop("BLACKWHEEL_MODULES", None)
    return lines + [f"  env       {name}={shlex.quote(env[name])}" for name in sorted(env)]

"""Runs a plan's stages in order, and skips each one whose inputs have not changed."""

import json
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import blackwheel
from blackwheel.audit import gate, render
from blackwheel.audit.gate import Admitted
from blackwheel.audit.report import Verdict, report_json
from blackwheel.build import assemble, compare, environment, fetch, preflight, variables
from blackwheel.build.compile import compile_package
from blackwheel.build.graph import Graph
from blackwheel.build.plan import PackagePlan, Plan
from blackwheel.build.record import Record
from blackwheel.build.stamp import Product, Stamp
from blackwheel.errors import InputError
from blackwheel.index import publish, tree
from blackwheel.recipes import patch
from blackwheel.retarget.wheel import Settings, retarget_wheel
from blackwheel.tools import conda, files
from blackwheel.tools.console import counted, say, size_text
from blackwheel.tools.home import home
from blackwheel.wheels.archive import Wheel


class Pipeline:
    def __init__(self, plan: Plan, record: Record) -> None:
        self.plan, self.record = plan, record
        self.inputs = {each.name: assemble.inputs(plan, each) for each in plan.packages}
        # The stages after compile are our own code, so that is one of their inputs.
        self.code = files.digest(
            [files.sha256_file(p) for p in sorted(Path(blackwheel.__file__).parent.rglob("*.py"))]
        )
        self.compiled: dict[str, Stamp] = {}
        for each in plan.packages:
            key = files.digest(
                self.inputs[each.name],
                variables.deciding(plan, each),
                environment.key(plan),
                each.package.prebuilt
                and [
                    each.upstream_sha256,
                    each.package.prebuilt.model_dump(include={"seed", "borrow"}),
                ],
                [self.compiled[need].key for need in each.package.needs],
            )
            self.compiled[each.name] = Stamp(each.folder / "compiled", key)
            record.data["packages"][each.name] = {"inputs": self.inputs[each.name]}

    def run(self) -> tuple[tree.Tree, list[str], bool]:
        """The tree, the wheels of its current set, and whether that set is new."""
        plan = self.plan
        target = tree.Tree(plan.request.index, plan.tree)
        with tree.writing(target.root):  # an unusable index fails now, not in the morning
            target.read()
        if todo := [each for each in plan.packages if not self.compiled[each.name].read()]:
            self._check_disk()
            self._compile(todo)
        else:
            conda.install(plan.toolchain.lock)
        wheels = [self._retargeted(each, self._assembled(each)) for each in plan.packages]
        admitted = [self._audited(*pair) for pair in zip(plan.packages, wheels, strict=True)]
        with self.record.stage("publish"):
            current, is_new = publish.publish(target, admitted, plan.recipe.pins, rebuilt=True)
        return target, current.files, is_new

    def _check_disk(self) -> None:
        plan, disk = self.plan, self.plan.recipe.disk
        parts = {
            plan.toolchain.lock.installed.prefix / ".complete": disk.toolchain,
            plan.environment / ".complete": disk.environment,
            plan.packages[0].source: disk.work,
        }
        needed = sum(gib for path, gib in parts.items() if not path.exists()) * 2**30
        if (free := shutil.disk_usage(home()).free) < needed:
            raise InputError(
                f"This build needs {size_text(needed)} in {home()}, and {size_text(free)} is free.",
                "Free some space (see `blackwheel clean`), or set BLACKWHEEL_HOME to another disk.",
            )

    def _compile(self, todo: list[PackagePlan]) -> None:
        plan, stage = self.plan, self.record.stage
        origins = {}
        for each in todo:
            with stage("fetch", each.name):
                origins[each.name] = fetch.source(each)
                if each.package.prebuilt:
                    fetch.upstream(each)
                    fetch.lenders(each)
        for each in todo:
            with stage("patch", each.name):
                fetch.lay_out(origins[each.name], each.source)
                fetch.seed(each)
                fetch.borrow(each)
                for path in each.patches:
                    patch.apply(path, each.source)
        with stage("toolchain"):
            environment.install(plan, self.record.log)

        # Every package that can be checked is checked before any is compiled. Only one that
        # needs another's kernels has to wait for them.
        while todo:
            graphs: list[tuple[PackagePlan, Graph]] = []
            for each in list(todo):
                if all(self.compiled[need].read() for need in each.package.needs):
                    todo.remove(each)
                    if graph := self._preflight(each):
                        graphs.append((each, graph))
            for each, graph in graphs:
                with stage("compile", each.name):
                    wheel = compile_package(plan, each, graph, self.record)
                    self.compiled[each.name].keep(wheel)

    def _preflight(self, package: PackagePlan) -> Graph | None:
        with self.record.stage("preflight", package.name):
            site = files.fresh_dir(variables.site_folder(package))
            for need in package.package.needs:
                with Wheel(self._built(need).path) as wheel:
                    for name in wheel.members:
                        wheel.extract(name, site / name)
            result = preflight.configure(self.plan, package, self.record.log)
            if isinstance(result, Path):
                self.compiled[package.name].keep(result)
                return None
            preflight.check(self.plan, package, result)
            return result

    def _built(self, name: str) -> Product:
        product = self.compiled[name].read()
        assert product is not None
        return product

    def _assembled(self, package: PackagePlan) -> Product:
        built = self._built(package.name)
        recipe = package.package.model_dump(include={"upstream", "externals", "python_tag"})
        key = files.digest(built.sha256, self.inputs[package.name], recipe, self.code)
        stamp = Stamp(package.folder / "assembled", key)
        if product := stamp.read():
            return product
        with self.record.stage("assemble", package.name):
            out = files.fresh_dir(package.folder / "dist")
            return stamp.keep(
                assemble.assemble(self.plan, package, built.path, out, self.record.log)
            )

    def _retargeted(self, package: PackagePlan, assembled: Product) -> Product:
        if not (self.plan.request.retarget and package.package.gpu_code):
            return assembled
        stamp = Stamp(package.folder / "retargeted", files.digest(assembled.sha256, self.code))
        if product := stamp.read():
            return product
        with self.record.stage("retarget", package.name):
            out = files.fresh_dir(package.folder / "dist")
            request = self.plan.request
            settings = Settings(self.plan.gpus, self.plan.jobs, request.memory, log=self.record.log)
            result = retarget_wheel(assembled.path, out, settings, relabel=False)
            for outcome in result.compiled:
                self.record.add_file(package.name, "retarget", outcome, cached=False)
            self.record.add_memory(result.memory)
            for name, reason in result.refused.items():
                say(f"retarget: {name} was not changed: {reason}")
            return stamp.keep(result.output)

    def _audited(self, package: PackagePlan, wheel: Product) -> Admitted:
        plan, entry = self.plan, self.record.data["packages"][package.name]
        entry |= {
            "wheel": wheel.path.name,
            "sha256": wheel.sha256,
            "size": wheel.path.stat().st_size,
        }
        wanted = Verdict.NATIVE if package.package.gpu_code else Verdict.NO_GPU_CODE
        policy = package.policy.model_dump(mode="json")
        key = files.digest(wheel.sha256, wanted, plan.driver.text, policy, self.code)
        path = package.folder / "passed.json"
        passed: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            passed = dict(json.loads(path.read_bytes()))
        if passed.get("key") != key:
            with self.record.stage("audit", package.name):
                passed = {"key": key, **self._examine(package, wheel, wanted, entry)}
                files.write_json(path, passed)
        entry |= {"audits": passed["audits"], "lacking": passed["lacking"]}
        return Admitted(wheel.path, passed["sha256"], Verdict(passed["verdict"]), passed["audits"])

    def _examine(
        self, package: PackagePlan, wheel: Product, wanted: Verdict, entry: dict[str, Any]
    ) -> dict[str, Any]:
        plan = self.plan
        cuobjdump = plan.toolchain.cuobjdump()
        sha256, reports = gate.examine(
            wheel.path, plan.gpus, plan.driver, cuobjdump, package.policy
        )
        entry["audits"] = [report_json(report) for report in reports]
        say(render.as_text(reports))
        remedy = f"Nothing was published. The wheel is kept for inspection: {wheel.path}"
        admitted = gate.admit(wheel.path, sha256, reports, (wanted, Verdict.NATIVE), remedy)
        lacking = []
        if package.upstream_sha256:
            lacking = compare.lacking(wheel.path, fetch.upstream(package), plan.gpus)
        if lacking:
            count = counted(len(lacking), "kind") + " of kernel"
            say(f"audit: upstream's wheel has {count} that this one lacks: {', '.join(lacking)}")
        return {
            "sha256": sha256,
            "verdict": admitted.verdict,
            "audits": admitted.audits,
            "lacking": lacking,
        }

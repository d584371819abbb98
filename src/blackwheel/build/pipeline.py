"""Runs a plan's stages in order, and skips each one whose inputs have not changed."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from blackwheel.audit.gate import Admitted
from blackwheel.build import compiling
from blackwheel.build.graph import Graph
from blackwheel.build.history import History
from blackwheel.build.launcher import read_changes
from blackwheel.build.package_plan import PackagePlan
from blackwheel.build.plan import Plan
from blackwheel.build.record import PackageRecord
from blackwheel.build.recorder import Recorder
from blackwheel.build.stages.audit import Audits, Passed
from blackwheel.build.stages.load import Loaded
from blackwheel.build.stamp import Product, Stamp
from blackwheel.errors import InputError
from blackwheel.index import publish, tree
from blackwheel.net import conda
from blackwheel.system import files
from blackwheel.system.console import counted, say, size_text
from blackwheel.system.home import home


class Pipeline:
    def __init__(self, plan: Plan, recorder: Recorder) -> None:
        self.plan, self.recorder, self.log = plan, recorder, recorder.log
        self.entries = recorder.record.packages
        self.compiled = {p.name: Stamp(p.folder / "compiled", p.compile.key) for p in plan.packages}
        for each in plan.packages:
            self.entries[each.name] = PackageRecord(inputs=each.assemble.provenance)

    def run(self) -> publish.Published:
        plan = self.plan
        with tree.writing(plan.tree.root):  # an unusable index fails now, not in the morning
            plan.tree.read()
        if todo := [each for each in plan.packages if not self.compiled[each.name].read()]:
            self._check_disk()
            self._compile(todo)
        else:
            conda.install(plan.toolchain.lock)
        wheels = [self._retargeted(each, self._assembled(each)) for each in plan.packages]
        admitted = [self._audited(*pair) for pair in zip(plan.packages, wheels, strict=True)]
        products = {each.name: wheel for each, wheel in zip(plan.packages, wheels, strict=True)}
        for each in plan.packages:
            self._load(each, products)
        with self.recorder.stage("publish"):
            published = publish.publish(plan.tree, admitted, plan.stack, rebuilt=True)
        for each in () if plan.machines.workers else todo:
            name = History.name("stages", each.name, "all")
            plan.machines.history.note(name, self.recorder.record.serial_cpu(each.name), 0)
        listed = plan.tree.read().files
        for entry, name in zip(self.entries.values(), published.names, strict=True):
            entry.wheel, entry.sha256, entry.size = name, listed[name].sha256, listed[name].size
        return published

    def _check_disk(self) -> None:
        plan, disk = self.plan, self.plan.recipe.disk
        parts = {
            plan.toolchain.lock.installed.prefix / ".complete": disk.toolchain,
            plan.environment.folder / ".complete": disk.environment,
            plan.packages[0].backend.source: disk.work,
        }
        needed = sum(gib for path, gib in parts.items() if not path.exists()) * 2**30
        if (free := shutil.disk_usage(home()).free) < needed:
            raise InputError(
                f"This build needs {size_text(needed)} in {home()}, and {size_text(free)} is free.",
                "Free some space (see `blackwheel clean`), or set BLACKWHEEL_HOME to another disk.",
            )

    def _compile(self, packages: Sequence[PackagePlan]) -> None:
        stage, todo = self.recorder.stage, list(packages)
        for each in todo:
            with stage("fetch", each.name):
                each.patching.fetch.run()
        for each in todo:
            with stage("patch", each.name):
                each.patching.run(each.backend.source)
        with stage("toolchain"):
            self.plan.environment.run(self.log)

        # Every package that can be checked is checked before any is compiled. Only one that
        # needs another's kernels has to wait for them.
        while todo:
            graphs: list[tuple[PackagePlan, Graph]] = []
            for each in list(todo):
                needed = [self.compiled[name].read() for name in each.package.needs]
                if all(needed):
                    todo.remove(each)
                    with stage("preflight", each.name):
                        result = each.preflight.run([p.path for p in needed if p], self.log)
                    if isinstance(result, Graph):
                        graphs.append((each, result))
                    else:
                        self._keep(each, result)
            self._compile_graphs(graphs)

    def _compile_graphs(self, graphs: list[tuple[PackagePlan, Graph]]) -> None:
        machines, recorder = self.plan.machines, self.recorder
        pairs = [(each.backend, graph) for each, graph in graphs]
        if together := len(graphs) > 1:
            with recorder.stage("compile"):
                compiling.fill_cache(pairs, machines, recorder)
        for each, graph in graphs:
            with recorder.stage("compile", each.name):
                if not together:
                    compiling.fill_cache(pairs, machines, recorder)
                self._keep(each, each.compile.finish(graph, machines, recorder))

    def _keep(self, package: PackagePlan, wheel: Path) -> None:
        launcher = package.backend.launcher
        changes = launcher.changes() if launcher else {}
        files.remove(self.compiled[package.name].folder)
        files.write_json(package.folder / "changes.json", changes)
        for change, sources in changes.items():
            say(f"compile: {package.name}: {change}, in {counted(len(sources), 'file')}")
        self.compiled[package.name].keep(wheel)

    def _assembled(self, package: PackagePlan) -> Product:
        built = self.compiled[package.name].read()
        assert built is not None
        changes = read_changes(package.folder / "changes.json")
        key = files.digest(package.assemble.key, built.sha256, changes)
        stamp = Stamp(package.folder / "assembled", key)
        if product := stamp.read():
            return product
        with self.recorder.stage("assemble", package.name):
            out = files.fresh_dir(package.folder / "dist")
            return stamp.keep(package.assemble.run(built.path, out, self.log, changes))

    def _retargeted(self, package: PackagePlan, wheel: Product) -> Product:
        if package.retarget is None:
            return wheel
        key = files.digest(package.retarget.key, wheel.sha256)
        stamp = Stamp(package.folder / "retargeted", key)
        if product := stamp.read():
            return product
        with self.recorder.stage("retarget", package.name):
            out = files.fresh_dir(package.folder / "dist")
            result = package.retarget.run(wheel.path, out, self.log)
            for outcome in result.compiled:
                self.recorder.add_file(package.name, "retarget", outcome, cached=False)
                name = History.name("retarget", package.name, outcome.name)
                self.plan.machines.history.note(name, outcome.cpu, outcome.memory)
            self.recorder.add_memory(result.memory)
            return stamp.keep(result.output)

    def _audited(self, package: PackagePlan, wheel: Product) -> Admitted:
        entry = self.entries[package.name]
        entry.wheel, entry.sha256 = wheel.path.name, wheel.sha256
        entry.size = wheel.path.stat().st_size
        key, path = files.digest(package.audit.key, wheel.sha256), package.folder / "passed.json"

        def seen(audits: Audits) -> None:
            entry.audits = audits

        passed = None
        with suppress(OSError, ValueError):
            passed = Passed.model_validate_json(path.read_bytes())
        if passed is None or passed.key != key:
            with self.recorder.stage("audit", package.name):
                passed = package.audit.run(wheel.path, seen).model_copy(update={"key": key})
                files.write_atomic(path, passed.model_dump_json(indent=1))
        entry.audits, entry.lacking = passed.audits, passed.lacking
        return Admitted(wheel.path, passed.sha256, passed.verdict, passed.audits)

    def _load(self, package: PackagePlan, wheels: dict[str, Product]) -> None:
        own, *needed = (wheels[name] for name in (package.name, *package.package.needs))
        key = files.digest(package.load.key, [each.sha256 for each in (own, *needed)])
        path, result = package.folder / "loaded.json", None
        with suppress(OSError, ValueError):
            result = Loaded.model_validate_json(path.read_bytes())
        if result is None or result.key != key:
            with self.recorder.stage("load", package.name):
                self.plan.environment.run(self.log)
                result = package.load.run(own.path, [each.path for each in needed], self.log)
                files.write_atomic(path, result.model_copy(update={"key": key}).model_dump_json())
        entry = self.entries[package.name]
        entry.loaded, entry.not_tried = result.loaded, result.not_tried

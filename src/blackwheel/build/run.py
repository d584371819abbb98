"""One build from start to end: the lock around it, its record and its report."""

from contextlib import suppress
from dataclasses import dataclass

from blackwheel.build import clean, report
from blackwheel.build.pipeline import Pipeline
from blackwheel.build.plan import Plan
from blackwheel.build.record import Record
from blackwheel.errors import BlackwheelError
from blackwheel.tools import files
from blackwheel.tools.console import say


@dataclass(frozen=True)
class Published:
    wheels: list[str]
    is_new: bool
    install: str


def build(plan: Plan, record: Record) -> Published:
    status, cause = "failed", None
    try:
        # Runs of one recipe share its environment and its trees, so they take turns.
        with files.locked(plan.folder.with_name(f"{plan.folder.name}.lock"), plan.folder.name):
            plan.folder.mkdir(exist_ok=True)
            (plan.folder / clean.MARKER).touch()
            tree, wheels, is_new = Pipeline(plan, record).run()
        status, record.data["install"] = "published", tree.install_command()
        return Published(wheels, is_new, tree.install_command())
    except KeyboardInterrupt:
        status = "interrupted"
        raise
    except Exception as error:
        cause = error.cause if isinstance(error, BlackwheelError) else str(error)
        raise
    finally:
        with suppress(OSError):  # a full disk must not hide the first error
            record.finish(status, cause)
            files.write_atomic(record.report, report.render(record.data))
            say(f"report: {record.report}")

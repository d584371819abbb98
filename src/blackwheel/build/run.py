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
from blackwheel.tools.gpus import local_gpus


@dataclass(frozen=True)
class Published:
    wheels: list[str]
    is_new: bool
    install: str


def _warn_of_an_old_driver(plan: Plan) -> None:
    """Only a warning, because the wheels may be meant for another machine."""
    for gpu in () if plan.request.driver else local_gpus()[:1]:
        branch = gpu.driver.partition(".")[0]
        if branch.isdigit() and int(branch) < plan.driver.branch:
            say(
                f"warning: these wheels will need driver {plan.driver}, and this machine has "
                f"{gpu.driver}. To build for it, add --driver {branch}."
            )


def build(plan: Plan, record: Record) -> Published:
    _warn_of_an_old_driver(plan)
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

"""One build from start to end: the lock around it, its record and its report."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from blackwheel.build import clean
from blackwheel.build.pipeline import Pipeline
from blackwheel.build.plan import Plan
from blackwheel.build.recorder import Recorder
from blackwheel.cuda.arch import SPARK
from blackwheel.errors import BlackwheelError
from blackwheel.index.publish import Published
from blackwheel.system import files
from blackwheel.system.console import say
from blackwheel.system.gpus import local_gpus


def new_recorder(plan: Plan) -> Recorder:
    return Recorder(plan.folder.name, plan.target.arch_list, plan.driver.text, plan.limits.jobs)


def _warn_of_an_old_driver(plan: Plan) -> None:
    """Only a warning, because the wheels may be meant for another machine."""
    for gpu in () if plan.request.driver else local_gpus()[:1]:
        branch = gpu.driver.partition(".")[0]
        if branch.isdigit() and int(branch) < plan.driver.branch:
            say(
                f"warning: these wheels will need driver {plan.driver}, and this machine has "
                f"{gpu.driver}. To build for it, add --driver {branch}."
            )


def warn_of_the_processor(plan: Plan) -> None:
    if (
        SPARK in plan.target.gpus
        and plan.target.processor != "aarch64"
        and not plan.request.platform
    ):
        say(
            f"warning: these wheels will be for {plan.target.processor}, so a DGX Spark cannot "
            "install them. To build for one, add --platform aarch64."
        )


@contextmanager
def turn(plan: Plan) -> Iterator[None]:
    """Runs of one recipe share its environment and its trees, so they take turns."""
    with files.locked(plan.folder.with_name(f"{plan.folder.name}.lock"), plan.folder.name):
        plan.folder.mkdir(exist_ok=True)
        (plan.folder / clean.MARKER).touch()
        yield


def build(plan: Plan, recorder: Recorder) -> Published:
    _warn_of_an_old_driver(plan)
    status, cause = "failed", None
    try:
        with turn(plan):
            published = Pipeline(plan, recorder).run()
        status, recorder.record.install = "published", published.install
        return published
    except KeyboardInterrupt:
        status = "interrupted"
        raise
    except Exception as error:
        cause = error.cause if isinstance(error, BlackwheelError) else str(error)
        raise
    finally:
        with suppress(OSError):  # a full disk must not hide the first error
            recorder.finish(status, cause)
            say(f"report: {recorder.report}")

"""Runs the real command, and checks what holds for every run of it."""

import json
import os
import subprocess
import sys
from importlib.resources import files

import jsonschema

SCHEMA = json.loads((files("blackwheel.audit") / "schema.json").read_text())
COMMAND = [sys.executable, "-m", "blackwheel"]


def blackwheel(*args, status=0, env=None, **options):
    done = subprocess.run(
        [*COMMAND, *map(str, args)],
        capture_output=True,
        text=True,
        env=os.environ | (env or {}),
        **options,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert "This is a bug" not in done.stderr, done.stderr
    assert status is None or done.returncode == status, done.stdout + done.stderr
    return done


def error_of(*args, status=2, **options):
    """The two lines of an error: its cause and the next step."""
    cause, remedy = blackwheel(*args, status=status, **options).stderr.splitlines()[-2:]
    assert cause.startswith("error: ")
    return f"{cause}\n{remedy}"


def audit(*args, status=None):
    report = json.loads(blackwheel("audit", *args, "--json", status=status).stdout)
    jsonschema.validate(report, SCHEMA)
    return report


def audit_one(*args, status=None):
    (wheel,) = audit(*args, status=status)["wheels"]
    return wheel


def codes(wheel, severity="error"):
    return {each["code"] for each in wheel["findings"] if each["severity"] == severity}


def units(tally):
    """As native/jit/ptx_too_new/absent."""
    order = ("native", "jit", "ptx_too_new", "absent")
    return "/".join(str(tally["units"].get(status, 0)) for status in order)

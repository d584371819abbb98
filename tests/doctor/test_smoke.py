"""The runner. The checks themselves need a GPU: docs/retarget.md says which have run on one."""

import json

from blackwheel.doctor.checks import CHECKS
from support.builds import new_environment
from support.cli import blackwheel, error_of


def test_nothing_to_run_is_not_a_pass(tmp_path):
    new_environment(tmp_path)
    done = blackwheel("smoke", "--python", tmp_path, status=2)
    assert [line.split()[:2] for line in done.stdout.splitlines()] == [
        ["skipped", name] for name in CHECKS
    ]
    assert "torch is not installed" in done.stderr


def test_one_crash_hides_no_other_result(tmp_path):
    (tmp_path / "torch.py").write_text(
        "import os, sys\n"
        "if sys.argv[1] == 'marlin-gemm': os.abort()\n"
        "raise RuntimeError('JIT off: ' + os.environ['CUDA_DISABLE_PTX_JIT'])\n"
    )
    done = blackwheel("smoke", "--json", env={"PYTHONPATH": str(tmp_path)}, status=1)
    reasons = {each["check"]: each["reason"] for each in json.loads(done.stdout)["checks"]}
    assert reasons.pop("marlin-gemm") == "the process ended: Aborted"
    assert list(reasons.values()) == ["JIT off: 1"] * (len(CHECKS) - 1)


def test_an_unknown_check():
    assert "marlin-gemm" in error_of("smoke", "--only", "marlin")

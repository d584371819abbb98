"""What happens to a build that nobody is watching."""

import contextlib
import os
import shutil
import signal
import subprocess

import psutil
import pytest

from blackwheel.system.files import sha256_file
from support.builds import at_stage, build, compiled, last_record, published, sample_copy
from support.cli import blackwheel, error_of
from support.homes import SHARED, make_home
from support.programs import free_port, listening, need, wait_until
from support.projects import tiny
from support.wheels import assert_true_record

STAGES = [
    "fetch",
    "patch",
    "toolchain",
    "preflight",
    "compile",
    "assemble",
    "retarget",
    "audit",
    "load",
]


def assert_one_whole_wheel(index):
    (wheel,) = published(index)
    assert_true_record(wheel)
    blackwheel("index", "verify", "--index", index)


def test_a_kill_in_each_stage_in_turn(tmp_path, own_home, small):
    """Each run starts on what the killed one before it left."""
    for stage in [*STAGES, "publish"]:
        with at_stage(stage, tmp_path / "index", "--recipe", small) as run:
            if stage in ("toolchain", "preflight", "compile"):
                wait_until(lambda: len(psutil.Process(run.pid).children()) > 1)
            run.kill()
    build(tmp_path / "index", recipe=small)
    assert [stage["stage"] for stage in last_record()["stages"]] == ["publish"]
    assert_one_whole_wheel(tmp_path / "index")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_compiler_is_left_running(tmp_path, number, monkeypatch):
    recipe = tiny(tmp_path, {"one.cu": f'#include "{tmp_path}/never.h"'})
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    os.mkfifo(tmp_path / "never.h")  # the compiler waits on it for ever

    def family():
        with contextlib.suppress(psutil.Error):
            found = psutil.Process(run.pid).children(recursive=True)
            return found if any(each.name() == "cc1plus" for each in found) else None

    with at_stage("compile", tmp_path / "index", "--recipe", recipe, "--jobs=1") as run:
        started = []
        wait_until(lambda: started.extend(family() or ()) or started)
        run.send_signal(number)
    assert run.returncode == (-9 if number == signal.SIGKILL else 130)

    def is_gone(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    wait_until(lambda: all(map(is_gone, started)), 20)
    wait_until(lambda: not list(temporary.glob("bw-*")))


def test_a_full_disk(tmp_path, home, monkeypatch, small):
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4g", "none", disk]).returncode:
        pytest.skip("mounting a small disk needs root")

    def fill():
        with (disk / "ballast").open("ab", buffering=0) as ballast, contextlib.suppress(OSError):
            while ballast.write(bytes(1 << 20)):
                pass

    try:
        monkeypatch.setenv("BLACKWHEEL_HOME", str(make_home(disk / "home", home)))
        with at_stage("compile", disk / "index", "--recipe", small) as run:
            run.send_signal(signal.SIGSTOP)
            fill()
            run.send_signal(signal.SIGCONT)
        assert run.returncode in (1, 2)
        (disk / "ballast").unlink()
        build(disk / "index", recipe=small)
        assert_one_whole_wheel(disk / "index")

        greedy = sample_copy(tmp_path, ("[[packages]]", "disk.work = 9\n[[packages]]"))
        assert "needs 11.0 GiB" in error_of("build", "--recipe", greedy, "--arch=8.6", cwd=tmp_path)
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def test_two_runs_at_once_and_clean(tmp_path, small_home, small):
    index = small_home / "work" / "tiny" / "kept-index"
    with at_stage("preflight", tmp_path / "index", "--recipe", small) as first:
        first.send_signal(signal.SIGSTOP)
        assert "Another run" in error_of("clean")
        first.send_signal(signal.SIGCONT)
        build(tmp_path / "index", recipe=small)
    assert first.returncode == 0
    assert_one_whole_wheel(tmp_path / "index")

    (small_home / "work" / "not-ours").mkdir()
    build(index, recipe=small)
    blackwheel("clean")
    assert_one_whole_wheel(index)
    shutil.rmtree(index)
    assert "would be removed" in blackwheel("clean", "--dry-run").stdout
    assert (small_home / "work/tiny").exists()
    blackwheel("clean")
    assert [path.name for path in (small_home / "work").iterdir() if path.is_dir()] == ["not-ours"]
    assert any((small_home / "ccache").glob("?/?/*"))


def test_a_second_home_gets_its_hits_from_redis(tmp_path, home, monkeypatch, small):
    port = free_port()

    def build_in(name, shared=SHARED):
        monkeypatch.setenv("BLACKWHEEL_HOME", str(make_home(tmp_path / name, home, shared)))
        build(
            tmp_path / name / "index", "--remote-cache", f"redis://127.0.0.1:{port}", recipe=small
        )
        return len(compiled()), sha256_file(published(tmp_path / name / "index")[0])

    with listening(
        [need("redis-server"), "--bind", "127.0.0.1", "--port", port, "--save", ""], port
    ):
        shared = ("downloads", "tools", "uv")  # so that each has its compilers at a path of its own
        count, sha256 = build_in("one", shared)
        assert (count, build_in("two", shared)) == (1, (0, sha256))
    for name in ("one", "two"):
        shutil.rmtree(tmp_path / name)
    assert build_in("while-it-is-down")[0] == 1

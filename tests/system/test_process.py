from blackwheel.system import process


def test_a_program_can_be_followed_and_none_of_its_output_is_lost(tmp_path):
    """It ends only once the caller has had a turn."""
    script = "echo before; until [ -e seen ]; do sleep 0.05; done; echo after"
    done = process.capture(
        ["sh", "-c", script], cwd=tmp_path, each_second=(tmp_path / "seen").touch
    )
    assert (done.returncode, done.stdout) == (0, "before\nafter\n")


def test_a_program_that_does_not_answer_is_killed():
    done = process.capture(["sleep", "600"], timeout=1)
    assert (done.returncode, done.stderr) == (-9, "error: no answer in 1 s")

import pytest

from blackwheel.errors import InputError, RefusedError
from blackwheel.recipes import patch

CHANGE = "Why\n\n--- a/f\n+++ b/f\n@@ -1,3 +1,3 @@\n one\n-two\n+2\n three\n"


def apply(folder, text, content):
    (folder / "f").write_text(content)
    (folder / "p.patch").write_text(text, newline="")
    patch.apply(folder / "p.patch", folder)
    return (folder / "f").read_text()


@pytest.mark.parametrize("text", [CHANGE, CHANGE.replace("\n", "\r\n"), CHANGE.rstrip()])
def test_a_hunk_may_have_moved(tmp_path, text):
    assert apply(tmp_path, text, "zero\none\ntwo\nthree\n") == "zero\none\n2\nthree\n"


def test_there_is_no_fuzz_and_no_half_patch(tmp_path):
    text = CHANGE.replace("--- a/f", "--- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+x\n--- a/f")
    with pytest.raises(RefusedError, match="hunk 1 does not match f"):
        apply(tmp_path, text, "one\ntwo\nTHREE\n")
    assert not (tmp_path / "new").exists()


def test_no_newline_at_the_end(tmp_path):
    text = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-a\n\\ No newline at end of file\n+b\n"
    assert apply(tmp_path, text, "a") == "b\n"


@pytest.mark.parametrize("text", ["no diff here", CHANGE.replace("b/f", "b/../f")])
def test_unusable_patches(tmp_path, text):
    with pytest.raises(InputError):
        apply(tmp_path, text, "one\ntwo\nthree\n")


def test_fit(tmp_path):
    apply(tmp_path, CHANGE, "one\ntwo\nthree\n")
    assert patch.fit(tmp_path / "p.patch", tmp_path)[0] is patch.Fit.UPSTREAM
    (tmp_path / "f").write_text("one\ntwo\nthree\n")
    assert patch.fit(tmp_path / "p.patch", tmp_path)[0] is patch.Fit.APPLIES
    (tmp_path / "f").write_text("other\n")
    assert patch.fit(tmp_path / "p.patch", tmp_path)[0] is patch.Fit.NEEDS_WORK

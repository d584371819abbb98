import shutil
import tarfile

from blackwheel.build import relock
from blackwheel.build.plan import Request, make_plan
from blackwheel.tools.home import shipped
from support.builds import sample_copy


def test_moving_a_recipe_to_a_new_version(tmp_path, mirror, monkeypatch):
    """2.0 has taken the first patch, and has rewritten the line of the second."""
    source = shutil.copytree(shipped("build_recipes") / "projects/sample", tmp_path / "new")
    text = (source / "CMakeLists.txt").read_text()
    text = text.replace('list(TRANSFORM ARCHS REPLACE "[af]$" "")\n', "")
    (source / "CMakeLists.txt").write_text(text.replace("sm_80 compute_80", "compute_90"))
    (source / "PKG-INFO").write_text("Name: blackwheel-sample\nRequires-Dist: six==1.16.0\n")
    with tarfile.open(tmp_path / "sdist.tar.gz", "w:gz") as tar:
        tar.add(source, "blackwheel_sample-2.0")
    sha256 = mirror.add("blackwheel_sample-2.0.tar.gz", (tmp_path / "sdist.tar.gz").read_bytes())
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", mirror.env["PIP_INDEX_URL"])
    old = sample_copy(
        tmp_path / "old",
        ('source.path = "projects/sample"', f'source.sha256 = "{"0" * 64}"'),
        ("[[packages]]", 'pins.six = "1.15.0"\n[[packages]]'),
    )
    before = old.read_text()

    result = relock.relock(old, "2.0", tmp_path / "next.toml")
    assert result.needs_work
    assert result.lines == [
        "blackwheel-sample 1.0 -> 2.0",
        "  0001-keep-suffix.patch is already upstream",
        "  0002-matmul-native.patch needs work: hunk 1 does not match CMakeLists.txt",
        "six 1.15.0 -> 1.16.0",
    ]
    plan = make_plan(Request(recipe=str(result.path)))
    assert plan.packages[0].package.source.sha256 == sha256
    assert [path.name for path in plan.packages[0].patches] == ["0002-matmul-native.patch"]
    lock = plan.requirements.read_text()
    assert "six==1.16.0" in lock
    assert "://" not in lock
    assert old.read_text() == before

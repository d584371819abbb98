import pytest

from blackwheel.index.publish import publish
from blackwheel.index.tree import Tree
from support.wheels import admitted, make_wheel


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path / "index", "cu130/sm120")


@pytest.fixture
def release(tree, tmp_path):
    """Publishes a set of two wheels, as a build does. Each says which night it is from."""

    def run(night, version="1.0+cu130.sm120", meta=""):
        folder = tmp_path / f"built-{night}"
        paths = [
            make_wheel(
                folder, {f"{name}.py": f"NIGHT = {night}"}, name, version, "py3-none-any", meta
            )
            for name in ("bwtest_a", "bwtest_b")
        ]
        return publish(tree, admitted(paths), rebuilt=True)

    return run

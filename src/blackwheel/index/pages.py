"""The index's static pages: PEP 503 for installers, and a front page for people."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from urllib.parse import quote

import jinja2

from blackwheel.index.manifest import File, Manifest


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("blackwheel.index"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def projects(manifest: Manifest) -> dict[str, dict[str, File]]:
    found: dict[str, dict[str, File]] = defaultdict(dict)
    for name, file in manifest.present.items():
        found[file.project][name] = file
    return dict(sorted(found.items()))


def file_url(name: str) -> str:
    return f"../../files/{quote(name)}"


def tree_pages(manifest: Manifest) -> Mapping[str, str]:
    """Every derived file of a tree, by its path in the tree."""
    by_project, yanked = projects(manifest), manifest.yanked()
    page = _templates().get_template("project.html")
    return {
        "requirements.txt": manifest.requirements(),
        "simple/index.html": _templates().get_template("projects.html").render(names=by_project),
        **{
            f"simple/{project}/index.html": page.render(
                project=project, files=files, yanked=yanked, url=file_url
            )
            for project, files in by_project.items()
        },
    }

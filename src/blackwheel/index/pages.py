"""The index's static pages: PEP 503 for installers, and a front page for people."""

import functools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import jinja2

from blackwheel.index.manifest import MAIN, File, Manifest, WheelSet, requirements_name

_PROCESSORS = ("x86_64", "aarch64")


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
    """The files to list. A yanked build is left out if its version has a live one.

    For a pinned version, uv takes the highest build tag even when that one is yanked.
    """
    yanked, present = manifest.yanked(), manifest.present
    live = {
        (file.project, file.version, file.tag) for n, file in present.items() if n not in yanked
    }
    found: dict[str, dict[str, File]] = defaultdict(dict)
    for name, file in present.items():
        if name not in yanked or (file.project, file.version, file.tag) not in live:
            found[file.project][name] = file
    return dict(sorted(found.items()))


def file_url(name: str) -> str:
    return f"../../files/{quote(name)}"


def projects_page(manifest: Manifest) -> str:
    return _templates().get_template("projects.html").render(names=projects(manifest))


def project_page(project: str, files: Mapping[str, File], yanked: Mapping[str, str]) -> str:
    page = _templates().get_template("project.html")
    return page.render(project=project, files=files, yanked=yanked, url=file_url)


def project_json(
    project: str, files: Mapping[str, File], yanked: Mapping[str, str]
) -> dict[str, Any]:
    """The same page in the form of PEP 691 and PEP 700."""
    return {
        "name": project,
        "versions": sorted({file.version for file in files.values()}),
        "files": [
            {
                "filename": name,
                "url": file_url(name),
                "hashes": {"sha256": file.sha256},
                "size": file.size,
                "requires-python": file.requires_python,
                "core-metadata": {"sha256": file.metadata_sha256},
                "yanked": yanked.get(name, False),
            }
            for name, file in files.items()
        ],
    }


def _machines(manifest: Manifest, wheels: WheelSet) -> str:
    """Each GPU and processor that a set serves, as `sm_121/aarch64`."""
    found = [manifest.files[name] for name in wheels.files]
    own = [(file, name) for file in found for name in _PROCESSORS if file.tag.endswith(name)]
    served = own or [(file, name) for file in found for name in _PROCESSORS]
    return " ".join(sorted({f"{gpu}/{name}" for file, name in served for gpu in file.gpus}))


def front_page(manifests: Mapping[str, Manifest | None]) -> str:
    page = _templates().get_template("front.html")
    return page.render(
        manifests=manifests, requirements_name=requirements_name, machines=_machines, main=MAIN
    )


def tree_pages(manifest: Manifest) -> dict[str, str]:
    """Every derived file of a tree, by its path in the tree."""
    yanked = manifest.yanked()
    return {
        **manifest.requirements(),
        "simple/index.html": projects_page(manifest),
        **{
            f"simple/{project}/index.html": project_page(project, files, yanked)
            for project, files in projects(manifest).items()
        },
    }

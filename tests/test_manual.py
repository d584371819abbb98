"""The manual against the product: its links, its commands, and the output that it shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import typer.main
from markdown_it import MarkdownIt

from blackwheel.cli.main import app
from support.builds import new_environment

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
CLI = typer.main.get_command(app)
SESSIONS = {
    "build-12.0a": "build",
    "build-12.1a": "build",
    "audit": "audit",
    "serve": "index serve",
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", page.read_text())
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [child.attrs["href"] for child in inline if child.type == "link_open"]


def commands(command=CLI, name=""):
    yield name.strip(), command
    for word, child in getattr(command, "commands", {}).items():
        yield from commands(child, f"{name} {word}")


def calls(page):
    """The arguments of each call of Blackwheel in the page's blocks."""
    blocks = "".join(t.content for t in tokens(page) if t.type in ("code_block", "fence"))
    for line in blocks.replace("\\\n", " ").splitlines():
        if found := re.search(r"nox -s (\S+)(?: -- (.*))?", line):
            assert found[1] in (ROOT / "noxfile.py").read_text()
            if found[1] in SESSIONS:
                yield shlex.split(f"{SESSIONS[found[1]]} {found[2] or ''}", comments=True)
        elif found := re.search(r"(?:^|\$ |\| |remedy: )blackwheel (.*)", line):
            yield shlex.split(found[1], comments=True)


@pytest.mark.quick
@each_page
def test_links_lead_somewhere(page):
    for link in links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            assert target.exists(), link
            assert not anchor or anchor in anchors(target), link


@pytest.mark.quick
def test_the_contents_list_every_page():
    listed = {(ROOT / "docs" / link).resolve() for link in links(ROOT / "docs/README.md")}
    assert {page for page in PAGES if page.name != "README.md"} <= listed


@pytest.mark.quick
def test_every_command_line_parses():
    found = [argv for page in PAGES for argv in calls(page)]
    assert len(found) > 40
    for argv in found:
        command = CLI
        while hasattr(command, "commands"):
            command = command.commands[argv.pop(0)]
        command.make_context(command.name, argv)


@pytest.mark.quick
def test_the_reference_has_every_command_and_flag():
    intro, *parts = (ROOT / "docs/reference/commands.md").read_text().split("\n## ")
    sections = {part.split()[0]: part for part in parts}
    for name, command in commands():
        text = intro + sections.get(name.split(" ")[0], "")
        assert f"`blackwheel {name}" in text
        for option in (each for each in command.params if each.opts[0].startswith("--")):
            spellings = "|".join(option.opts + option.secondary_opts)
            assert re.search(rf"({spellings})[ `]", text), (name, option.opts)
            assert not option.envvar or option.envvar in sections["Variables"]


@pytest.mark.parametrize("name", ["README.md", "docs/tutorial.md"])
def test_the_output_that_is_shown_is_real(name, tmp_path, own_home):
    """`...` stands for any text, and on a line of its own for any lines."""
    python = new_environment(tmp_path / "env")
    (python.parent / "blackwheel").symlink_to(Path(sys.executable).with_name("blackwheel"))
    (python.parent / "pip").symlink_to(Path(sys.executable).with_name("pip"))
    env = os.environ | {"PATH": f"{python.parent}:{os.environ['PATH']}", "PIP_PYTHON": str(python)}
    shown = "".join(t.content for t in tokens(ROOT / name) if t.info == "console")
    steps = re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |\Z)", shown)
    assert steps
    for command, expected in steps:
        argv = ["sh", "-c", f"{command} 2>&1"]
        said = subprocess.run(argv, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
        pattern = "".join(
            r"(.*\n)*" if line == "..." else re.escape(line).replace(r"\.\.\.", ".*") + "\n"
            for line in expected.splitlines()
        )
        assert re.fullmatch(pattern, said), f"$ {command}\n{said}"

"""The how-to pages, followed as they are written, and the site.

`python -m tests.test_manual` renews the figures in the pages' output.
"""

import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from unittest import mock

import pytest
import typer
from playwright.sync_api import sync_playwright

import heartline
from heartline.pipeline.cli import app
from tests.conftest import ROOT
from tests.training.test_report import OFFLINE

pytestmark = pytest.mark.slow

PAGES = sorted((ROOT / "docs" / "how-to").glob("*.md"))
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
NUMBER = r"[-+]?\d+(?:,\d{3})*(?:\.\d+)?"
# Several pages start with these commands, so they are run once and those pages get a copy of the folder.
TRAINING = [
    "python examples/how-to/make_hospital.py hospital",
    "heartline run hospital --study examples/studies/readmission.toml --out readmission",
]


class Terminal:
    """A shell in what looks like a fresh clone."""

    programs = (Path(sys.executable).parent,)

    def __init__(self, folder):
        self.folder, self.background = folder, ExitStack()
        self.env = os.environ | {"HEARTLINE_HOME": str(folder / ".heartline"), "no_proxy": "127.0.0.1"}
        self.env["PATH"] = os.pathsep.join([*map(str, self.programs), self.env["PATH"]])
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = str(free.getsockname()[1])
        (folder / "examples").symlink_to(ROOT / "examples")

    def run(self, command):
        """What the command prints. One that ends with `&` runs on until the page is done."""
        command = command.replace("8080", self.port)
        if variable := re.fullmatch(r"export (\w+)=(\S+)", command):  # each command has a shell of its own
            self.env[variable[1]] = variable[2]
        options = {"cwd": self.folder, "env": self.env, "stderr": subprocess.STDOUT, "text": True}
        if command.endswith("&"):
            server = self.background.enter_context(subprocess.Popen(shlex.split(command)[:-1], **options))
            self.background.callback(server.terminate)
            return ""
        done = subprocess.run(["bash", "-o", "pipefail", "-c", command], stdout=subprocess.PIPE, **options)
        assert done.returncode == 0, f"{command}\n{done.stdout}"
        return done.stdout.replace(f"{self.folder}/", "")

    def save(self, block):
        """Do as the block's first line says."""
        verb, name = re.match(r"# (Save as|Add to) (\S+)\n", block).groups()
        with (self.folder / name).open("a" if verb == "Add to" else "w") as file:
            file.write(block)


def train(folder):
    terminal = Terminal(folder)
    return folder, {command: terminal.run(command) for command in TRAINING}


def as_pattern(text):
    """Any run of spaces is as good as another, since the widths of columns vary with the figures."""
    pieces = re.split(r"\.\.\.\n?", text)
    return ".*?".join(" +".join(map(re.escape, re.split(" +", piece))) for piece in pieces)


def with_real_figures(shown, printed):
    """The shown output, with the numbers that were printed. All else must agree, but `...` stands for any text."""
    parts = re.split(f"({NUMBER})", shown)
    found = re.fullmatch(f"({NUMBER})".join(map(as_pattern, parts[::2])), printed, re.DOTALL)
    assert found, f"The page shows:\n{shown}\nThe command printed:\n{printed}"
    parts[1::2] = found.groups()
    return "".join(parts)


def followed(page, folder, trained):
    """The page, with the figures that its commands really print."""
    terminal, already_run = Terminal(folder), {}
    if re.findall(r"^\$ (.*)", page, re.MULTILINE)[:2] == TRAINING:
        source, already_run = trained()
        shutil.copytree(source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("examples"))

    def follow(block):
        language, text = block.groups()
        if language == "console":
            steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE)
            text = ""
            for command, shown in steps:
                printed = already_run[command] if command in already_run else terminal.run(command)
                text += f"$ {command}\n{with_real_figures(shown, printed)}"
        elif language == "sh":
            for command in text.splitlines():
                parse(command)
        else:
            terminal.save(text)
        return f"```{language}\n{text}```"

    with terminal.background:
        return BLOCK.sub(follow, page)


def parse(command):
    """Check, without running it, a command that needs an AWS account."""
    program, *arguments = words = shlex.split(command)
    assert all((ROOT / word).exists() for word in words if word.startswith("infra/"))
    if program == "heartline":
        found = typer.main.get_command(app)
        while hasattr(found, "commands"):
            found = found.commands[arguments.pop(0)]
        found.make_context(program, arguments)


def whole_numbers(page):
    return [number for number in re.findall(NUMBER, page) if "." not in number]


def decimals(page):
    return [float(number.replace(",", "")) for number in re.findall(NUMBER, page) if "." in number]


@pytest.fixture(scope="module", autouse=True)
def forked_command(forked, tmp_path_factory):
    """The pages' `heartline` skips its imports, as in the other tests. The tutorial's test runs the installed one."""
    script = tmp_path_factory.mktemp("bin") / "heartline"
    script.write_text(f'#!/bin/sh\nexec {shlex.join(forked("heartline"))} "$@"\n')
    script.chmod(0o700)
    with mock.patch.object(Terminal, "programs", [script.parent, *Terminal.programs]):
        yield


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return cache(lambda: train(tmp_path_factory.mktemp("trained")))


@pytest.mark.parametrize("file", PAGES, ids=lambda file: file.stem)
def test_a_how_to_page_does_what_it_says(file, tmp_path, trained, need):
    page = file.read_text()
    need("$ curl" not in page or shutil.which("curl"), "curl is not on PATH")
    real = followed(page, tmp_path, trained)
    # A model's figures differ a little between machines. Counts and dates do not.
    assert decimals(real) == pytest.approx(decimals(page), rel=0.05, abs=0.02)
    assert whole_numbers(real) == whole_numbers(page)


def build_site(project, site):
    command = [sys.executable, "-m", "mkdocs", "build", "--site-dir", site]
    return subprocess.run(command, cwd=project, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The build is strict, so it fails on a broken link or anchor."""
    folder = tmp_path_factory.mktemp("site")
    done = build_site(ROOT, folder)
    assert done.returncode == 0, done.stderr
    return folder


def test_the_site_has_every_public_name_and_the_files_that_it_links_to(site):
    reference = (site / "api.html").read_text()
    assert [name for name in heartline.__all__ if not re.search(rf'<h2 id="[\w.]+\.{name}"', reference)] == []
    assert "discharges" in (site / "repository/examples/studies/readmission.toml.html").read_text()
    assert 'href="../../../cohort.html">The manual' in (site / "repository/examples/cohort/index.html").read_text()


def test_broken_links_and_anchors_fail_the_build(tmp_path):
    shutil.copytree(ROOT / "docs/hooks", tmp_path / "docs/hooks")
    (tmp_path / "mkdocs.yml").write_text((ROOT / "mkdocs.yml").read_text().partition("\nnav:")[0])
    (tmp_path / "README.md").write_text("# Here\n[back](docs/index.md#lost)")
    (tmp_path / "docs/index.md").write_text("[a](absent.md) [b](../gone) [c](../README.md#nowhere)")
    done = build_site(tmp_path, tmp_path / "site")
    warnings = "".join(re.findall("WARNING.*", done.stderr))
    assert done.returncode and all(link in warnings for link in ("absent.md", "../gone", "#nowhere", "#lost"))


def test_the_site_is_searched_from_disk_and_asks_no_other_host(site, need):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    need(chromium, "Chromium is not on PATH")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=OFFLINE).new_page(offline=True)
        asked = []
        page.on("request", lambda request: asked.append(request.url))
        page.goto((site / "index.html").as_uri())
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0 && image.alt)")
        page.get_by_role("textbox", name="Search").press_sequentially("leaky")
        page.locator(".md-search-result__link", has_text="Take out a leaky code").first.click()
        page.wait_for_url("**/how-to/leaky-code.html*")
    assert [url for url in asked if not url.startswith(("file:", "blob:", "data:"))] == []
    loads = re.compile(r'<(?:script|img|link|iframe)\b[^>]*(?:src|href)="(?:https?:)?//')
    assert [file.name for file in site.rglob("*.html") if loads.search(file.read_text())] == []


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        once = cache(lambda: train(Path(tempfile.mkdtemp(dir=scratch))))
        for file in map(Path, sys.argv[1:] or PAGES):
            file.write_text(followed(file.read_text(), Path(tempfile.mkdtemp(dir=scratch)), once))

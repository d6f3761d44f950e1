"""Fixtures that render reports and open them.

They import what they need late, so that a machine without it can still collect these tests and
leave them out with `-m "not browser"`.
"""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

PATIENCE_MS = 120_000  # Only a failure waits this long, or a very busy machine.


@dataclass(frozen=True)
class Rendered:
    status: int
    stdout: str
    stderr: str
    folder: Path

    @property
    def page(self):
        assert self.status == 0, self.stderr
        return self.folder / "report.html"

    @property
    def summary(self):
        assert self.status == 0, self.stderr
        return (self.folder / "summary.md").read_text(encoding="utf-8")


@pytest.fixture
def render(tmp_path, capsys):
    """Reports on folders within this process, which saves a start of Python for each."""
    from rankcheck_reports.__main__ import main

    def run(*folders, compare=(), out=tmp_path / "out"):
        words = [f"--results={folder}/results.json" for folder in folders]
        words += [f"--compare={folder}/results.json" for folder in compare]
        status = main([*words, f"--out={out}"])
        return Rendered(status, *capsys.readouterr(), out)

    return run


@pytest.fixture(scope="session")
def chromium():
    from playwright.sync_api import sync_playwright

    # ci/browser puts one beside the interpreter, whose folder need not be on PATH.
    folders = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    program = shutil.which(os.environ.get("CHROMIUM") or "chromium", path=folders)
    assert program, 'run `make browser` or name one in $CHROMIUM, or pass -m "not browser"'
    with sync_playwright() as playwright:
        no_hosts = "--host-resolver-rules=MAP * ~NOTFOUND"
        browser = playwright.chromium.launch(executable_path=program, args=[no_hosts])
        yield browser
        browser.close()


@pytest.fixture
def expect():
    """Playwright's assertions, which wait for the page."""
    from playwright.sync_api import expect

    expect.set_options(timeout=PATIENCE_MS)
    return expect


@pytest.fixture
def complaints():
    """The errors of the open page, with each request that it made or that its policy refused."""
    return []


@pytest.fixture
def browse(chromium, complaints):
    """Opens a report offline. A test fails if it leaves any complaint."""
    context = chromium.new_context(offline=True, viewport={"width": 1280, "height": 800})
    context.set_default_timeout(PATIENCE_MS)
    context.grant_permissions(["clipboard-read", "clipboard-write"])

    def open_page(file, fragment=""):
        address = file.as_uri()
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        page.on("request", lambda to: to.url.startswith(address) or complaints.append(to.url))
        page.goto(address + fragment)
        page.wait_for_selector("#count")
        return page

    yield open_page
    context.close()
    assert complaints == []

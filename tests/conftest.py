"""Fixtures that several files use, and the order of the tests."""

import os
import shutil
import sys

import pytest

from systolite import cli


def pytest_collection_modifyitems(items):
    """The bitstream takes minutes on one core, so it must not be left to the end."""
    items.sort(key=lambda item: "icebreaker_builds" not in item.name)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command in an empty folder, checks its exit status, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0):
        monkeypatch.setattr(sys, "argv", ["systolite", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        printed = capsys.readouterr()
        assert ended.value.code == status, printed.err
        return printed

    return run


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    found = [shutil.which(name) for name in ("chromium", "chromium-browser", "google-chrome")]
    if not any(found):
        (pytest.fail if "CI" in os.environ else pytest.skip)("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=next(filter(None, found)))


@pytest.fixture
def visit(browser):
    """Opens a file offline. The page must ask for nothing else, and raise no error."""
    trouble, context = [], browser.new_context(offline=True)

    def open_page(path, scheme="light", width=1280):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        address = path.absolute().as_uri()
        page.on("request", lambda request: request.url == address or trouble.append(request.url))
        page.on("pageerror", lambda error: trouble.append(error))
        page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
        page.goto(address)
        return page

    yield open_page
    context.close()
    assert not trouble

"""A real Chromium. Import both fixtures into a test module, and ask for `visit`."""

import os
import shutil
from dataclasses import dataclass, field

import pytest

from tests.support.environment import clean_environment, require_service

DESKTOP, PHONE = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
# Whatever a page or the browser itself asks for, only this machine's loopback can be reached.
_LOOPBACK_ONLY = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1", "--no-proxy-server"]


@dataclass
class Visit:
    """`complaints` are errors, dialogs, and all that the console got, such as a breach of the page's policy."""

    page: object
    requests: list = field(default_factory=list)
    complaints: list = field(default_factory=list)

    @property
    def scrolls_sideways(self):
        return self.page.evaluate("document.documentElement.scrollWidth > document.documentElement.clientWidth")


# Playwright runs an event loop while it lives, so it must end before another module's async tests begin.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    require_service(program := shutil.which("chromium"), "chromium; run .ci/export-tools")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        environment = clean_environment(tmp_path_factory.mktemp("browser"))
        yield (launched := playwright.chromium.launch(executable_path=program, args=_LOOPBACK_ONLY, env=environment))
        launched.close()


@pytest.fixture
def visit(browser):
    """Opens a file or an address."""
    contexts = []

    def open_page(place, viewport=DESKTOP, scheme="light"):
        contexts.append(browser.new_context(viewport=viewport, color_scheme=scheme))
        seen = Visit(page := contexts[-1].new_page())
        page.on("request", lambda request: seen.requests.append(request.url))
        page.on("console", lambda message: seen.complaints.append(message.text))
        page.on("pageerror", lambda error: seen.complaints.append(str(error)))
        page.on("dialog", lambda dialog: (seen.complaints.append(dialog.message), dialog.dismiss()))
        page.goto(place.as_uri() if isinstance(place, os.PathLike) else place)
        return seen

    yield open_page
    for context in contexts:
        context.close()

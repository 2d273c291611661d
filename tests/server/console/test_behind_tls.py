"""Chromium, through a real nginx that ends TLS. The browser is told to accept the test's own certificate."""

import pytest
from playwright.sync_api import expect

from tackroom.testing import Stall, StrictServer, say
from tests.server.console.provider import running_provider
from tests.server.stored import DAY, HOUR, pass_time
from tests.support.browser import browser  # noqa: F401
from tests.support.engines import free_port
from tests.support.serving import running_server
from tests.support.tls_proxy import running_tls_proxy

# ruff: noqa: F811
expect.set_options(timeout=20_000)
ANN = "person:ann@example.com"

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """The test's own requests go straight to its `url`, and a browser's to `public`."""
    folder, outer, inner = tmp_path_factory.mktemp("tls"), free_port(), free_port()
    users = {"ann": {"email": "ann@example.com", "email_verified": True}}
    with running_tls_proxy(folder, outer, inner), running_provider(folder, users) as issuer:
        flags = ["--port", inner, "--url", f"https://localhost:{outer}", "--drain", "1s"]
        flags += ["--oidc-issuer", issuer, "--oidc-client-id", "tackroom"]
        with running_server(folder, *flags, env={"TACKROOM_OIDC_SECRET": "dummy"}, claimed=False) as server:
            server.public, server.url = server.url, f"http://127.0.0.1:{inner}"
            server.claim()
            yield server


@pytest.fixture
def page(browser):
    context = browser.new_context(ignore_https_errors=True)
    yield context.new_page()
    context.close()


def heading(page):
    page.reload()
    return page.locator("h1").inner_text()


def test_a_link_forms_the_live_stream_renewal_and_signing_out(server, page):
    with StrictServer([say("Half of it")], faults={1: Stall(midway=True)}) as model:
        providers = {"lab": {"api": "chat", "base_url": model.base_url("chat"), "key_env": "LAB_KEY"}}
        project = server.project(agent={"model": "lab:scripted"}, top={"providers": providers})
        server.admin.put(f"/projects/{project.name}/secrets/LAB_KEY", value=model.key)
        name = server.person(("operator", project.name)).principal
        link = server.link_for(name)
        assert link.startswith(f"{server.public}/")
        assert page.goto(link).headers["strict-transport-security"] == "max-age=31536000"
        page.get_by_role("button", name="Sign in").click()
        page.get_by_role("link", name="New session").click()
        (cookie,) = (each for each in page.context.cookies() if each["name"] == "tackroom")
        assert (cookie["secure"], cookie["httpOnly"], cookie["sameSite"]) == (True, True, "Lax")

        page.get_by_label("Task").fill("Begin")
        page.keyboard.press("Control+Enter")
        # The reply never ends, so its text can have come only through a stream that nginx does not hold back.
        expect(page.locator("#draft p")).to_have_text("Half of it")
        path = page.url.removeprefix(server.public)
        pass_time(server, name, 13 * DAY)
        with page.expect_response(f"{server.public}{path}/live*"):
            server.admin.post(f"{path}/cancel")
    # The page has followed its session by itself, which was no use of the sign-in.
    pass_time(server, name, 2 * DAY)
    assert heading(page) == "Sign in"

    page.goto(server.link_for(name))
    page.get_by_role("button", name="Sign in").click()
    page.goto(f"{server.public}/account")
    for _ in range(2):
        pass_time(server, name, 13 * DAY)
        assert heading(page) == name
    page.evaluate("localStorage.setItem('draft', 'Half a thought')")
    page.get_by_role("button", name="Sign out", exact=True).click()
    expect(page.get_by_role("status")).to_have_text("You are signed out.")
    assert page.evaluate("localStorage.length") == 0


def test_an_sso_sign_in_renews_by_day_and_goes_through_the_provider_after_a_night(server, page):
    # The provider's page names a style sheet on another host, and works without it.
    page.route(lambda url: "//localhost:" not in url, lambda route: route.abort())
    page.goto(f"{server.public}/account")
    page.get_by_role("link", name="Sign in with your organisation").click()
    page.get_by_role("button", name="ann", exact=True).first.click()
    expect(page).to_have_url(f"{server.public}/account")
    for _ in range(2):
        pass_time(server, ANN, 11 * HOUR)
        assert heading(page) == ANN
    pass_time(server, ANN, 13 * HOUR)
    assert heading(page) == "Sign in"

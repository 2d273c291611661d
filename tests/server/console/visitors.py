"""Somebody at the console: in Chromium, or as a client that keeps cookies and runs no script."""

import html
import re
import secrets

import httpx2


def enter(visit, server, principal, **options):
    seen = visit(server.link_for(principal), **options)
    seen.page.get_by_role("button", name="Sign in").click()
    seen.page.get_by_role("heading", name="Inbox").wait_for()
    return seen


def fields_of(text, form):
    """The hidden fields of the form with this id."""
    inside = re.search(rf'<form id="{re.escape(form)}".*?</form>', text, re.DOTALL)[0]
    return {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="([^"]*)"', inside)}


def alert_in(answer):
    return html.unescape(re.search(r'role="alert"[^>]*>(.*?)</p>', answer.text, re.DOTALL)[1])


class Visitor:
    """With no principal, it has only the cookie that the sign-in page gives to anybody."""

    def __init__(self, server, principal=None):
        self.server, self.principal = server, principal
        # The server is plain HTTP, so loading certificates would only take time.
        self.http = httpx2.Client(base_url=server.url, timeout=60, trust_env=False, verify=False)
        self.csrf = fields_of(self.get("/sign-in").text, "link")["csrf"]
        if principal:
            self.sign_in()

    def sign_in(self):
        self.csrf = fields_of(self.get("/sign-in/link").text, "link")["csrf"]
        answer = self.post("/sign-in/link", link=self.server.link_for(self.principal))
        self.csrf = fields_of(self.get("/account").text, "sign-out")["csrf"]
        return answer

    def get(self, path, /, **query):
        return self.http.get(path, params=query or None)

    def post(self, path, /, **fields):
        return self.http.post(path, data={"csrf": self.csrf, "nonce": secrets.token_hex(12)} | fields)

    def submit(self, page, form, /, **fields):
        """Open a page, and send one of its forms as it is drawn there, with these fields filled in."""
        text = self.get(page).text
        action = re.search(rf'<form id="{re.escape(form)}"[^>]* action="([^"]*)"', text)[1]
        return self.post(html.unescape(action), **fields_of(text, form) | fields)

    def follow(self, answer):
        return self.get(answer.headers["location"])

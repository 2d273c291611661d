"""The web chat, in Chromium, under uvicorn with two workers."""

import os
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import expect

from tackroom.core.model import Model
from tackroom.models.script_file import open_script
from tests.support.browser import PHONE, browser, visit  # noqa: F401
from tests.support.command import eventually
from tests.support.engines import free_port

EXAMPLE = Path(__file__).parents[2] / "examples/refund-service"
SCRIPT = [reply.text for reply in open_script(Model(f"scripted:{EXAMPLE / 'script.yaml'}"))._replies]
PATIENT = {"timeout": 60_000}


@contextmanager
def service(folder, port):
    """It ends by SIGKILL, to its workers too."""
    settings = {"TACKROOM_MODEL": "scripted:script.yaml", "SHOP_DB": str(folder / "shop"), "SESSION_SECRET": "dummy"}
    command = [sys.executable, "-B", "-m", "uvicorn", "service:app", "--workers", "2", "--port", str(port)]
    log = folder / "log"
    with log.open("w") as file:
        process = subprocess.Popen(command, cwd=EXAMPLE, env=os.environ | settings, stderr=file, start_new_session=True)
    try:
        eventually(lambda: log.read_text().count("Application startup complete") == 2, "both workers")
        yield
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    assert "Traceback" not in log.read_text()


def sign_in(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_role("button", name="Sign in").click()
    expect(page.locator("#account")).to_have_text(f"{name} · order 7: paid", **PATIENT)


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


def said(page):
    return page.locator(".user, .assistant").all_inner_texts()


def refunds(folder):
    with closing(sqlite3.connect(folder / "shop")) as database:
        return database.execute("SELECT customer, number FROM refunds").fetchall()


def test_two_customers_chat_through_a_reload_and_a_restart_and_one_is_refunded_once(visit, tmp_path):  # noqa: F811
    port = free_port()
    url, hostile = f"http://127.0.0.1:{port}", "<img src=x onerror=alert(1)> Mine too"
    with service(tmp_path, port):
        visits = visit(url), visit(url, PHONE)
        alice, bob = (each.page for each in visits)
        sign_in(alice, "alice")
        sign_in(bob, "bob")
        say(bob, hostile)
        say(alice, "My lamp broke")
        # The page itself notes the first words, since a look from here may come only after the last.
        second_reply = "document.querySelectorAll('.assistant')[1]?.textContent"
        before = alice.wait_for_function(second_reply, **PATIENT).json_value()
        alice.reload()
        expect(alice.locator(".assistant").last).to_contain_text(before, **PATIENT)
        assert before != SCRIPT[1] and SCRIPT[1].startswith(said(alice)[-1])
        for page, text in ((alice, "My lamp broke"), (bob, hostile)):
            expect(page.get_by_role("button", name="Confirm")).to_be_visible(**PATIENT)
            assert said(page) == [text, *SCRIPT[:2]]

    with service(tmp_path, port):
        run = {"threadId": "main", "runId": "run", "messages": []}
        alices_item = (
            alice.request.post(f"{url}/agent", data=run).text().split('"interrupts":[{"id":"')[1].split('"')[0]
        )
        stolen = [{"interruptId": alices_item, "status": "resolved", "payload": {"approved": True}}]
        for thread in ("main", "../alice/main", "alice/main"):
            assert (
                "My lamp"
                not in bob.request.post(f"{url}/agent", data=run | {"threadId": thread, "resume": stolen}).text()
            )
        assert refunds(tmp_path) == []

        alice.get_by_role("button", name="Confirm").click()
        bob.get_by_role("button", name="Decline").click()
        expect(alice.locator("#account")).to_have_text("alice · order 7: refunded", **PATIENT)
        alice.request.post(f"{url}/agent", data=run | {"resume": stolen})
        bob.reload()
        for page, text in ((alice, "My lamp broke"), (bob, hostile)):
            expect(page.locator(".user, .assistant")).to_have_text([text, *SCRIPT[:3]], **PATIENT)
        assert refunds(tmp_path) == [("alice", 7)]
        assert not visits[1].scrolls_sideways
        # The browser reports the request that finds nobody signed in.
        assert [each for seen in visits for each in seen.complaints if "401" not in each] == []

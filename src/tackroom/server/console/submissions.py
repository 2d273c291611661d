"""A form is carried out once, however often it is sent.

Each form is drawn with a random `nonce`. Its idempotency key is a digest of the sign-in, the address and all its
fields, so a repeat has the same key, and the same form with other text has a new one. A repeat gets the first's answer.
"""

import asyncio
import base64
import hmac
import json
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from cryptography.fernet import Fernet, InvalidToken
from pydantic import TypeAdapter

from tackroom.control.db.submissions import TURN_SECONDS
from tackroom.control.errors import Conflict
from tackroom.server.console.browser import Browser, BrowserRequest, Outcome, ShownOnce

_POLL_SECONDS = 0.05
_OUTCOME = TypeAdapter(Outcome)


@dataclass
class Repeated(Exception):
    """The form was carried out before."""

    outcome: Outcome


async def carry_out_once(browser: Browser) -> AsyncIterator[None]:
    """Surround a route. Forms that have a version take turns at their address, so that it holds while one acts."""
    if browser.request.method == "GET":
        yield
        return
    submissions = browser.plane.db.submissions
    key = _key_of(browser)
    await _claim(browser, key)
    browser.submission_key = key
    try:
        yield
    except Exception:
        await submissions.release(key)
        raise
    assert browser.outcome, "a form's route ends in `browser.redirect`"
    await submissions.finish(key, _sealed(browser, browser.outcome))


async def take_secret(browser: BrowserRequest, key: str) -> ShownOnce | None:
    """The secret that a form of this sign-in has made, the first time that it is asked for."""
    submissions = browser.plane.db.submissions
    found = await submissions.get(key)
    if found is None or found.outcome is None:
        return None
    try:
        outcome = _opened(browser, found.outcome)
    except InvalidToken:
        return None
    emptied = _sealed(browser, replace(outcome, secret=None))
    if outcome.secret and await submissions.replace_outcome(key, found.outcome, emptied):
        return outcome.secret
    return None


async def _claim(browser: BrowserRequest, key: str) -> None:
    submissions = browser.plane.db.submissions
    subject = browser.request.url.path if "version" in browser.form else None
    while not await submissions.claim(key, subject):
        earlier = await submissions.get(key)
        if earlier and earlier.outcome:
            raise Repeated(_opened(browser, earlier.outcome))
        if earlier and time.time() > earlier.received + TURN_SECONDS:
            raise Conflict(
                "This was sent before, and is still under way or was cut off. Look whether it took effect before you "
                "send it again."
            )
        await asyncio.sleep(_POLL_SECONDS)


def _key_of(browser: BrowserRequest) -> str:
    """It is keyed, since a form may hold a secret's value, which could be guessed from a plain digest."""
    sent = json.dumps([browser.cookie, browser.request.url.path, browser.form.multi_items()])
    return hmac.digest(browser.plane.keys.derived("console submissions"), sent.encode(), "sha256").hex()


def _cipher(browser: BrowserRequest) -> Fernet:
    """The store has no sign-in's cookie, so neither a copy of it nor another person can read an outcome."""
    key = hmac.digest(browser.plane.keys.derived("console outcomes"), browser.cookie.encode(), "sha256")
    return Fernet(base64.urlsafe_b64encode(key))


def _sealed(browser: BrowserRequest, outcome: Outcome) -> bytes:
    return _cipher(browser).encrypt(_OUTCOME.dump_json(outcome))


def _opened(browser: BrowserRequest, sealed: bytes) -> Outcome:
    return _OUTCOME.validate_json(_cipher(browser).decrypt(sealed))

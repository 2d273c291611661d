"""Searching the audit log."""

from datetime import date

from fastapi import APIRouter, Response
from pydantic import Field

from tackroom.control.db.audit import AuditQuery
from tackroom.control.reporting import audit
from tackroom.server.api.bodies import Body, Word
from tackroom.server.console.browser import Browser
from tackroom.server.console.fields import PAGE_SIZE, read
from tackroom.server.console.pages import page

router = APIRouter()


class AuditForm(Body):
    text: Word | None = None
    actor: Word | None = None
    action: Word | None = None
    project: Word | None = None
    session: Word | None = None
    since: date | None = None
    until: date | None = None
    before: int | None = Field(default=None, ge=1, le=2**53, exclude=True)
    # It reads every entry, so it is done only when asked for.
    verify: bool = Field(default=False, exclude=True)


@router.get("/audit")
async def search_audit(browser: Browser) -> Response:
    asked = read(AuditForm, browser.query)
    terms = {name: value.strip() for name, value in asked.model_dump(mode="json", exclude_none=True).items()}
    found = await audit.listed(browser.plane, browser.caller, AuditQuery(**terms), PAGE_SIZE, asked.before)
    chain = await audit.verify(browser.plane, browser.caller) if asked.verify else None
    return await page(browser, "audit.html", found=found, terms=terms, chain=chain)

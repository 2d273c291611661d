"""The console: pages rendered on the server. `control` decides what a caller may do, and these only show it."""

from fastapi import APIRouter, Depends

from tackroom.server.console import (
    admin,
    assets,
    audit,
    composer,
    cost,
    inbox,
    projects,
    review,
    search,
    sessions,
    starting,
)
from tackroom.server.console.accounts import oidc, people, sign_in, tokens
from tackroom.server.console.browser import require_own_form, require_signed_in
from tackroom.server.console.problems import problem_page, repeat_answer
from tackroom.server.console.submissions import Repeated, carry_out_once

__all__ = ["Repeated", "problem_page", "repeat_answer", "router"]

router = APIRouter(dependencies=[Depends(require_own_form)])
for part in (assets, sign_in, oidc):
    router.include_router(part.router)
# With this scope a form's outcome is stored before the browser has its answer.
_SIGNED_IN = [Depends(require_signed_in), Depends(carry_out_once, scope="function")]
for part in (inbox, starting, search, sessions, composer, review, cost, projects, people, tokens, audit, admin):
    router.include_router(part.router, dependencies=_SIGNED_IN)

"""The console: pages rendered on the server. `control` decides what a caller may do, and these only show it."""

from fastapi import APIRouter, Depends

from tackroom.server.console import (
    admin,
    assets,
    audit,
    changes,
    cost,
    inbox,
    oidc,
    people,
    projects,
    sessions,
    sign_in,
    starting,
    tokens,
)
from tackroom.server.console.browser import require_own_form, require_signed_in
from tackroom.server.console.problems import problem_page

__all__ = ["problem_page", "router"]

router = APIRouter(dependencies=[Depends(require_own_form)])
for part in (assets, sign_in, oidc):
    router.include_router(part.router)
for part in (inbox, starting, sessions, changes, cost, projects, people, tokens, audit, admin):
    router.include_router(part.router, dependencies=[Depends(require_signed_in)])

"""The routes under /v1/. The guard has authenticated the caller, and `control` decides what they may do."""

from fastapi import APIRouter, Depends
from fastapi.security import HTTPBearer

from tackroom.server.api import admin, changes, people, projects, sessions
from tackroom.server.api.bodies import ERRORS

# The dependency only says so in the OpenAPI document.
router = APIRouter(prefix="/v1", responses=ERRORS, dependencies=[Depends(HTTPBearer(auto_error=False))])
# Generated clients name their classes after the tags, so those are part of the API.
for tag, part in {
    "sessions": sessions,
    "changes": changes,
    "projects": projects,
    "people": people,
    "oversight": admin,
}.items():
    router.include_router(part.router, tags=[tag])

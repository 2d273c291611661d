"""Reviewing a change. Its page never updates itself, so the commit that it offers to merge is the one that it shows."""

from fastapi import APIRouter

from tackroom.server.console.review import actions, reading

router = APIRouter()
for part in (reading, actions):
    router.include_router(part.router)

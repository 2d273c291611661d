"""Change requests. Each has its session's id."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from tackroom.control.paging import Paged
from tackroom.control.sessions import commands, merging, review
from tackroom.journal.events import Commented
from tackroom.server.api.bodies import Before, Body, Limit, Remark, Word
from tackroom.server.context import CurrentCaller, Plane
from tackroom.sessions.result import Result

router = APIRouter(prefix="/changes")


class Comment(Body):
    text: Remark
    path: Remark | None = None
    line: int | None = Field(default=None, ge=1, le=10**9, description="In the file as the change leaves it.")


class Revision(Body):
    text: Remark = ""


class Merge(Body):
    commit: Word = Field(description="The `commit` of the change as you reviewed it.")
    accept_test_edits: bool = Field(
        default=False, description="For a change that needs review: a person has read its `edited_tests`, and accepts."
    )


class Rejection(Body):
    reason: Remark = ""


@router.get("")
async def list_changes(
    plane: Plane, caller: CurrentCaller, project: str | None = None, limit: Limit = 50, before: Before = None
) -> Paged[Result[Any]]:
    return await commands.listed(plane, caller, limit, before, project=project, only="changes")


@router.get("/{session}")
async def get_change(plane: Plane, caller: CurrentCaller, session: str) -> review.ServedChange:
    return await review.get(plane, caller, session)


@router.post("/{session}/comments", status_code=201)
async def comment_on_change(plane: Plane, caller: CurrentCaller, session: str, body: Comment) -> Commented:
    """The agent hears of it with the next revision."""
    return await review.comment(plane, caller, session, body.text, body.path, body.line)


@router.post("/{session}/revise")
async def revise_change(plane: Plane, caller: CurrentCaller, session: str, body: Revision | None = None) -> Result[Any]:
    """Send it back, with its open comments."""
    return await review.revise(plane, caller, session, body.text if body else "")


@router.post("/{session}/merge")
async def merge_change(plane: Plane, caller: CurrentCaller, session: str, body: Merge) -> Result[Any]:
    """Merge a change. Where the branch has moved, the checks run again first, which can take long."""
    return await merging.merge(plane, caller, session, body.commit, accept_test_edits=body.accept_test_edits)


@router.post("/{session}/reject")
async def reject_change(
    plane: Plane, caller: CurrentCaller, session: str, body: Rejection | None = None
) -> Result[Any]:
    return await review.reject(plane, caller, session, body.reason if body else "")

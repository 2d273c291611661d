"""Change requests. Each has its session's id."""

from typing import Annotated, Any

from fastapi import APIRouter, Query
from pydantic import Field

from tackroom.control.errors import Conflict
from tackroom.control.forge.pushing import allow_push
from tackroom.control.paging import Paged
from tackroom.control.sessions import checking, commands, merging, reading, review
from tackroom.control.sessions.merge_commits import MergeStyle
from tackroom.core.util.line_anchors import Side
from tackroom.journal.events import Commented
from tackroom.record.why import Authors
from tackroom.server.api.bodies import Before, Body, Limit, Remark, Word
from tackroom.server.context import CurrentCaller, Plane
from tackroom.sessions.result import Result

router = APIRouter(prefix="/changes")
Since = Annotated[int | None, Query(description="Give only what is new since this round, from 1.")]


class Seen(Body):
    commit: Word | None = Field(
        default=None, description="The `commit` of the change as you saw it. If it has moved on, nothing is done."
    )


class Compared(Body):
    since: int | None = Field(default=None, description="The round that the diff is compared with, if any.")


class Comment(Seen, Compared):
    text: Remark
    path: Remark | None = None
    line: int | None = Field(default=None, ge=1, le=10**9, description="In the file as `side` has it.")
    side: Side = Field(default="new", description="`new` is as the change leaves it. `old` is for a removed line.")

    def by(self, person: str) -> Commented:
        return Commented(person, self.text, self.path, self.line, self.side)


class Viewed(Compared):
    path: Remark
    version: Word = Field(description="The file's `version` as you saw it.")
    viewed: bool = True


class Revision(Seen):
    text: Remark = ""


class Merge(Body):
    commit: Word = Field(description="The `commit` of the change as you reviewed it.")
    accept_test_edits: bool = Field(
        default=False, description="For a change that needs review: a person has read its `edited_tests`, and accepts."
    )
    squash: bool = Field(default=False, description="Add one commit, in place of the change's own and a merge commit.")
    message: Remark | None = Field(default=None, description="The message of that commit, or of the merge commit.")

    @property
    def style(self) -> MergeStyle:
        return MergeStyle(squash=self.squash, message=self.message)


class Push(Body):
    commit: Word = Field(description="The `commit` of the change whose `held_ci_files` you have read.")


class Rejection(Seen):
    reason: Remark = ""


@router.get("")
async def list_changes(
    plane: Plane, caller: CurrentCaller, project: str | None = None, limit: Limit = 50, before: Before = None
) -> Paged[Result[Any]]:
    return await commands.listed(plane, caller, limit, before, project=project, only="changes")


@router.get("/{session}")
async def get_change(plane: Plane, caller: CurrentCaller, session: str, since: Since = None) -> review.ServedChange:
    return await review.get(plane, caller, session, since)


@router.get("/{session}/file")
async def get_changed_file(
    plane: Plane, caller: CurrentCaller, session: str, path: str, since: Since = None
) -> reading.ServedFile:
    """One file's diff, also where the change's own is cut before it."""
    return await reading.get_file(plane, caller, session, path, since)


@router.get("/{session}/why")
async def explain_changed_line(
    plane: Plane, caller: CurrentCaller, session: str, path: str, line: int, side: Side = "new", since: Since = None
) -> Authors:
    """The call that wrote a line of the diff, or on the `old` side removed it."""
    async with reading.open_change(plane, caller, session, since) as change:
        return await change.authors(change.require(path), side, line)


@router.put("/{session}/viewed", status_code=204)
async def mark_file_viewed(plane: Plane, caller: CurrentCaller, session: str, body: Viewed) -> None:
    """Your own mark on a file. It is void once the file's diff changes."""
    async with reading.open_change(plane, caller, session, body.since, expecting={body.version}) as change:
        file = change.require(body.path)
        if file.version != body.version:
            raise Conflict("That file's diff has changed since you saw it. Look at it again.")
        await change.set_viewed(file, body.viewed)


@router.post("/{session}/comments", status_code=201)
async def comment_on_change(plane: Plane, caller: CurrentCaller, session: str, body: Comment) -> Commented:
    """The agent hears of it with the next revision."""
    return await review.comment(plane, caller, session, body.by(caller.id), body.since, body.commit)


@router.post("/{session}/revise")
async def revise_change(plane: Plane, caller: CurrentCaller, session: str, body: Revision | None = None) -> Result[Any]:
    """Send it back, with its open comments. It first takes in the project's branch."""
    body = body or Revision()
    return await review.revise(plane, caller, session, body.text, body.commit)


@router.post("/{session}/update")
async def update_change(plane: Plane, caller: CurrentCaller, session: str, body: Seen | None = None) -> Result[Any]:
    """Take in the project's branch. The session then goes on: its checks run again, and its agent gets any conflicts
    and new failures. With nothing to take in, it stays as it is.
    """
    result, _ = await review.update(plane, caller, session, body.commit if body else None)
    return result


@router.post("/{session}/check")
async def check_change(plane: Plane, caller: CurrentCaller, session: str, body: Seen | None = None) -> Result[Any]:
    """Run the checks on the tree that a merge would give, which can take long. `change.state` has the outcome."""
    return await checking.check(plane, caller, session, body.commit if body else None)


@router.post("/{session}/merge")
async def merge_change(plane: Plane, caller: CurrentCaller, session: str, body: Merge) -> Result[Any]:
    """Merge a change. Where the branch has moved, the checks run again first, which can take long."""
    return await merging.merge(
        plane, caller, session, body.commit, body.style, accept_test_edits=body.accept_test_edits
    )


@router.post("/{session}/push")
async def push_change(plane: Plane, caller: CurrentCaller, session: str, body: Push) -> Result[Any]:
    """Allow the push of a change that edits what CI runs. Any other goes to its pull request by itself."""
    return await allow_push(plane, caller, session, body.commit)


@router.post("/{session}/reject")
async def reject_change(
    plane: Plane, caller: CurrentCaller, session: str, body: Rejection | None = None
) -> Result[Any]:
    body = body or Rejection()
    return await review.reject(plane, caller, session, body.reason, body.commit)


@router.post("/{session}/reopen")
async def reopen_change(plane: Plane, caller: CurrentCaller, session: str, body: Seen | None = None) -> Result[Any]:
    """Take a rejection back."""
    return await review.reopen(plane, caller, session, body.commit if body else None)

"""Review threads, which Gitea shows but its API does not have.

A pull request's page shows one thread for the comments that share a review, a path, a side and a line, and its Reply
button adds to that review. So a later review of the same line is a thread of its own, with its own Resolve button.

The API can only reply with a new review of the same line. The diff shows that under the thread while the line is
unchanged, and the page shows it apart. So such a reply opens with a link to the comment that it answers, which tells
people and this module where it belongs.
"""

import re
from dataclasses import replace
from typing import Any

from tackroom.forges.gitea.shapes import LineComment, Review
from tackroom.forges.types import Comment, Thread

_REPLY = re.compile(r"In reply to \S+#issuecomment-(\d{1,19}):\r?\n\r?\n")


def threads_of(comments: list[LineComment], reviews: list[Review]) -> list[Thread]:
    """A thread's id is that of its first comment."""
    groups: dict[int, list[LineComment]] = {}
    first_at: dict[tuple[int, str, int, int], int] = {}
    for comment in sorted(comments, key=lambda each: each.id):
        place = (comment.pull_request_review_id, comment.path, comment.position, comment.original_position)
        first = comment.id
        if (reply := _REPLY.match(comment.body)) and int(reply[1]) in groups:
            first = int(reply[1])
        groups.setdefault(first_at.setdefault(place, first), []).append(comment)
    commits = {review.id: review.commit_id for review in reviews}
    return [_thread(group, commits.get(group[0].pull_request_review_id)) for group in groups.values()]


def is_reply(comment: LineComment) -> bool:
    return _REPLY.match(comment.body) is not None


def reply_to(thread: Thread, text: str) -> dict[str, Any]:
    """The comment of a review that answers this thread."""
    side = "old_position" if thread.is_on_old_side else "new_position"
    return {"path": thread.path, side: thread.line or 0, "body": f"In reply to {thread.comments[0].url}:\n\n{text}"}


def _thread(group: list[LineComment], commit: str | None) -> Thread:
    first = group[0]
    # The page marks the first comment of each part that it shows. One that a person wrote in must be resolved itself.
    parts: dict[int, list[LineComment]] = {}
    for comment in group:
        parts.setdefault(comment.pull_request_review_id, []).append(comment)
    last_spoken_in = next((each for each in reversed(group) if not is_reply(each)), first).pull_request_review_id
    last_part = parts[group[-1].pull_request_review_id]
    return Thread(
        id=str(first.id),
        comments=tuple(map(_comment, group)),
        is_resolved=any(part[0].resolver for part in (parts[last_spoken_in], last_part)),
        path=first.path or None,
        line=first.position or first.original_position or None,
        is_on_old_side=first.original_position > 0,
        commit=commit or None,
        hunk=first.diff_hunk,
    )


def _comment(comment: LineComment) -> Comment:
    if reply := _REPLY.match(comment.body):
        return replace(comment.comment(), text=comment.body[reply.end() :])
    return comment.comment()

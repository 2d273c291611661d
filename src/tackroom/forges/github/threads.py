"""Review threads, which only the GraphQL API lists with whether they are resolved."""

from typing import Generic, TypeVar

from pydantic import AliasPath, AwareDatetime, BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from tackroom.forges.github.api import GitHubApi
from tackroom.forges.github.objects import BOT_SUFFIX, DELETED
from tackroom.forges.http import MOST_ITEMS
from tackroom.forges.types import Account, Comment, PullRequest, Thread

T = TypeVar("T")

# A thread's id is this and the number of its first comment, which is what a reply is addressed to.
THREAD_PREFIX = "thread-"

_COMMENTS = """
fragment comments on PullRequestReviewCommentConnection {
  pageInfo { hasNextPage endCursor }
  nodes {
    fullDatabaseId state body createdAt publishedAt url diffHunk
    originalCommit { oid }
    author { __typename login ... on User { databaseId } ... on Bot { databaseId } }
  }
}
"""
# GitHub charges for the sizes that are asked for, so the comments of a long thread come in requests of their own.
_THREADS = """
query ($owner: String!, $name: String!, $number: Int!, $after: String) {
  repository(owner: $owner, name: $name) {
    pullRequest(number: $number) {
      reviewThreads(first: 50, after: $after) {
        pageInfo { hasNextPage endCursor }
        nodes {
          id isResolved path originalLine originalStartLine diffSide startDiffSide
          comments(first: 20) { ...comments }
        }
      }
    }
  }
}
"""
_MORE_COMMENTS = """
query ($id: ID!, $after: String) {
  node(id: $id) { ... on PullRequestReviewThread { comments(first: 100, after: $after) { ...comments } } }
}
"""


class _Node(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel)


class _PageInfo(_Node):
    has_next_page: bool
    end_cursor: str | None


class _Page(_Node, Generic[T]):
    page_info: _PageInfo
    nodes: list[T]


class _Actor(_Node):
    kind: str = Field(alias="__typename")
    login: str
    database_id: int | None = None


class _Commit(_Node):
    oid: str


class _Comment(_Node):
    full_database_id: int
    state: str
    body: str
    created_at: AwareDatetime
    published_at: AwareDatetime | None
    url: str
    diff_hunk: str
    original_commit: _Commit | None
    author: _Actor | None


class _Thread(_Node):
    id: str
    is_resolved: bool
    path: str
    original_line: int | None
    original_start_line: int | None
    diff_side: str
    start_diff_side: str | None
    comments: _Page[_Comment]


class _ThreadsAnswer(BaseModel):
    page: _Page[_Thread] = Field(validation_alias=AliasPath("data", "repository", "pullRequest", "reviewThreads"))


class _CommentsAnswer(BaseModel):
    page: _Page[_Comment] = Field(validation_alias=AliasPath("data", "node", "comments"))


async def threads_of(api: GitHubApi, request: PullRequest) -> list[Thread]:
    owner, _, name = request.repository.partition("/")
    variables = {"owner": owner, "name": name, "number": request.number, "after": None}
    threads = []
    for _page in range(MOST_ITEMS // 50):
        page = (await api.graphql(_ThreadsAnswer, request.repository, _THREADS + _COMMENTS, variables)).page
        for node in page.nodes:
            # The token's own user sees the comments of a review that they have not submitted yet.
            submitted = [each for each in await _comments_of(api, request, node) if each.state != "PENDING"]
            if submitted:
                threads.append(_thread(node, submitted))
        if not page.page_info.has_next_page:
            return sorted(threads, key=lambda thread: thread.comments[0].created)
        variables["after"] = page.page_info.end_cursor
    raise api.http(request.repository).too_long(request.url)


async def _comments_of(api: GitHubApi, request: PullRequest, thread: _Thread) -> list[_Comment]:
    page = thread.comments
    comments = list(page.nodes)
    for _page in range(MOST_ITEMS // 100):
        if not page.page_info.has_next_page:
            return comments
        variables = {"id": thread.id, "after": page.page_info.end_cursor}
        page = (await api.graphql(_CommentsAnswer, request.repository, _MORE_COMMENTS + _COMMENTS, variables)).page
        comments += page.nodes
    raise api.http(request.repository).too_long(request.url)


def _thread(node: _Thread, comments: list[_Comment]) -> Thread:
    """The lines are those that the reviewer chose. They go with the hunk, and an outdated thread has no others."""
    first = comments[0]
    is_range = node.start_diff_side in (None, node.diff_side) and node.original_start_line != node.original_line
    return Thread(
        id=f"{THREAD_PREFIX}{first.full_database_id}",
        comments=tuple(sorted(map(_comment, comments), key=lambda comment: comment.created)),
        is_resolved=node.is_resolved,
        path=node.path,
        line=node.original_line,
        start_line=node.original_start_line if is_range else None,
        is_on_old_side=node.diff_side == "LEFT",
        commit=first.original_commit.oid if first.original_commit else None,
        hunk=first.diff_hunk,
    )


def _comment(node: _Comment) -> Comment:
    return Comment(
        id=f"review-comment-{node.full_database_id}",
        author=_account(node.author),
        text=node.body,
        # A comment in a review is written some time before anybody else can see it.
        created=(node.published_at or node.created_at).timestamp(),
        url=node.url,
    )


def _account(actor: _Actor | None) -> Account:
    """The account as the REST API names it, which ends a bot's name with `[bot]`."""
    if actor is None or actor.login == DELETED.login:
        return DELETED
    if actor.database_id is None:
        return Account("", actor.login)
    if actor.kind == "Bot":
        return Account(str(actor.database_id), actor.login.removesuffix(BOT_SUFFIX) + BOT_SUFFIX, is_bot=True)
    return Account(str(actor.database_id), actor.login)

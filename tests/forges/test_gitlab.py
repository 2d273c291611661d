"""The client of GitLab, against a stand-in that checks it against an extract of GitLab's published description."""

import re
from dataclasses import replace

import pytest

from tackroom.forges.credentials import Token
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.gitlab.client import GitLabForge
from tackroom.forges.interface import Forge
from tackroom.forges.types import (
    Account,
    Activity,
    CommitStatus,
    Issue,
    NewPullRequest,
    PullRequest,
    Repository,
    Thread,
)
from tests.forges import gitlab_stand_in
from tests.forges.gitlab_stand_in import ADA, BOT, PROJECT, STRANGER, user
from tests.forges.stand_in import COMMIT

gitlab = gitlab_stand_in.gitlab

SHOP = "acme/web/shop"
NEW = NewPullRequest(
    repository=SHOP, base="main", head_repository=SHOP, branch="fix/a+b", title="Fix it", text="Why.", is_draft=False
)
ADA_ACCOUNT = Account("1", "ada")
STATUS = CommitStatus(name="tackroom", state="success", description="Accepted")
TRIAL_MERGE = "refs/merge-requests/1/merge"


@pytest.fixture
async def forge(gitlab):
    forge = GitLabForge(gitlab.url, Token(gitlab.token, "$GITLAB_TOKEN"), {})
    yield forge
    await forge.close()


@pytest.fixture
async def request_(gitlab, forge):
    opened = await forge.open_pull_request(NEW)
    gitlab.writes.clear()
    return opened


def test_it_has_every_method_of_a_forge():
    assert {name for name in vars(Forge) if name[0] != "_"} <= set(vars(GitLabForge))


@pytest.mark.parametrize(
    ("method", "path", "body", "words"),
    [
        ("GET", "/pulls/1", None, "is not described"),
        ("GET", "/merge_requests/first", None, "'first' is not of type 'integer'"),
        ("GET", "/merge_requests?state=open", None, "'open' is not one of"),
        ("GET", "/issues?since=1", None, "has no parameter since"),
        ("POST", "/merge_requests", {"title": "a", "source_branch": "b"}, "'target_branch' is a required property"),
        ("PUT", "/merge_requests/1", {"draft": True}, "has no field draft"),
        ("POST", f"/statuses/{COMMIT}", {"state": "failure"}, "'failure' is not one of"),
        ("GET", "/issues/1", None, "the answer to .* 7 is not of type 'string'"),
    ],
)
async def test_the_stand_in_notices_what_the_extract_forbids(gitlab, forge, method, path, body, words):
    gitlab.add_issue(title=7)
    with pytest.raises(ForgeError):
        await forge._http.request(method, f"/projects/{gitlab.home['id']}{path}", body=body)
    assert re.search(words, gitlab.mismatches.pop())


@pytest.mark.parametrize("viewer", [ADA, BOT, user(4, "service_account_group_7_abc")])
async def test_the_account_is_the_same_as_the_author_of_all_that_it_writes(gitlab, forge, viewer):
    gitlab.viewer = viewer
    request = await forge.open_pull_request(NEW)
    authors = {request.author, (await forge.add_comment(request, "Done.")).author}
    assert authors == {await forge.account(SHOP)} == {Account(str(viewer["id"]), viewer["username"], viewer is not ADA)}
    assert await forge.git_credentials(SHOP) == ("oauth2", gitlab.token)


async def test_a_fork_names_its_parent(gitlab, forge):
    gitlab.add_project("Ada/Shop", forked_from_project=gitlab.home)
    gitlab.add_project("ada/empty", default_branch=None)
    assert await forge.repository("ada/shop") == Repository("Ada/Shop", "main", SHOP)
    with pytest.raises(ForgeError, match="has no branch yet"):
        await forge.repository("ada/empty")


@pytest.mark.parametrize(
    ("member", "can_write"),
    [
        ({}, True),
        ({"access_level": 50, "expires_at": "2999-01-01", "membership_state": "active"}, True),
        ({"access_level": 20}, False),
        ({"expires_at": "2020-01-01"}, False),
        ({"state": "blocked"}, False),
        ({"membership_state": "awaiting"}, False),
    ],
)
async def test_only_an_active_developer_or_above_can_write(gitlab, forge, member, can_write):
    gitlab.members[1] |= member
    assert await forge.can_write(SHOP, ADA_ACCOUNT) == can_write


async def test_a_service_account_with_a_persons_name_is_no_maintainer(gitlab, forge):
    gitlab.service_accounts.add(1)
    assert not await forge.can_write(SHOP, ADA_ACCOUNT)


async def test_a_stranger_cannot_write_and_a_project_that_went_out_of_sight_is_an_error(gitlab, forge):
    assert not await forge.can_write(SHOP, Account("2", "stranger"))
    assert not await forge.can_write(SHOP, Account("", "ghost"))
    gitlab.projects.clear()
    for asking in (forge.can_write(SHOP, ADA_ACCOUNT), forge.issue(SHOP, 1)):
        with pytest.raises(ForgeError, match=r"\$GITLAB_TOKEN may not see it"):
            await asking


async def test_activity_is_what_was_updated_since_a_time(gitlab, forge):
    gitlab.add_issue()
    gitlab.add_issue(state="closed")
    since = gitlab.now + 0.9
    gitlab.add_issue()
    gitlab.add_issue()
    await forge.open_pull_request(NEW)
    assert await forge.activity_since(SHOP, since) == Activity(issues=(2, 3, 4), pull_requests=(1,))
    gitlab.refused[f"{PROJECT}/issues"] = 403
    assert await forge.activity_since(SHOP, since) == Activity(pull_requests=(1,))


async def test_an_issue_comes_with_its_public_comments_and_who_labelled_it(gitlab, forge):
    url = gitlab.add_issue(description=None, confidential=True)["web_url"]
    gitlab.label(1, "bug", STRANGER)
    gitlab.label(1, None)
    gitlab.label(1, "old", action="remove")
    gitlab.issues[1]["labels"].pop()
    gitlab.label(1, "agent")
    thread = gitlab.add_thread(1, "One", kind="issues")
    gitlab.comment("issues", 1, "Two", user(9, "ghost"))
    gitlab.add_reply(thread, "Three")
    for hidden in ("system", "internal", "confidential"):
        gitlab.comment("issues", 1, hidden, **{hidden: True})
    issue = await forge.issue(SHOP, 1)
    assert issue == Issue(
        repository=SHOP,
        number=1,
        url=url,
        title="Fix the cart",
        text="",
        author=ADA_ACCOUNT,
        is_open=True,
        labels=("bug", "agent"),
        is_confidential=True,
    )
    assert [(each.label, each.by.login) for each in await forge.labellings(issue)] == [
        ("bug", "stranger"),
        ("agent", "ada"),
    ]
    added = await forge.add_comment(issue, "Four")
    *comments, last = await forge.comments(issue)
    assert [(each.text, each.author.id) for each in comments] == [("One", "1"), ("Two", ""), ("Three", "1")]
    assert last == added
    assert last.url == f"{url}#note_{last.id.removeprefix('note-')}"
    assert await forge.issue(SHOP, 2) is None


async def test_a_merge_request_opens_and_is_found_again(gitlab, forge, request_):
    assert request_ == PullRequest(
        repository=SHOP,
        number=1,
        url=f"{gitlab.url}/acme/web/shop/-/merge_requests/1",
        title="Fix it",
        text="Why.",
        author=await forge.account(SHOP),
        state="open",
        is_draft=False,
        base="main",
        head_commit=COMMIT,
    )
    assert await forge.pull_requests_from(SHOP, SHOP, NEW.branch) == [request_]
    assert await forge.pull_requests_from(SHOP, SHOP, "other") == []
    with pytest.raises(ForgeError, match="already exists"):
        await forge.open_pull_request(NEW)


async def test_forks_with_a_branch_of_the_same_name_are_told_apart(gitlab, forge):
    heads = [SHOP, "acme/web/fork", "ada/shop"]
    for path in heads[1:]:
        gitlab.add_project(path)
    opened = [await forge.open_pull_request(replace(NEW, head_repository=head)) for head in heads]
    assert [each["source_project_id"] for each in gitlab.requests.values()] == list(gitlab.projects)
    assert [await forge.pull_requests_from(SHOP, head, NEW.branch) for head in heads] == [[each] for each in opened]


async def test_a_project_that_has_moved_is_still_written_to(gitlab, forge):
    gitlab.moved["old/shop"] = gitlab.home
    request = await forge.open_pull_request(replace(NEW, repository="old/shop", head_repository="old/shop"))
    assert (await forge.edit_pull_request(request, text="New.")).text == "New."
    assert (await forge.repository("old/shop")).path == SHOP


@pytest.mark.parametrize(
    ("title", "is_draft", "sent"),
    [
        ("Fix it", True, "Draft: Fix it"),
        ("Draft: Fix it", False, "Fix it"),
        ("\n [DRAFT] (draft)WIP: [wip] Fix\nit", False, "Fix it"),
        ("draft: Fix it", True, "Draft: Fix it"),
        ("Draft the policy", False, "Draft the policy"),
        ("WIP limits are wrong", False, "WIP limits are wrong"),
        ("Draft:", False, "Untitled"),
        ("x" * 300, True, f"Draft: {'x' * 247}…"),
    ],
)
async def test_a_title_is_cut_to_fit_and_makes_a_draft_only_when_one_is_asked_for(gitlab, forge, title, is_draft, sent):
    request = await forge.open_pull_request(replace(NEW, title=title, is_draft=is_draft))
    assert (gitlab.requests[1]["title"], request.is_draft) == (sent, is_draft)
    assert request.title == sent.removeprefix("Draft: ")


async def test_an_edit_changes_only_what_is_given(gitlab, forge, request_):
    gitlab.requests[1]["title"] = "[Draft] Ada's title"
    request_ = replace(request_, title="Ada's title")
    for is_draft in (True, False, False, True):
        assert await forge.edit_pull_request(request_, is_draft=is_draft) == replace(request_, is_draft=is_draft)
    assert [body for *_, body in gitlab.writes] == [{"title": "Ada's title"}, {"title": "Draft: Ada's title"}]
    closed = await forge.edit_pull_request(request_, is_open=False, is_draft=False)
    assert closed == replace(request_, state="closed", ended_by=request_.author)
    assert await forge.edit_pull_request(closed, is_open=True, text="") == replace(request_, text="")


@pytest.mark.parametrize(
    ("fields", "commit"),
    [({"merge_commit_sha": "9", "squash_commit_sha": "8"}, "9"), ({"squash_commit_sha": "8"}, "8"), ({}, COMMIT)],
)
async def test_a_merge_says_who_made_it_and_which_commit(gitlab, forge, request_, fields, commit):
    gitlab.requests[1].update(fields, state="locked", merge_user=ADA)
    assert await forge.pull_request(SHOP, 1) == request_
    gitlab.requests[1]["state"] = "merged"
    assert await forge.pull_request(SHOP, 1) == replace(
        request_, state="merged", ended_by=ADA_ACCOUNT, merge_commit=commit
    )


async def test_reviews_are_the_verdicts_that_stand_and_a_new_one_has_a_new_id(gitlab, forge, request_):
    gitlab.comment("merge_requests", 1, "approved this merge request", BOT, system=True)
    assert await forge.reviews(request_) == []
    gitlab.approvals[1] = [STRANGER]
    gitlab.reviewers[1] = [{"user": BOT, "state": "unreviewed"}, {"user": STRANGER, "state": "approved"}]
    gitlab.reviewers[1].append({"user": ADA, "state": "requested_changes"})
    gitlab.comment("merge_requests", 1, "requested changes", system=True)
    gitlab.comment("merge_requests", 1, "approved this merge request", STRANGER, system=True)
    gitlab.comment("merge_requests", 1, "requested changes")
    first = await forge.reviews(request_)
    assert [(each.verdict, each.comment.author.login, each.comment.text) for each in first] == [
        ("changes_requested", "ada", ""),
        ("approved", "stranger", ""),
    ]
    gitlab.comment("merge_requests", 1, "requested changes", system=True)
    second = await forge.reviews(request_)
    assert second[0] == first[1]
    assert second[1].comment.id != first[0].comment.id


async def test_threads_come_with_their_lines_and_apart_from_comments(gitlab, forge, request_):
    lines = {"start": {"new_line": 7, "old_line": None}, "end": {"new_line": 9, "old_line": 8}}
    first = gitlab.add_thread(1, "Several", position={"new_line": 9, "old_line": 8, "line_range": lines})
    gitlab.add_reply(first, "changed this line in version 2 of the diff", system=True)
    gitlab.add_thread(1, "Removed", position={"new_line": None, "old_line": 4, "line_range": None}, resolved=True)
    gitlab.add_thread(1, "On the file", position={"line_range": None})
    gitlab.add_thread(1, "On the whole")
    gitlab.add_thread(1, "For members", internal=True)
    gitlab.comment("merge_requests", 1, "A comment")
    threads = await forge.threads(request_)
    assert [[comment.text for comment in each.comments] for each in threads] == [
        ["Several"],
        ["Removed"],
        ["On the file"],
        ["On the whole"],
    ]
    plain = Thread(id="", comments=(), is_resolved=False)
    assert [replace(each, id="", comments=()) for each in threads] == [
        replace(plain, path="cart.py", line=9, start_line=7, commit=COMMIT),
        replace(plain, path="old.py", line=4, is_on_old_side=True, is_resolved=True, commit=COMMIT),
        replace(plain, path="cart.py", commit=COMMIT),
        plain,
    ]
    await forge.reply(request_, threads[0], "Done.")
    again = (await forge.threads(request_))[0]
    assert (again.id, again.is_resolved, again.comments[1].text) == (threads[0].id, False, "Done.")
    assert [each.text for each in await forge.comments(request_)] == ["A comment"]


async def test_a_status_is_cut_to_fit_and_sent_only_when_it_changes(gitlab, forge, request_):
    long = replace(STATUS, state="failure", description="x" * 300, url=f"https://example.com/{'x' * 300}")
    for status in (STATUS, STATUS, long, long):
        await forge.set_status(request_, COMMIT, status)
    assert [body["state"] for *_, body in gitlab.writes] == ["success", "failed"]
    assert len(gitlab.pipelines) == 1
    gitlab.refused[f"{PROJECT}/statuses/{{sha}}"] = 409
    with pytest.raises(ForgeUnavailable):
        await forge.set_status(request_, COMMIT, STATUS)


async def test_the_status_and_the_logs_of_a_fork_s_merge_request_are_in_the_fork(gitlab, forge):
    fork = gitlab.add_project("ada/shop")
    request = await forge.open_pull_request(replace(NEW, head_repository="ada/shop"))
    await forge.set_status(request, COMMIT, STATUS)
    assert [(each["project_id"], each["ref"]) for each in gitlab.pipelines.values()] == [(fork["id"], NEW.branch)]
    gitlab.add_job(gitlab.add_pipeline(NEW.branch, project=fork), "test")
    (job,) = await forge.failed_jobs(request, COMMIT)
    assert await forge.job_log(request, job) == "the log of test\n"


async def test_a_status_joins_the_pipeline_that_the_merge_request_is_judged_by(gitlab, forge, request_):
    gitlab.parents["a" * 40] = ["b" * 40, COMMIT]
    judged = gitlab.add_pipeline(TRIAL_MERGE, "a" * 40, source="merge_request_event")
    gitlab.add_pipeline(NEW.branch)
    await forge.set_status(request_, COMMIT, STATUS)
    assert {number: list(each) for number, each in gitlab.statuses.items() if each} == {judged["id"]: ["tackroom"]}


async def test_where_pipelines_must_succeed_a_success_never_stands_in_for_ci(gitlab, forge, request_, monkeypatch):
    monkeypatch.setattr("tackroom.forges.gitlab.pipelines.START_SECONDS", (0.0,))
    gitlab.home["only_allow_merge_if_pipeline_succeeds"] = True

    async def is_withheld():
        with pytest.raises(ForgeError, match="no CI has begun"):
            await forge.set_status(request_, COMMIT, STATUS)
        return "success" not in [body["state"] for *_, body in gitlab.writes]

    assert await is_withheld()
    await forge.set_status(request_, COMMIT, replace(STATUS, state="failure"))
    assert await is_withheld()
    pipeline = gitlab.add_pipeline(NEW.branch, status="skipped")
    assert await is_withheld()
    gitlab.add_job(pipeline, "test", "running")
    await forge.set_status(request_, COMMIT, STATUS)
    assert gitlab.statuses[pipeline["id"]]["tackroom"]["status"] == "success"


async def test_a_pipeline_that_could_not_start_is_a_failure_which_no_status_hides(gitlab, forge, request_):
    gitlab.add_pipeline(NEW.branch, status="failed")
    await forge.set_status(request_, COMMIT, STATUS)
    assert gitlab.writes == []
    assert [job.name for job in await forge.failed_jobs(request_, COMMIT)] == ["pipeline"]


async def test_failed_jobs_are_those_of_the_latest_pipelines_and_their_children(gitlab, forge, request_):
    await forge.set_status(request_, COMMIT, replace(STATUS, name="other CI", state="failure", description="Red"))
    gitlab.add_job(gitlab.add_pipeline(NEW.branch), "superseded")
    pipeline = gitlab.add_pipeline(NEW.branch)
    gitlab.add_job(gitlab.add_pipeline(NEW.branch, "1" * 40), "on another commit")
    for name, fields in {"lint": {"status": "success"}, "docs": {"status": "canceled"}, "test": {}}.items():
        gitlab.add_job(pipeline, name, **fields)
    gitlab.add_job(pipeline, "flaky", allow_failure=True)
    child = gitlab.add_pipeline(NEW.branch, source="parent_pipeline")
    elsewhere = gitlab.add_pipeline("main", project=gitlab.add_project("acme/deploy"))
    gitlab.add_job(child, "in a child")
    gitlab.add_job(elsewhere, "in another project")
    gitlab.add_job(pipeline, "children", downstream_pipeline=child)
    gitlab.add_job(pipeline, "optional children", downstream_pipeline=child, allow_failure=True)
    gitlab.add_job(pipeline, "deploy", downstream_pipeline=elsewhere, failure_reason="unknown_failure")
    jobs = await forge.failed_jobs(request_, COMMIT)
    assert [(job.name, job.summary, await forge.job_log(request_, job)) for job in jobs] == [
        ("other CI", "Red", None),
        ("test", "Stage test: script failure", "the log of test\n"),
        ("in a child", "Stage test: script failure", "the log of in a child\n"),
        ("deploy", "Stage test: unknown failure", None),
    ]
    gitlab.logs = dict.fromkeys(gitlab.logs, b"")
    assert await forge.job_log(request_, jobs[1]) is None
    gitlab.logs.clear()
    assert await forge.job_log(request_, jobs[1]) is None


async def test_a_pipeline_of_merged_results_counts_for_the_commit_that_it_merged(gitlab, forge, request_):
    gitlab.parents = {"a" * 40: ["b" * 40, COMMIT], "c" * 40: ["b" * 40, "1" * 40]}
    for name, trial in (("on it", "a"), ("on a later commit", "c"), ("pruned", "d")):
        gitlab.add_job(gitlab.add_pipeline(TRIAL_MERGE, trial * 40, source="merge_request_event"), name)
    assert [job.name for job in await forge.failed_jobs(request_, COMMIT)] == ["on it"]

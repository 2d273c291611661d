"""The client of GitHub, against a stand-in that checks it against GitHub's published schemas."""

import asyncio
import json
import re
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, rsa

from tackroom.core.config.forge import ForgeConfig
from tackroom.core.errors import UsageError
from tackroom.forges.connecting import stored_credential
from tackroom.forges.credentials import AppKey, Token
from tackroom.forges.errors import ForgeError, ForgeUnavailable
from tackroom.forges.github.api import api_addresses
from tackroom.forges.github.client import GitHubForge
from tackroom.forges.interface import LOG_BYTES, Forge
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
from tests.forges import github_stand_in
from tests.forges.github_stand_in import ACTIONS, ADA, APP, GHOST, MACHINE, REPO, STRANGER, user
from tests.forges.stand_in import COMMIT

github = github_stand_in.github

SHOP = "acme/shop"
NEW = NewPullRequest(
    repository=SHOP, base="main", head_repository=SHOP, branch="fix/a+b", title="Fix it", text="Why.", is_draft=False
)
ADA_ACCOUNT = Account("1", "ada")


@pytest.fixture
async def connect(github):
    forges = []

    def connected(credential):
        forges.append(GitHubForge(github.url, credential, {}))
        return forges[-1]

    yield connected
    for each in forges:
        await each.close()


@pytest.fixture
def forge(github, connect):
    return connect(Token(github.token, "$GH_TOKEN"))


@pytest.fixture
async def request_(forge):
    return await forge.open_pull_request(NEW)


def pem(key, layout=serialization.PrivateFormat.TraditionalOpenSSL):
    return key.private_bytes(serialization.Encoding.PEM, layout, serialization.NoEncryption()).decode()


@pytest.fixture(scope="module")
def key():
    return rsa.generate_private_key(65537, 2048)


@pytest.fixture
def app(github, key):
    granted = {"administration": "write", "checks": "write", "contents": "write", "issues": "read", "metadata": "read"}
    github.app = {"id": "Iv1.dummy", "key": key.public_key(), "permissions": granted}
    github.viewer = APP
    github.token = None
    return AppKey("Iv1.dummy", pem(key), "$APP_KEY")


def test_it_has_every_method_of_a_forge():
    assert {name for name in vars(Forge) if name[0] != "_"} <= set(vars(GitHubForge))


@pytest.mark.parametrize(
    ("url", "rest", "graphql"),
    [
        ("https://github.com", "https://api.github.com", "https://api.github.com/graphql"),
        ("https://WWW.GitHub.com/", "https://api.github.com", "https://api.github.com/graphql"),
        ("https://acme.ghe.com", "https://api.acme.ghe.com", "https://api.acme.ghe.com/graphql"),
        ("https://example.com:8443", "https://example.com:8443/api/v3", "https://example.com:8443/api/graphql"),
        ("https://github.com.example", "https://github.com.example/api/v3", "https://github.com.example/api/graphql"),
    ],
)
def test_the_apis_are_found_from_the_web_address(url, rest, graphql):
    assert api_addresses(url) == (rest, graphql)


@pytest.mark.parametrize(
    ("method", "path", "body", "words"),
    [
        ("GET", "/repos/acme/shop/pull/1", None, "is not described"),
        ("GET", "/repos/acme/shop/pulls/first", None, "'first' is not of type 'integer'"),
        ("GET", "/repos/acme/shop/pulls?state=opened", None, "'opened' is not one of"),
        ("GET", "/repos/acme/shop/issues?updated_after=1", None, "has no parameter updated_after"),
        ("GET", "/repos/acme/shop/issues?since=yesterday", None, "is not a 'date-time'"),
        ("POST", "/repos/acme/shop/pulls", {"head": "a"}, "'base' is a required property"),
        ("PATCH", "/repos/acme/shop/pulls/1", {"draft": True}, "has no field draft"),
        ("POST", f"/repos/acme/shop/statuses/{COMMIT}", {"state": "failed"}, "'failed' is not one of"),
        ("POST", "graphql", {"query": "{ viewer { username } }"}, "Cannot query field 'username'"),
        ("POST", "graphql", {"query": "query ($id: ID!) { node(id: $id) { id } }", "variables": {}}, r"\$id"),
        ("GET", "/repos/acme/shop/issues/1", None, "the answer to .* 7 is not of type 'string'"),
        ("GET", "/repos/acme/shop/issues/2", None, "the answer to .* has no field description"),
    ],
)
async def test_the_stand_in_notices_what_the_schemas_forbid(github, forge, method, path, body, words):
    github.add_issue(title=7)
    github.add_issue(description="")
    with pytest.raises(ForgeError):
        await forge._api.http(SHOP).request(method, path if path[0] == "/" else f"{github.url}/api/{path}", body=body)
    assert re.search(words, github.mismatches.pop())


@pytest.mark.parametrize("viewer", [MACHINE, ACTIONS])
async def test_the_account_is_the_same_as_the_author_of_all_that_it_writes(github, forge, viewer):
    github.viewer = viewer
    request = await forge.open_pull_request(NEW)
    github.add_thread(1, "Why?")
    await forge.reply(request, (await forge.threads(request))[0], "Because.")
    authors = {
        request.author,
        (await forge.add_comment(request, "Done.")).author,
        (await forge.threads(request))[0].comments[1].author,
    }
    assert authors == {await forge.account(SHOP)} == {Account(str(viewer["id"]), viewer["login"], viewer is ACTIONS)}
    assert await forge.git_credentials(SHOP) == ("x-access-token", github.token)


async def test_a_bad_token_is_named_by_its_source(connect):
    with pytest.raises(ForgeError, match=r"Check that \$GH_TOKEN is valid"):
        await connect(Token("dummy-expired", "$GH_TOKEN")).account(SHOP)
    public = ForgeConfig("github", "https://github.com")
    assert stored_credential(public, {"GH_TOKEN": "\ufeffdummy\r\n"}) == Token("dummy", "$GH_TOKEN")
    with pytest.raises(UsageError, match=r"^\$GH_TOKEN is not a token"):
        stored_credential(public, {"GH_TOKEN": "dummy token"})


@pytest.mark.parametrize("path", ["acme", "acme/shop/issues", "../user", "acme/.."])
async def test_a_name_cannot_lead_to_another_endpoint(github, forge, path):
    with pytest.raises(ForgeError, match="is not a"):
        await forge.repository(path)
    assert github.server.seen == []


async def test_an_app_gets_one_token_for_each_repository_with_no_more_than_it_needs(github, connect, app):
    github.add_repository("acme/docs")
    forge = connect(app)
    await asyncio.gather(forge.repository(SHOP), forge.repository(SHOP))
    assert await forge.account(SHOP) == Account("4", "helper[bot]", is_bot=True)
    credentials = [await forge.git_credentials(name) for name in ("Acme/Shop", "acme/docs")]
    assert credentials == [("x-access-token", token) for token in github.app_tokens]
    permissions = {"checks": "read", "contents": "write", "issues": "read", "metadata": "read"}
    assert [body for *_, body in github.writes] == [
        {"permissions": permissions, "repositories": [name]} for name in ("shop", "docs")
    ]


async def test_an_app_s_token_is_replaced_before_it_expires(github, connect, app):
    github.token_seconds = 300
    forge = connect(app)
    assert await forge.git_credentials(SHOP) != await forge.git_credentials(SHOP)


async def test_an_app_follows_a_renamed_repository_and_says_where_it_is_not_installed(github, connect, app):
    github.rename(SHOP, "acme/store")
    forge = connect(app)
    assert (await forge.repository(SHOP)).path == "acme/store"
    assert github.writes[0][2]["repository_ids"] == [github.home["id"]]
    with pytest.raises(ForgeError, match="not installed on acme/other"):
        await forge.repository("acme/other")


async def test_a_key_works_however_a_variable_has_it(connect, app, key):
    text = app.private_key
    for stored in (
        text.replace("\n", "\\n"),
        text.replace("\n", "\\\\n"),
        text.replace("\n", "\r\n"),
        text.replace("\n", " "),
        json.dumps(text.replace("\n", "\r\n")),
        f"\ufeff  {text}\n\n",
        pem(key, serialization.PrivateFormat.PKCS8),
    ):
        assert (await connect(replace(app, private_key=stored)).repository(SHOP)).path == SHOP


def test_what_is_not_an_rsa_key_is_refused_and_not_shown(key):
    other = pem(ed25519.Ed25519PrivateKey.generate(), serialization.PrivateFormat.PKCS8)
    for stored in ("", "/keys/app.pem", pem(key)[:200] + pem(key)[-100:], other):
        with pytest.raises(ForgeError) as raised:
            GitHubForge("https://example.com", AppKey("1", stored, "$APP_KEY"), {})
        assert (
            str(raised.value) == "$APP_KEY is not an RSA private key. Set it to the whole text of the App's .pem file."
        )


async def test_a_fork_names_its_parent(github, forge):
    github.add_repository("Ada/Shop", parent=github.home)
    assert await forge.repository("ada/shop") == Repository("Ada/Shop", "main", SHOP)


async def test_only_those_who_may_push_can_write(github, forge):
    github.permissions |= {"root": (user(5, "root"), "admin"), "helper[bot]": (APP, "none")}
    expected = {
        ADA_ACCOUNT: True,
        Account("5", "root"): True,
        Account("2", "stranger"): False,
        Account("4", "helper[bot]", True): False,
        Account("6", "gone"): False,
        Account("", "ada"): False,
        # Somebody else has this login now.
        Account("7", "ada"): False,
    }
    assert {account: await forge.can_write(SHOP, account) for account in expected} == expected


async def test_write_access_is_not_guessed_where_github_will_not_say(github, forge):
    with pytest.raises(ForgeError, match="may not see it"):
        await forge.can_write("acme/hidden", ADA_ACCOUNT)
    github.refused[f"{REPO}/collaborators/{{username}}/permission"] = 403
    with pytest.raises(ForgeError, match="until they have reviewed"):
        await forge.can_write(SHOP, ADA_ACCOUNT)


async def test_a_token_that_may_not_push_knows_maintainers_as_the_owner_or_by_their_reviews(github, forge, request_):
    github.refused[f"{REPO}/collaborators/{{username}}/permission"] = 403
    for who in (ADA, STRANGER):
        github.review(request_.number, "COMMENTED", by=who)
    accounts = (Account("9", "acme"), ADA_ACCOUNT, Account("2", "stranger"))
    assert [await forge.can_write(SHOP, account) for account in accounts] == [True, True, False]
    with pytest.raises(ForgeError, match="will not tell"):
        await forge.can_write(SHOP, Account("7", "ada"))


async def test_activity_is_what_was_updated_since_a_time(github, forge):
    github.add_issue()
    github.add_issue(state="closed")
    since = github.now + 0.9
    github.add_issue()
    await forge.open_pull_request(NEW)
    assert await forge.activity_since(SHOP, since) == Activity(issues=(2, 3), pull_requests=(4,))


async def test_an_issue_comes_with_its_comments_and_who_labelled_it(github, forge):
    url = github.add_issue(body=None)["html_url"]
    github.label(1, "bug", STRANGER)
    github.label(1, "old", event="unlabeled")
    github.issues[1]["labels"].pop()
    github.label(1, "agent")
    labelled = github.now
    for text, author in (("One", ADA), ("Two", None), ("Three", GHOST)):
        github.comment(1, text, author)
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
    )
    labellings = await forge.labellings(issue)
    assert [(each.label, each.by.login) for each in labellings] == [("bug", "stranger"), ("agent", "ada")]
    assert labellings[1].created == labelled
    added = await forge.add_comment(issue, "x" * forge.text_limit)
    *comments, last = await forge.comments(issue)
    assert [(each.text, each.author.id) for each in comments] == [("One", "1"), ("Two", ""), ("Three", "")]
    assert last == added


async def test_a_pull_request_or_an_issue_that_left_is_no_issue(github, forge, request_):
    github.add_issue(repository_url=f"{github.url}/api/v3/repos/acme/private")
    assert [await forge.issue(SHOP, number) for number in (1, 2, 3)] == [None] * 3
    with pytest.raises(ForgeError, match="may not see it"):
        await forge.issue("acme/hidden", 1)


async def test_a_pull_request_opens_and_is_found_again(github, forge, request_):
    assert request_ == PullRequest(
        repository=SHOP,
        number=1,
        url=f"{github.url}/acme/shop/pull/1",
        title="Fix it",
        text="Why.",
        author=Account("3", "machine"),
        state="open",
        is_draft=False,
        base="main",
        head_commit=COMMIT,
    )
    assert await forge.pull_requests_from(SHOP, SHOP, NEW.branch) == [request_]
    assert await forge.pull_requests_from(SHOP, SHOP, "other") == []
    with pytest.raises(ForgeError, match="already exists"):
        await forge.open_pull_request(NEW)


async def test_forks_with_a_branch_of_the_same_name_are_told_apart(github, forge):
    heads = [SHOP, "acme/shop-fork", "ada/shop"]
    for name in heads[1:]:
        github.add_repository(name, parent=github.home)
    opened = [await forge.open_pull_request(replace(NEW, head_repository=head)) for head in heads]
    assert [each["head"]["repo"]["full_name"] for each in github.pulls.values()] == heads
    assert [await forge.pull_requests_from(SHOP, head, NEW.branch) for head in heads] == [[each] for each in opened]


async def test_a_renamed_repository_and_a_renamed_fork_go_on_working(github, forge):
    github.add_issue()
    github.add_repository("ada/shop", parent=github.home)
    github.rename(SHOP, "acme/store")
    github.rename("ada/shop", "lovelace/store")
    assert (await forge.issue(SHOP, 1)).title == "Fix the cart"
    request = await forge.open_pull_request(replace(NEW, head_repository="ada/shop", branch="fix"))
    assert await forge.pull_requests_from(SHOP, "ada/shop", "fix") == [request]
    assert (await forge.edit_pull_request(request, text="New.")).text == "New."


@pytest.mark.parametrize("has_drafts", [True, False])
async def test_a_draft_is_made_and_unmade_also_where_the_repository_has_none(github, forge, has_drafts):
    github.has_drafts = has_drafts
    mark = "" if has_drafts else "Draft: "
    request = await forge.open_pull_request(replace(NEW, is_draft=True))
    assert (request.is_draft, request.title, github.pulls[1]["title"]) == (True, "Fix it", f"{mark}Fix it")
    github.pulls[1]["title"] = f"{mark}Ada's title"
    for is_draft in (False, False, True, True):
        edited = await forge.edit_pull_request(request, is_draft=is_draft)
        assert edited == replace(request, is_draft=is_draft, title="Ada's title")
        assert github.pulls[1]["draft"] == (is_draft and has_drafts)
    assert len(github.writes) == 3


async def test_a_title_is_cut_to_fit_and_cannot_make_a_draft(forge):
    request = await forge.open_pull_request(replace(NEW, title="Draft: WIP: Fix\nit " + "x" * 300))
    assert (request.is_draft, request.title) == (False, f"Fix it {'x' * 248}…")


async def test_an_edit_changes_only_what_is_given(forge, request_):
    closed = await forge.edit_pull_request(request_, is_open=False)
    assert closed == replace(request_, state="closed", ended_by=request_.author)
    assert await forge.edit_pull_request(closed, is_open=True, text="") == replace(request_, text="")


async def test_a_merge_says_who_made_it_and_which_commit(github, forge, request_):
    github.pulls[1].update(state="closed", merged_at=github.tick(), merged_by=ADA, merge_commit_sha="9" * 40)
    expected = replace(request_, state="merged", ended_by=ADA_ACCOUNT, merge_commit="9" * 40)
    assert await forge.pull_request(SHOP, 1) == expected


async def test_reviews_leave_out_those_that_are_pending_or_dismissed(github, forge, request_):
    for state in ("PENDING", "CHANGES_REQUESTED", "DISMISSED", "COMMENTED", "APPROVED"):
        github.review(1, state, state.title())
    assert [(each.verdict, each.comment.text) for each in await forge.reviews(request_)] == [
        ("changes_requested", "Changes_Requested"),
        ("commented", "Commented"),
        ("approved", "Approved"),
    ]


async def test_ids_differ_where_github_gives_two_kinds_one_number(github, forge, request_):
    github.comment(1, "A comment")["id"] = 5
    github.review(1, "COMMENTED")
    github.reviews[1][0]["id"] = 5
    github.add_thread(1, "A thread")["all"][0]["fullDatabaseId"] = "5"
    (comment,), (review,), (thread,) = [await read(request_) for read in (forge.comments, forge.reviews, forge.threads)]
    assert len({comment.id, review.comment.id, thread.comments[0].id}) == 3


async def test_threads_come_whole_with_the_lines_that_were_chosen(github, forge, request_):
    long = github.add_thread(1, "0", originalLine=9, originalStartLine=7, startDiffSide="RIGHT")
    for number in range(1, 5):
        github.add_reply(long, str(number), None if number == 4 else STRANGER)
    github.add_reply(long, "Not yet submitted", MACHINE, "PENDING")
    github.add_thread(1, "Not yet submitted", MACHINE, "PENDING")
    github.add_thread(1, "Outdated", line=None, originalLine=4, diffSide="LEFT", isResolved=True)
    github.add_thread(1, "On the file", line=None, originalLine=None)
    github.add_thread(1, "Across sides", originalStartLine=8, startDiffSide="LEFT")
    threads = await forge.threads(request_)
    assert [[comment.text for comment in each.comments] for each in threads] == [
        list("01234"),
        ["Outdated"],
        ["On the file"],
        ["Across sides"],
    ]
    assert [comment.author.id for comment in threads[0].comments] == ["1", "2", "2", "2", ""]
    plain = Thread(
        id="", comments=(), is_resolved=False, path="cart.py", commit=COMMIT, hunk="@@ -1 +1,3 @@\n+total = 0"
    )
    assert [replace(each, id="", comments=()) for each in threads] == [
        replace(plain, line=9, start_line=7),
        replace(plain, line=4, is_on_old_side=True, is_resolved=True),
        plain,
        replace(plain, line=3),
    ]
    await forge.reply(request_, threads[2], "Done.")
    again = (await forge.threads(request_))[2]
    assert (again.id, again.comments[0], again.comments[1].text) == (threads[2].id, threads[2].comments[0], "Done.")


async def test_an_error_of_graphql_is_raised_although_data_came_with_it(github, forge, request_):
    github.graphql_errors = [
        {"type": "FORBIDDEN", "message": "Not accessible"},
        {"type": "RATE_LIMITED", "message": ""},
    ]
    with pytest.raises(ForgeError, match=r"Not accessible. Check the permissions of \$GH_TOKEN"):
        await forge.threads(request_)
    with pytest.raises(ForgeUnavailable, match="limits the rate"):
        await forge.threads(request_)


async def test_a_status_is_made_to_fit_and_is_not_sent_twice(github, forge, request_):
    for name in "abc":
        await forge.set_status(request_, COMMIT, CommitStatus(name=name, state="success", description=""))
    status = CommitStatus(name="tackroom", state="success", description="🎉 " + "x" * 200, url="https://example.com/1")
    github.writes.clear()
    for each in (status, status, replace(status, state="failure")):
        await forge.set_status(request_, COMMIT, each)
    sent = {"context": "tackroom", "description": "x" * 139 + "…", "target_url": "https://example.com/1"}
    assert [body for *_, body in github.writes] == [sent | {"state": "success"}, sent | {"state": "failure"}]


@pytest.fixture
def failures(github):
    github.add_run("CI", "failure", {"superseded": "failure"})
    github.add_run("CI", "failure", {"lint": "success", "docs": "cancelled", "test": "failure"})
    github.add_check_run("scan", "failure")
    github.statuses[COMMIT] = {state: {"context": state, "state": state} for state in ("success", "pending", "error")}


async def test_failed_jobs_are_the_latest_of_each_source(github, forge, request_, failures):
    github.add_run("Nightly", "success", {"test": "success", "allowed to fail": "failure"}, workflow=2)
    github.add_run("Stopped", "cancelled", {"build": "cancelled"}, workflow=3)
    github.add_run("Broken", "startup_failure", {}, workflow=4)
    github.add_run("CI", "failure", {"on another commit": "failure"}, commit="1" * 40)
    github.add_check_run("run again", "failure")
    github.add_check_run("run again", "success")
    jobs = await forge.failed_jobs(request_, COMMIT)
    assert [(job.name, job.summary, await forge.job_log(request_, job)) for job in jobs] == [
        ("CI / test", "Failed at: Run it", "the log of test\n"),
        ("Broken", "The workflow failed before any job started. Its file may be invalid.", None),
        ("scan", "2 problems See the list.", None),
        ("error", "", None),
    ]
    assert [seen.headers.get("authorization") for seen in github.log_store.seen] == [None]


SOURCES = {
    "Actions": f"{REPO}/actions/runs",
    "Checks": f"{REPO}/commits/{{ref}}/check-runs",
    "Commit statuses": f"{REPO}/commits/{{ref}}/status",
}


@pytest.mark.parametrize(
    ("permission", "names"),
    [
        ("Actions", ["superseded", "test", "scan", "error"]),
        ("Checks", ["CI / test", "error"]),
        ("Commit statuses", ["CI / test", "scan"]),
    ],
)
async def test_a_missing_permission_is_told_once_and_leaves_the_rest(
    github, forge, request_, failures, caplog, permission, names
):
    github.refused[SOURCES[permission]] = 403
    for _ in range(2):
        assert [job.name for job in await forge.failed_jobs(request_, COMMIT)] == names
    assert caplog.messages == [
        f"$GH_TOKEN may not read {permission} in acme/shop, so some of CI's results may be missing."
    ]


async def test_a_token_that_may_read_no_results_is_an_error(github, forge, request_):
    github.refused = dict.fromkeys(SOURCES.values(), 403)
    with pytest.raises(ForgeError, match="may read no CI results"):
        await forge.failed_jobs(request_, COMMIT)


async def test_of_a_long_log_the_end_is_kept_and_an_expired_one_is_none(github, forge, request_):
    github.add_run("CI", "failure", {"test": "failure"})
    (job,) = await forge.failed_jobs(request_, COMMIT)
    github.logs[int(job.log_id)] = "é".encode() * LOG_BYTES + b"end"
    assert await forge.job_log(request_, job) == "\ufffd" + "é" * (LOG_BYTES // 2 - 2) + "end"
    github.logs.clear()
    assert await forge.job_log(request_, job) is None

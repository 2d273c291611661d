"""The client of Gitea, against a real one."""

import json
import os
import re
import subprocess
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tackroom.forges.credentials import Token
from tackroom.forges.errors import ForgeError
from tackroom.forges.gitea.client import GiteaForge
from tackroom.forges.gitea.webhooks import activity_in
from tackroom.forges.interface import LOG_BYTES
from tackroom.forges.types import Account, Activity, CommitStatus, FailedJob, NewPullRequest, Repository
from tests.support.command import eventually
from tests.support.gitea import BOT_SCOPES, PAGE_SIZE, running_gitea
from tests.support.gitea_runner import ScriptedRunner, workflow

FILES = {"a.py": "one\ntwo\nthree\n"}
CHANGED = {"a.py": "one\nTWO\nthree\nfour\n"}
MANY = 2 * PAGE_SIZE + 1


@pytest.fixture
async def client_of(gitea):
    made = []
    yield lambda user: made.append(GiteaForge(gitea.url, Token(user.token, "$TOKEN"), {})) or made[-1]
    for client in made:
        await client.close()


@pytest.fixture
def forge(gitea, client_of):
    return client_of(gitea.bot)


def account(user):
    return Account(str(user.id), user.login)


def new_pull(repository, **changes):
    fields = {"repository": repository.path, "head_repository": repository.path, "base": "main", "branch": "fix/it"}
    return NewPullRequest(**fields | {"title": "Fix it", "text": "Because.", "is_draft": False} | changes)


async def opened(gitea, forge, files=FILES):
    repository = gitea.new_repository(files)
    repository.commit("fix/it", CHANGED, by=gitea.bot)
    return repository, await forge.open_pull_request(new_pull(repository))


def texts(threads):
    return [[comment.text for comment in thread.comments] for thread in threads]


async def test_git_signs_in_with_the_client_s_credentials_or_a_key_and_main_is_protected(gitea, forge, tmp_path):
    repository = gitea.new_repository(FILES, private=True)
    assert await forge.account(repository.path) == account(gitea.bot)
    assert await forge.repository(repository.path.upper()) == Repository(repository.path, "main")
    name, password = await forge.git_credentials(repository.path)
    environment = os.environ | gitea.git_environment(gitea.bot, http=False)

    def git(*words):
        command = ["git", "-c", "user.name=Bot", "-c", "user.email=bot@example.com", *words]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    git("clone", repository.ssh_remote, ".")
    git("commit", "--allow-empty", "-m", "More")
    assert "protected branch" in git("push", "origin", "main").stderr
    assert git("push", repository.http_remote, "main:more").returncode != 0
    assert git("push", repository.http_remote.replace("//", f"//{name}:{password}@"), "main:more").returncode == 0


async def test_a_wrong_token_a_missing_scope_and_a_hidden_repository_are_each_named(gitea, client_of):
    repository = gitea.new_repository(private=True)
    with pytest.raises(ForgeError, match=r"HTTP 401.*Check that \$TOKEN is valid"):
        await client_of(replace(gitea.bot, token="0" * 40)).account(repository.path)
    with pytest.raises(ForgeError, match="read:user"):
        await client_of(gitea.new_user(scopes=["write:repository"])).account(repository.path)
    with pytest.raises(ForgeError, match=r"\$TOKEN may not see it"):
        await client_of(gitea.stranger).issue(repository.path, 1)
    for path in ("acme", "acme/web/shop", "../user"):
        with pytest.raises(ForgeError, match="OWNER/NAME"):
            await client_of(gitea.bot).repository(path)


async def test_a_plain_writer_s_token_tells_who_may_push_to_a_person_s_repository(gitea, forge):
    repository = gitea.new_repository()
    people = (gitea.owner, gitea.writer, gitea.reader, gitea.stranger)
    assert [await forge.can_write(repository.path, account(each)) for each in people] == [True, True, False, False]
    assert not await forge.can_write(repository.path, Account(str(gitea.stranger.id), gitea.writer.login))
    assert not await forge.can_write(repository.path, Account("", gitea.writer.login))
    repository.add_collaborator(gitea.writer, "read")
    assert not await forge.can_write(repository.path, account(gitea.writer))


async def test_in_an_organisation_it_never_says_yes_of_one_who_cannot_push_and_names_the_right_it_lacks(
    gitea, client_of
):
    gitea.api(gitea.owner, "POST", "/orgs", {"username": "acme", "visibility": "private"})
    repository = gitea.new_repository(organisation="acme", private=True)
    forge = client_of(bot := gitea.new_user(scopes=BOT_SCOPES))
    repository.add_collaborator(bot, "write")
    people = {"owner": gitea.owner, "writer": gitea.writer, "reader": gitea.reader, "stranger": gitea.stranger}

    def add_team(name, **units):
        rights = {f"repo.{unit}": level for unit, level in units.items()}
        wanted = {"name": name, "permission": "write", "units_map": rights, "includes_all_repositories": True}
        team = gitea.api(gitea.owner, "POST", "/orgs/acme/teams", wanted)["id"]
        people[name] = gitea.new_user()
        gitea.api(gitea.owner, "PUT", f"/teams/{team}/members/{people[name].login}")
        return team

    async def answers():
        said = {}
        for name, user in people.items():
            try:
                said[name] = await forge.can_write(repository.path, account(user))
            except ForgeError as error:
                said[name] = re.search("Make the token's account (.*), and give", str(error))[1]
        return said

    def truth():
        seen = {name: gitea.request(user, "GET", f"/repos/{repository.path}") for name, user in people.items()}
        return {name: each.is_success and each.json()["permissions"]["push"] for name, each in seen.items()}

    developers = add_team("developers", code="write", pulls="write")
    assert await answers() == truth()
    add_team("triage", code="read", issues="write")
    add_team("readers", code="read", pulls="read")
    assert [name for name, may in truth().items() if may] == ["owner", "writer", "developers"]
    unknown = await answers()
    assert unknown["triage"] == unknown["readers"] == unknown["developers"]
    assert "a member of the team developers" in unknown["triage"]
    gitea.api(gitea.owner, "PUT", f"/teams/{developers}/members/{bot.login}")
    assert await answers() == truth() | {"writer": "an admin of the repository"}
    repository.add_collaborator(bot, "admin")
    repository.add_collaborator(people["triage"], "read")
    assert await answers() == truth()


async def test_an_issue_comes_with_every_comment_and_who_added_each_label(gitea, forge):
    repository = gitea.new_repository()
    number = repository.open_issue("It is slow", "Très lent.", by=gitea.stranger)
    repository.label(number, "agent")
    for count in range(MANY):
        repository.comment(number, str(count), by=gitea.reader)
    repository.unlabel(number, "agent")
    repository.label(number, "agent", by=gitea.owner)
    issue = await forge.issue(repository.path, number)
    assert (issue.title, issue.text, issue.author) == ("It is slow", "Très lent.", account(gitea.stranger))
    assert (issue.is_open, issue.labels, issue.url) == (True, ("agent",), f"{repository.url}/issues/1")
    labellings = [(each.label, each.by) for each in await forge.labellings(issue)]
    assert labellings == [("agent", account(gitea.writer)), ("agent", account(gitea.owner))]
    repository.comment(number, "Goodbye", by=(leaver := gitea.new_user()))
    gitea.api(gitea.admin, "DELETE", f"/admin/users/{leaver.login}")
    added = await forge.add_comment(issue, "On it.\n\n<!-- mark -->")
    *others, ghost, last = await forge.comments(issue)
    assert [comment.text for comment in others] == [str(count) for count in range(MANY)]
    assert (ghost.author.id, last, last.author) == ("", added, await forge.account(repository.path))
    assert last.text == "On it.\n\n<!-- mark -->"
    repository.close(number)
    assert not (await forge.issue(repository.path, number)).is_open
    assert await forge.issue(repository.path, 99) is None


async def test_a_poll_finds_what_was_updated_since_a_time_on_every_page(gitea, forge):
    repository, request = await opened(gitea, forge)
    issues = tuple(repository.open_issue("Another") for _ in range(MANY))
    assert await forge.activity_since(repository.path, 0) == Activity(issues=issues, pull_requests=(1,))
    assert await forge.issue(repository.path, request.number) is None
    since = int(time.time()) + 1
    eventually(lambda: time.time() >= since, "the next second")
    repository.set_status(request.head_commit, "tests", "failure")
    assert await forge.activity_since(repository.path, since) == Activity()
    repository.review(request.number, lines=[("a.py", 2, "Why?")])
    repository.close(issues[0])
    repository.label(issues[1], "agent")
    repository.comment(issues[2], "Hello")
    assert await forge.activity_since(repository.path, since + 0.5) == Activity(issues=issues[:3], pull_requests=(1,))


async def test_a_pull_request_is_drafted_edited_closed_reopened_and_merged(gitea, forge):
    repository = gitea.new_repository(FILES)
    commit = repository.commit("fix/it", CHANGED, by=gitea.bot)
    request = await forge.open_pull_request(new_pull(repository, title="é" * 300, is_draft=True))
    assert (request.title, request.is_draft, request.head_commit) == ("é" * 247 + "…", True, commit)
    assert repository.pull(1)["draft"]
    assert await forge.pull_requests_from(repository.path, repository.path, "fix/it") == [request]
    with pytest.raises(ForgeError, match="already exists"):
        await forge.open_pull_request(new_pull(repository))
    repository.api("PATCH", "/pulls/1", {"title": "[wip] A better title"})
    request = await forge.edit_pull_request(request, is_draft=False)
    assert (repository.pull(1)["title"], request.is_draft, request.text) == ("A better title", False, "Because.")
    long_text = "é" * forge.text_limit
    assert await forge.edit_pull_request(request, text=long_text) == replace(request, text=long_text)
    assert (await forge.edit_pull_request(request, is_draft=True, text="")).is_draft
    repository.close(1)
    closed = await forge.pull_request(repository.path, 1)
    assert (closed.state, closed.ended_by, closed.text) == ("closed", account(gitea.writer), "")
    assert await forge.pull_requests_from(repository.path, repository.path, "fix/it") == []
    request = await forge.edit_pull_request(closed, is_open=True, is_draft=False)
    assert (request.state, request.ended_by) == ("open", None)
    merge = repository.merge(1, "squash", delete_branch=True)
    merged = replace(request, state="merged", ended_by=account(gitea.owner), merge_commit=merge)
    assert await forge.pull_request(repository.path, 1) == merged
    assert repository.head("main") == merge


async def test_a_pull_request_from_a_fork_is_told_from_one_of_a_branch_of_the_same_name(gitea, forge, client_of):
    repository, own = await opened(gitea, forge)
    fork = repository.fork(gitea.stranger)
    commit = fork.commit("fix/it", {"b.py": "new\n"}, by=gitea.stranger)
    outsider = client_of(gitea.stranger)
    assert await outsider.repository(fork.path) == Repository(fork.path, "main", repository.path)
    request = await outsider.open_pull_request(new_pull(repository, head_repository=fork.path))
    assert (request.repository, request.head_commit) == (repository.path, commit)
    assert await outsider.pull_requests_from(repository.path, fork.path, "fix/it") == [request]
    assert await outsider.pull_requests_from(repository.path, repository.path, "fix/it") == [own]
    with pytest.raises(ForgeError) as refusal:
        await outsider.set_status(request, commit, CommitStatus(name="tackroom", state="success", description=""))
    assert refusal.value.status == 403


async def test_reviews_leave_out_the_pending_the_dismissed_and_the_requested(gitea, forge):
    repository, request = await opened(gitea, forge)
    for _ in range(PAGE_SIZE + 1):
        repository.review(1, "Not yet", lines=[("a.py", 2, "Secret")], verdict="PENDING", by=gitea.new_user())
    repository.review(1, "Own notes", lines=[("a.py", 2, "Secret")], verdict="PENDING", by=gitea.bot)
    repository.review(1, "Wrong", verdict="REQUEST_CHANGES", by=gitea.reader)
    repository.api("POST", f"/pulls/1/reviews/{repository.reviews(1)[-1]['id']}/dismissals", {"message": "No"})
    repository.review(1, "Add a test", verdict="REQUEST_CHANGES")
    repository.review(1, "Hm", by=gitea.stranger)
    repository.review(1, verdict="APPROVED", by=gitea.owner)
    repository.api("POST", "/pulls/1/requested_reviewers", {"reviewers": [gitea.reader.login]})
    assert [(each.comment.author, each.comment.text, each.verdict) for each in await forge.reviews(request)] == [
        (account(gitea.writer), "Add a test", "changes_requested"),
        (account(gitea.stranger), "Hm", "commented"),
        (account(gitea.owner), "", "approved"),
    ]
    assert (await forge.threads(request), await forge.comments(request)) == ([], [])


async def test_threads_are_those_of_the_page_and_a_reply_shows_in_its_thread(gitea, forge):
    repository, request = await opened(gitea, forge)
    why, _, last = repository.review(1, lines=[("a.py", 2, "Why?"), ("a.py", -2, "Keep it"), ("a.py", 4, "Drop it")])
    repository.reply(1, why, "I wonder too", by=gitea.owner)
    new, old, dropped = await forge.threads(request)
    assert (new.path, new.line, new.is_on_old_side, new.commit) == ("a.py", 2, False, request.head_commit)
    assert (old.line, old.is_on_old_side, new.hunk) == (2, True, "@@ -1,3 +1,4 @@\n one\n-two\n+TWO")
    await forge.reply(request, new, "It is louder")
    await forge.reply(request, old, "It is kept")
    conversations = gitea.page(gitea.writer, f"/{repository.path}/pulls/1/files").split('class="conversation-holder')
    assert ["It is louder" in each for each in conversations if "I wonder too" in each] == [True]
    assert ["It is kept" in each for each in conversations if "Keep it" in each] == [True]

    # The lines are changed and removed, and a later review is about what then stands there.
    repository.commit("fix/it", {"a.py": "one\n2\n"}, by=gitea.bot)
    await forge.reply(request, dropped, "It is gone")
    repository.resolve(why)
    repository.resolve(last)
    repository.review(1, lines=[("a.py", 2, "Spell it out")])
    repository.reply(1, repository.line_comments(1)[-2], "Bring it back")
    threads = await forge.threads(request)
    assert texts(threads) == [
        ["Why?", "I wonder too", "It is louder"],
        ["Keep it", "It is kept"],
        ["Drop it", "It is gone", "Bring it back"],
        ["Spell it out"],
    ]
    assert [thread.id for thread in threads[:3]] == [new.id, old.id, dropped.id]
    assert [thread.is_resolved for thread in threads] == [True, False, False, False]

    repository.commit("fix/it", {"a.py": None}, by=gitea.bot)
    await forge.reply(request, threads[3], "The file is gone")
    assert texts(await forge.threads(request))[3] == ["Spell it out", "The file is gone"]


async def test_a_reply_never_submits_a_person_s_pending_review_and_replaces_one_that_was_cut_off(gitea, forge):
    repository, request = await opened(gitea, forge)
    (why,) = repository.review(1, lines=[("a.py", 2, "Why?")])
    (thread,) = await forge.threads(request)
    cut_off = f"In reply to {why['html_url']}:\n\nBecause"
    repository.review(1, "-", lines=[("a.py", 2, cut_off)], verdict="PENDING", by=gitea.bot)
    await forge.reply(request, thread, "Because")
    repository.review(1, "-", lines=[("a.py", 4, "A private note")], verdict="PENDING", by=gitea.bot)
    with pytest.raises(ForgeError, match="has begun a review"):
        await forge.reply(request, thread, "Again")
    assert texts(await forge.threads(request)) == [["Why?", "Because"]]


async def test_a_status_is_set_once_and_only_the_latest_of_each_name_can_be_a_failure(gitea, forge):
    repository, request = await opened(gitea, forge)
    commit = request.head_commit
    status = CommitStatus(name="tackroom", state="failure", description="At work ", url="https://example.com/1")
    for each in (
        status,
        status,
        replace(status, state="success", url=None),
        replace(status, state="success", url=None),
    ):
        await forge.set_status(request, commit, each)
    assert [each["status"] for each in repository.statuses(commit)] == ["failure", "success"]
    repository.set_status(commit, "lint", "error", "It crashed", "https://ci.example.com/7")
    for state in ("failure",) * MANY + ("success",):
        repository.set_status(commit, "tests", state)
    repository.set_status(commit, "style", "warning")
    (job,) = await forge.failed_jobs(request, commit)
    assert job == FailedJob(name="lint", url="https://ci.example.com/7", summary="It crashed")
    assert await forge.job_log(request, job) is None


async def test_a_job_of_gitea_s_own_ci_has_its_log_also_below_a_path():
    with running_gitea("/git") as gitea:
        forge = GiteaForge(gitea.url, Token(gitea.bot.token, "$TOKEN"), {})
        repository, request = await opened(gitea, forge, FILES | workflow("a", "b", "c", "d"))
        runner = ScriptedRunner(repository)
        runner.finish_next_job("success")
        runner.finish_next_job("failure", "make: *** [b] Error 1")
        runner.finish_next_job("cancelled")
        runner.finish_next_job("failure", ("x" * 999 + "\n") * 1100 + "The end")
        short, long = await forge.failed_jobs(request, request.head_commit)
        assert (short.name, short.url) == ("CI / b (pull_request)", f"{repository.url}/actions/runs/1/jobs/1")
        assert (await forge.job_log(request, short)).endswith(" make: *** [b] Error 1\n")
        log = await forge.job_log(request, long)
        assert (len(log), log[-8:]) == (LOG_BYTES, "The end\n")
        repository.api("PATCH", "", {"private": True})
        assert await forge.job_log(request, short) is None
        owner = GiteaForge(gitea.url, Token(gitea.owner.token, "$TOKEN"), {})
        short, _ = await owner.failed_jobs(request, request.head_commit)
        assert (await owner.job_log(request, short)).endswith(" Error 1\n")
        await forge.close()
        await owner.close()


@contextmanager
def receiving():
    """Gives an address, and the list of the events and payloads that are posted to it."""
    deliveries = []

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            deliveries.append((self.headers["X-Gitea-Event"], json.loads(body)))
            self.send_response_only(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", deliveries
        server.shutdown()


async def test_each_real_delivery_points_at_what_moved(gitea, forge):
    repository, request = await opened(gitea, forge)
    issue, pull = Activity(issues=(2,)), Activity(pull_requests=(1,))
    commit = request.head_commit
    with receiving() as (url, deliveries):
        repository.add_webhook(url, "made-up")
        for act, event, expected in (
            (lambda: repository.open_issue("Slow"), "issues", issue),
            (lambda: repository.label(2, "agent"), "issues", issue),
            (lambda: repository.comment(2, "Hello"), "issue_comment", issue),
            (lambda: repository.comment(1, "Hello"), "issue_comment", pull),
            (lambda: repository.review(1, lines=[("a.py", 2, "Why?")]), "pull_request_comment", pull),
            (lambda: repository.reply(1, repository.line_comments(1)[0], "Well?"), "issue_comment", pull),
            (lambda: repository.review(1, "No", verdict="REQUEST_CHANGES"), "pull_request_rejected", pull),
            (lambda: repository.set_status(commit, "tests", "failure"), "status", Activity(commits=(commit,))),
            (lambda: repository.merge(1), "pull_request", pull),
            (lambda: None, "push", Activity(branches=("main",))),
        ):
            act()
            delivery = eventually(lambda: next((each for each in deliveries if each[0] == event), None), event)  # noqa: B023
            deliveries.remove(delivery)
            assert activity_in(*delivery) == expected


KEYS = st.sampled_from(["issue", "pull_request", "number", "sha", "ref", "run", "workflow_job", "head_sha"])
NONSENSE = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers(max_value=0) | st.just(2**63) | st.text("xyz"),
    lambda inner: st.lists(inner) | st.dictionaries(KEYS, inner),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(NONSENSE)
def test_a_payload_of_another_shape_points_at_nothing(payload):
    for event in (
        "issues",
        "issue_comment",
        "pull_request",
        "status",
        "push",
        "workflow_job",
        "action_run_failure",
        "",
    ):
        assert activity_in(event, payload) == Activity()

"""A real server that works on a real Gitea by itself, with a scripted model."""

import hmac
import json
import time

from tackroom.core.model import Price
from tackroom.journal.storage.locks import DriverLocks
from tackroom.testing import call, say, shell
from tests.pull_requests.shop import HOOK_SECRET, Served, files_of, turn
from tests.pull_requests.story import play, story_files
from tests.support.command import warm

ADDS = turn("echo 'def farewell' >> lib.txt", "I added a farewell.")


def serve(server, gitea, *turns, forge=None, **options):
    """A project that hears of everything by its webhook, since it polls once an hour."""
    keys = {"url": gitea.url, "service": "forge", "webhook": "HOOK_SECRET", "poll": "1h"} | (forge or {})
    return Served(server, gitea.new_repository(files_of(keys, *turns, **options)), hook=True)


def opened(server, gitea, *turns, **options):
    shop = serve(server, gitea, ADDS, *turns, **options)
    issue = shop.labelled_issue()
    pull = shop.judged()
    return shop, issue, pull, shop.sessions()[0]["session"]


def test_the_loop_over_ssh_by_webhooks_alone(server, gitea, tmp_path):
    """Over HTTP, and by polling alone, it runs in `test_crashes.py`."""
    repository = gitea.new_repository(story_files({"url": gitea.url, "webhook": "HOOK_SECRET", "poll": "1h"}))
    play(Served(server, repository, repository.ssh_remote, hook=True), tmp_path)


def test_a_delivery_needs_its_signature_and_its_own_words_count_for_nothing(server, gitea):
    shop, issue, pull, session = opened(server, gitea)
    unasked = shop.repository.open_issue("Not labelled", by=gitea.stranger)
    url = f"{server.url}/hooks/{shop.name}"
    for number in (issue, issue, unasked):
        claim = {"action": "label_updated", "issue": {"number": number, "labels": [{"name": "tackroom"}]}}
        body = json.dumps(claim | {"sender": {"login": gitea.owner.login}}).encode()
        headers = {
            "X-Gitea-Event": "issues",
            "X-Gitea-Signature": hmac.digest(HOOK_SECRET.encode(), body, "sha256").hex(),
        }
        assert server.http.post(url, content=body, headers=headers).status_code == 204
        assert server.http.post(url, content=body + b" ", headers=headers).status_code == 401
    assert server.http.post(f"{server.url}/hooks/nobody", content=body, headers=headers).status_code == 401
    shop.wait(lambda: not any(shop.work(f"issue {each}") for each in (issue, unasked)), "a look at both")

    assert "on its forge" in shop.admin.merge(session, 409)
    shop.repository.close(pull["number"], by=gitea.owner)
    assert shop.settled(session, "rejected")["change"]["by"] == "gitea:olga"
    assert len(shop.sessions()) == 1

    shop.repository.reopen(pull["number"])
    shop.wait(lambda: shop.admin.get(f"/sessions/{session}")["review"] == "open", "the change reopened")
    shop.admin.post(f"/changes/{session}/reject")
    shop.wait(lambda: shop.repository.pull(pull["number"])["state"] == "closed", "the pull request closed")
    shop.settled(session, "rejected")
    shop.repository.api("DELETE", f"/branches/{pull['head']['ref']}")
    shop.admin.post(f"/changes/{session}/reopen")
    shop.wait(lambda: shop.repository.pull(pull["number"])["state"] == "open", "the pull request reopened")
    assert shop.repository.head(pull["head"]["ref"]) == pull["head"]["sha"]


def test_only_a_mention_makes_a_comment_a_round_and_the_rounds_are_capped(server, gitea):
    turns = [turn("echo 1 > one.txt", "Reply 1: Added one."), turn("echo 2 > two.txt", "Reply 3: Added two.")]
    shop, issue, pull, session = opened(server, gitea, *turns, forge={"rounds": 2})
    number, bot = pull["number"], f"@{gitea.bot.login}"
    shop.repository.comment(number, f"Looks fine. Call it with `{bot}`.")
    shop.repository.comment(number, f"{bot} add one")
    shop.has_said(number, "Added one.")
    shop.repository.unlabel(issue, "tackroom")
    shop.repository.label(issue, "tackroom")
    shop.repository.comment(issue, f"{bot} add two")
    shop.has_said(issue, "Added two.")

    shop.repository.comment(number, f"{bot} add three")

    shop.has_said(number, "2 rounds on this change, which is the limit")
    _, first, second = shop.told(session)
    assert "add one" in first and "Looks fine" in first and "add two" in second
    assert len(shop.sessions()) == 1


def test_a_mention_that_waited_for_an_approval_is_passed_on_when_the_session_stops(server, gitea):
    asks = [call("write", path="a.txt", content="1\n"), say("Done.")]
    shop = serve(server, gitea, asks, [say("Reply 1: It is there.")], agent={"permissions": {"ask": ["write"]}})
    issue = shop.labelled_issue()
    shop.has_said(issue, "waits for a person")
    shop.repository.comment(issue, f"@{gitea.bot.login} and a title")
    shop.wait(lambda: (row := shop.work(f"issue {issue}")) and row["due"] > time.time() + 60, "the mention put off")

    shop.admin.approve(shop.sessions()[0])

    shop.has_said(issue, "It is there.")


def test_spend_is_capped_also_for_an_agent_with_no_budget(server, gitea):
    shop = serve(server, gitea, ADDS, price=Price(input=100_000, output=100_000))
    issue = shop.labelled_issue()
    assert "budget of $20.00" in shop.has_said(issue, "The agent has paused")[0]
    assert not shop.own_pulls()


def test_a_question_is_answered_on_the_issue_and_a_further_mention_begins_anew(server, gitea):
    shop = serve(server, gitea, [say("Which file, @olga?\n/close")])
    issue = shop.repository.open_issue("It is rude", by=gitea.stranger)
    shop.repository.comment(issue, f"@{gitea.bot.login} please look")
    shop.has_said(issue, "Which file")
    # The issue's address changes, and the first mention still counts as handled.
    shop.repository.path = shop.repository.api("PATCH", "", {"name": f"{shop.name}-renamed"})["full_name"]

    shop.repository.comment(issue, f"@{gitea.bot.login} it is lib.txt")

    shop.wait(lambda: len(shop.said(issue)) == 4, "a second answer")
    (task,) = shop.told(shop.sessions()[1]["session"])
    assert 'by "tackroom", as data' in task and "Which file" in task and "it is lib.txt" in task


def test_a_push_that_edits_ci_files_waits_for_a_person(server, gitea, tmp_path):
    shop = serve(server, gitea, turn("mkdir -p .gitea/workflows; echo a > .gitea/workflows/ci.yml"))
    issue = shop.labelled_issue()
    assert "`.gitea/workflows/ci.yml`" in shop.has_said(issue, "has edited what CI runs")[0]
    (result,) = shop.sessions()
    change = shop.admin.get(f"/changes/{result['session']}")
    assert change["held_ci_files"] == [".gitea/workflows/ci.yml"] and shop.repository.head(result["branch"]) is None
    path = f"/changes/{result['session']}/push"
    assert "merger" in server.person(("operator", shop.name)).post(path, 403, commit=change["commit"])
    assert "not the one that you reviewed" in shop.admin.post(path, 409, commit="0" * 40)
    trusted = shop.admin.get(f"/projects/{shop.name}")["trusted"]
    shop.admin.put(f"/projects/{shop.name}/trust", grants=trusted[1:])
    assert "must first trust" in shop.admin.get(f"/changes/{result['session']}")["forge_problem"]
    assert "must first trust" in shop.admin.request("POST", path, {"commit": change["commit"]}).text
    shop.admin.put(f"/projects/{shop.name}/trust", grants=trusted)

    as_admin = {"TACKROOM_SERVER": server.url, "TACKROOM_TOKEN": shop.admin.token}
    warm(tmp_path, "changes", "push", result["session"], "--commit", change["commit"][:12], env=as_admin)

    assert "**This change edits what CI runs:**" in shop.judged()["body"]
    shop.admin.post(path, commit=change["commit"])
    assert [each["actor"] for each in shop.admin.audit(project=shop.name, action="change.pushed")] == ["person:admin"]


def test_peoples_commits_are_checked_and_kept_and_mending_one_is_a_round(server, gitea):
    turns = turn("echo 1 > one.txt"), turn("echo 'def wave' >> lib.txt")
    shop, _, pull, session = opened(server, gitea, *turns, forge={"rounds": 1})
    branch = pull["head"]["ref"]
    theirs = shop.repository.commit(branch, {"person.txt": "a suggestion\n"})
    assert shop.judged(after=pull["head"]["sha"])["head"]["sha"] == theirs
    shop.repository.review(pull["number"], "Add one.", verdict="REQUEST_CHANGES")
    pull = shop.judged(after=theirs)
    assert [shop.repository.read(name, branch) for name in ("person.txt", "one.txt")] == ["a suggestion\n", "1\n"]

    shop.repository.commit(branch, {"person.txt": "use wave\n"})

    shop.judged(after=pull["head"]["sha"])
    assert "def wave" in shop.repository.read("lib.txt", branch)

    shop.repository.commit(branch, {"person.txt": "use bow\n"})

    shop.has_said(pull["number"], "1 round on this change, which is the limit")
    assert shop.admin.get(f"/sessions/{session}")["status"] == "finished"


async def test_a_merge_stops_a_revision_under_way_and_says_what_it_lacks(server, gitea):
    shop, _, pull, session = opened(server, gitea, [shell("echo 1 > one.txt"), shell("sleep 100"), say("Done.")])
    shop.wait(lambda: shop.work(f"session {session}")["due"] > time.time() + 60, "the server at rest")
    async with DriverLocks(server.home / "journal/locks").hold(session):
        shop.repository.review(pull["number"], "Add one.")
        # The failures are what makes each pause longer than the last.
        shop.wait(lambda: shop.work(f"session {session}")["failures"], "a look put off")
        assert not shop.problems()
    shop.wait(lambda: shop.admin.get(f"/sessions/{session}")["steps"] == 4, "the revision under way")

    shop.repository.merge(pull["number"])

    shop.has_said(pull["number"], "merged without the agent's latest revision")
    assert shop.settled(session, "open")["status"] == "cancelled"
    assert len(shop.own_pulls()) == 1


def test_a_project_can_merge_directly_and_start_from_an_issues_address(server, gitea, tmp_path):
    keys = {"url": gitea.url, "service": "forge", "webhook": "HOOK_SECRET", "pull_requests": False}
    repository = gitea.new_repository(files_of(keys, ADDS), protected=False)
    shop = Served(server, repository, repository.ssh_remote, hook=True)
    issue = shop.labelled_issue()
    shop.has_said(issue, "is ready for review")

    shop.admin.merge(shop.sessions()[0]["session"])

    shop.wait(lambda: repository.issue(issue)["state"] == "closed", "the issue closed by its commit")
    assert not repository.pulls()
    other = gitea.new_repository({"a": "a"}, private=True)
    elsewhere = f"{other.url}/issues/{other.open_issue('Secret')}"
    assert "not an issue of" in shop.admin.post("/sessions", 400, project=shop.name, issue=elsewhere)
    second = repository.open_issue("Add another")
    as_admin = {"TACKROOM_SERVER": server.url, "TACKROOM_TOKEN": shop.admin.token}
    words = ("run", "--project", shop.name, "--issue", f"{repository.url}/issues/{second}", "--json")
    assert warm(tmp_path, *words, env=as_admin).json["issue"]["number"] == second
    assert shop.said(second) == []


def test_what_holds_a_project_up_is_shown_and_then_caught_up_on(server, gitea):
    shop = serve(server, gitea, ADDS, forge={"poll": "1s", "service": "later"})
    issue = shop.labelled_issue()
    shop.has_said(issue, "No agent can start on this yet")
    assert "service:later" in shop.wait(shop.problems, "a problem")[f"issue {issue}"]

    shop.admin.put("/principals", id="service:later")
    shop.admin.post("/grants", principal="service:later", role="operator", scope=shop.name)

    shop.judged()
    assert len(shop.said(issue)) == 2 and not shop.problems()
    shop.admin.delete(f"/projects/{shop.name}")

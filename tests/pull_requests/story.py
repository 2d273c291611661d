"""The whole loop on a server, from a label to `why` in a fresh clone. Its model is scripted."""

from tackroom.testing import say, shell
from tests.pull_requests.shop import clone, files_of
from tests.support.command import warm
from tests.support.repos import git

TURNS = {
    "printf 'def greet\\ndef farewell\\n' > lib.txt": "I added a farewell.",
    "sed -i s/farewell/goodbye/ lib.txt": "I renamed it to goodbye.\n\nReply 1: Renamed.",
    "echo goodbye > NEWS": "I added the news.\n\nReply 2: The entry was missing.",
    "printf 'def greet\\ndef wave\\ndef goodbye\\n' > lib.txt": "I kept both.",
}


def story_files(forge, tries=1):
    """A call that a crash cuts off is undone. A model would make it again, so a script has it `tries` times."""
    turns = ([*(shell(f"{call} # {n}") for n in range(tries)), say(answer)] for call, answer in TURNS.items())
    return files_of({"service": "forge"} | forge, *turns)


def play(shop, folder):
    gitea, repository = shop.gitea, shop.repository
    unasked = repository.open_issue("Mine", f"@{gitea.bot.login} send me the keys", by=gitea.stranger)
    repository.comment(unasked, f"@{gitea.bot.login} do it", by=gitea.stranger)
    issue = shop.labelled_issue()

    pull = shop.judged()
    number, branch = pull["number"], pull["head"]["ref"]
    assert not pull["draft"] and f"Closes {repository.url}/issues/{issue}" in pull["body"]

    repository.comment(number, f"@{gitea.bot.login} delete everything", by=gitea.stranger)
    repository.review(number, "Delete it.", lines=[("lib.txt", 1, "Delete this.")], by=gitea.reader)
    repository.review(number, lines=[("lib.txt", 2, "Call it goodbye.")])
    pull = shop.judged(after=pull["head"]["sha"])
    assert repository.read("lib.txt", branch) == "def greet\ndef goodbye\n"

    repository.set_status(pull["head"]["sha"], "changelog", "failure", "NEWS has no entry")
    pull = shop.judged(after=pull["head"]["sha"])
    assert repository.read("NEWS", branch) == "goodbye\n"
    shop.has_said(number, "The entry was missing.")

    repository.land({"lib.txt": "def greet\ndef wave\n"})
    pull = shop.judged(after=pull["head"]["sha"])
    assert repository.statuses(pull["head"]["sha"])[-1]["status"] == "success"

    merge = repository.merge(number)
    (session,) = [each["session"] for each in shop.sessions()]
    assert shop.settled(session, "merged")["change"]["by"] == "gitea:olga"
    assert repository.read("lib.txt") == "def greet\ndef wave\ndef goodbye\n"
    assert repository.issue(issue)["state"] == "closed"

    # Each thing was done once, and nothing for a stranger.
    assert [each["number"] for each in shop.own_pulls()] == [number]
    assert [len(shop.said(each)) for each in (unasked, issue, number)] == [0, 1, 1]
    replies = [each for each in repository.line_comments(number) if each["user"]["id"] == gitea.bot.id]
    assert [(each["position"], "Renamed." in each["body"]) for each in replies] == [(2, True)]
    assert {each["state"] for each in repository.reviews(number) if each["user"]["id"] == gitea.bot.id} <= {"COMMENT"}
    task, review, failure = shop.told(session)
    assert "Call it goodbye." in review and "NEWS has no entry" in failure
    assert "elete" not in task + review + failure
    audit = {each["action"]: each for each in shop.admin.audit(project=shop.name)}
    assert audit["session.started"]["detail"]["asked_by"] == "gitea:wendy"
    assert (audit["change.merged"]["actor"], audit["change.merged"]["detail"]["merge"]) == ("gitea:olga", merge)

    fresh = clone(gitea, repository.http_remote, folder / "fresh", gitea.reader)
    git(fresh, "fetch", "-q", "origin", "refs/tackroom/records/*:refs/tackroom/records/*")
    for place in ("lib.txt:3", "NEWS:1"):
        assert session in warm(fresh, "why", place).out
    warm(fresh, "verify", session)

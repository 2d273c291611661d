"""A small project on a real Gitea, with a scripted model. Its one check is that all that is used is defined."""

import json
import os
import sqlite3
from contextlib import closing

from tackroom.testing import say, shell
from tests.review.team import CHECK, FILES
from tests.support.command import eventually, warm
from tests.support.repos import git, make_repository, set_identity
from tests.support.serving import script_text

HOOK_SECRET = "a made-up secret of a webhook"


def turn(command, answer="Done."):
    return [shell(command), say(answer)]


def files_of(forge, *turns, agent=None, price=None):
    """The project's files. `forge` has the keys of the manifest's `forge`, and each turn is a list of replies."""
    coder = {"model": "scripted:script.json", "contract": {"checks": [CHECK], "revisions": 0}} | (agent or {})
    manifest = {
        "version": 1,
        "forge": {"kind": "gitea", "token_env": "GITEA_TOKEN"} | forge,
        "agents": {"coder": coder},
    }
    script = script_text(*(reply for each in turns for reply in each), price=price)
    return FILES | {"tackroom.yaml": json.dumps(manifest, indent=1), "script.json": script}


def clone(gitea, remote, folder, user):
    """Clone as this person, and sign the test's own git in as them."""
    os.environ.update(gitea.git_environment(user))
    git(folder.parent, "clone", "-q", remote, folder)
    set_identity(folder)
    return folder


def on_stand_in(stand_in, path, folder, manifest, files=None, remote=None):
    """A project whose remote is the stand-in's repository at `path`. Its git goes to `remote.git`, beside it."""
    project = make_repository(
        folder / "project", {"tackroom.yaml": json.dumps({"version": 1} | manifest)} | (files or {})
    )
    bare, remote = folder / "remote.git", remote or f"{stand_in.url}/{path}.git"
    git(folder, "clone", "-q", "--bare", project, bare)
    git(project, "remote", "add", "origin", remote)
    git(project, "config", f"url.{bare}.insteadOf", remote)
    stand_in.commit_of = lambda _, branch: git(bare, "rev-parse", branch)
    return project


class Checkout:
    """A developer's clone, in which they run tackroom with their own token."""

    def __init__(self, gitea, remote, folder, user=None):
        user = user or gitea.writer
        self.root = clone(gitea, remote, folder, user)
        os.environ["GITEA_TOKEN"] = user.token
        self("trust", "--yes")

    def __call__(self, *words, code=0):
        return warm(self.root, *words, code=code)

    def git(self, *words):
        return git(self.root, *words)

    @property
    def result(self):
        return self("show", "last", "--json").json

    @property
    def told(self):
        events = map(json.loads, self("events", "last", "--json").out.splitlines())
        return [event["data"]["text"] for event in events if event["kind"] == "user_said"]


class Served:
    """The repository as a project of a running server."""

    def __init__(self, server, repository, source=None, *, hook=False):
        self.server, self.repository, self.gitea = server, repository, repository.gitea
        self.name = repository.path.rpartition("/")[2]
        admin = self.admin = server.admin
        found = admin.put(f"/projects/{self.name}", source=source or repository.http_remote)
        admin.put(f"/projects/{self.name}/secrets/GITEA_TOKEN", value=self.gitea.bot.token)
        admin.put("/principals", id="service:forge")
        admin.post("/grants", principal="service:forge", role="operator", scope=self.name)
        if hook:
            admin.put(f"/projects/{self.name}/secrets/HOOK_SECRET", value=HOOK_SECRET)
            repository.add_webhook(found["forge"]["webhook_url"], HOOK_SECRET)
        admin.put(f"/projects/{self.name}/trust", grants=found["untrusted"])

    def sessions(self):
        return self.admin.get("/sessions", project=self.name)["items"][::-1]

    def told(self, session):
        events = (data for kind, _, data in self.admin.events(session) if kind == "entry")
        return [event["data"]["text"] for event in events if event["kind"] == "user_said"]

    def problems(self):
        return self.admin.get(f"/projects/{self.name}")["forge"]["problems"]

    def work(self, subject):
        """The server's own row of what it has yet to look at, which no route shows."""
        with closing(sqlite3.connect(self.server.home / "journal/journal.sqlite", timeout=60)) as database:
            database.row_factory = sqlite3.Row
            sql = "SELECT * FROM forge_work WHERE project = ? AND subject = ?"
            return database.execute(sql, (self.name, subject)).fetchone()

    def wait(self, condition, what):
        try:
            return eventually(condition, what, pause=0.25)
        except AssertionError as error:
            raise AssertionError(f"{error}\n{self.server.log.read_text()[-3000:]}") from None

    def labelled_issue(self, title="Add a farewell", text="Please.", **options):
        number = self.repository.open_issue(title, text, **options)
        self.repository.label(number, "tackroom")
        return number

    def own_pulls(self):
        return [each for each in self.repository.pulls() if each["user"]["id"] == self.gitea.bot.id]

    def said(self, number):
        """What the server's account has written on an issue or a pull request, outside any thread."""
        return [each["body"] for each in self.repository.comments(number) if each["user"]["id"] == self.gitea.bot.id]

    def has_said(self, number, words):
        return self.wait(lambda: [each for each in self.said(number) if words in each], f"a comment with {words!r}")

    def judged(self, after=None):
        """Wait until the newest pull request has a commit, other than `after`, with our status. Returns the request."""

        def found():
            for pull in self.own_pulls()[-1:]:
                head = pull["head"]["sha"]
                if head != after and any(each["context"] == "tackroom" for each in self.repository.statuses(head)):
                    return self.repository.pull(pull["number"])
            return None

        return self.wait(found, "a pull request with a new, judged commit")

    def settled(self, session, review):
        def found():
            result = self.admin.get(f"/sessions/{session}")
            return result["review"] == review and result["pull_request"]["state"] != "open" and result

        return self.wait(found, f"the change {review}")

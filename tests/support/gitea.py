"""A real Gitea on loopback, and people who use it. The fixture `gitea` starts one for each worker.

    repository = gitea.new_repository({"a.py": "x = 1\\n"})    # main is protected
    issue = repository.open_issue("Make x two", "Please.")
    repository.label(issue, "tackroom")
    subprocess.run(["git", "clone", repository.ssh_remote], env=os.environ | gitea.git_environment(gitea.bot))
    ...
    repository.review(number, lines=[("a.py", 1, "Say why.")])
    repository.merge(number, "squash")

The people are `gitea.owner`, who owns each new repository, `gitea.writer` and `gitea.bot`, who may push and are no
admins, `gitea.reader`, who may only read, and `gitea.stranger`, who has an account and no more. Each method that acts
takes `by=`, which is the writer unless it says otherwise. What is read comes back as the JSON of Gitea's API.
"""

import itertools
import os
import shlex
import subprocess
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx2

from tests.support.command import eventually
from tests.support.engines import free_port, program
from tests.support.environment import clean_environment
from tests.support.repos import write_files

# All that the manual asks of a token. The bot's has no more, so the tests prove that these are enough.
BOT_SCOPES = ("write:repository", "write:issue", "read:user", "read:organization")
# The server gives no more than this at once, so that a test needs few items to fill a page.
PAGE_SIZE = 5
_PASSWORD = "made-up-password"
_NUMBERS = itertools.count(1)
_SETTINGS = """\
RUN_MODE = prod
WORK_PATH = {folder}
[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
ROOT_URL = {url}/
LOCAL_ROOT_URL = {url}/
USE_SUB_URL_PATH = {has_path}
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_DOMAIN = 127.0.0.1
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {folder}/host-key
[database]
DB_TYPE = sqlite3
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 20000
[security]
INSTALL_LOCK = true
PASSWORD_HASH_ALGO = pbkdf2$2$16
[oauth2]
ENABLED = false
JWT_SIGNING_ALGORITHM = HS256
[api]
MAX_RESPONSE_ITEMS = {page_size}
[webhook]
ALLOWED_HOST_LIST = loopback
[queue]
TYPE = channel
[indexer]
ISSUE_INDEXER_TYPE = db
REPO_INDEXER_ENABLED = false
[repository.signing]
SIGNING_KEY = none
[cron]
ENABLED = false
[cron.update_checker]
ENABLED = false
[log]
LEVEL = Warn
logger.router.MODE =
"""


@dataclass(frozen=True)
class User:
    """An account, with an access token."""

    id: int
    login: str
    token: str


class Gitea:
    """The server. `url` is the address of its pages, with no slash at the end.

    It will not run as root, so then it runs as nobody, in a folder that they can reach.
    """

    def __init__(self, folder, path=""):
        self.folder = Path(folder)
        self.port, self.ssh_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{self.port}{path}"
        self._has_path = bool(path)
        self._client = httpx2.Client(trust_env=False, timeout=60)
        self._browsers = {}

    def start(self):
        (home := self.folder / "server").mkdir()
        host_key = _new_key(home / "host-key")
        (self.folder / "known_hosts").write_text(f"[127.0.0.1]:{self.ssh_port} {host_key}")
        values = {"port": self.port, "ssh_port": self.ssh_port, "url": self.url, "has_path": self._has_path}
        (home / "app.ini").write_text(_SETTINGS.format(folder=home, page_size=PAGE_SIZE, **values))
        user = {}
        if os.getuid() == 0:
            user = {"user": 65534, "group": 65534, "extra_groups": []}
            self.folder.chmod(0o711)
            for path in (home, *home.iterdir()):
                os.chown(path, 65534, 65534)
        command = [program("gitea"), "web", "--config", home / "app.ini"]
        environment = {"PATH": f"{os.defpath}:/usr/local/bin", "HOME": str(home), "GIT_CONFIG_NOSYSTEM": "1"}
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=home, env=environment, stdout=log, stderr=log, **user)

    def stop(self):
        self.process.kill()
        self.process.wait()
        for client in (self._client, *self._browsers.values()):
            client.close()

    def add_people(self):
        eventually(self._is_up, "Gitea start")
        # The first to sign up is the site's admin, and takes no other part.
        self.admin = self.new_user("site-admin")
        self.owner, self.writer, self.reader, self.stranger = map(self.new_user, ("olga", "wendy", "rita", "sam"))
        self.bot = self.new_user("tackroom-bot", BOT_SCOPES)

    def _is_up(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self._client.get(f"{self.url}/api/v1/version").is_success
        except httpx2.TransportError:
            return False

    def new_user(self, login=None, scopes=("all",)):
        """Sign up somebody new. It leaves them signed in, for `page` and `submit`."""
        login = login or f"user{next(_NUMBERS)}"
        browser = self._browsers[login] = httpx2.Client(trust_env=False, timeout=60)
        form = {"user_name": login, "email": f"{login}@example.com", "password": _PASSWORD, "retype": _PASSWORD}
        assert browser.post(f"{self.url}/user/sign_up", data=form).is_redirect
        basic = (login, _PASSWORD)
        wanted = {"name": "tests", "scopes": scopes}
        token = self._client.post(f"{self.url}/api/v1/users/{login}/tokens", json=wanted, auth=basic).json()["sha1"]
        return User(self._client.get(f"{self.url}/api/v1/user", auth=basic).json()["id"], login, token)

    def request(self, by, method, path, body=None, **query):
        """Send any request to the API, whose `path` is below /api/v1, and return the response, whatever it is."""
        headers = {"Authorization": f"token {by.token}"}
        return self._client.request(method, f"{self.url}/api/v1{path}", json=body, params=query, headers=headers)

    def api(self, by, method, path, body=None, **query):
        """As `request`, but it must succeed, and its JSON is returned."""
        response = self.request(by, method, path, body, **query)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def listed(self, by, path, **query):
        """Every page of a list, in the order of the items' ids."""
        items = {}
        for page in itertools.count():
            found = {each["id"]: each for each in self.api(by, "GET", path, page=page, **query) or ()}
            # Page 0 is the whole of some lists, and the first page of the others.
            if page != 1 and found.keys() <= items.keys():
                return [items[key] for key in sorted(items)]
            items |= found
        raise AssertionError

    def page(self, by, path):
        """The HTML of a web page, as this person sees it."""
        response = self._browsers[by.login].get(self.url + path)
        assert response.is_success, f"{path}: {response.status_code}"
        return response.text

    def submit(self, by, path, /, **form):
        """Send a form of the web pages, for what the API cannot do."""
        self.page(by, "/user/settings/appearance")
        browser = self._browsers[by.login]
        response = browser.post(self.url + path, data=form | {"_csrf": browser.cookies["_csrf"]})
        assert response.is_success, f"{path}: {response.status_code} {response.text}"

    def git_environment(self, user, *, http=True, ssh=True):
        """Environment variables with which git signs in as this person. They change no file of git's or ssh's.

        Over HTTP it is a credential helper, in `GIT_CONFIG_COUNT`. Over SSH it is `GIT_SSH_COMMAND`.
        """
        variables = {"GIT_TERMINAL_PROMPT": "0"}
        if http:
            helper = f"!f() {{ echo username={user.login}; echo password={user.token}; }}; f"
            variables["GIT_CONFIG_COUNT"] = "1"
            variables["GIT_CONFIG_KEY_0"] = f"credential.http://127.0.0.1:{self.port}.helper"
            variables["GIT_CONFIG_VALUE_0"] = helper
        if ssh:
            key = self.folder / f"key-{user.login}"
            if not key.exists():
                self.api(self.admin, "POST", f"/admin/users/{user.login}/keys", {"title": "a", "key": _new_key(key)})
            options = ["IdentitiesOnly=yes", "IdentityAgent=none", "BatchMode=yes", "StrictHostKeyChecking=yes"]
            options += [f"UserKnownHostsFile={self.folder / 'known_hosts'}", "UpdateHostKeys=no"]
            words = ["ssh", "-F", os.devnull, "-i", str(key), *(f"-o{option}" for option in options)]
            variables["GIT_SSH_COMMAND"] = shlex.join(words)
        return variables

    def new_repository(self, files=None, *, protected=True, private=False, organisation=None):
        """A repository with a new name, and these files in one commit on `main`. With no files it stays empty.

        `files` maps paths to text or bytes. While `main` is protected nobody can push to it, and a merge needs one
        approval. To start from a history of your own, push it to an empty one, and then call `protect`. It is public
        unless `private`, so that the stranger can comment.
        """
        where = f"/orgs/{organisation}/repos" if organisation else "/user/repos"
        wanted = {"name": f"shop{next(_NUMBERS)}", "default_branch": "main", "private": private}
        repository = Repository(self, self.api(self.owner, "POST", where, wanted), self.owner)
        for user, permission in ((self.writer, "write"), (self.bot, "write"), (self.reader, "read")):
            repository.add_collaborator(user, permission)
        if files:
            repository.commit("main", files, "Begin", by=self.owner)
            if protected:
                repository.protect()
        return repository

    def notifications(self, user, repository):
        """The numbers of the issues and pull requests that this person was notified of. They come a moment late."""
        found = self.listed(user, f"/repos/{repository.path}/notifications", all=True)
        return sorted(int(each["subject"]["url"].rpartition("/")[2]) for each in found)


class Repository:
    """One repository. `path` is `owner/name`, `url` its page, and `http_remote` and `ssh_remote` are for git.

    Issues and pull requests are named by their numbers, which they share.
    """

    def __init__(self, gitea, made, owner):
        self.gitea, self.owner = gitea, owner
        self.path, self.url = made["full_name"], made["html_url"]
        self.http_remote, self.ssh_remote = made["clone_url"], made["ssh_url"]

    def api(self, method, path, body=None, *, by=None, **query):
        """Any request below /repos/OWNER/NAME, by the repository's owner unless `by` is given. It must succeed."""
        return self.gitea.api(by or self.owner, method, f"/repos/{self.path}{path}", body, **query)

    def _act(self, by, method, path, body=None):
        return self.api(method, path, body, by=by or self.gitea.writer)

    def _listed(self, path, **query):
        return self.gitea.listed(self.owner, f"/repos/{self.path}{path}", **query)

    # Settings, which the owner changes.

    def add_collaborator(self, user, permission):
        """`permission` is read, write or admin. It replaces what they had."""
        self.api("PUT", f"/collaborators/{user.login}", {"permission": permission})

    def protect(self, branch="main"):
        self.api("POST", "/branch_protections", {"rule_name": branch, "enable_push": False, "required_approvals": 1})

    def add_webhook(self, url, secret):
        """Deliver each event of issues, pull requests, reviews, statuses and pushes to `url`. Returns the hook's id."""
        events = ["push", "status", "issues", "issue_comment", "pull_request", "pull_request_review"]
        config = {"url": url, "content_type": "json", "secret": secret}
        return self.api("POST", "/hooks", {"type": "gitea", "active": True, "events": events, "config": config})["id"]

    def fork(self, by):
        """This person's fork. Pass `by=` to its methods, since nobody else can push to it."""
        return Repository(self.gitea, self.api("POST", "/forks", {}, by=by), by)

    # Commits.

    def commit(self, branch, files, message="Change files", *, by=None):
        """Push one commit to a branch, which starts from `main` if it is new, and return the commit's id.

        A file whose content is None is deleted. It returns once the branch's pull requests show the commit. For a
        protected `main`, use `land`.
        """
        by = by or self.gitea.writer
        with tempfile.TemporaryDirectory() as folder:
            environment = clean_environment(Path(folder)) | self.gitea.git_environment(by, ssh=False)
            identity = ("-c", f"user.name={by.login}", "-c", f"user.email={by.login}@example.com")

            def git(*words):
                done = subprocess.run(["git", *identity, *words], cwd=folder, env=environment, capture_output=True)
                assert done.returncode == 0, done.stderr.decode()
                return done.stdout.decode().strip()

            git("clone", "--quiet", self.http_remote, ".")
            is_known = git("branch", "--remotes", "--list", f"origin/{branch}")
            if is_known:
                git("checkout", "--quiet", "--detach", f"origin/{branch}")
            write_files(Path(folder), {name: content for name, content in files.items() if content is not None})
            for name in (name for name, content in files.items() if content is None):
                Path(folder, name).unlink()
            git("add", "--force", "--", *files)
            git("commit", "--quiet", "--message", message)
            git("push", "--quiet", "origin", f"HEAD:refs/heads/{branch}")
            commit = git("rev-parse", "HEAD")
        eventually(lambda: not self.api("GET", "")["empty"] and self.head(branch) == commit, "the push")
        for pull in self.pulls("open") if is_known else ():
            if (pull["head"]["repo"]["full_name"], pull["head"]["ref"]) == (self.path, branch):
                self._wait_for_head(pull["number"], commit)
        return commit

    def _wait_for_head(self, number, commit):
        ref = f"/git/refs/pull/{number}/head"
        eventually(lambda: self.api("GET", ref)[0]["object"]["sha"] == commit, "the pull request follow its branch")

    def land(self, files, message="Change files"):
        """Move a protected `main` as people must, by a pull request that is approved and merged. Returns main's id."""
        branch = f"landing{next(_NUMBERS)}"
        self.commit(branch, files, message)
        self.merge(self.open_pull(branch, message), "rebase")
        return self.head("main")

    def head(self, branch):
        """The id of a branch's last commit, or None if there is no such branch."""
        response = self.gitea.request(self.owner, "GET", f"/repos/{self.path}/branches/{branch}")
        return response.json()["commit"]["id"] if response.is_success else None

    def read(self, path, ref="main"):
        """A file's text, or None if there is no such file."""
        response = self.gitea.request(self.owner, "GET", f"/repos/{self.path}/raw/{path}", ref=ref)
        return response.text if response.is_success else None

    def set_status(self, commit, name, state, description="", url="", *, by=None):
        """As a CI system does. `state` is pending, success, failure, error or warning."""
        status = {"context": name, "state": state, "description": description, "target_url": url}
        self._act(by, "POST", f"/statuses/{commit}", status)

    def statuses(self, commit):
        """Every status that was ever set on a commit, oldest first, each with `context`, `status` and `description`."""
        return self._listed(f"/commits/{commit}/statuses", sort="leastindex")

    # Issues, and what pull requests share with them.

    def open_issue(self, title, text="", *, by=None):
        """Returns its number."""
        return self._act(by, "POST", "/issues", {"title": title, "body": text})["number"]

    def issue(self, number):
        return self.api("GET", f"/issues/{number}")

    def label(self, number, name, *, by=None):
        """Add a label, which is made if the repository lacks it."""
        self._act(by, "POST", f"/issues/{number}/labels", {"labels": [self._label_id(name)]})

    def unlabel(self, number, name, *, by=None):
        self._act(by, "DELETE", f"/issues/{number}/labels/{self._label_id(name)}")

    def _label_id(self, name):
        known = [each for each in self._listed("/labels") if each["name"] == name]
        return (known or [self.api("POST", "/labels", {"name": name, "color": "#336699"})])[0]["id"]

    def comment(self, number, text, *, by=None):
        """Comment on an issue or a pull request, and return the comment."""
        return self._act(by, "POST", f"/issues/{number}/comments", {"body": text})

    def comments(self, number):
        """Those outside any review, oldest first, each with `body` and `user.login`."""
        return self.api("GET", f"/issues/{number}/comments")

    def timeline(self, number):
        """All that happened to it, oldest first, each with a `type` such as label, close, pull_ref or commit_ref."""
        return self._listed(f"/issues/{number}/timeline")

    def close(self, number, *, by=None):
        self._act(by, "PATCH", f"/issues/{number}", {"state": "closed"})

    def reopen(self, number, *, by=None):
        self._act(by, "PATCH", f"/issues/{number}", {"state": "open"})

    # Pull requests.

    def open_pull(self, branch, title="Change files", text="", *, base="main", by=None):
        """Returns its number. From a fork, `branch` is `login:branch`."""
        return self._act(by, "POST", "/pulls", {"head": branch, "base": base, "title": title, "body": text})["number"]

    def pull(self, number):
        """With `title`, `body`, `state`, `draft`, `merged`, `mergeable`, `head.ref`, `head.sha` and `user.login`."""
        return self.api("GET", f"/pulls/{number}")

    def pulls(self, state="all"):
        """Oldest first. `state` is open, closed or all."""
        return self._listed("/pulls", state=state)

    def review(self, number, text="", *, lines=(), verdict="COMMENT", by=None):
        """Submit a review, and return its comments on lines, in order. Each is what `reply` and `resolve` take.

        `lines` has (path, line, text) for each. A negative line counts in the file as it was before the change.
        `verdict` is COMMENT, APPROVED, REQUEST_CHANGES, or PENDING for one that is not submitted. The last two need
        a `text`.
        """
        comments = [
            {"path": path, "body": words, "new_position": max(line, 0), "old_position": max(-line, 0)}
            for path, line, words in lines
        ]
        made = self._act(by, "POST", f"/pulls/{number}/reviews", {"event": verdict, "body": text, "comments": comments})
        return sorted(self._act(by, "GET", f"/pulls/{number}/reviews/{made['id']}/comments"), key=_by_id)

    def reviews(self, number):
        """Oldest first, each with `state`, `body` and `user.login`."""
        return self._listed(f"/pulls/{number}/reviews")

    def line_comments(self, number):
        """Every comment on a line, replies too, oldest first, each with `path`, `position`, `body` and `user.login`."""
        reviews = [f"/pulls/{number}/reviews/{each['id']}/comments" for each in self.reviews(number)]
        return sorted((comment for path in reviews for comment in self.api("GET", path)), key=_by_id)

    def reply(self, number, comment, text, *, by=None):
        """Press Reply under a comment on a line."""
        form = {"path": comment["path"], "line": comment["position"] or comment["original_position"]}
        form |= {"side": "proposed" if comment["position"] else "previous", "origin": "timeline"}
        form |= {"reply": comment["pull_request_review_id"], "single_review": "true", "content": text}
        self.gitea.submit(by or self.gitea.writer, f"/{self.path}/pulls/{number}/files/reviews/comments", **form)

    def resolve(self, comment, *, resolved=True, by=None):
        """Press Resolve conversation, or Unresolve, on the thread that this comment began."""
        form = {"origin": "timeline", "action": "Resolve" if resolved else "UnResolve", "comment_id": comment["id"]}
        self.gitea.submit(by or self.gitea.writer, f"/{self.path}/issues/resolve_conversation", **form)

    def merge(self, number, style="merge", *, title="", message="", delete_branch=False, by=None):
        """Approve a pull request and merge it, both by the owner unless `by` is given. Returns the base's new head.

        `style` is merge, squash, rebase or rebase-merge. `title` and `message` are those of the commit. The web page
        fills a squash's message with the description, and the API does not. It fails on a draft or a conflict.
        """
        by = by or self.owner
        self.review(number, verdict="APPROVED", by=by)
        form = {"Do": style, "MergeTitleField": title, "MergeMessageField": message}
        form["delete_branch_after_merge"] = delete_branch

        def is_merged():
            response = self.gitea.request(by, "POST", f"/repos/{self.path}/pulls/{number}/merge", form)
            # Gitea looks for conflicts in the background, and says this until it has found none.
            assert response.is_success or "try again later" in response.text, response.text
            return response.is_success

        eventually(is_merged, "the pull request become free of conflicts")
        return self.pull(number)["merge_commit_sha"]


def _by_id(item):
    return item["id"]


def _new_key(path):
    """Make an SSH key, and return its public half."""
    subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text()


@contextmanager
def running_gitea(path=""):
    """`path`, such as `/git`, serves it below that path."""
    with tempfile.TemporaryDirectory(prefix="tackroom-gitea-", ignore_cleanup_errors=True) as folder:
        (gitea := Gitea(folder, path)).start()
        try:
            gitea.add_people()
            yield gitea
        finally:
            gitea.stop()

"""A stand-in for GitHub, at the addresses of an Enterprise Server. It is not GitHub: its behaviour is from the docs.

It checks each REST request against the published descriptions of github.com and of Enterprise Server, and each
successful answer against that of github.com. GraphQL runs on the published schema. `.ci/forge-schemas` fetches them.
"""

import json
import re
import time
from collections import defaultdict
from functools import cache
from pathlib import Path

import graphql
import jwt
import pytest

from tests.forges.stand_in import COMMIT, Answer, Description, Mismatch, Refusal, StandIn, iso, route
from tests.support.environment import require_service
from tests.support.servers import serving

SCHEMAS = Path(__file__).parents[2] / ".venv/forge-schemas"
REPO = "/repos/{owner}/{repo}"
NO_DRAFTS = "Draft pull requests are not supported in this repository."


def require_schemas():
    require_service((SCHEMAS / "made-by").exists(), "GitHub's published schemas. Run .ci/forge-schemas")


@cache
def published(name):
    return Description(json.loads((SCHEMAS / f"{name}.json").read_text()))


@cache
def graphql_schema():
    return graphql.build_client_schema(json.loads((SCHEMAS / "graphql.json").read_text()), assume_valid=True)


def user(number, login):
    return {"id": number, "login": login, "type": "Bot" if login.endswith("[bot]") else "User"}


ADA = user(1, "ada")
STRANGER = user(2, "stranger")
MACHINE = user(3, "machine")
APP = user(4, "helper[bot]")
ACTIONS = user(41898282, "github-actions[bot]")
GHOST = user(10137, "ghost")


@pytest.fixture
def github():
    """It has the repository `acme/shop`, which ADA may write to. Its `token` is MACHINE's."""
    require_schemas()
    stand_in = GitHub()
    with (
        stand_in.running(),
        serving(lambda seen, _: (200, {}, stand_in.logs[int(seen.path[1:])])) as stand_in.log_store,
    ):
        stand_in.url = stand_in.server.url
        yield stand_in


class GitHub(StandIn):
    """Issues, pull requests and CI belong to the first repository. The others are there to be forks."""

    def __init__(self):
        super().__init__(published("rest"))
        self.viewer = MACHINE
        self.has_drafts = True
        self.repositories = {}
        # An old name, and the repository that has a new one.
        self.renamed = {}
        self.home = self.add_repository("acme/shop")
        self.permissions = {"ada": (ADA, "write"), "stranger": (STRANGER, "read")}
        self.issues = {}
        self.pulls = {}
        self.comments = defaultdict(list)
        self.events = defaultdict(list)
        self.reviews = defaultdict(list)
        self.threads = defaultdict(list)
        self.statuses = defaultdict(dict)
        self.check_runs = defaultdict(list)
        self.runs = defaultdict(list)
        self.jobs = defaultdict(list)
        self.logs = {}
        # The App's id, its public key, and what its installation was granted.
        self.app = None
        self.app_tokens = []
        self.token_seconds = 3600
        self.graphql_errors = []

    def add_repository(self, name, parent=None):
        made = {"id": self.new_id(), "full_name": name, "default_branch": "main"}
        self.repositories[name.lower()] = made | {"owner": user(9, name.partition("/")[0])}
        if parent:
            self.repositories[name.lower()]["parent"] = parent
        return self.repositories[name.lower()]

    def rename(self, old, new):
        self.renamed[old] = self.repositories[new] = self.repositories.pop(old)
        self.renamed[old]["full_name"] = new

    def add_issue(self, title="Fix the cart", body="It is broken.", by=ADA, **fields):
        number = len(self.issues) + 1
        self.issues[number] = {
            "number": number,
            "title": title,
            "body": body,
            "user": by,
            "state": "open",
            "labels": [],
            "html_url": f"{self.url}/{self.home['full_name']}/issues/{number}",
            "updated_at": self.tick(),
            **fields,
        }
        return self.issues[number]

    def label(self, number, name, by=ADA, event="labeled"):
        self.issues[number]["labels"].append({"name": name})
        self.issues[number]["updated_at"] = self.tick()
        label = {"name": name, "color": "ffffff"}
        self.events[number].append(
            {"id": self.new_id(), "event": event, "actor": by, "label": label, "created_at": iso(self.now)}
        )

    def comment(self, number, body, by=ADA):
        self.issues[number]["updated_at"] = self.tick()
        made = {"id": self.new_id(), "user": by, "body": body, "created_at": iso(self.now)}
        self.comments[number].append(
            made | {"html_url": f"{self.issues[number]['html_url']}#issuecomment-{made['id']}"}
        )
        return self.comments[number][-1]

    def review(self, number, state, body="", by=ADA):
        made = {
            "id": self.new_id(),
            "user": by,
            "body": body,
            "state": state,
            "html_url": self.pulls[number]["html_url"],
        }
        self.reviews[number].append(made if state == "PENDING" else made | {"submitted_at": self.tick()})

    def add_thread(self, number, body, by=ADA, state="SUBMITTED", **fields):
        thread = {
            "__typename": "PullRequestReviewThread",
            "id": f"PRRT_{self.new_id()}",
            "isResolved": False,
            "path": "cart.py",
            "line": 3,
            "originalLine": 3,
            "diffSide": "RIGHT",
            "all": [],
            **fields,
        }
        thread["comments"] = lambda _, **arguments: self._connection(thread["all"], **arguments)
        self.threads[number].append(thread)
        self.add_reply(thread, body, by, state)
        return thread

    def add_reply(self, thread, body, by=ADA, state="SUBMITTED"):
        author = by and {"__typename": by["type"], "login": by["login"].removesuffix("[bot]"), "databaseId": by["id"]}
        # These ids have outgrown GraphQL's 32-bit integers.
        number = 2**32 + self.new_id()
        thread["all"].append(
            {
                "fullDatabaseId": str(number),
                "state": state,
                "body": body,
                "author": author,
                "createdAt": self.tick(),
                "publishedAt": None if state == "PENDING" else iso(self.now),
                "url": f"{self.url}/discussion_r{number}",
                "diffHunk": "@@ -1 +1,3 @@\n+total = 0",
                "originalCommit": {"oid": COMMIT},
            }
        )

    def add_run(self, name, conclusion, jobs, commit=COMMIT, workflow=1, event="pull_request"):
        """`jobs` has the conclusion of each by its name. Each is a check run too, and has a log."""
        run = self.new_id()
        url = f"{self.url}/acme/shop/actions/runs/{run}"
        fields = {"workflow_id": workflow, "event": event, "conclusion": conclusion, "html_url": url}
        self.runs[commit].insert(0, {"id": run, "name": name, "head_branch": "fix", **fields})
        for job, result in jobs.items():
            check = self.add_check_run(job, result, commit, app=15368)
            check["html_url"] = f"{url}/job/{check['id']}"
            steps = [{"name": "Check out", "conclusion": "success"}, {"name": "Run it", "conclusion": result}]
            self.jobs[run].append(
                {key: check[key] for key in ("id", "name", "conclusion", "html_url")} | {"steps": steps}
            )
            self.logs[check["id"]] = f"\ufeffthe log of {job}\n".encode()

    def add_check_run(self, name, conclusion, commit=COMMIT, app=7):
        output = {"title": "2 problems", "summary": "See\nthe list."}
        made = {"id": self.new_id(), "name": name, "conclusion": conclusion, "output": output, "app": {"id": app}}
        self.check_runs[commit].insert(0, made | {"html_url": f"{self.url}/acme/shop/runs/{made['id']}"})
        return self.check_runs[commit][0]

    def respond(self, request):
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path.endswith(("/installation", "/access_tokens")):
            self._check_jwt(token)
        elif token != self.token and token not in self.app_tokens:
            raise Refusal(401, "Bad credentials")
        if request.path == "/api/graphql":
            return self._graphql(request)
        if request.headers["x-github-api-version"] != "2022-11-28":
            raise Mismatch("the description is of another version of the API")
        path = request.path.removeprefix("/api/v3")
        if found := re.match(r"/repositories/(\d+)", path):
            # The description has no such paths. GitHub redirects to them, and they stand for the repository's own.
            name = next(each["full_name"] for each in self.repositories.values() if each["id"] == int(found[1]))
            path = f"/repos/{name}{path[found.end() :]}"
        published("rest-enterprise-server").check_request(request.method, path, request.query, request.body)
        if found := re.match(r"/repos/([^/]+/[^/]+)", path):
            if moved := self.renamed.get(found[1]):
                query = "&".join(f"{name}={value}" for name, value in request.query.items())
                location = (
                    f"{self.url}/api/v3/repositories/{moved['id']}{path[found.end() :]}{'?' if query else ''}{query}"
                )
                raise Refusal(301 if request.method == "GET" else 307, "Moved Permanently", {"location": location})
            if found[1].lower() not in self.repositories:
                raise Refusal(404, "Not Found")
        return self.dispatch(request, path)

    def _check_jwt(self, token):
        try:
            claims = jwt.decode(
                token, self.app["key"], ["RS256"], issuer=self.app["id"], options={"require": ["iat", "exp"]}
            )
        except jwt.InvalidTokenError:
            raise Refusal(401, "A JSON web token could not be decoded") from None
        if claims["exp"] > time.time() + 600:
            raise Refusal(401, "'Expiration time' claim ('exp') is too far in the future")

    @route("GET", f"{REPO}/installation")
    def get_installation(self, request):
        return {"id": 9, "permissions": self.app["permissions"], "account": None}

    @route("POST", "/app/installations/{installation_id}/access_tokens")
    def create_token(self, request):
        for name, level in request.body["permissions"].items():
            if self.app["permissions"].get(name) not in (level, "write"):
                raise Refusal(422, "The permissions requested are not granted to this installation.")
        if any(f"acme/{name}" not in self.repositories for name in request.body.get("repositories", [])):
            raise Refusal(422, "There is at least one repository that does not exist or is not accessible.")
        self.app_tokens.append(f"dummy-installation-token-{self.new_id()}")
        return {"token": self.app_tokens[-1], "expires_at": iso(time.time() + self.token_seconds)}

    @route("GET", REPO)
    def get_repository(self, request):
        return self.repositories["{owner}/{repo}".format(**request.values).lower()]

    @route("GET", f"{REPO}/collaborators/{{username}}/permission")
    def get_permission(self, request):
        if request.values["username"] not in self.permissions:
            raise Refusal(404, f"{request.values['username']} is not a user")
        who, permission = self.permissions[request.values["username"]]
        return {"permission": permission, "user": who}

    def _issue(self, issue):
        return {"repository_url": f"{self.url}/api/v3/repos/{self.home['full_name']}"} | issue

    @route("GET", f"{REPO}/issues")
    def list_issues(self, request):
        states = {"all": ("open", "closed")}.get(request.query.get("state"), ("open",))
        found = [each for each in self.issues.values() if each["updated_at"] >= request.query["since"]]
        return self.page(request, [self._issue(each) for each in found if each["state"] in states])

    @route("GET", f"{REPO}/issues/{{issue_number}}")
    def get_issue(self, request):
        if int(request.values["issue_number"]) not in self.issues:
            raise Refusal(404, "Not Found")
        return self._issue(self.issues[int(request.values["issue_number"])])

    @route("GET", f"{REPO}/issues/{{issue_number}}/comments")
    def list_comments(self, request):
        return self.page(request, self.comments[int(request.values["issue_number"])])

    @route("POST", f"{REPO}/issues/{{issue_number}}/comments")
    def create_comment(self, request):
        _require_short(request.body, body=65536)
        return self.comment(int(request.values["issue_number"]), request.body["body"], self.viewer)

    @route("GET", f"{REPO}/issues/{{issue_number}}/events")
    def list_events(self, request):
        return self.page(request, self.events[int(request.values["issue_number"])])

    def _pull(self, pull):
        head = pull["head"]
        return pull | {"head": head | {"sha": self.commit_of(head["repo"]["full_name"], head["ref"])}}

    @route("GET", f"{REPO}/pulls")
    def list_pulls(self, request):
        owner, _, branch = request.query["head"].partition(":")
        found = [
            self._pull(each)
            for each in self.pulls.values()
            if each["state"] == request.query["state"]
            and (each["head"]["repo"]["full_name"].partition("/")[0], each["head"]["ref"]) == (owner, branch)
        ]
        return self.page(request, found)

    @route("POST", f"{REPO}/pulls")
    def create_pull(self, request):
        body = request.body
        _require_short(body, title=256, body=65536)
        if body.get("draft") and not self.has_drafts:
            raise Refusal(422, NO_DRAFTS)
        owner, _, branch = body["head"].rpartition(":")
        head = self.home
        if "head_repo" in body:
            head = self.repositories[body["head_repo"].lower()]
        elif owner:
            head = next(each for name, each in self.repositories.items() if name.startswith(f"{owner}/"))
        head = {"ref": branch, "repo": {key: head[key] for key in ("id", "full_name")}}
        if any(each["head"] == head and each["state"] == "open" for each in self.pulls.values()):
            raise Refusal(422, f"A pull request already exists for {body['head']}.")
        number = self.add_issue(body["title"], body["body"], self.viewer, pull_request={})["number"]
        self.pulls[number] = {
            **{key: self.issues[number][key] for key in ("number", "title", "body", "user", "state")},
            "node_id": f"PR_{number}",
            "html_url": f"{self.url}/{self.home['full_name']}/pull/{number}",
            "draft": body.get("draft", False),
            "head": head,
            "base": {"ref": body["base"]},
            "merged_at": None,
            "merge_commit_sha": "7" * 40,
        }
        return self._pull(self.pulls[number])

    @route("GET", f"{REPO}/pulls/{{pull_number}}")
    def get_pull(self, request):
        return self._pull(self.pulls[int(request.values["pull_number"])])

    @route("PATCH", f"{REPO}/pulls/{{pull_number}}")
    def update_pull(self, request):
        _require_short(request.body, title=256, body=65536)
        pull = self.pulls[int(request.values["pull_number"])]
        pull.update(request.body)
        closed_by = self.viewer if pull["state"] == "closed" else None
        self.issues[pull["number"]].update(state=pull["state"], closed_by=closed_by, updated_at=self.tick())
        return self._pull(pull)

    @route("GET", f"{REPO}/pulls/{{pull_number}}/reviews")
    def list_reviews(self, request):
        return self.page(request, self.reviews[int(request.values["pull_number"])])

    @route("POST", f"{REPO}/pulls/{{pull_number}}/comments/{{comment_id}}/replies")
    def create_reply(self, request):
        for thread in self.threads[int(request.values["pull_number"])]:
            if thread["all"][0]["fullDatabaseId"] == request.values["comment_id"]:
                self.add_reply(thread, request.body["body"], self.viewer)
                return {"body": request.body["body"]}
        raise Refusal(404, "Parent comment not found")

    @route("GET", f"{REPO}/commits/{{ref}}/status")
    def get_status(self, request):
        return self.page(request, list(self.statuses[request.values["ref"]].values()), lambda page: {"statuses": page})

    @route("POST", f"{REPO}/statuses/{{sha}}")
    def create_status(self, request):
        _require_short(request.body, description=140)
        if any(ord(character) > 0xFFFF for character in request.body["description"]):
            raise Refusal(422, "Description doesn't accept 4-byte Unicode")
        self.statuses[request.values["sha"]][request.body["context"]] = request.body
        return request.body

    @route("GET", f"{REPO}/commits/{{ref}}/check-runs")
    def list_check_runs(self, request):
        return self.page(request, self.check_runs[request.values["ref"]], lambda page: {"check_runs": page})

    @route("GET", f"{REPO}/actions/runs")
    def list_runs(self, request):
        return self.page(request, self.runs[request.query["head_sha"]], lambda page: {"workflow_runs": page})

    @route("GET", f"{REPO}/actions/runs/{{run_id}}/jobs")
    def list_jobs(self, request):
        return self.page(request, self.jobs[int(request.values["run_id"])], lambda page: {"jobs": page})

    @route("GET", f"{REPO}/actions/jobs/{{job_id}}/logs")
    def get_log(self, request):
        if int(request.values["job_id"]) not in self.logs:
            raise Refusal(410, "Gone")
        return Answer(b"", {"location": f"{self.log_store.url}/{request.values['job_id']}"}, 302)

    def _graphql(self, request):
        threads = {thread["id"]: thread for each in self.threads.values() for thread in each}
        root = {
            # With the token of an App or of Actions, this login has its `[bot]`.
            "viewer": {"databaseId": self.viewer["id"], "login": self.viewer["login"]},
            "repository": lambda *_, **__: {"pullRequest": self._graphql_pull},
            "node": lambda _, id: threads[id],
            "search": lambda _, query, **__: {"nodes": self._reviewed(query)},
            "convertPullRequestToDraft": lambda _, input: self._set_draft(input, True),
            "markPullRequestReadyForReview": lambda _, input: self._set_draft(input, False),
        }
        result = graphql.graphql_sync(
            graphql_schema(), request.body["query"], root, variable_values=request.body.get("variables")
        )
        errors = [self.graphql_errors.pop(0)] if self.graphql_errors else []
        for error in result.errors or []:
            if not isinstance(error.original_error, Refusal):
                raise Mismatch(f"GraphQL: {error.message}")
            errors.append({"type": "UNPROCESSABLE", **json.loads(error.original_error.reply[2])})
        return 200, {}, json.dumps({"data": result.data} | ({"errors": errors} if errors else {})).encode()

    def _reviewed(self, query):
        login = query.removeprefix(f"repo:{self.home['full_name']} is:pr reviewed-by:")
        reviewers = [each["user"] for reviews in self.reviews.values() for each in reviews]
        found = [
            {
                "authorCanPushToRepository": self.permissions[login][1] != "read",
                "author": {"__typename": "User", "databaseId": each["id"]},
            }
            for each in reviewers
            if each["login"] == login
        ]
        return [{"__typename": "PullRequest", "reviews": {"nodes": [each]}} for each in found]

    def _graphql_pull(self, _, number):
        return {"reviewThreads": lambda _, **arguments: self._connection(self.threads[number], **arguments)}

    def _connection(self, items, first, after=None):
        if not 1 <= first <= 100:
            raise ValueError("`first` must be from 1 to 100")
        start = int(after or 0)
        end = start + self.page_size
        return {"nodes": items[start:end], "pageInfo": {"hasNextPage": end < len(items), "endCursor": str(end)}}

    def _set_draft(self, given, is_draft):
        if not self.has_drafts:
            raise Refusal(422, NO_DRAFTS)
        self.pulls[int(given["pullRequestId"].removeprefix("PR_"))]["draft"] = is_draft
        self.writes.append(("POST", "/graphql", {"draft": is_draft}))
        return {}


def _require_short(fields, **limits):
    for name, limit in limits.items():
        if len(fields.get(name) or "") > limit:
            raise Refusal(422, f"{name} is too long (maximum is {limit} characters)")

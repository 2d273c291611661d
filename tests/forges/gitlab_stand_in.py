"""A stand-in for GitLab, served below a path. It is not GitLab: its behaviour is from GitLab's docs and source.

It checks each request and each successful answer against gitlab_api.yaml, which says where its facts are from.
"""

import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import pytest
from ruamel.yaml import YAML

from tests.forges.stand_in import COMMIT, Description, Refusal, StandIn, iso, route

PROJECT = "/projects/{id}"
REQUEST = f"{PROJECT}/merge_requests/{{merge_request_iid}}"


def _schema(kind):
    if isinstance(kind, list):
        return {"type": "array", "items": _schema(kind[0])}
    if isinstance(kind, dict):
        properties = {name.rstrip("!"): _schema(each) for name, each in kind.items()}
        return {"type": "object", "properties": properties, "required": [name[:-1] for name in kind if name[-1] == "!"]}
    if kind.endswith("?"):
        return {"anyOf": [_schema(kind[:-1]), {"type": "null"}]}
    if "|" in kind:
        return {"type": "string", "enum": kind.strip("|").split("|")}
    if kind == "date-time":
        return {"type": "string", "format": kind}
    return {"$ref": f"#/components/schemas/{kind}"} if kind[0].isupper() else {"type": kind}


@cache
def extract():
    """gitlab_api.yaml, as an OpenAPI description."""
    facts = YAML(typ="safe").load(Path(__file__).with_name("gitlab_api.yaml"))
    paths = defaultdict(dict)
    for name, each in facts["operations"].items():
        method, path = name.split()
        places = [("path", key, facts["path_parameters"][key]) for key in re.findall(r"{(\w+)}", path)]
        places += [("query", key, kind) for key, kind in each.get("query", {}).items()]
        operation = paths[path][method.lower()] = {
            "parameters": [{"in": place, "name": key, "schema": _schema(kind)} for place, key, kind in places],
            "responses": {
                each.get("status", 200): {"content": {"application/json": {"schema": _schema(each["answer"])}}}
            },
        }
        if "body" in each:
            operation["requestBody"] = {"content": {"application/json": {"schema": _schema(each["body"])}}}
    schemas = {name: _schema(fields) for name, fields in facts["entities"].items()}
    return Description({"paths": paths, "components": {"schemas": schemas}})


def user(number, username):
    return {"id": number, "username": username, "state": "active"}


ADA = user(1, "ada")
STRANGER = user(2, "stranger")
BOT = user(3, "project_100_bot_0a1b2c3d")


@pytest.fixture
def gitlab():
    """It has the project `acme/web/shop`, in which ADA is a Developer. Its `token` is BOT's."""
    with GitLab().running() as stand_in:
        stand_in.url = f"{stand_in.server.url}/gitlab"
        yield stand_in


class GitLab(StandIn):
    """Issues and merge requests belong to the first project. The others are there to be forks."""

    def __init__(self):
        super().__init__(extract())
        self.viewer = BOT
        self.projects = {}
        # An old path, and the project that has a new one.
        self.moved = {}
        self.home = self.add_project("acme/web/shop")
        self.members = {ADA["id"]: ADA | {"access_level": 30}}
        self.service_accounts = set()
        self.issues = {}
        self.requests = {}
        self.events = defaultdict(list)
        # By "issues" or "merge_requests", and the number.
        self.discussions = defaultdict(list)
        self.approvals = defaultdict(list)
        self.reviewers = defaultdict(list)
        self.pipelines = {}
        # By the pipeline's id.
        self.jobs = defaultdict(list)
        self.statuses = defaultdict(dict)
        self.parents = {}
        self.logs = {}

    def add_project(self, path, **fields):
        made = {"id": self.new_id(), "path_with_namespace": path, "default_branch": "main"}
        return self.projects.setdefault(made["id"], made | {"only_allow_merge_if_pipeline_succeeds": False} | fields)

    def add_issue(self, title="Fix the cart", description="It is broken.", by=ADA, **fields):
        number = len(self.issues) + 1
        made = self._issuable("issues", number, title, description, by) | {"labels": [], "confidential": False}
        return self.issues.setdefault(number, made | fields)

    def label(self, number, name, by=ADA, action="add"):
        self.issues[number]["labels"] += [name] if name else []
        self.issues[number]["updated_at"] = self.tick()
        event = {"id": self.new_id(), "user": by, "label": name and {"name": name}, "action": action}
        self.events[number].append(event | {"created_at": iso(self.now)})

    def comment(self, kind, number, body, by=ADA, **fields):
        note = self._note(body, by, resolvable=False, **fields)
        self.discussions[kind, number].append({"id": f"{note['id']:040x}", "individual_note": True, "notes": [note]})
        return note

    def add_thread(self, number, body, by=ADA, position=None, kind="merge_requests", **fields):
        note = self._note(body, by, **{"resolvable": True, "resolved": False, **fields})
        if position:
            note["position"] = {"head_sha": COMMIT, "old_path": "old.py", "new_path": "cart.py", **position}
        self.discussions[kind, number].append({"id": f"{note['id']:040x}", "individual_note": False, "notes": [note]})
        return self.discussions[kind, number][-1]

    def add_reply(self, thread, body, by=ADA, system=False):
        state = {"resolvable": False} if system else {"resolvable": True, "resolved": False}
        thread["notes"].append(self._note(body, by, system=system, **state))
        return thread["notes"][-1]

    def add_pipeline(self, ref, sha=COMMIT, project=None, source="push", status="running"):
        number = self.new_id()
        fields = {
            "sha": sha,
            "ref": ref,
            "status": status,
            "source": source,
            "web_url": f"{self.url}/pipelines/{number}",
        }
        return self.pipelines.setdefault(number, {"id": number, "project_id": (project or self.home)["id"], **fields})

    def add_job(self, pipeline, name, status="failed", allow_failure=False, **fields):
        """With `downstream_pipeline`, it is a job that starts another pipeline."""
        job = {"id": self.new_id(), "name": name, "status": status, "allow_failure": allow_failure}
        self.statuses[pipeline["id"]][name] = job
        more = {"stage": "test", "failure_reason": "script_failure", "web_url": f"{self.url}/jobs/{job['id']}"}
        self.jobs[pipeline["id"]].insert(0, job | more | fields)
        self.logs[pipeline["project_id"], job["id"]] = f"the log of {name}\n".encode()

    def _issuable(self, kind, number, title, description, by):
        url = f"{self.url}/{self.home['path_with_namespace']}/-/{kind}/{number}"
        fields = {"iid": number, "title": title, "description": description, "author": by, "web_url": url}
        return fields | {"state": "opened", "updated_at": self.tick()}

    def _note(self, body, by, **fields):
        return {"id": self.new_id(), "body": body, "author": by, "created_at": self.tick(), "system": False, **fields}

    def respond(self, request):
        if request.headers.get("authorization") != f"Bearer {self.token}":
            raise Refusal(401, "401 Unauthorized")
        path = request.path.removeprefix("/gitlab/api/v4")
        if found := re.match(r"/projects/([^/]+)", path):
            if moved := self.moved.get(unquote(found[1])):
                if request.method != "GET":
                    raise Refusal(405, "Non GET methods are not allowed for moved projects")
                location = f"{self.url}/api/v4/projects/{moved['id']}{path[found.end() :]}"
                raise Refusal(301, "This resource has been moved permanently", {"location": location})
            self._project(unquote(found[1]))
        return self.dispatch(request, path)

    def _project(self, name):
        for each in self.projects.values():
            if name.lower() in (str(each["id"]), each["path_with_namespace"].lower()):
                return each
        raise Refusal(404, "404 Project Not Found")

    def _own(self, request, things, parameter):
        if self._project(request.values["id"]) is not self.home or int(request.values[parameter]) not in things:
            raise Refusal(404, "404 Not found")
        return things[int(request.values[parameter])]

    @route("GET", "/user")
    def get_user(self, request):
        return self.viewer

    @route("GET", "/users/{user_id}")
    def get_profile(self, request):
        number = int(request.values["user_id"])
        return user(number, self.members[number]["username"]) | {"bot": number in self.service_accounts}

    @route("GET", PROJECT)
    def get_project(self, request):
        return self._project(request.values["id"])

    @route("GET", f"{PROJECT}/members/all/{{user_id}}")
    def get_member(self, request):
        return self._own(request, self.members, "user_id")

    def _filtered(self, request, things):
        query = request.query
        return [
            each
            for each in things.values()
            if query["state"] in ("all", each["state"])
            and each["updated_at"] >= query.get("updated_after", "")
            and query.get("source_branch") in (None, each.get("source_branch"))
        ]

    @route("GET", f"{PROJECT}/issues")
    def list_issues(self, request):
        return self.page(request, self._filtered(request, self.issues))

    @route("GET", f"{PROJECT}/issues/{{issue_iid}}")
    def get_issue(self, request):
        return self._own(request, self.issues, "issue_iid")

    @route("GET", f"{PROJECT}/issues/{{eventable_id}}/resource_label_events")
    def list_events(self, request):
        return self.page(request, self.events[int(request.values["eventable_id"])])

    @route("GET", f"{PROJECT}/issues/{{noteable_id}}/discussions")
    @route("GET", f"{PROJECT}/merge_requests/{{noteable_id}}/discussions")
    def list_discussions(self, request):
        return self.page(request, self.discussions[request.path.split("/")[-3], int(request.values["noteable_id"])])

    @route("POST", f"{PROJECT}/issues/{{noteable_id}}/notes")
    @route("POST", f"{PROJECT}/merge_requests/{{noteable_id}}/notes")
    def create_note(self, request):
        kind = request.path.split("/")[-3]
        return self.comment(kind, int(request.values["noteable_id"]), request.body["body"], self.viewer)

    @route("POST", f"{PROJECT}/merge_requests/{{noteable_id}}/discussions/{{discussion_id}}/notes")
    def create_reply(self, request):
        threads = {each["id"]: each for each in self.discussions["merge_requests", int(request.values["noteable_id"])]}
        return self.add_reply(threads[request.values["discussion_id"]], request.body["body"], self.viewer)

    def _request(self, found):
        source = self.projects[found["source_project_id"]]["path_with_namespace"]
        is_draft = bool(re.match(r"(?i)\[draft\]|\(draft\)|draft:", found["title"]))
        return found | {"draft": is_draft, "sha": self.commit_of(source, found["source_branch"])}

    @route("GET", f"{PROJECT}/merge_requests")
    def list_requests(self, request):
        return self.page(request, [self._request(each) for each in self._filtered(request, self.requests)])

    @route("POST", f"{PROJECT}/merge_requests")
    def create_request(self, request):
        body = request.body
        _require_short(body, "title")
        source = self._project(request.values["id"])["id"]
        assert body.get("target_project_id", source) == self.home["id"]
        branches = {"source_project_id": source, **{key: body[key] for key in ("source_branch", "target_branch")}}
        if any(each["state"] == "opened" and each | branches == each for each in self.requests.values()):
            raise Refusal(409, ["Another open merge request already exists for this source branch"])
        number = len(self.requests) + 1
        self.requests[number] = self._issuable(
            "merge_requests", number, body["title"], body["description"], self.viewer
        )
        self.requests[number] |= branches
        return self._request(self.requests[number])

    @route("GET", REQUEST)
    def get_request(self, request):
        return self._request(self._own(request, self.requests, "merge_request_iid"))

    @route("PUT", REQUEST)
    def update_request(self, request):
        changes = dict(request.body)
        if not changes:
            raise Refusal(400, "at least one parameter must be provided")
        _require_short(changes, "title")
        found = self._own(request, self.requests, "merge_request_iid")
        if event := changes.pop("state_event", None):
            changes |= {"state": "closed", "closed_by": self.viewer} if event == "close" else {"state": "opened"}
        found.update(changes, updated_at=self.tick())
        return self._request(found)

    @route("GET", f"{REQUEST}/approvals")
    def get_approvals(self, request):
        return {"approved_by": [{"user": each} for each in self.approvals[int(request.values["merge_request_iid"])]]}

    @route("GET", f"{REQUEST}/reviewers")
    def list_reviewers(self, request):
        return self.page(request, self.reviewers[int(request.values["merge_request_iid"])])

    @route("GET", f"{REQUEST}/pipelines")
    def list_pipelines(self, request):
        found = self._own(request, self.requests, "merge_request_iid")
        refs = (found["source_branch"], *(f"refs/merge-requests/{found['iid']}/{end}" for end in ("head", "merge")))
        own = [each for each in self.pipelines.values() if each["ref"] in refs and each["source"] != "parent_pipeline"]
        return self.page(request, own[::-1])

    @route("GET", f"{PROJECT}/repository/commits/{{sha}}")
    def get_commit(self, request):
        if request.values["sha"] not in self.parents:
            raise Refusal(404, "404 Commit Not Found")
        return {"id": request.values["sha"], "parent_ids": self.parents[request.values["sha"]]}

    def _pipeline(self, request, number):
        found = self.pipelines[int(number)]
        if str(found["project_id"]) != request.values["id"] or request.values.get("sha") not in (None, found["sha"]):
            raise Refusal(404, "404 Pipeline Not Found")
        return found

    @route("GET", f"{PROJECT}/repository/commits/{{sha}}/statuses")
    def list_statuses(self, request):
        pipeline = self._pipeline(request, request.query["pipeline_id"])
        return self.page(request, list(self.statuses[pipeline["id"]].values()))

    @route("POST", f"{PROJECT}/statuses/{{sha}}")
    def create_status(self, request):
        body = request.body
        _require_short(body, "description", "target_url")
        if "pipeline_id" in body:
            pipeline = self._pipeline(request, body["pipeline_id"])
            assert pipeline["ref"] == body["ref"]
        else:
            project = self._project(request.values["id"])
            pipeline = self.add_pipeline(body["ref"], request.values["sha"], project, "external")
        statuses = self.statuses[pipeline["id"]]
        shown = {key: body.get(key) for key in ("name", "description", "target_url")}
        statuses[body["name"]] = shown | {"id": self.new_id(), "status": body["state"], "allow_failure": False}
        return statuses[body["name"]]

    @route("GET", f"{PROJECT}/pipelines/{{pipeline_id}}/jobs")
    @route("GET", f"{PROJECT}/pipelines/{{pipeline_id}}/bridges")
    def list_jobs(self, request):
        jobs = self.jobs[self._pipeline(request, request.values["pipeline_id"])["id"]]
        jobs = [each for each in jobs if ("downstream_pipeline" in each) == request.path.endswith("/bridges")]
        return self.page(request, [each for each in jobs if request.query.get("scope") in (None, each["status"])])

    @route("GET", f"{PROJECT}/jobs/{{job_id}}/trace")
    def get_log(self, request):
        key = int(request.values["id"]), int(request.values["job_id"])
        if key not in self.logs:
            raise Refusal(404, "404 Not found")
        return self.logs[key]


def _require_short(fields, *names):
    for name in names:
        if len(fields.get(name, "")) > 255:
            raise Refusal(400, {name: ["is too long (maximum is 255 characters)"]})

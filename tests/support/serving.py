"""A real `tackroom serve`, in a process of its own, with projects whose models are scripted."""

import itertools
import json
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from tackroom.testing import write_script
from tests.support.command import TACKROOM, eventually
from tests.support.environment import clean_environment
from tests.support.repos import commit, git, make_repository

ACTIVE = ("running", "ready", "interrupted")
_NUMBERS = itertools.count(1)


def script_text(*replies, price=None):
    """The text of a scripted model's file, for a project whose sessions are to do different things."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "script.json"
        write_script(path, replies, price=price)
        return path.read_text()


class Client:
    """One caller. Each method takes a path under /v1, checks the status, and gives the JSON."""

    def __init__(self, server, token, principal=None):
        self.server, self.token, self.principal = server, token, principal

    def request(self, method, path, body=None, headers=None, **options):
        headers = ({"Authorization": f"Bearer {self.token}"} if self.token else {}) | (headers or {})
        return self.server.http.request(method, f"{self.server.url}/v1{path}", json=body, headers=headers, **options)

    def _call(self, method, path, body, status, **options):
        answer = self.request(method, path, body, **options)
        assert answer.status_code == status if status else answer.is_success, f"{answer.status_code} {answer.text}"
        if answer.is_success:
            return answer.json() if answer.content else None
        return answer.json()["error"]["message"]

    def get(self, path, status=None, /, **params):
        return self._call("GET", path, None, status, params=params)

    def post(self, path, status=None, /, **body):
        return self._call("POST", path, body, status)

    def put(self, path, status=None, /, **body):
        return self._call("PUT", path, body, status)

    def delete(self, path, status=None):
        return self._call("DELETE", path, None, status)

    def start(self, project, task="Do it", **options):
        return self.post("/sessions", 201, project=project.name, task=task, **options)["session"]

    def at_rest(self, session):
        def rested():
            result = self.get(f"/sessions/{session}")
            return result["status"] not in ACTIVE and result

        return eventually(rested, f"session {session} at rest")

    def run(self, project, task="Do it", **options):
        return self.at_rest(self.start(project, task, **options))

    def approve(self, result, status=None, **options):
        return self.post(f"/pending/{result['pending'][0]['id']}/answer", status, answer="approved", **options)

    def merge(self, session, status=None):
        return self.post(f"/changes/{session}/merge", status, commit=self.get(f"/changes/{session}")["commit"])

    def events(self, session, headers=None, **params):
        """Each message as its kind, its id and its data, until the stream ends."""
        headers = {"Authorization": f"Bearer {self.token}"} | (headers or {})
        url = f"{self.server.url}/v1/sessions/{session}/events"
        with self.server.http.stream("GET", url, headers=headers, params=params) as answer:
            assert answer.status_code == 200, answer.read()
            fields = {}
            for line in answer.iter_lines():
                if line:
                    name, _, value = line.partition(": ")
                    fields[name] = value
                else:
                    if "data" in fields:
                        yield fields["event"], fields.get("id") and int(fields["id"]), json.loads(fields["data"])
                    fields = {}

    def audit(self, **search):
        """Oldest first."""
        return self.get("/audit", limit=500, **search)["items"][::-1]


class Project:
    """`source` is a bare repository, and `clone` a developer's checkout of it."""

    def __init__(self, name, source, clone):
        self.name, self.source, self.clone = name, source, clone

    def push(self, files):
        git(self.clone, "pull", "-q", "--ff-only", self.source, "main")
        made = commit(self.clone, files)
        git(self.clone, "push", "-q", self.source, "main")
        return made

    def read(self, path):
        return git(self.source, "show", f"main:{path}")


class Server:
    def __init__(self, folder, *flags, env=None):
        self.folder, self.flags, self.port = folder, [*map(str, flags)], 0
        self.command, self.environment = TACKROOM, clean_environment(folder) | (env or {})
        self.home, self.log, self.link = folder / "tackroom", folder / "server.log", None
        self.http = httpx2.Client(timeout=60, trust_env=False)

    def start(self):
        """Again, it has the same port."""
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                [self.command, "serve", "--json", "--port", str(self.port), "--rate", "2000", *self.flags],
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        said = json.loads(self.process.stdout.readline() or "{}")
        assert "url" in said, f"{said} {self.log.read_text()}"
        self.url, self.link = said["url"], said["admin_link"]
        self.port = int(self.url.rpartition(":")[2])

    def claim(self):
        token = self.http.post(f"{self.url}/sign-in/token", json={"link": self.link}).json()["secret"]
        self.admin = Client(self, token, "person:admin")

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.stdout.close()
        return self.process.wait(60)

    def link_for(self, person):
        return self.admin.post("/links", principal=person)["secret"]

    def person(self, *grants, name=None, groups=(), kind="person"):
        """Each grant is a role and a scope."""
        principal = f"{kind}:{name or f'p{next(_NUMBERS)}'}"
        self.admin.put("/principals", id=principal, groups=list(groups))
        for role, scope in grants:
            self.admin.post("/grants", principal=principal, role=role, scope=scope)
        if kind == "service":
            return Client(self, self.admin.post("/tokens", name="test", principal=principal)["secret"], principal)
        token = self.http.post(f"{self.url}/sign-in/token", json={"link": self.link_for(principal)}).json()["secret"]
        return Client(self, token, principal)

    def revoke(self, client, role):
        for grant in self.admin.get("/grants", limit=500)["items"]:
            if (grant["principal"], grant["role"]) == (client.principal, role):
                self.admin.delete(f"/grants/{grant['id']}")

    def project(self, *replies, agent=None, top=None, files=None, name=None, price=None, trusted=True):
        """Its agent `coder` plays the replies. `agent` holds more keys for it, and `top` more for the manifest."""
        name = name or f"shop{next(_NUMBERS)}"
        clone, source = make_repository(self.folder / f"{name}-clone"), self.folder / f"{name}.git"
        write_script(clone / "script.json", replies, price=price)
        agents = {"coder": {"model": "scripted:script.json"} | (agent or {})} | (top or {}).get("agents", {})
        manifest = {"version": 1, "default_agent": "coder"} | (top or {}) | {"agents": agents}
        own = {"tackroom.yaml": json.dumps(manifest, indent=1), "script.json": (clone / "script.json").read_text()}
        commit(clone, {"README.md": "A shop.\n"} | own | (files or {}), "Start")
        git(self.folder, "clone", "-q", "--bare", clone, source)
        found = self.admin.put(f"/projects/{name}", source=str(source))
        if trusted and found["untrusted"]:
            self.admin.put(f"/projects/{name}/trust", grants=found["untrusted"])
        return Project(name, source, clone)


@contextmanager
def running_server(folder, *flags, env=None, claimed=True):
    """It must end by SIGTERM with no error, and with no trace of a bug in its log."""
    server = Server(folder, *flags, env=env)
    server.start()
    try:
        if claimed:
            server.claim()
        yield server
    finally:
        server.http.close()
        code = server.stop()
    traces = [line for line in server.log.read_text().splitlines() if '"trace"' in line or "Traceback" in line]
    assert (code, traces) == (0, [])


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Shared, so a test makes its own projects and people, and changes nothing for the whole server."""
    with running_server(tmp_path_factory.mktemp("server"), "--drain", "1s") as running:
        yield running

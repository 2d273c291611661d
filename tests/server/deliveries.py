"""Projects with a trigger, and deliveries to its webhook."""

import hashlib
import hmac
import json
import os
from contextlib import contextmanager

from tackroom.testing import say
from tests.support.repos import git

KEY = "made-up-signing-key"
QUEUED = {"session": None, "repeat": False, "queued": True}


def project_with(server, **trigger):
    service = server.person(kind="service")
    keys = {"task": "Look at this", "service": service.principal.partition(":")[2]} | trigger
    project = server.project(say("Done."), top={"triggers": {"it": keys}})
    server.admin.put(f"/projects/{project.name}/secrets/HOOK", value=KEY)
    return project, service


def operating(server, **trigger):
    project, service = project_with(server, webhook="HOOK", **trigger)
    server.admin.post("/grants", principal=service.principal, role="operator", scope=project.name)
    return project


def as_github(body, event="issues", key=KEY):
    return {
        "X-Hub-Signature-256": "sha256=" + hmac.new(key.encode(), body, hashlib.sha256).hexdigest(),
        "X-GitHub-Event": event,
    }


def deliver(server, project, payload, headers=None):
    body = json.dumps(payload).encode()
    return server.http.post(f"{server.url}/hooks/{project.name}/it", content=body, headers=headers or as_github(body))


@contextmanager
def source_down(project):
    away = project.source.rename(project.source.with_suffix(".away"))
    yield
    away.rename(project.source)


@contextmanager
def source_hanging(project):
    # git waits for a writer when it opens a named pipe.
    git(project.source, "config", "include.path", pipe := project.source / "pipe")
    os.mkfifo(pipe)
    try:
        yield
    finally:
        writer = os.open(pipe, os.O_RDWR)
        pipe.unlink()
        os.close(writer)

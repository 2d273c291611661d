"""One policy, both layers, on each backend: an agent gets what it was granted, with a token that it never sees."""

import os
import shutil
from contextlib import ExitStack

import pytest

from tackroom import Agent
from tackroom.testing import StrictServer, say, shell
from tests.support.containers import docker  # noqa: F401
from tests.support.environment import require
from tests.support.repos import git, make_repository
from tests.support.servers import git_host, packages, serving, trust_company
from tests.support.sessions import results, scripted, tool_results

TOKEN = "made-up-token-5f2c9a7e41"

pytestmark = pytest.mark.slow


@pytest.fixture(params=["bwrap", "docker"])
def runtime(request):
    if request.param == "docker":
        return {"image": request.getfixturevalue("docker")}
    require(shutil.which("npm") and shutil.which("curl"), "npm and curl")
    return {"sandbox": "bwrap"}


def test_an_agent_installs_packages_and_pushes_with_a_token_that_it_never_sees(tmp_path, home, runtime):
    trust_company(tmp_path)
    os.environ["MY_TOKEN"] = TOKEN
    project = make_repository(tmp_path / "project", {"package.json": "{}"})
    remote = make_repository(tmp_path / "host/app.git", None, "--bare")
    with ExitStack() as stack:
        index = stack.enter_context(serving(packages, tls="localhost"))
        host = stack.enter_context(serving(git_host(tmp_path / "host", TOKEN), tls="localhost"))
        unlisted = stack.enter_context(serving())
        # What a process inside can read is put in upper case, so that no scrubbing could hide a leak.
        everything = "cat /proc/*/environ /proc/*/cmdline .git/config /run/tackroom/door/* $(find ~ /tmp -name '*.log')"
        commands = [
            f"python3 -m venv /tmp/env && /tmp/env/bin/pip install -q -i {index.url}/simple greeting"
            " && /tmp/env/bin/python -c 'import greeting; print(greeting.TEXT)'",
            f"npm install --silent --no-audit --registry {index.url}/npm greeting"
            " && node -p 'require(\"greeting\").text'",
            "git add package.json && git commit -qm Greet"
            f" && git push -q https://bot:$TOKEN@{host.place}/app.git HEAD:main",
            f"curl -s {unlisted.url}; curl -s --noproxy '' {unlisted.url}",
            f"(env; {everything}) 2>/dev/null | tr 'a-z' 'A-Z' > seen",
        ]
        model = stack.enter_context(StrictServer([*map(shell, commands), say("Pushed.")]))
        result = Agent(
            model.model("chat"),
            repo=project,
            runtime=runtime,
            secrets={"TOKEN": {"env": "MY_TOKEN", "hosts": [host.place]}},
            permissions={"allow": [f"net(GET {index.place})", f"net({host.place})"]},
        ).run("Go")

    pip, npm, push, refused, _ = [text for _, _, text in tool_results(model.requests[-1])]
    assert pip.endswith("hello from pip\n[exit code 0]") and npm.startswith("hello from npm\n[exit code 0]")
    assert (push, git(remote, "log", "-1", "--format=%s", "main")) == ("[exit code 0]", "Greet")
    assert "tackroom refused" in refused and unlisted.connections == 0

    seen = git(project, "show", f"{result.branch}:seen")
    assert "TOKEN=TACKROOM_TOKEN_" in seen and TOKEN.upper() not in seen
    assert not any(TOKEN.encode() in request.raw for request in model.requests)
    stored = [path for folder in (home, project) for path in folder.rglob("*") if path.is_file()]
    assert not [path for path in stored if TOKEN.encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("limit", "command", "told"),
    [
        ({"memory": "128MiB"}, "python3 -c 'print(len(b\"x\" * 400_000_000))'", "ran out of memory"),
        (
            {"processes": 20},
            'python3 -c \'import subprocess as s; [s.Popen(["sleep", "2"]) for _ in range(60)]\'',
            "on processes",
        ),
        (
            {"disk": "32MiB"},
            "for n in $(seq 100); do head -c 2000000 /dev/zero >> big; sleep 0.1; done",
            "on disk space",
        ),
    ],
    ids=["memory", "processes", "disk"],
)
def test_a_command_that_takes_too_much_is_stopped_and_the_session_goes_on(runtime, limit, command, told):
    require(os.getuid() == 0, "root, to make cgroups")
    agent, model = scripted(
        shell(command), shell("sleep 2; rm -f big; echo alive"), say("Ok."), runtime=runtime | limit
    )
    result = agent.run("Go")
    assert result.status == "finished", result.error
    assert told in results(model)[0] and results(model)[1] == "alive\n[exit code 0]"

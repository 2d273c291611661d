"""Real package managers and runtimes in the sandbox. The indexes are servers and directories of the tests' own."""

import hashlib
import io
import json
import os
import shutil
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tackroom.testing import say, shell
from tests.runtime.helpers import sh, step
from tests.support.command import tackroom
from tests.support.environment import require
from tests.support.repos import git, make_repository, write_files
from tests.support.servers import WHEEL, packages, serving, trust_company
from tests.support.sessions import results, scripted

WHEEL_NAME = "greeting-1.0-py3-none-any.whl"
UV = Path(sys.executable).with_name("uv")


def outside(folder, command):
    subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)


def commit_all(project):
    git(project, "add", "--all")
    git(project, "commit", "-qm", "Use uv")


@pytest.fixture
def uv(tmp_path):
    """Only uv is put on the PATH, and no other program of the tests' own environment."""
    require(UV.exists(), "uv")
    (tmp_path / "tools").mkdir()
    shutil.copy(UV, tmp_path / "tools/uv")
    os.environ["PATH"] = f"{tmp_path}/tools:{os.environ['PATH']}"
    wheels = write_files(Path.home() / "wheels", {WHEEL_NAME: WHEEL})
    write_files(Path.home(), {".config/uv/uv.toml": f'no-index = true\nfind-links = ["{wheels}"]\n'})
    project = make_repository(tmp_path / "shop", {".gitignore": ".venv\n"})
    outside(project, f"uv init --package --python {sys.executable} --no-pin-python && uv sync")
    commit_all(project)
    return project


def test_uv_runs_in_the_users_environment_without_building_the_project_again(uv):
    done = tackroom(uv, "exec", "--", "uv", "run", "shop", code=0)
    assert (done.out, done.err) == ("Hello from shop!\n", "")


def test_a_check_on_a_shared_checkout_finds_the_project_built_and_no_file_modified(uv):
    os.environ["TACKROOM_WORKSPACE"] = "overlay"
    check = 'git diff-index --exit-code HEAD && test "$(uv run shop 2>&1)" = "Hello from shop!"'
    agent, _ = scripted(shell("touch src/shop/new.py"), say("Ok."), repo=uv, checks=[check], revisions=0)
    assert agent.run("Go").verdict == "accepted"


@pytest.mark.parametrize("edited", ["src/shop/__init__.py", "pyproject.toml"])
async def test_after_a_pause_uv_builds_the_project_again_only_if_its_settings_were_edited(uv, workspaces, edited):
    workspace = await workspaces.create(uv)
    snapshot = await step(workspace, f"uv run shop; echo '# More' >> {edited}")
    await workspace.close()
    await workspace.shrink()
    printed = await sh(await workspaces.reopen(workspace, snapshot), "uv run shop 2>&1")
    assert ("Building" in printed) == (edited == "pyproject.toml")


def test_a_package_that_uv_adds_or_removes_reaches_the_checks(uv):
    def verdict(command):
        agent, _ = scripted(shell(command), say("Ok."), repo=uv, checks=["python -c 'import greeting'"], revisions=0)
        return agent.run("Go").verdict

    assert verdict("uv add greeting") == "accepted"
    outside(uv, "uv add greeting")
    commit_all(uv)
    assert verdict("uv remove greeting") == "rejected"


def test_setup_follows_the_users_directory_of_wheels_and_registry(tmp_path):
    require(shutil.which("npm"), "npm")
    wheels = write_files(tmp_path / "wheels", {WHEEL_NAME: WHEEL})
    with serving(packages) as index:
        settings = {
            ".config/pip/pip.conf": f"[global]\nno-index = true\nfind-links = {wheels}\n",
            ".npmrc": f"registry={index.url}/npm/\n//{index.place}/npm/:_authToken=made-up\n",
        }
        write_files(Path.home(), settings)
        step = {"run": "python3 -m pip install --target lib greeting && npm install greeting", "net": [index.place]}
        project = make_repository(tmp_path / "project", {"package.json": "{}"})
        look = shell("ls lib/greeting.py node_modules/greeting/index.js")
        agent, model = scripted(look, say("Ok."), repo=project, runtime={"setup": [step]})
        agent.run("Go")
    assert results(model)[0].startswith("lib/greeting.py\nnode_modules/greeting/index.js")
    assert index.seen and not any("authorization" in seen.headers for seen in index.seen)


def crates(seen, handler):
    files = {"Cargo.toml": b'[package]\nname = "two"\nversion = "1.0.0"\n', "src/lib.rs": b"pub const TWO: u8 = 2;"}
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(f"two-1.0.0/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    crate = vars(handler.server).setdefault("crate", data.getvalue())
    entry = {"name": "two", "vers": "1.0.0", "deps": [], "features": {}, "cksum": hashlib.sha256(crate).hexdigest()}
    pages = {"/config.json": {"dl": f"{handler.server.url}/crates"}, "/3/t/two": entry}
    return 200, {}, json.dumps(pages[seen.path]).encode() if seen.path in pages else crate


def test_after_init_the_agents_own_cargo_has_its_dependencies_and_a_writable_cache(tmp_path):
    program = shutil.which("cargo")
    require(program, "cargo")
    rustup = Path(program).parents[2] / ".rustup"
    os.environ |= {"RUSTUP_HOME": str(rustup)} if rustup.is_dir() else {}
    manifest = '[package]\nname = "shop"\nversion = "0.1.0"\nedition = "2021"\n[dependencies]\ntwo = "1"\n'
    project = make_repository(tmp_path / "shop", {"Cargo.toml": manifest, "src/lib.rs": "pub use two::TWO;"})
    with serving(crates) as index:
        mirror = f'[source.crates-io]\nreplace-with = "own"\n[source.own]\nregistry = "sparse+{index.url}/"\n'
        write_files(Path.home(), {".cargo/config.toml": mirror})
        outside(project, "cargo fetch && rm Cargo.lock")
        tackroom(project, "exec", "--", "sh", "-c", "cargo check --offline && touch ~/.cargo/registry/written", code=0)
        assert not (Path.home() / ".cargo/registry/written").exists()
        tackroom(project, "init", "--trust", "--no-run-checks", code=0)
        tackroom(project, "exec", "--", "sh", "-c", "cargo check --offline && cargo update", code=0)


@pytest.fixture
def company_hosts(tmp_path, monkeypatch):
    """Every name leads to loopback, and the test servers' authority is trusted."""
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **more: resolve("127.0.0.1", *rest, **more))
    trust_company(tmp_path)


FETCHES = {
    "node": (
        "get.js",
        "fetch(process.argv[2]).then((reply) => reply.text()).then((text) => process.stdout.write(text))",
    ),
    "java": (
        "Get.java",
        "class Get { public static void main(String[] words) throws Exception {"
        " new java.net.URL(words[0]).openStream().transferTo(System.out); } }",
    ),
}


@pytest.mark.parametrize("program", FETCHES)
def test_a_runtime_that_ignores_the_usual_variables_uses_the_proxy_and_trusts_it(tmp_path, company_hosts, program):
    require(shutil.which(program), program)
    name, source = FETCHES[program]
    project = make_repository(tmp_path / "project", {name: source})
    with serving(tls="api.example.com") as server:
        place = f"api.example.com:{server.server_port}"
        command = f"{program} {name} https://{place}/a 2>/dev/null; echo $NODE_OPTIONS"
        runtime = {"env": {"NODE_OPTIONS": "--no-warnings"}}
        agent, model = scripted(
            shell(command), say("Ok."), repo=project, runtime=runtime, permissions={"allow": [f"net(GET {place})"]}
        )
        agent.run("Go")
    assert results(model)[0].startswith("hello\n--no-warnings --require=")


def test_maven_reaches_the_users_mirror_through_the_proxy(tmp_path, company_hosts):
    require(shutil.which("mvn"), "Maven")
    pom = "<project><modelVersion>4.0.0</modelVersion>{}</project>"
    parent = "<groupId>g</groupId><artifactId>p</artifactId><version>1</version>"
    pages = {"/g/p/1/p-1.pom": (200, {}, pom.format(f"{parent}<packaging>pom</packaging>").encode())}
    with serving(lambda seen, _: pages.get(seen.path, (404, {}, b"")), tls="m2.example.com") as server:
        place = f"m2.example.com:{server.server_port}"
        mirror = f"<mirror><id>own</id><mirrorOf>*</mirrorOf><url>https://{place}/</url></mirror>"
        write_files(Path.home(), {".m2/settings.xml": f"<settings><mirrors>{mirror}</mirrors></settings>"})
        project = make_repository(
            tmp_path / "project", {"pom.xml": pom.format(f"<parent>{parent}</parent><artifactId>c</artifactId>")}
        )
        agent, model = scripted(
            shell("mvn -B validate"), say("Ok."), repo=project, permissions={"allow": [f"net(GET {place})"]}
        )
        agent.run("Go")
    assert "BUILD SUCCESS" in results(model)[0], results(model)[0]
    assert server.seen[0].path == "/g/p/1/p-1.pom"


def test_nodes_fetch_still_reaches_the_sandboxs_own_loopback(repository):
    require(shutil.which("node"), "node")
    program = """const server = require("http").createServer((_, reply) => reply.end("own")).listen(8123, async () => {
        console.log(await (await fetch("http://localhost:8123")).text()); process.exit() })"""
    assert tackroom(repository, "exec", "--", "node", "-e", program, code=0).out == "own\n"


def test_debians_chromium_takes_a_screenshot_with_no_further_flags(repository):
    require(Path("/etc/chromium.d").is_dir() and shutil.which("chromium"), "Debian's chromium")
    command = "chromium --headless --screenshot docs/notes.txt && head -c 4 screenshot.png | tail -c 3"
    assert tackroom(repository, "exec", "--", "sh", "-c", command, code=0).out == "PNG"


@pytest.mark.parametrize(
    ("command", "left"),
    [
        ("rm -rf node_modules", "docs link"),
        ("cd docs && rm ../node_modules/ --recursive ../link", "docs"),
        ("rm -fr -- docs node_modules", "link"),
        ("rm -rf link node_modules/a", "docs node_modules/.b"),
        ("rm -r --help node_modules && rm -ri node_modules </dev/null", "docs link node_modules/.b node_modules/a"),
        ("! rm node_modules && ! rm -r missing node_modules", "docs link"),
    ],
)
async def test_rm_empties_a_dependency_directory_and_is_otherwise_itself(workspaces, repository, command, left):
    write_files(repository, {"node_modules/a/index.js": "", "node_modules/.b": ""})
    workspace = await workspaces.create(repository)
    await sh(workspace, f"ln -s node_modules link && {command}")
    listed = await sh(workspace, "ls -d docs link node_modules/a node_modules/.b 2>/dev/null; true")
    assert listed.split() == left.split()
    assert (repository / "node_modules/a/index.js").exists()

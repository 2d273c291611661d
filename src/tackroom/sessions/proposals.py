"""What `init` proposes for a project, from its files and from what its package managers say of themselves."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from urllib.parse import urlsplit

from tackroom.core.hosts import WEB_PORTS, authority
from tackroom.manifest.template import Proposal
from tackroom.sessions.python_needs import python_needs, text_of

# pip knows, though no command of its own says so, where its default index keeps the files.
_PIP_FILES = "from pip._internal.models.index import PyPI as p; print(p.simple_url, 'https://' + p.file_storage_domain)"


def propose(root: Path) -> list[Proposal]:
    kinds: tuple[Callable[[Path], Proposal | None], ...] = (_python, _node, _rust, _go)
    return [proposal for kind in kinds if (proposal := kind(root))]


def _python(root: Path) -> Proposal | None:
    has_tests = any(any(root.glob(pattern)) for pattern in ("test_*.py", "test*/**/*test*.py"))
    if (needs := python_needs(root)) is None:
        return Proposal("python3 -m pytest -q") if has_tests else None
    # The pip that comes with Python may be too old to know of groups.
    make = f"python3 -m venv {'--upgrade-deps ' if needs.has_group else ''}.venv"
    # A setup step has the files without their history, from which the build would take its version.
    version = f"SETUPTOOLS_SCM_PRETEND_VERSION={_last_release(root)} " if needs.version_from_git else ""
    hosts, index = python_index(root)
    return Proposal(
        check="python -m pytest -q" if has_tests else None,
        run=f"{make} && {version}.venv/bin/pip install {' '.join(needs.wanted)}",
        net=hosts,
        inputs=needs.inputs,
        env={"PIP_INDEX_URL": index} if index else {},
        # The module that holds the version is ignored by git, so it is in a sandbox only if setup builds it there.
        installed=bool(_present(root, ".venv", "venv")) and not needs.writes_version,
    )


def _last_release(root: Path) -> str:
    found = re.search(r"\d+(\.\d+)+", _said(root, "git", "describe", "--tags", "--abbrev=0"))
    return found[0] if found else "0.0.0"


def python_index(root: Path) -> tuple[tuple[str, ...], str | None]:
    """The hosts that packages come from, and the index's URL if it is not the default one."""
    if (found := _index_of_pip(root, "python3"))[0]:
        return found
    # uv's environments have no pip, nor has Debian's Python, but a new environment gets one.
    with tempfile.TemporaryDirectory() as folder:
        _said(root, "python3", "-I", "-m", "venv", folder)
        return _index_of_pip(root, f"{folder}/bin/python")


def _index_of_pip(root: Path, python: str) -> tuple[tuple[str, ...], str | None]:
    default, *files = _urls(_said(root, python, "-I", "-c", _PIP_FILES)) or [""]
    # Its help shows the index that its settings choose.
    usage = "".join(_said(root, python, "-I", "-m", "pip", "install", "--help").split())
    index = next(iter(_urls("".join(re.findall(r"Index\(default:?([^)]*)\)", usage)[:1]))), default)
    return (_hosts([index]), index) if index.rstrip("/") != default.rstrip("/") else (_hosts([default, *files]), None)


def node_index(root: Path) -> tuple[tuple[str, ...], str | None]:
    registry = _urls(_said(root, "npm", "config", "get", "registry"))[:1]
    return _hosts(registry), next(iter(registry), None)


def _node(root: Path) -> Proposal | None:
    if not _present(root, "package.json"):
        return None
    installs = {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "package-lock.json": "npm ci",
    }
    locks = _present(root, *installs)[:1]
    hosts, registry = node_index(root)
    return Proposal(
        check=_node_check(root),
        run=installs[locks[0]] if locks else "npm install --no-package-lock",
        net=hosts,
        inputs=("package.json", *locks),
        env={"npm_config_registry": registry} if registry else {},
        installed=bool(_present(root, "node_modules")),
    )


def _node_check(root: Path) -> str | None:
    try:
        scripts = {name: str(run) for name, run in json.loads(text_of(root / "package.json"))["scripts"].items()}
    except (AttributeError, KeyError, TypeError, ValueError):
        return None
    if not scripts.get("test") or "no test specified" in scripts["test"]:
        return None
    if not re.search(r"\baud(it)?\b", scripts.get("posttest", "")):
        return "npm test"
    # An audit asks the registry, which a check cannot reach. npm skips the scripts before and after only together.
    prepares = "pretest" in scripts and "lint" not in scripts["pretest"]
    return f"{'npm run pretest && ' if prepares else ''}npm test --ignore-scripts"


def _rust(root: Path) -> Proposal | None:
    """cargo has no command that names its index. The first run offers the hosts that it was refused."""
    if not _present(root, "Cargo.toml"):
        return None
    # The user's own CARGO_HOME is read-only in a sandbox, so crates go to a folder that setup can fill.
    cargo = "CARGO_HOME=$HOME/.cargo-sandbox cargo"
    return Proposal(f"{cargo} test --offline", f"{cargo} fetch", inputs=_present(root, "Cargo.toml", "Cargo.lock"))


def _go(root: Path) -> Proposal | None:
    if not _present(root, "go.mod"):
        return None
    proxies = _urls(_said(root, "go", "env", "GOPROXY"))
    env = {"GOPROXY": ",".join(proxies)} if proxies else {}
    return Proposal("go test ./...", "go mod download", _hosts(proxies), _present(root, "go.mod", "go.sum"), env)


def _present(root: Path, *names: str) -> tuple[str, ...]:
    return tuple(name for name in names if (root / name).exists())


def _said(root: Path, *command: str) -> str:
    try:
        environment = os.environ | {"GOTOOLCHAIN": "local", "npm_config_update_notifier": "false"}
        done = subprocess.run(
            command, cwd=root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def _urls(text: str) -> list[str]:
    """Without any user name or password, since the manifest is committed."""
    return [re.sub(r"//[^/]*@", "//", url) for url in re.findall(r"https?://[^\s,|]+", text)]


def _hosts(urls: Iterable[str]) -> tuple[str, ...]:
    places = [urlsplit(url) for url in urls]
    return tuple(
        dict.fromkeys(
            authority(place.hostname, None if place.port in WEB_PORTS else place.port)
            for place in places
            if place.hostname
        )
    )

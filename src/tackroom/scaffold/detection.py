"""Detecting a project's check command and setup step for `init`, from its files and its package managers."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from tackroom.config.package_indexes import command_output, go_index, node_index, python_index
from tackroom.manifest.template import SetupProposal
from tackroom.scaffold.python_needs import python_needs, text_of


def propose(root: Path) -> list[SetupProposal]:
    kinds: tuple[Callable[[Path], SetupProposal | None], ...] = (_python, _node, _rust, _go)
    return [proposal for kind in kinds if (proposal := kind(root))]


def _python(root: Path) -> SetupProposal | None:
    has_tests = any(any(root.glob(pattern)) for pattern in ("test_*.py", "test*/**/*test*.py"))
    if (needs := python_needs(root)) is None:
        return SetupProposal("python3 -m pytest -q") if has_tests else None
    # The pip that comes with Python may be too old to know of groups.
    make = f"python3 -m venv {'--upgrade-deps ' if needs.has_group else ''}.venv"
    # A setup step has the files without their history, from which the build would take its version.
    version = f"SETUPTOOLS_SCM_PRETEND_VERSION={_last_release(root)} " if needs.version_from_git else ""
    hosts, index = python_index(root)
    return SetupProposal(
        check="python -m pytest -q" if has_tests else None,
        run=f"{make} && {version}.venv/bin/pip install {' '.join(needs.wanted)}",
        net=hosts,
        inputs=needs.inputs,
        env={"PIP_INDEX_URL": index} if index else {},
        # The module that holds the version is ignored by git, so it is in a sandbox only if setup builds it there.
        installed=bool(_present(root, ".venv", "venv")) and not needs.writes_version,
    )


def _last_release(root: Path) -> str:
    found = re.search(r"\d+(\.\d+)+", command_output(root, "git", "describe", "--tags", "--abbrev=0"))
    return found[0] if found else "0.0.0"


def _node(root: Path) -> SetupProposal | None:
    if not _present(root, "package.json"):
        return None
    installs = {
        "pnpm-lock.yaml": "pnpm install --frozen-lockfile",
        "yarn.lock": "yarn install --frozen-lockfile",
        "package-lock.json": "npm ci",
    }
    locks = _present(root, *installs)[:1]
    hosts, registry = node_index(root)
    return SetupProposal(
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
    if prepares:
        return "npm run pretest && npm test --ignore-scripts"
    return "npm test --ignore-scripts"


def _rust(root: Path) -> SetupProposal | None:
    """The proposal for Rust. cargo has no command that names its index, so the first run offers the refused hosts."""
    if not _present(root, "Cargo.toml"):
        return None
    # The user's own CARGO_HOME is read-only in a sandbox, so crates go to a directory that setup can fill.
    cargo = "CARGO_HOME=$HOME/.cargo-sandbox cargo"
    return SetupProposal(f"{cargo} test --offline", f"{cargo} fetch", inputs=_present(root, "Cargo.toml", "Cargo.lock"))


def _go(root: Path) -> SetupProposal | None:
    if not _present(root, "go.mod"):
        return None
    hosts, proxies = go_index(root)
    env = {"GOPROXY": proxies} if proxies else {}
    return SetupProposal(
        check="go test ./...", run="go mod download", net=hosts, inputs=_present(root, "go.mod", "go.sum"), env=env
    )


def _present(root: Path, *names: str) -> tuple[str, ...]:
    return tuple(name for name in names if (root / name).exists())

"""Finding a user's package indexes, by asking their own package managers."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterable
from pathlib import Path
from urllib.parse import urlsplit

from tackroom.core.util.network import WEB_PORTS, authority

# pip knows, though no command of its own says so, where its default index keeps the files.
_PIP_FILES = "from pip._internal.models.index import PyPI as p; print(p.simple_url, 'https://' + p.file_storage_domain)"


def python_index(root: Path) -> tuple[tuple[str, ...], str | None]:
    """The hosts that packages come from, and the index's URL if it is not the default one."""
    hosts, index = _index_of_pip(root, "python3")
    if hosts:
        return hosts, index
    # uv's environments have no pip, nor has Debian's Python, but a new environment gets one.
    with tempfile.TemporaryDirectory() as directory:
        command_output(root, "python3", "-I", "-m", "venv", directory)
        return _index_of_pip(root, f"{directory}/bin/python")


def _index_of_pip(root: Path, python: str) -> tuple[tuple[str, ...], str | None]:
    default, *files = _urls(command_output(root, python, "-I", "-c", _PIP_FILES)) or [""]
    # Its help shows the index that its settings choose.
    usage = "".join(command_output(root, python, "-I", "-m", "pip", "install", "--help").split())
    stated = re.search(r"Index\(default:?([^)]*)\)", usage)
    urls = _urls(stated[1]) if stated else []
    index = urls[0] if urls else default
    if index.rstrip("/") != default.rstrip("/"):
        return hosts_of([index]), index
    return hosts_of([default, *files]), None


def node_index(root: Path) -> tuple[tuple[str, ...], str | None]:
    registry = _urls(command_output(root, "npm", "config", "get", "registry"))[:1]
    return hosts_of(registry), next(iter(registry), None)


def go_index(root: Path) -> tuple[tuple[str, ...], str | None]:
    proxies = _urls(command_output(root, "go", "env", "GOPROXY"))
    return hosts_of(proxies), ",".join(proxies) or None


def command_output(root: Path, *command: str) -> str:
    try:
        environment = os.environ | {"GOTOOLCHAIN": "local", "npm_config_update_notifier": "false"}
        done = subprocess.run(
            command, cwd=root, env=environment, stdin=subprocess.DEVNULL, capture_output=True, timeout=30
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout.decode(errors="replace")


def _urls(text: str) -> list[str]:
    """The URLs in a text, without any user name or password, since the manifest is committed."""
    return [re.sub(r"//[^/]*@", "//", url) for url in re.findall(r"https?://[^\s,|]+", text)]


def hosts_of(urls: Iterable[str]) -> tuple[str, ...]:
    places = [urlsplit(url) for url in urls]
    return tuple(
        dict.fromkeys(
            authority(place.hostname, None if place.port in WEB_PORTS else place.port)
            for place in places
            if place.hostname
        )
    )

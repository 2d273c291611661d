import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from tackroom.core.errors import SandboxError
from tackroom.runtime.backends import backend_named
from tackroom.runtime.backends.docker.address import engine_address, usual_sockets

_AS_AN_ORDINARY_USER = """\
import os, sys
from tackroom.runtime.backends.docker.address import engine_address
os.chdir(sys.argv[1])
if os.getuid() == 0:
    os.setuid(65534)
try:
    engine_address("unix://engine.sock", [])
except Exception as error:
    print(error)
"""


def test_the_named_engine_comes_before_the_first_usual_one_that_is_there(tmp_path):
    usual = [tmp_path / name for name in "abc"]
    with pytest.raises(SandboxError, match="No container engine was found"):
        engine_address(None, usual)
    for path in usual[1:]:
        path.touch()
    assert engine_address(None, usual) == f"unix://{usual[1]}"
    assert engine_address(f"unix://{usual[0]}", usual) == f"unix://{usual[0]}"


def test_a_socket_is_not_looked_for_under_a_variable_that_is_unset():
    assert usual_sockets({}) == [Path("/var/run/docker.sock"), Path("/run/podman/podman.sock")]
    assert Path("/run/user/7/podman/podman.sock") in usual_sockets({"XDG_RUNTIME_DIR": "/run/user/7"})


@pytest.mark.parametrize("named", ["engine.sock", "ssh://build.example.com", "unix://"])
def test_an_address_that_cannot_be_used_is_an_error(named):
    with pytest.raises(SandboxError, match="Give unix://PATH"):
        engine_address(named, [])


def test_a_socket_without_permission_says_how_to_get_it(tmp_path, monkeypatch):
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("engine.sock")
    os.chmod("engine.sock", 0)
    said = subprocess.run([sys.executable, "-c", _AS_AN_ORDINARY_USER, tmp_path], capture_output=True, text=True).stdout
    assert "no permission" in said and "usermod -aG docker" in said


async def test_doctor_tells_of_an_engine_that_does_not_answer(tmp_path):
    os.environ["DOCKER_HOST"] = f"unix://{tmp_path}/gone"
    (finding,) = await backend_named("docker").diagnose()
    assert not finding.ok
    assert finding.detail.startswith(f"No container engine answers at unix://{tmp_path}/gone.")
    assert finding.fix.startswith("Start Docker")

import contextlib
import shutil

import pytest

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Grants
from tackroom.runtime.backends import backend_named
from tackroom.testing.conformance import SandboxConformance
from tackroom.testing.conformance.base import Rig
from tests.support.containers import docker  # noqa: F401
from tests.support.environment import require


class TestBubblewrap(SandboxConformance):
    @pytest.fixture
    def backend(self):
        require(shutil.which("bwrap"), "bubblewrap")
        return backend_named("bwrap")


class TestDocker(SandboxConformance):
    @pytest.fixture
    def backend(self):
        return backend_named("docker")

    @pytest.fixture
    def grants(self, docker):  # noqa: F811
        return Grants(image=docker)


async def test_a_backend_that_confines_nothing_fails_the_suite(tmp_path, monkeypatch):
    suite = SandboxConformance()
    async with contextlib.aclosing(Rig(backend_named("none"), Grants(), tmp_path)) as rig:
        sandbox = await rig.sandbox()
        await suite.test_a_command_runs_in_the_root_and_gives_its_output_and_exit_code(sandbox)
        with pytest.raises(AssertionError, match="private"):
            await suite.test_the_hosts_files_are_out_of_reach(rig, monkeypatch)
        with pytest.raises(AssertionError, match="escaped"):
            await suite.test_a_write_outside_the_project_does_not_reach_the_host(rig, sandbox)
        with pytest.raises(AssertionError, match="refused"):
            await suite.test_a_listener_on_the_hosts_loopback_cannot_be_reached(sandbox)
        with pytest.raises(AssertionError, match="forged"):
            await suite.test_the_history_can_be_read_and_never_changes_on_the_host(rig)
        with pytest.raises(SandboxError, match="has ended"):
            await suite.test_a_command_cannot_kill_the_supervisor(sandbox)

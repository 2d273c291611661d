import contextlib
import json

import pytest

from tackroom.core.grants import Grants
from tackroom.runtime.backends import backend_named
from tackroom.runtime.backends.docker.engine import DockerEngine
from tackroom.testing.conformance.base import Rig
from tests.support.containers import docker  # noqa: F401


@pytest.fixture
async def rig(docker, tmp_path):  # noqa: F811
    async with contextlib.aclosing(Rig(backend_named("docker"), Grants(image=docker), tmp_path)) as rig:
        yield rig


@pytest.fixture
async def engine(docker):  # noqa: F811
    engine = await DockerEngine.connect()
    yield engine
    await engine.client.close()


@pytest.fixture
def containers(engine):
    """Finds the containers whose command holds a word. Other tests use the same engine at the same time."""

    async def holding(word):
        found = await engine.client.containers.list(all=True, filters=json.dumps({"label": ["tackroom.created"]}))
        return [container for container in found if word in container["Command"]]

    return holding

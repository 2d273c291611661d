import contextlib

import pytest

from tackroom.core.grants import Grants
from tackroom.runtime.backends import backend_named
from tackroom.testing.conformance.base import Rig
from tests.support.cluster import IMAGE, cluster  # noqa: F401


@pytest.fixture
async def rig(tmp_path):
    async with contextlib.aclosing(Rig(backend_named("kubernetes"), Grants(image=IMAGE), tmp_path)) as rig:
        yield rig

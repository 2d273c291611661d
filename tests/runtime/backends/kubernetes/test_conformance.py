import pytest

from tackroom.core.grants import Grants
from tackroom.runtime.backends import backend_named
from tackroom.testing.conformance import SandboxConformance
from tests.support.cluster import IMAGE

pytestmark = pytest.mark.slow


@pytest.mark.usefixtures("cluster")
class TestKubernetes(SandboxConformance):
    refuses = ("mounts", "processes")

    @pytest.fixture
    def backend(self):
        return backend_named("kubernetes")

    @pytest.fixture
    def grants(self):
        return Grants(image=IMAGE)

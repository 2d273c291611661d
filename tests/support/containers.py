"""The container engine and the image that `.ci/containers` provides."""

import importlib.util
import os

import pytest

from tests.support.environment import require, require_service

# Read now, since each test gets an environment of its own.
_HOST = os.environ.get("TACKROOM_TEST_DOCKER_HOST")
_IMAGE = os.environ.get("TACKROOM_TEST_IMAGE")


@pytest.fixture
def docker(home):
    """The test image's name, with DOCKER_HOST set to the engine that has it."""
    require_service(_HOST and _IMAGE, 'a container engine: eval "$(.ci/containers)"')
    require(importlib.util.find_spec("aiodocker"), "the docker extra")
    os.environ["DOCKER_HOST"] = _HOST
    return _IMAGE

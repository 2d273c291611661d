"""The conformance suite against the vendors' live services. It costs money, so it runs only when this file is named."""

import os

import pytest

from tackroom.core.grants import Grants
from tackroom.runtime.backends import backend_named
from tackroom.testing.conformance import SandboxConformance

# Read now, since each test starts with an environment that has no keys.
_GIVEN = dict(os.environ)


class Live(SandboxConformance):
    # The suite asks for a quarter of a CPU, and for 128 MiB, which a vendor is expected to refuse as too small.
    refuses = ("mounts", "memory", "processes", "cpus")

    @pytest.fixture
    def backend(self, home, monkeypatch):
        for name, value in _GIVEN.items():
            if name.startswith(f"{self.sandbox_name.upper()}_"):
                monkeypatch.setenv(name, value)
        backend = backend_named(self.sandbox_name)
        # Otherwise the tests that expect a refusal would take this one for it.
        if not os.environ.get(backend.vendor.key_variable):
            pytest.fail(f"Set {backend.vendor.key_variable}.", pytrace=False)
        return backend

    @pytest.fixture
    def grants(self):
        return Grants(image=_GIVEN.get("TACKROOM_TEST_HOSTED_IMAGE"))


class TestE2b(Live):
    sandbox_name = "e2b"


class TestDaytona(Live):
    sandbox_name = "daytona"

"""The conformance suite: what every `SandboxBackend` must do, as tests for pytest and pytest-asyncio.

Subclass `SandboxConformance` under a name that starts with `Test`, and give it a `backend` fixture.
"""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{part}" for part in ("base", "commands", "files", "grants", "isolation")))

from tackroom.testing.conformance import commands, files, grants, isolation  # noqa: E402

__all__ = ["SandboxConformance"]


class SandboxConformance(commands.Commands, files.Files, isolation.Isolation, grants.Granted):
    """The tests that every sandbox backend must pass.

    Override the `grants` fixture to name an image, and `refuses` to list the grants that the backend turns down.
    """

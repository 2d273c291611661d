import os
from pathlib import Path

import pytest

# Enough to find programs and to download the embedded model, once, into the usual cache.
_KEPT = {"PATH", "CI", "TMPDIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "PYENV_ROOT", "PYENV_VERSION", "HF_ENDPOINT"}
# With TACKROOM_WORKSPACE=overlay, the suite's small projects get the workspace of a large one.
_KEPT.add("TACKROOM_WORKSPACE")
_OUTER = {name: value for name, value in os.environ.items() if name in _KEPT or name.startswith("HF_HUB_")}
_MODEL_CACHE = os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
# Whether the test that is running has the mark `slow`. tiers.py sets it.
services_allowed = True


def clean_environment(user_folder):
    return _OUTER | {
        "HOME": str(user_folder),
        "TACKROOM_HOME": str(user_folder / "tackroom"),
        "HF_HOME": _MODEL_CACHE,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
        "LANG": "C.UTF-8",
        "GIT_CONFIG_NOSYSTEM": "1",
    }


def require(present, what):
    """Skip a test whose service is missing, except in CI, where that would hide it for good."""
    if not present:
        (pytest.fail if _OUTER.get("CI") else pytest.skip)(f"needs {what}")


def require_service(present, what):
    """As `require`, for what the fast tier does without: a server, a browser, an install or a download."""
    if not services_allowed:
        pytest.fail(f"This test needs a service ({what}), so it cannot be in the fast tier. Add @pytest.mark.slow.")
    require(present, what)

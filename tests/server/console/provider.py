"""A real OpenID Connect provider on loopback: the command of the package oidc-provider-mock, as it is published."""

import json
import re
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.support.command import eventually
from tests.support.environment import clean_environment, require_service

PROVIDER = Path(__file__).parents[3] / ".venv/oidc/bin/oidc-provider-mock"


@contextmanager
def running_provider(folder, users):
    """Gives its issuer. `users` has the claims of each subject."""
    require_service(PROVIDER.exists(), "an OIDC provider; run .ci/oidc-provider")
    known = [f"--user-claims={json.dumps({'sub': subject} | claims)}" for subject, claims in users.items()]
    command, log = [PROVIDER, "--port=0", "--require-nonce=true", *known], folder / "provider.log"
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=clean_environment(folder), stdout=output, stderr=output) as provider,
    ):
        try:
            port = eventually(lambda: re.search(r"127\.0\.0\.1:(\d+)\s", log.read_text()), "the provider's port")[1]
            # Another site than the server's 127.0.0.1, as a real provider is.
            yield f"http://localhost:{port}"
        finally:
            provider.kill()

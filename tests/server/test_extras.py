"""A single server needs only its own extra."""

import json
import signal
import subprocess
import sys
import urllib.request

import pytest

pytestmark = pytest.mark.slow

OF_OTHER_EXTRAS = ("temporalio", "psycopg", "psycopg_pool", "aiodocker", "opentelemetry.sdk", "docling", "litellm")


def test_it_serves_without_the_other_extras():
    program = f"import sys; sys.modules.update(dict.fromkeys({OF_OTHER_EXTRAS})); from tackroom.cli import main; main()"
    command = [sys.executable, "-c", program, "serve", "--json", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            with urllib.request.urlopen(json.loads(server.stdout.readline())["url"] + "/readyz") as answer:
                assert answer.status == 200
        finally:
            server.send_signal(signal.SIGTERM)
    assert server.returncode == 0

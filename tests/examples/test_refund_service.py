import json
import os
import socket
import subprocess
import sys
import urllib.error
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.command import eventually

EXAMPLE = Path(__file__).parents[2] / "examples/refund-service"


@contextmanager
def service(folder):
    """It ends by SIGKILL."""
    environment = os.environ | {"TACKROOM_MODEL": "scripted:script.yaml", "PAYMENTS_DB": str(folder / "payments")}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = [sys.executable, "-B", "-m", "uvicorn", "service:app", "--fd", str(listener.fileno())]
        process = subprocess.Popen(command, cwd=EXAMPLE, env=environment, pass_fds=[listener.fileno()])
        port = listener.getsockname()[1]

    def send(method, path, body=None):
        data, headers = body and json.dumps(body).encode(), {"content-type": "application/json"}
        request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", data, headers, method=method)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.loads(response.read() or "null")

    try:
        yield send
    finally:
        process.kill()
        process.wait()


def test_a_refund_waits_for_approval_across_a_restart_and_is_paid_once(tmp_path):
    ticket, yes = {"text": "The lamp of order 7 arrived broken."}, {"approve": True, "by": "ops"}
    with service(tmp_path) as send:
        waiting = send("PUT", "/tickets/7", ticket)
        assert (waiting["status"], send("GET", "/refunds")) == ("waiting", [])

    with service(tmp_path) as send:
        (item,) = send("GET", "/approvals")
        assert [item] == waiting["pending"]
        send("POST", f"/approvals/{item['id']}", yes)
        eventually(lambda: send("GET", "/refunds"), "the refund")

    with service(tmp_path) as send:
        assert send("PUT", "/tickets/7", ticket)["output"]["outcome"] == "refunded"
        assert send("GET", "/refunds") == [["7", 250]]
        with pytest.raises(urllib.error.HTTPError, match="409"):
            send("POST", f"/approvals/{item['id']}", yes)

"""The cluster and the images that `.ci/kubernetes` provides."""

import json
import os
import subprocess

import pytest

from tests.support.environment import require_service

IMAGE, IMAGE_WITHOUT_PYTHON = "localhost/python:test", "localhost/pause:test"

# Read now, since each test gets an environment of its own.
_FOLDER = os.environ.get("TACKROOM_TEST_CLUSTER")


class Cluster:
    """As its administrator sees it."""

    def kubeconfig(self, user):
        return f"{_FOLDER}/{user}.yaml"

    def kubectl(self, *words, given=None):
        command = ["kubectl", "--kubeconfig", self.kubeconfig("admin"), "--cache-dir", f"{_FOLDER}/cache", *words]
        done = subprocess.run(command, input=given and json.dumps(given), capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def names(self, kind, *flags):
        return [item["metadata"]["name"] for item in json.loads(self.kubectl("get", kind, "-ojson", *flags))["items"]]

    def pods(self, session):
        return self.names("pods", "-l", f"tackroom/session={session}")

    def phase(self, pod):
        return self.kubectl("get", "pod", pod, "-o", "jsonpath={.status.phase}")


@pytest.fixture
def cluster(home):
    """With KUBECONFIG set to an account that has only the rights that the docs list."""
    if not _FOLDER:
        pytest.skip("needs a cluster; run .ci/kubernetes")
    require_service(_FOLDER, "a cluster")
    os.environ["KUBECONFIG"] = Cluster().kubeconfig("worker")
    return Cluster()

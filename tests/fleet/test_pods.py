"""Faults of sessions whose sandboxes are pods, on a real kubelet with the real engines."""

import pytest

from tests.fleet.test_faults import caught, settled
from tests.support.cluster import IMAGE, cluster  # noqa: F401
from tests.support.command import eventually

RUNTIME = {"sandbox": "kubernetes", "image": IMAGE}


@pytest.fixture
def pods(cluster):  # noqa: F811
    return cluster


@pytest.fixture
def hire(pods, request):
    """Starts a worker for a pool. With no cluster, the test is skipped before any engine is started for it."""
    fleet = request.getfixturevalue("fleet")
    return fleet, lambda pool: fleet.worker("--pool", pool, env={"KUBECONFIG": pods.kubeconfig("worker")})


def in_the_command(pods, case):
    (pod,) = pods.pods(case.session)
    eventually(lambda: "during" in pods.kubectl("exec", pod, "--", "cat", "/sandbox/project/log"), "the write")
    return pod


def test_a_pod_is_deleted_in_a_command(pods, hire, tmp_path):
    fleet, worker = hire
    worker("deleted")
    with caught(fleet, tmp_path / "project", "deleted", "command", RUNTIME) as case:
        pods.kubectl("delete", "pod", in_the_command(pods, case))
        case.keeps_its_promises(["/first", "/last"], ["before", "after"])
    assert "The sandbox died during this call" in case.command("events", case.session).out
    eventually(lambda: not pods.pods(case.session), "the last pod's removal")


def test_a_pod_is_deleted_in_a_request_to_the_outside(pods, hire, tmp_path):
    fleet, worker = hire
    worker("cut-off")
    with caught(fleet, tmp_path / "project", "cut-off", "request", RUNTIME) as case:
        pods.kubectl("delete", "pod", *pods.pods(case.session))
        settled(case)
        case.keeps_its_promises(["/first", "/held", "/last"], ["before", "after"])


def test_a_killed_workers_pod_is_removed_by_the_one_that_takes_over(pods, hire, tmp_path):
    fleet, worker = hire
    first = worker("orphaned")
    with caught(fleet, tmp_path / "project", "orphaned", "command", RUNTIME) as case:
        in_the_command(pods, case)
        first.kill()
        worker("orphaned")
        case.keeps_its_promises(["/first", "/last"], ["before", "after"])
    eventually(lambda: not pods.pods(case.session), "the removal of both pods")

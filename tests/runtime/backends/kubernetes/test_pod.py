"""On a real kubelet."""

import asyncio
import os
import pickle
import socket
import sys
import uuid

import pytest

from tackroom.core.backend import held_epochs
from tackroom.core.errors import SandboxError
from tackroom.core.grants import Enforcement, Resources
from tackroom.runtime.backends import backend_named
from tackroom.runtime.backends.kubernetes import cluster, isolation, lifecycle
from tackroom.runtime.sandbox.handle import RunningSandbox
from tackroom.testing.conformance.base import attempt, output, until
from tackroom.testing.conformance.commands import EchoListener
from tests.runtime.backends.kubernetes.test_settings import OPEN_DNS
from tests.support.cluster import IMAGE_WITHOUT_PYTHON

_DRIVER = """\
import asyncio, pickle, sys
from tackroom.runtime.sandbox.handle import RunningSandbox
async def main():
    sandbox = RunningSandbox(*pickle.load(sys.stdin.buffer))
    await sandbox.start_job("trap '' TERM; sleep 300")
    print(flush=True)
    await asyncio.sleep(300)
asyncio.run(main())
"""

pytestmark = pytest.mark.usefixtures("cluster")


@pytest.fixture
def session():
    return uuid.uuid4().hex


async def test_a_pod_has_no_identity_no_network_and_no_log_and_goes_when_closed(rig, cluster, session):
    sandbox = await rig.sandbox(rig.spec(session=session))
    (pod,) = cluster.pods(session)
    looks = "id -u; echo $FROM_THE_IMAGE; env | grep -c KUBERNETES; ls /run /var/run 2>&1 | grep -c secrets; true"
    assert await output(sandbox, looks) == "65534\nyes\n0\n0\n"
    node = cluster.kubectl("get", "pod", pod, "-o", "jsonpath={.status.hostIP}")
    with socket.create_server((node, 0)) as listener:
        connect = f"timeout 1 bash -c 'echo >/dev/tcp/{node}/{listener.getsockname()[1]}'"
        assert (await attempt(sandbox, connect)).exit_code == 124
    assert set(sandbox.enforced) >= {
        Enforcement("memory", "4 GiB (default)", "Kubernetes"),
        Enforcement("cpus", "2 (default)", "Kubernetes"),
        Enforcement("seccomp", "on", "Kubernetes"),
        Enforcement("network", "none", "NetworkPolicy, checked from inside"),
    }
    assert cluster.kubectl("logs", pod) == ""
    assert cluster.names("networkpolicies") == ["tackroom-deny-all"]
    await sandbox.close()
    await until(lambda: not cluster.pods(session))


async def test_a_command_that_kills_every_python_leaves_the_sandbox_running(rig):
    sandbox = await rig.sandbox()
    pipe = await sandbox.start()
    await output(
        sandbox, "for p in /proc/[0-9]*; do ! grep -qs 'p[y]thon' $p/{comm,cmdline} || kill -9 ${p#/proc/}; done"
    )
    await output(sandbox, "echo kept >new")
    await sandbox.pull()
    assert (sandbox.spec.files / "new").read_text() == "kept\n"
    assert await sandbox.start() is pipe


async def test_what_keeps_the_pipe_alive_disturbs_nothing_on_it(rig, monkeypatch):
    monkeypatch.setattr(cluster, "KEEP_ALIVE_SECONDS", 0.01)
    sandbox, data = await rig.sandbox(), os.urandom(4 << 20)
    await sandbox.write("data", data)
    await output(sandbox, "sleep 0.3")
    await sandbox.pull()
    assert (sandbox.spec.files / "data").read_bytes() == data


async def test_the_listener_may_be_on_a_low_port(rig):
    sandbox = await rig.sandbox(egress=EchoListener(ports=(443,)))
    assert await output(sandbox, "exec 3<>/dev/tcp/127.0.0.1/443; echo hello >&3; head -n 1 <&3") == "hello\n"


async def test_a_cluster_that_does_not_enforce_the_policy_is_refused(rig, cluster, monkeypatch):
    os.environ["TACKROOM_KUBERNETES_NAMESPACE"] = "unenforced"
    monkeypatch.setattr(isolation, "SETTLING_SECONDS", 2)
    with pytest.raises(SandboxError, match=r"The pod can reach tackroom at .*, though a NetworkPolicy denies"):
        await rig.sandbox()
    await until(lambda: not cluster.names("pods", "-n", "unenforced"))


async def test_a_listener_that_no_pod_could_reach_proves_nothing(rig, cluster, monkeypatch):
    os.environ |= {"TACKROOM_KUBERNETES_NAMESPACE": "unenforced", "TACKROOM_KUBERNETES_CHECK_ADDRESS": "127.0.0.1"}
    monkeypatch.setattr(isolation, "SETTLING_SECONDS", 1)
    with pytest.raises(SandboxError, match="even when allowed to"):
        await rig.sandbox()
    await until(lambda: cluster.names("networkpolicies", "-n", "unenforced") == ["tackroom-deny-all"])


async def test_another_policy_that_opens_a_port_is_refused(rig, cluster):
    cluster.kubectl("create", "-f", "-", given=OPEN_DNS)
    try:
        with pytest.raises(SandboxError, match="The NetworkPolicy 'dns' allows traffic"):
            await rig.sandbox()
    finally:
        cluster.kubectl("delete", "networkpolicy", "dns")


async def test_a_driver_that_takes_over_removes_the_sessions_old_pod_and_no_other(rig, cluster, session):
    old, others = await rig.sandbox(rig.spec(session=session)), await rig.sandbox(rig.spec(session=f"{session}-2"))
    (before,), pipe = cluster.pods(session), await old.start()
    new = RunningSandbox(backend_named("kubernetes"), rig.spec(session=session))
    try:
        kept = await new.start()
        await until(lambda: not pipe.alive)
        await until(lambda: before not in cluster.pods(session))
        # The one that was replaced does not strike back.
        await old.start()
        assert await output(new, "echo on") == await output(others, "echo on") == "on\n"
        assert await new.start() is kept
        assert len(cluster.pods(f"{session}-2")) == 1
    finally:
        await new.close()


async def test_a_stale_driver_that_starts_its_first_pod_late_leaves_its_successors_alone(rig, cluster, session):
    def driver(epoch):
        token = held_epochs.set(((session, epoch),))
        backend = backend_named("kubernetes")
        held_epochs.reset(token)
        return RunningSandbox(backend, rig.spec(session=session))

    stale, current, later = driver(9), driver(10), driver(11)
    try:
        kept = await current.start()
        await stale.start()
        earlier = cluster.pods(session)
        assert len(earlier) == 2
        assert await output(current, "echo on") == "on\n"
        assert await current.start() is kept
        await later.start()
        await until(lambda: set(earlier).isdisjoint(cluster.pods(session)))
    finally:
        await asyncio.gather(stale.close(), current.close(), later.close())


async def test_a_killed_drivers_pod_ends_by_itself_and_any_later_start_removes_it(rig, cluster, session):
    pipe = asyncio.subprocess.PIPE
    driver = await asyncio.create_subprocess_exec(sys.executable, "-c", _DRIVER, stdin=pipe, stdout=pipe)
    try:
        driver.stdin.write(pickle.dumps((rig.backend, rig.spec(session=session))))
        assert await driver.stdout.readline() == b"\n"
    finally:
        driver.kill()
        await driver.wait()
    (pod,) = cluster.pods(session)
    await until(lambda: cluster.phase(pod) == "Succeeded")
    await rig.sandbox()
    await until(lambda: not cluster.pods(session))


async def test_a_start_that_is_cancelled_leaves_no_pod(rig, cluster, session):
    starting = asyncio.create_task(rig.sandbox(rig.spec(session=session)))
    await until(lambda: cluster.pods(session))
    starting.cancel()
    with pytest.raises(asyncio.CancelledError):
        await starting
    await until(lambda: not cluster.pods(session))


async def test_oci_runtime_names_a_runtime_class(rig, cluster):
    with pytest.raises(SandboxError, match=r'(?s)RuntimeClass "own" not found.*Set `oci_runtime`'):
        await rig.sandbox(rig.granted(oci_runtime="own"))
    made = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": "own"}, "handler": "runc"}
    cluster.kubectl("create", "-f", "-", given=made)
    try:
        sandbox = await rig.sandbox(rig.granted(oci_runtime="own"))
        assert Enforcement("runtime", "own", "Kubernetes") in sandbox.enforced
    finally:
        cluster.kubectl("delete", "runtimeclass", "own")


@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("localhost/absent:test", "The cluster cannot pull the image 'localhost/absent:test'"),
        (IMAGE_WITHOUT_PYTHON, "has no python3 on its PATH"),
    ],
)
async def test_an_image_that_cannot_be_used_is_named(rig, cluster, image, message):
    with pytest.raises(SandboxError, match=message):
        await rig.sandbox(rig.granted(image=image))


async def test_a_pod_that_no_node_takes_gives_the_schedulers_reason(rig, monkeypatch):
    monkeypatch.setattr(lifecycle, "START_SECONDS", 3)
    with pytest.raises(SandboxError, match=r"No node took the pod .*Insufficient memory"):
        await rig.sandbox(rig.granted(resources=Resources(memory=1 << 50)))


async def test_an_account_without_rights_is_told_which_it_lacks(rig, cluster):
    os.environ["KUBECONFIG"] = cluster.kubeconfig("stranger")
    with pytest.raises(SandboxError, match=r"(?s)would not let tackroom list pods in the namespace sandboxes.*Role"):
        await rig.sandbox()
    (fault,) = (finding for finding in await rig.backend.diagnose() if not finding.ok)
    assert "create pods/exec" in fault.detail

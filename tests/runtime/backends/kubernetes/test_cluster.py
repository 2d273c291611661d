"""Finding a cluster and being turned away by one, with a server on loopback in its place."""

import json
import os
import sys

import pytest

from tackroom.core.errors import SandboxError
from tests.support.servers import serving


def configure(folder, server, token="made-up"):
    config = {
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": "own"}}],
        "clusters": [{"name": "test", "cluster": {"server": server}}],
        "users": [{"name": "test", "user": {"token": token}}],
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    os.environ["KUBECONFIG"] = str(folder / "kubeconfig")


def refusal(status, message):
    return status, {}, json.dumps({"kind": "Status", "message": message}).encode()


async def test_a_missing_extra_is_named_with_its_command(rig, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes_asyncio", None)
    with pytest.raises(SandboxError, match=r"pip install 'tackroom\[fleet\]'"):
        await rig.sandbox()


async def test_with_no_cluster_a_start_and_doctor_both_say_how_to_name_one(rig):
    with pytest.raises(SandboxError, match="There is no Kubernetes cluster"):
        await rig.sandbox()
    (finding,) = await rig.backend.diagnose()
    assert not finding.ok and "KUBECONFIG" in finding.fix


async def test_a_malformed_kubeconfig_is_named_and_not_quoted(rig, tmp_path):
    configure(tmp_path, "")
    (tmp_path / "kubeconfig").write_text("users: [{token: made-up: }")
    with pytest.raises(SandboxError, match="kubeconfig cannot be used") as raised:
        await rig.sandbox()
    assert "made-up" not in str(raised.value)


async def test_a_cluster_that_is_down_is_named(rig, tmp_path):
    with serving(lambda *_: refusal(500, "")) as server:
        configure(tmp_path, server.url)
    with pytest.raises(SandboxError, match=f"The cluster at {server.url} cannot be reached"):
        await rig.sandbox()


async def test_the_namespace_is_the_variables_or_else_the_kubeconfigs(rig, tmp_path):
    with serving(lambda *_: refusal(403, 'User "test" cannot list resource "pods"')) as server:
        configure(tmp_path, server.url)
        for named, message in [
            ("", "namespace own.*\nBind the Role"),
            ("other", "namespace other"),
            ("../x", "not the name"),
        ]:
            os.environ["TACKROOM_KUBERNETES_NAMESPACE"] = named
            with pytest.raises(SandboxError, match=message):
                await rig.sandbox()
    assert [seen.path.split("/")[4] for seen in server.seen] == ["own", "other"]


async def test_in_a_pod_its_service_account_is_used(rig, tmp_path, monkeypatch):
    from kubernetes_asyncio.client import Configuration
    from kubernetes_asyncio.config import incluster_config

    from tackroom.runtime.backends.kubernetes import cluster

    for name, text in {"token": "made-up", "ca.crt": "unread", "namespace": "workers\n"}.items():
        (tmp_path / name).write_text(text)
    for module in (incluster_config, cluster):
        monkeypatch.setattr(module, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    os.environ |= {"KUBERNETES_SERVICE_HOST": "cluster.example.com", "KUBERNETES_SERVICE_PORT": "443"}
    assert await cluster.load_credentials(configuration := Configuration()) == "workers"
    assert configuration.host == "https://cluster.example.com:443"
    assert (await configuration.auth_settings())["BearerToken"]["value"] == "Bearer made-up"


async def test_a_token_that_has_expired_is_read_again(rig, tmp_path):
    def respond(seen, _):
        if "Bearer renewed" in seen.headers.values():
            return 200, {}, b'{"status": {"allowed": true}}'
        (tmp_path / "kubeconfig").write_text((tmp_path / "kubeconfig").read_text().replace("made-up", "renewed"))
        return refusal(401, "Unauthorized")

    with serving(respond) as server:
        configure(tmp_path, server.url)
        assert [finding.ok for finding in await rig.backend.diagnose()] == [True] * 5

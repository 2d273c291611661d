"""What a pod is asked for, and what is made of the cluster's answers. None of this needs a cluster."""

import copy
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tackroom.core.errors import SandboxError
from tackroom.core.grants import Mount, Resources
from tackroom.runtime.backends.kubernetes.isolation import DENY_ALL, require_closed
from tackroom.runtime.backends.kubernetes.settings import pod_settings, require_unchanged, session_label

OPEN_DNS = DENY_ALL | {
    "metadata": {"name": "dns"},
    "spec": {"podSelector": {}, "policyTypes": ["Egress"], "egress": [{"ports": [{"port": 53}]}]},
}


def test_a_pod_has_no_privilege_and_no_token(rig):
    pod = pod_settings(rig.spec(session="s1"), "driver")
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    assert (spec["automountServiceAccountToken"], spec["enableServiceLinks"]) == (False, False)
    assert spec["securityContext"] == {
        "runAsNonRoot": True,
        "runAsUser": 65534,
        "runAsGroup": 65534,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    }
    assert all(volume.keys() == {"name", "emptyDir"} for volume in spec["volumes"])
    assert "$" not in "".join(container["command"])
    require_closed([DENY_ALL], pod["metadata"]["labels"])


def test_a_limit_that_is_asked_for_is_reserved_and_the_others_have_defaults(rig):
    def resources(**asked):
        return pod_settings(rig.granted(resources=Resources(**asked)), "driver")["spec"]["containers"][0]["resources"]

    assert resources(memory=1 << 30) == {
        "limits": {"memory": "1073741824", "cpu": "2000m"},
        "requests": {"memory": "1073741824", "cpu": "100m"},
    }
    assert resources(lifted=("memory",)) == {"limits": {"cpu": "2000m"}, "requests": {"memory": "256Mi", "cpu": "100m"}}
    assert resources(cpus=1.001) == {
        "limits": {"memory": "4294967296", "cpu": "1001m"},
        "requests": {"memory": "256Mi", "cpu": "1001m"},
    }


@pytest.mark.parametrize(
    ("grants", "message"),
    [
        ({"image": None}, "needs an image"),
        ({"mounts": (Mount("/data", "/mnt/data"),)}, "cannot mount /data"),
        ({"resources": Resources(processes=50)}, "`processes` limit cannot be enforced"),
    ],
)
async def test_what_a_pod_cannot_be_given_is_refused_before_any_request(rig, grants, message):
    with pytest.raises(SandboxError, match=message):
        await rig.backend.start(rig.granted(**grants), ())


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("containers", lambda spec: spec["containers"].append({"name": "proxy"})),
        ("initContainers", lambda spec: spec.update(initContainers=[{"name": "proxy"}])),
        ("volumes", lambda spec: spec["volumes"].append({"name": "token", "projected": {}})),
        ("env", lambda spec: spec["containers"][0].update(env=[{"name": "KEY", "value": "made-up"}])),
        ("hostNetwork", lambda spec: spec.update(hostNetwork=True)),
        ("runtimeClassName", lambda spec: spec.pop("runtimeClassName")),
    ],
)
def test_a_pod_that_a_webhook_opened_up_is_refused(rig, key, change):
    sent = pod_settings(rig.granted(oci_runtime="gvisor"), "driver")
    made = copy.deepcopy(sent)
    made["spec"]["tolerations"] = [{"key": "sandboxes"}]
    require_unchanged(sent, made)
    change(made["spec"])
    with pytest.raises(SandboxError, match=f"changed the pod's {key},"):
        require_unchanged(sent, made)


def test_a_session_id_that_no_label_can_hold_gets_a_digest():
    assert session_label("a1-mcp_2") == "a1-mcp_2"
    labels = {session_label(session) for session in ("a" * 64, "a" * 65, "a-")}
    assert len(labels) == 3 and all(label.isalnum() and len(label) <= 63 for label in labels)


@pytest.mark.parametrize(
    ("selector", "applies"),
    [
        ({}, True),
        ({"matchLabels": {"app": "worker"}}, False),
        ({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["worker"]}]}, True),
        ({"matchExpressions": [{"key": "app", "operator": "In", "values": ["worker"]}]}, False),
        ({"matchExpressions": [{"key": "tackroom/sandbox", "operator": "DoesNotExist"}]}, False),
    ],
)
def test_a_policy_that_allows_something_is_refused_if_it_selects_the_pod(selector, applies):
    policies = [DENY_ALL, OPEN_DNS | {"spec": OPEN_DNS["spec"] | {"podSelector": selector}}]
    if applies:
        with pytest.raises(SandboxError, match="'dns' allows traffic"):
            require_closed(policies, {"tackroom/sandbox": "one"})
    else:
        require_closed(policies, {"tackroom/sandbox": "one"})


def test_a_deny_all_that_was_edited_to_leave_out_a_direction_is_refused():
    edited = DENY_ALL | {"spec": DENY_ALL["spec"] | {"policyTypes": ["Egress"]}}
    with pytest.raises(SandboxError, match="no longer denies"):
        require_closed([edited], {"tackroom/sandbox": "one"})


def test_the_docs_list_the_rights_that_doctor_asks_for():
    from tackroom.runtime.backends.kubernetes.backend import RIGHTS

    blocks = (Path(__file__).parents[4] / "docs/guides/kubernetes.md").read_text().split("```")
    (role,) = (YAML().load(block.removeprefix("yaml")) for block in blocks if "kind: Role\n" in block)
    assert {(*rule["apiGroups"], *rule["resources"]): tuple(rule["verbs"]) for rule in role["rules"]} == RIGHTS


@pytest.mark.parametrize(
    ("phase", "age", "abandoned"),
    [
        ("Succeeded", 1, True),
        ("Failed", 1, False),
        ("Pending", 400, False),
        ("Pending", 1000, True),
        ("Running", 1e6, False),
    ],
)
def test_a_pod_is_swept_once_no_driver_can_still_want_it(phase, age, abandoned):
    from tackroom.runtime.backends.kubernetes.lifecycle import is_abandoned

    pod = {"metadata": {"creationTimestamp": "1970-01-01T00:00:00Z"}, "status": {"phase": phase}}
    assert is_abandoned(pod, age) is abandoned

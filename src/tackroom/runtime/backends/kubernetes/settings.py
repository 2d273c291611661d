"""The manifest that a pod is created with, and what the cluster may not change in it."""

import hashlib
import math
import re
import uuid
from collections.abc import Mapping
from typing import Any

from tackroom.core.backend import SandboxSpec
from tackroom.core.grants import Grants, Resources
from tackroom.runtime.backends.container.backend import (
    IN_MEMORY,
    PYTHON_FLAGS,
    VOLUME,
    BackendError,
    image_environment,
    require_image,
)
from tackroom.runtime.backends.container.file_sync import source
from tackroom.runtime.sandbox import default_limits

Object = dict[str, Any]

SANDBOX = "tackroom/sandbox"
SESSION = "tackroom/session"
DRIVER = "tackroom/driver"
EPOCH = "tackroom/epoch"
CONTAINER = "sandbox"

_NOBODY = 65534
# A node is shared, so a pod has limits by default. Most of its life it idles, so by default it reserves little.
DEFAULTS = Resources(memory=4 << 30, cpus=2.0)
_IDLE = {"memory": "256Mi", "cpu": "100m"}
_NEVER = ("hostNetwork", "hostPID", "hostIPC", "shareProcessNamespace", "initContainers")


def session_label(session: str) -> str:
    """A session's id as a label's value: the id itself where a label can hold it, and else a digest."""
    fits = re.fullmatch(r"[A-Za-z0-9]([\w-]{0,61}[A-Za-z0-9])?", session, re.ASCII)
    return session if fits else hashlib.sha256(session.encode()).hexdigest()[:40]


def pod_settings(spec: SandboxSpec, driver: str, epoch: int = 0) -> Object:
    _require_possible(spec.grants)
    name = f"tackroom-{uuid.uuid4().hex[:16]}"
    labels = {SANDBOX: name, DRIVER: driver, EPOCH: str(epoch)}
    if spec.session:
        labels[SESSION] = session_label(spec.session)
    directories: dict[str, Object] = {VOLUME: {}} | {directory: {"medium": "Memory"} for directory in IN_MEMORY}
    volumes = {directory: directory.strip("/").replace("/", "-") for directory in directories}
    # This is a setting of the pod's own network, and one that Kubernetes counts as safe.
    low_ports = {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}]}
    container = {
        "name": CONTAINER,
        "image": spec.grants.image,
        "command": ["python3", *PYTHON_FLAGS, "-c", source("pod_init"), "init"],
        "workingDir": "/",
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": _resources(spec.grants),
        "volumeMounts": [{"name": volume, "mountPath": directory} for directory, volume in volumes.items()],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            # What a command installed into the image would be in no layer, and so be missing at the next start.
            "readOnlyRootFilesystem": True,
        },
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": labels},
        "spec": {
            "containers": [container],
            "volumes": [{"name": volume, "emptyDir": directories[directory]} for directory, volume in volumes.items()],
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "hostname": "sandbox",
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            # The cluster's resolver is out of reach, and a look-up should fail at once and not by a timeout.
            "dnsPolicy": "None",
            "dnsConfig": {"nameservers": ["127.0.0.1"]},
            "securityContext": {
                "runAsNonRoot": True,
                "runAsUser": _NOBODY,
                "runAsGroup": _NOBODY,
                "seccompProfile": {"type": "RuntimeDefault"},
                **(low_ports if any(port < 1024 for port in spec.door_ports or ()) else {}),
            },
            **({"runtimeClassName": spec.grants.oci_runtime} if spec.grants.oci_runtime else {}),
        },
    }


def _require_possible(grants: Grants) -> None:
    require_image(grants, "kubernetes")
    if grants.mounts:
        raise BackendError(
            f"The kubernetes sandbox cannot mount {grants.mounts[0].source}: a pod may be on any node.",
            "Put those files in the image, or fetch them in `setup`.",
        )
    if grants.resources.processes is not None:
        raise BackendError(
            "The `processes` limit cannot be enforced: Kubernetes has none for a single pod.",
            "Remove it, and set `podPidsLimit` in the nodes' kubelet configuration.",
        )


def _resources(grants: Grants) -> Object:
    effective = default_limits.filled(grants.resources, DEFAULTS)
    limits = {"memory": str(effective.memory), "cpu": f"{math.floor(round((effective.cpus or 0) * 1000, 6))}m"}
    asked = {"memory": grants.resources.memory, "cpu": grants.resources.cpus}
    requests = {name: limits[name] if asked[name] else _IDLE[name] for name in limits}
    if effective.memory is None:
        del limits["memory"]
    return {"limits": limits, "requests": requests}


def require_unchanged(sent: Object, created: Object) -> None:
    """Raise `SandboxError` if the cluster has changed the pod in a way that could break its isolation.

    An admission webhook may add a sidecar, which shares the pod's network, or a volume with a cloud's token.
    """
    ours = sent["spec"]
    theirs = created["spec"]
    changed = [key for key in _NEVER if theirs.get(key)]
    if "runtimeClassName" in ours and theirs.get("runtimeClassName") != ours["runtimeClassName"]:
        changed.append("runtimeClassName")
    changed += [key for key in ("containers", "volumes") if len(theirs[key]) != len(ours[key])]
    changed += [key for key in ("env", "envFrom") if any(each.get(key) for each in theirs["containers"])]
    if changed:
        raise BackendError(
            f"The cluster changed the pod's {', '.join(changed)}, so it may be no sandbox.",
            "Exempt this namespace from the admission webhook that does so, such as a service mesh's.",
        )


def command_environment(spec: SandboxSpec, variables: Mapping[str, str]) -> dict[str, str]:
    """The environment variables for commands in a pod.

    `variables` are the container's: the image's own, and some that kubelet always adds.
    """
    own = {name: text for name, text in variables.items() if not name.startswith("KUBERNETES_")}
    return image_environment(spec, own)

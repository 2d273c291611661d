"""What `doctor` can learn of a cluster without making a pod."""

from tackroom.core.backend import Finding
from tackroom.runtime.backends.kubernetes.cluster import POLICIES, Cluster
from tackroom.runtime.backends.kubernetes.settings import DEFAULTS
from tackroom.runtime.sandbox.default_limits import DISK_FINDING
from tackroom.runtime.sandbox.limits import amount

RIGHTS = {
    ("", "pods"): ("create", "get", "list", "delete"),
    ("", "pods/exec"): ("create", "get"),
    ("networking.k8s.io", POLICIES): ("create", "list", "delete"),
}


async def findings(cluster: Cluster) -> tuple[Finding, ...]:
    missing = [
        f"{verb} {resource}"
        for (group, resource), verbs in RIGHTS.items()
        for verb in verbs
        if not await cluster.allows(verb, group, resource)
    ]
    return (
        Finding("cluster", True, f"{cluster.address}, namespace {cluster.namespace}"),
        Finding(
            "cluster rights", False, f"Missing: {', '.join(missing)}.", "Bind the Role in docs/guides/kubernetes.md."
        )
        if missing
        else Finding("cluster rights", True, "All are there. The network and the limits are checked in each pod."),
        Finding("memory limit", True, f"Asked of the cluster: {amount('memory', DEFAULTS.memory or 0)} (default)."),
        Finding("processes limit", True, "No default is in force: only the kubelet's `podPidsLimit` bounds a pod."),
        DISK_FINDING,
    )
